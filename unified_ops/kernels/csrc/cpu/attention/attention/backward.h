// The gradients of attention. One thread takes a whole group, so that sums keep their order.
#ifndef UNIFIED_OPS_CPU_ATTENTION_BACKWARD_H_
#define UNIFIED_OPS_CPU_ATTENTION_BACKWARD_H_

#include <deque>

#include "few_columns.h"
#include "problem.h"

namespace {

template <class C>
struct Gradients {
  Rows<C> grad_out, out, lse, grad_q, grad_k, grad_v;
};

template <class C>
class Backward {
 public:
  Backward(const Problem<C>& problem, const Gradients<C>& tensors)
      : problem_(problem),
        tensors_(tensors),
        width_(problem.q.width()),
        value_width_(problem.v.width()),
        panel_(std::min(kPanel, problem.most_columns())),
        block_(std::min(kKeys, problem.largest.keys)) {
    for (int64_t c = 0; c < std::min(kTile, problem.most_columns()); c += kPanel) {
      panels_.emplace_back(panel_, width_, value_width_);
    }
  }

  void operator()(int64_t item) {
    group_ = problem_.group(item / problem_.k.heads(), item % problem_.k.heads());
    grad_keys_.clear();
    grad_values_.clear();
    for (int64_t column = 0; column < group_.columns; column += kTile) {
      add_tile(column, std::min(column + kTile, group_.columns));
    }
    for (int64_t key = 0; key < group_.keys; ++key) {
      tensors_.grad_k.write(problem_.key_at(group_, key), grad_keys_[key]);
      tensors_.grad_v.write(problem_.key_at(group_, key), grad_values_[key]);
    }
  }

 private:
  static constexpr int64_t kPanel = round_up(96, kStepVectors* uo::kLanes<C>);
  static constexpr int64_t kKeys = Rows<C>::kMostInBlock;
  static constexpr int64_t kTile = 4 * kPanel;

  struct Panel {
    Panel(int64_t columns, int64_t width, int64_t value_width)
        : queries(columns, width),
          grads(columns, value_width),
          queries_across(width, columns),
          grads_across(value_width, columns),
          grad_queries(width, columns) {}

    // With a row for each column:
    Matrix<C> queries, grads;
    // With the columns along the lanes:
    Matrix<C> queries_across, grads_across, grad_queries;
    C lse[kPanel] = {}, centre[kPanel] = {};
  };

  // The panels of a tile sum their shares of a key's gradients apart from those of other tiles.
  // Added one by one to the whole, the shares of many queries would lose their last digits.
  void add_tile(int64_t begin, int64_t end) {
    const auto each_panel = [&](auto visit) {
      for (int64_t c = begin; c < end; c += kPanel) {
        visit(panels_[(c - begin) / kPanel], c, std::min(kPanel, end - c));
      }
    };
    each_panel([&](Panel& panel, int64_t column, int64_t width) { start(panel, column, width); });
    const int64_t reach = problem_.reach(group_, end - 1);
    for (int64_t key = 0; key < reach; key += kKeys) {
      const int64_t count = std::min(kKeys, reach - key);
      problem_.k.read_block(problem_.key_at(group_, key), count, keys_);
      problem_.v.read_block(problem_.key_at(group_, key), count, values_);
      each_panel([&](Panel& panel, int64_t column, int64_t width) {
        const int64_t seen = std::min(count, problem_.reach(group_, column + width - 1) - key);
        if (seen > 0) attend(panel, column, width, key, seen);
      });
      key_shares_.move_into(grad_keys_, key, count);
      value_shares_.move_into(grad_values_, key, count);
    }
    each_panel([&](Panel& panel, int64_t column, int64_t width) { finish(panel, column, width); });
  }

  void start(Panel& panel, int64_t column, int64_t width) {
    for (int64_t c = 0; c < width; ++c) {
      const Place place = problem_.query_at(group_, column + c);
      problem_.read_query(group_, column + c, problem_.query_gain(), panel.queries[c]);
      tensors_.grad_out.read(place, panel.grads[c]);
      tensors_.out.read(place, row_[0]);
      tensors_.lse.read(place, panel.lse + c);
      panel.centre[c] = uo::sum([](auto& sum, auto a, auto b) { sum = uo::fma(a, b, sum); },
                                uo::Row<const C>(panel.grads[c], value_width_),
                                uo::Row<const C>(row_[0], value_width_));
      for (int64_t d = 0; d < width_; ++d) panel.queries_across[d][c] = panel.queries[c][d];
      for (int64_t d = 0; d < value_width_; ++d) panel.grads_across[d][c] = panel.grads[c][d];
    }
    panel.grad_queries.clear();
  }

  void score_by_rows(const Panel& panel, int64_t width, int64_t count) {
    C scores[kFewColumns * kKeys];
    const char* rows[Block::kMost];
    for (int64_t j = 0; j < count; j += Block::kMost) {
      const Block keys = block_of(keys_, j, std::min(Block::kMost, count - j), width_, rows);
      dot_rows<C, C>(width, {panel.queries[0], panel.queries.stride()}, keys, {scores + j, kKeys});
    }
    for (int64_t j = 0; j < count; ++j) {
      for (int64_t c = 0; c < width; ++c) weights_[j][c] = scores[c * kKeys + j];
    }
  }

  void attend(Panel& panel, int64_t column, int64_t width, int64_t key, int64_t count) {
    if (group_.columns <= kFewColumns) {
      score_by_rows(panel, width, count);
    } else {
      multiplier_.write(as_is(keys_), panel.queries_across, {count, width_, width}, problem_.gain(),
                        weights_);
    }
    multiplier_.write(as_is(values_), panel.grads_across, {count, value_width_, width}, 1,
                      grad_scores_);
    problem_.hide(group_, column, width, key, count, weights_);
    for (int64_t j = 0; j < count; ++j) {
      C *const weights = weights_[j], *const grads = grad_scores_[j];
      for (int64_t c = 0; c < width; c += uo::kLanes<C>) {
        const auto weight = uo::exp(uo::load(weights + c) - shift_for(uo::load(panel.lse + c)));
        uo::store(weights + c, weight);
        uo::store(grads + c, weight * (uo::load(grads + c) - uo::load(panel.centre + c)));
      }
    }
    // A product writes whole steps of rows, and those past `count` belong to later keys.
    for (int64_t j = count; j < round_up(count, kStepRows); ++j) {
      std::fill_n(weights_[j], width, C{});
      std::fill_n(grad_scores_[j], width, C{});
    }
    multiplier_.add(as_is(weights_), panel.grads, {count, width, value_width_}, 1, value_shares_);
    multiplier_.add(as_is(grad_scores_), panel.queries, {count, width, width_}, problem_.gain(),
                    key_shares_);
    multiplier_.add(transposed(keys_), grad_scores_, {width_, count, width}, 1, panel.grad_queries);
  }

  void finish(const Panel& panel, int64_t column, int64_t width) {
    for (int64_t c = 0; c < width; ++c) {
      for (int64_t d = 0; d < width_; ++d) row_[0][d] = panel.grad_queries[d][c] * problem_.scale;
      tensors_.grad_q.write(problem_.query_at(group_, column + c), row_[0]);
    }
  }

  const Problem<C>& problem_;
  const Gradients<C>& tensors_;
  const int64_t width_, value_width_, panel_, block_;
  Group group_{};
  Multiplier<C> multiplier_{problem_.unit, std::max({problem_.widest(), kKeys, kPanel})};
  std::deque<Panel> panels_;
  Matrix<C> row_{1, problem_.widest()};
  // With a row for each key:
  Matrix<C> weights_{block_, panel_}, grad_scores_{block_, panel_};
  Matrix<C> keys_{block_, width_}, values_{block_, value_width_};
  Matrix<C> key_shares_{block_, width_}, value_shares_{block_, value_width_};
  Matrix<C> grad_keys_{problem_.largest.keys, width_},
      grad_values_{problem_.largest.keys, value_width_};
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_BACKWARD_H_
