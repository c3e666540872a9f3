// Attention with an online softmax: by tiles for many queries, and by rows for a few.
#ifndef UNIFIED_OPS_CPU_ATTENTION_FORWARD_H_
#define UNIFIED_OPS_CPU_ATTENTION_FORWARD_H_

#include <deque>

#include "history.h"

namespace {

template <class C>
struct Results {
  Rows<C> out, lse;

  // `sums` is the column's weighted sum of values, and is overwritten.
  void write(Place place, C* sums, C peak, C total) const {
    const C scale = total == 0 ? 0 : 1 / total;
    for (int64_t d = 0; d < out.width(); ++d) sums[d] = total == 0 ? 0 : sums[d] * scale;
    out.write(place, sums);
    const C logarithm = peak + __builtin_log(total);
    lse.write(place, &logarithm);
  }
};

// Columns lie along the lanes, so the softmax needs no work across a vector.
template <class C>
class TiledForward {
 public:
  static constexpr int64_t kPanel = kStepVectors * uo::kLanes<C>;
  static constexpr int64_t kTile = round_up(192, kPanel), kKeys = 96, kStretch = 16 * kKeys;

  TiledForward(const Problem<C>& problem, const Results<C>& results)
      : problem_(problem),
        results_(results),
        keys_(std::min(kKeys, problem.keys), problem.k.width()),
        values_(std::min(kKeys, problem.keys), problem.v.width()),
        scores_(kKeys, kPanel),
        row_(1, problem.widest()),
        multiplier_(problem.unit, std::max({problem.widest(), kKeys, kPanel})) {
    for (int64_t c = 0; c < std::min(kTile, problem.columns); c += kPanel) {
      panels_.emplace_back(problem);
    }
  }

  static int64_t tiles(const Problem<C>& problem) { return uo::ceil_div(problem.columns, kTile); }

  void operator()(int64_t item) {
    group_ = problem_.group(item / tiles(problem_));
    // Under a causal mask the last tiles are the longest, so they go first.
    const int64_t begin = (tiles(problem_) - 1 - item % tiles(problem_)) * kTile;
    const int64_t end = std::min(begin + kTile, problem_.columns);
    const auto each_panel = [&](auto visit) {
      for (int64_t c = begin; c < end; c += kPanel) {
        visit(panels_[(c - begin) / kPanel], c, std::min(kPanel, end - c));
      }
    };
    each_panel([&](Panel& panel, int64_t column, int64_t width) { start(panel, column, width); });
    const int64_t reach = problem_.reach(end - 1);
    for (int64_t key = 0; key < reach; key += kKeys) {
      const int64_t count = std::min(kKeys, reach - key);
      problem_.k.read_block(problem_.key_at(group_, key), count, keys_);
      problem_.v.read_block(problem_.key_at(group_, key), count, values_);
      each_panel([&](Panel& panel, int64_t column, int64_t width) {
        const int64_t seen = std::min(count, problem_.reach(column + width - 1) - key);
        if (seen <= 0) return;
        for (int64_t c = 0; key > 0 && key % kStretch == 0 && c < width; ++c) {
          panel.history.take(c, panel.running(c));
        }
        attend(panel, column, width, key, seen);
      });
    }
    each_panel([&](Panel& panel, int64_t column, int64_t width) { finish(panel, column, width); });
  }

 private:
  struct Panel {
    explicit Panel(const Problem<C>& problem)
        : queries(problem.q.width(), kPanel),
          sums(problem.v.width(), kPanel),
          history(kPanel, problem.v.width()) {}
    Running<C> running(int64_t c) { return {sums[0] + c, sums.stride(), peak[c], total[c]}; }

    Matrix<C> queries, sums;
    History<C> history;
    C peak[kPanel], total[kPanel];
  };

  void start(Panel& panel, int64_t column, int64_t width) {
    for (int64_t c = 0; c < width; ++c) {
      problem_.read_scaled_query(group_, column + c, row_[0]);
      for (int64_t d = 0; d < problem_.q.width(); ++d) panel.queries[d][c] = row_[0][d];
    }
    panel.sums.clear();
    panel.history.clear();
    std::fill_n(panel.peak, kPanel, Problem<C>::kHidden);
    std::fill_n(panel.total, kPanel, C{});
  }

  void attend(Panel& panel, int64_t column, int64_t width, int64_t key, int64_t count) {
    multiplier_.write(as_is(keys_), panel.queries, {count, problem_.q.width(), width},
                      problem_.gain(), scores_);
    problem_.hide(group_, column, width, key, count, scores_);
    for (int64_t c = 0; c < width; c += uo::kLanes<C>) weigh(panel, c, count);
    multiplier_.add(transposed(values_), scores_, {problem_.v.width(), count, width}, 1,
                    panel.sums);
  }

  // Turns one vector of columns from scores into weights, and rescales what they have summed.
  void weigh(Panel& panel, int64_t c, int64_t count) {
    C* const scores = scores_[0] + c;
    const int64_t step = scores_.stride();
    const auto before = uo::load(panel.peak + c);
    auto peak = before;
    for (int64_t j = 0; j < count; ++j) peak = uo::max(uo::load(scores + j * step), peak);
    const auto shift = shift_for(peak), fade = uo::exp(before - shift);
    uo::Vec<C> total{};
    for (int64_t j = 0; j < count; ++j) {
      const auto weight = uo::exp(uo::load(scores + j * step) - shift);
      uo::store(scores + j * step, weight);
      total += weight;
    }
    uo::store(panel.peak + c, peak);
    uo::store(panel.total + c, uo::fma(uo::load(panel.total + c), fade, total));
    C* sums = panel.sums[0] + c;
    for (int64_t d = problem_.v.width(), down = panel.sums.stride(); d > 0; --d, sums += down) {
      uo::store(sums, uo::load(sums) * fade);
    }
  }

  void finish(Panel& panel, int64_t column, int64_t width) {
    for (int64_t c = 0; c < width; ++c) {
      panel.history.restore(c, panel.running(c));
      for (int64_t d = 0; d < problem_.v.width(); ++d) row_[0][d] = panel.sums[d][c];
      results_.write(problem_.query_at(group_, column + c), row_[0], panel.peak[c], panel.total[c]);
    }
  }

  const Problem<C>& problem_;
  const Results<C>& results_;
  Group group_{};
  Matrix<C> keys_, values_, scores_, row_;
  Multiplier<C> multiplier_;
  std::deque<Panel> panels_;
};

// For decoding, where the columns would fill few lanes: here the width lies along them.
template <class C>
class RowForward {
 public:
  static constexpr int64_t kKeys = 32, kStretch = 16 * kKeys;

  RowForward(const Problem<C>& problem, const Results<C>& results)
      : problem_(problem),
        results_(results),
        queries_(problem.columns, problem.q.width()),
        keys_(kKeys, problem.k.width()),
        values_(kKeys, problem.v.width()),
        scores_(problem.columns, kKeys),
        sums_(problem.columns, problem.v.width()),
        history_(problem.columns, problem.v.width()) {}

  void operator()(int64_t item) {
    const Group group = problem_.group(item);
    const int64_t columns = problem_.columns;
    C peak[kFewColumns], total[kFewColumns] = {};
    std::fill_n(peak, columns, Problem<C>::kHidden);
    const auto running = [&](int64_t c) { return Running<C>{sums_[c], 1, peak[c], total[c]}; };
    sums_.clear();
    history_.clear();
    for (int64_t c = 0; c < columns; ++c) problem_.read_scaled_query(group, c, queries_[c]);
    for (int64_t key = 0; key < problem_.keys; key += kKeys) {
      const int64_t count = std::min(kKeys, problem_.keys - key);
      problem_.k.read_block(problem_.key_at(group, key), count, keys_);
      dot_rows(queries_, keys_, {columns, problem_.q.width(), count},
               [this](int64_t c, int64_t j, C score) { scores_[c][j] = score; });
      for (int64_t c = 0; c < columns; ++c) {
        if (key > 0 && key % kStretch == 0) history_.take(c, running(c));
        problem_.hide(group, c, key, count, scores_[c], 1);
        weigh(c, count, peak[c], total[c]);
      }
      problem_.v.read_block(problem_.key_at(group, key), count, values_);
      Product<C>(as_is(scores_), values_, columns, count, problem_.v.width()).add_to(sums_);
    }
    for (int64_t c = 0; c < columns; ++c) {
      history_.restore(c, running(c));
      results_.write(problem_.query_at(group, c), sums_[c], peak[c], total[c]);
    }
  }

 private:
  void weigh(int64_t c, int64_t count, C& peak, C& total) {
    const uo::Row<C> scores(scores_[c], count), sums(sums_[c], problem_.v.width());
    const C before = peak;
    peak = std::max(before, uo::maximum([](auto score) { return score; }, scores.as_input()));
    const C shift = shift_for(peak);
    if (peak != before) {
      const C fade = __builtin_exp(before - shift);
      uo::map([=](auto old, auto& sum) { sum = old * fade; }, sums.as_input(), sums);
      total *= fade;
    }
    total += uo::sum(
        [=](auto& sum, auto score, auto& weight) { sum += weight = uo::exp(score - shift); },
        scores.as_input(), scores);
  }

  const Problem<C>& problem_;
  const Results<C>& results_;
  Matrix<C> queries_, keys_, values_, scores_, sums_;
  History<C> history_;
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_FORWARD_H_
