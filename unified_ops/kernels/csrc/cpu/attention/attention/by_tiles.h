// The forward for many columns. Each lane of a vector holds one column, so the softmax never has
// to combine the lanes of a vector.
#ifndef UNIFIED_OPS_CPU_ATTENTION_BY_TILES_H_
#define UNIFIED_OPS_CPU_ATTENTION_BY_TILES_H_

#include <deque>

#include "masking.h"
#include "online.h"

namespace {

template <class C>
class TiledForward {
 public:
  static constexpr int64_t kLanes = uo::kLanes<C>, kPanel = kStepVectors * kLanes;
  static constexpr int64_t kTile = round_up(192, kPanel);
  static constexpr int64_t kKeys = Rows<C>::kMostInBlock, kStretch = 16 * kKeys;

  TiledForward(const Problem<C>& problem, const Results<C>& results)
      : problem_(problem),
        results_(results),
        keys_(std::min(kKeys, problem.largest.keys), problem.k.width()),
        values_(std::min(kKeys, problem.largest.keys), problem.v.width()),
        scores_(kKeys, kPanel),
        rows_(kLanes, problem.widest()),
        multiplier_(problem.unit, std::max({problem.widest(), kKeys, kPanel})),
        masking_(problem, kPanel) {
    for (int64_t c = 0; c < std::min(kTile, problem.most_columns()); c += kPanel) {
      panels_.emplace_back(problem);
    }
  }

  static int64_t tiles(const Group& group) { return uo::ceil_div(group.columns, kTile); }

  void operator()(const Group& group, int64_t tile) {
    group_ = group;
    const int64_t begin = tile * kTile, end = std::min(begin + kTile, group.columns);
    const auto each_panel = [&](auto visit) {
      for (int64_t c = begin; c < end; c += kPanel) {
        visit(panels_[(c - begin) / kPanel], c, std::min(kPanel, end - c));
      }
    };
    each_panel([&](Panel& panel, int64_t column, int64_t width) { start(panel, column, width); });
    const int64_t first = problem_.first_seen(group, begin), reach = problem_.reach(group, end - 1);
    for (int64_t key = first; key < reach; key += kKeys) {
      const int64_t count = std::min(kKeys, reach - key);
      problem_.k.read_block(problem_.key_at(group, key), count, keys_);
      problem_.v.read_block(problem_.key_at(group, key), count, values_);
      each_panel([&](Panel& panel, int64_t column, int64_t width) {
        const int64_t early = std::max<int64_t>(problem_.first_seen(group, column) - key, 0);
        const int64_t seen = std::min(count, problem_.reach(group, column + width - 1) - key);
        if (seen <= early) return;
        for (int64_t c = 0; key > first && (key - first) % kStretch == 0 && c < width; ++c) {
          panel.history.take(c, panel.running(c));
        }
        const int64_t skipped = early / kStepRows * kStepRows;
        attend(panel, column, width, key + skipped, skipped, seen - skipped);
      });
    }
    each_panel([&](Panel& panel, int64_t column, int64_t width) { finish(panel, column, width); });
  }

 private:
  struct Panel {
    explicit Panel(const Problem<C>& problem)
        : queries(round_up(problem.q.width(), kLanes), kPanel),
          sums(round_up(problem.v.width(), kLanes), kPanel),
          history(kPanel, problem.v.width()) {}
    Running<C> running(int64_t c) { return {sums[0] + c, sums.stride(), peak[c], total[c]}; }

    Matrix<C> queries, sums;
    History<C> history;
    C peak[kPanel], total[kPanel];
  };

  void start(Panel& panel, int64_t column, int64_t width) {
    for (int64_t c = 0; c < width; c += kLanes) {
      for (int64_t i = 0; i < std::min(kLanes, width - c); ++i) {
        const int64_t later = std::min(column + c + i + kLanes, group_.columns - 1);
        problem_.q.prefetch_at(problem_.query_at(group_, later));
        problem_.read_query(group_, column + c + i, problem_.query_gain(), rows_[i]);
      }
      for (int64_t d = 0; d < problem_.q.width(); d += kLanes) {
        transpose_square(rows_[0] + d, rows_.stride(), panel.queries[d] + c,
                         panel.queries.stride());
      }
    }
    panel.sums.clear();
    panel.history.clear();
    std::fill_n(panel.peak, kPanel, kHidden<C>);
    std::fill_n(panel.total, kPanel, C{});
  }

  // Attends to `count` keys from `key` on, which begin at `row` of `keys_` and `values_`.
  void attend(Panel& panel, int64_t column, int64_t width, int64_t key, int64_t row,
              int64_t count) {
    const Tile tile{column, width, key, count};
    const Shown shown = masking_.shown(group_, tile);
    if (shown == Shown::kNone) return;
    multiplier_.write(as_is(keys_, row), panel.queries, {count, problem_.q.width(), width},
                      problem_.gain(), scores_);
    for (int64_t j = 0; problem_.softcap != 0 && j < count; ++j) problem_.cap(scores_[j], width);
    masking_.apply(group_, tile, shown, scores_);
    for (int64_t c = 0; c < width; c += kLanes) weigh(panel, c, count);
    if (problem_.dropout) multiply_by(masking_.dropout_factors(group_, tile), tile, scores_);
    multiplier_.add(transposed(values_, row), scores_, {problem_.v.width(), count, width}, 1,
                    panel.sums);
  }

  // Turns one vector of columns from scores into weights, and rescales what they have summed.
  void weigh(Panel& panel, int64_t c, int64_t count) {
    C* const scores = scores_[0] + c;
    const int64_t step = scores_.stride();
    const auto before = uo::load(panel.peak + c);
    // Two maxima, one from each end, so that neither waits for the other.
    auto peak = before, other = before;
    for (int64_t j = 0, back = count - 1; j <= back; ++j, --back) {
      peak = uo::max(uo::load(scores + j * step), peak);
      other = uo::max(uo::load(scores + back * step), other);
    }
    peak = uo::max(peak, other);
    const auto shift = shift_for(peak), fade = uo::exp(before - shift);
    uo::Vec<C> total{};
#pragma GCC unroll 2
    for (int64_t j = 0; j < count; ++j) {
      const auto weight = weight_of(uo::load(scores + j * step) - shift);
      uo::store(scores + j * step, weight);
      total += weight;
    }
    const auto earlier = uo::load(panel.total + c);
    uo::store(panel.peak + c, peak);
    uo::store(panel.total + c, uo::fma(earlier, fade, total));
    if (!uo::any((peak != before) & (earlier != 0))) return;
    C* sums = panel.sums[0] + c;
    for (int64_t d = problem_.v.width(), down = panel.sums.stride(); d > 0; --d, sums += down) {
      uo::store(sums, uo::load(sums) * fade);
    }
  }

  void finish(Panel& panel, int64_t column, int64_t width) {
    for (int64_t c = 0; c < width; ++c) panel.history.restore(c, panel.running(c));
    for (int64_t c = 0; c < width; c += kLanes) {
      for (int64_t d = 0; d < problem_.v.width(); d += kLanes) {
        transpose_square(panel.sums[d] + c, panel.sums.stride(), rows_[0] + d, rows_.stride());
      }
      for (int64_t i = c; i < std::min(c + kLanes, width); ++i) {
        results_.write(problem_.query_at(group_, column + i), rows_[i - c], panel.peak[i],
                       panel.total[i]);
      }
    }
  }

  const Problem<C>& problem_;
  const Results<C>& results_;
  Group group_{};
  Matrix<C> keys_, values_, scores_, rows_;
  Multiplier<C> multiplier_;
  Masking<C> masking_;
  std::deque<Panel> panels_;
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_BY_TILES_H_
