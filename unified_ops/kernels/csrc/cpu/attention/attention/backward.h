// The gradients of attention. One thread takes a whole group, so that sums keep their order.
//
// With P the weights and dP = grad_out @ v^T, the gradient of the scores is P * (dP - centre). The
// `centre` of a query is the sum of its grad_out * out, minus the gradient of its `lse`.
#ifndef UNIFIED_OPS_CPU_ATTENTION_BACKWARD_H_
#define UNIFIED_OPS_CPU_ATTENTION_BACKWARD_H_

#include <deque>

#include "few_columns.h"
#include "masking.h"
#include "shared_gradients.h"

namespace {

template <class C>
class Backward {
 public:
  Backward(const Problem<C>& problem, const BackwardTensors& tensors, SharedGradients<C>* shared)
      : problem_(problem),
        shared_(*shared),
        grad_out_(tensors.grad_out, problem.query_axes()),
        out_(tensors.out, problem.query_axes()),
        lse_(tensors.lse, problem.query_axes()),
        grad_q_(tensors.grad_q, problem.query_axes()),
        grad_k_(tensors.grad_k, problem.query_axes()),
        grad_v_(tensors.grad_v, problem.query_axes()),
        width_(problem.q.width()),
        value_width_(problem.v.width()),
        panel_(std::min(kPanel, problem.most_columns())),
        block_(std::min(kKeys, round_up(problem.largest.keys, kLanes))) {
    if (tensors.grad_lse) grad_lse_.emplace(*tensors.grad_lse, problem.query_axes());
    for (int64_t c = 0; c < std::min(kStrip, problem.most_columns()); c += kPanel) {
      panels_.emplace_back(panel_, width_, value_width_);
    }
  }

  void operator()(int64_t item) {
    grad_bias_ = shared_.bias_for(item);
    shared_.each_group(item, [this](const Group& group) { run(group); });
  }

 private:
  static constexpr int64_t kLanes = uo::kLanes<C>, kKeys = Rows<C>::kMostInBlock;
  // A panel is the columns of one product, and a strip the panels that share a block of keys.
  static constexpr int64_t kPanel = round_up(96, kStepVectors* kLanes), kStrip = 4 * kPanel;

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

  static int64_t whole_steps(int64_t rows) { return rows / kStepRows * kStepRows; }
  bool has_few_columns() const { return group_.columns <= kFewColumns; }

  void run(const Group& group) {
    group_ = group;
    grad_keys_.clear(group.keys);
    grad_values_.clear(group.keys);
    for (int64_t c = 0; has_few_columns() && c < group.columns; ++c) {
      problem_.read_query(group, c, problem_.scale, few_queries_[c]);
    }
    for (int64_t column = 0; column < group.columns; column += kStrip) {
      add_strip(column, std::min(column + kStrip, group.columns));
    }
    for (int64_t key = 0; key < group.keys; ++key) {
      grad_k_.write(problem_.key_at(group, key), grad_keys_[key]);
      grad_v_.write(problem_.key_at(group, key), grad_values_[key]);
    }
  }

  // A strip first sums its own share of each key's gradients, and then adds that to the total. If
  // each panel were added to the total, the shares of many queries would lose their last digits.
  void add_strip(int64_t begin, int64_t end) {
    const auto each_panel = [&](auto visit) {
      for (int64_t c = begin; c < end; c += kPanel) {
        visit(panels_[(c - begin) / kPanel], c, std::min(kPanel, end - c));
      }
    };
    each_panel([&](Panel& panel, int64_t column, int64_t width) { start(panel, column, width); });
    const int64_t reach = problem_.reach(group_, end - 1);
    for (int64_t key = whole_steps(problem_.first_seen(group_, begin)); key < reach; key += kKeys) {
      const int64_t count = std::min(kKeys, reach - key);
      problem_.k.read_block(problem_.key_at(group_, key), count, keys_);
      problem_.v.read_block(problem_.key_at(group_, key), count, values_);
      each_panel([&](Panel& panel, int64_t column, int64_t width) {
        const int64_t row = whole_steps(problem_.seen(group_, column, key, count).first);
        const int64_t last = problem_.seen(group_, column + width - 1, key, count).second;
        if (last > row) attend(panel, {column, width, key + row, last - row}, row);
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
      grad_out_.read(place, panel.grads[c]);
      out_.read(place, row_[0]);
      lse_.read(place, panel.lse + c);
      panel.centre[c] = uo::sum([](auto& sum, auto a, auto b) { sum = uo::fma(a, b, sum); },
                                uo::Row<const C>(panel.grads[c], value_width_),
                                uo::Row<const C>(row_[0], value_width_));
      if (C grad_lse = 0; grad_lse_) {
        grad_lse_->read(place, &grad_lse);
        panel.centre[c] -= grad_lse;
      }
      shared_.add_to_sinks(place, panel.lse[c], panel.centre[c]);
      for (int64_t d = 0; d < width_; ++d) panel.queries_across[d][c] = panel.queries[c][d];
      for (int64_t d = 0; d < value_width_; ++d) panel.grads_across[d][c] = panel.grads[c][d];
    }
    panel.grad_queries.clear();
  }

  // The scores of a few columns, rounded exactly as by_rows.h rounds them.
  void score_by_rows(Tile tile, int64_t row) {
    C scores[kFewColumns * kKeys];
    const char* rows[Block::kMost];
    for (int64_t j = 0; j < tile.count; j += Block::kMost) {
      const int64_t count = std::min(Block::kMost, tile.count - j);
      dot_rows<C, C>(tile.width, {few_queries_[0], few_queries_.stride()},
                     block_of(keys_, row + j, count, width_, rows), {scores + j, kKeys});
    }
    for (int64_t j = 0; j < tile.count; ++j) {
      for (int64_t c = 0; c < tile.width; ++c) weights_[j][c] = scores[c * kKeys + j];
    }
  }

  // Applies the softcap, and keeps its derivative, 1 - tanh^2, in `slopes_`.
  __attribute__((noinline)) void cap(Tile tile) {
    for (int64_t j = 0; j < tile.count; ++j) {
      problem_.cap(weights_[j], tile.width);
      for (int64_t c = 0; c < tile.width; c += kLanes) {
        const auto ratio = uo::load(weights_[j] + c) / problem_.softcap;
        uo::store(slopes_[j] + c, (1 - ratio) * (1 + ratio));
      }
    }
  }

  __attribute__((noinline)) void add_to_bias(Tile tile) {
    masking_.transposer().scatter(grad_scores_, tile.width, tile.count, [&](int64_t c, C* grads) {
      const Place place = problem_.query_at(group_, tile.column + c);
      shared_.add_to_bias(grad_bias_, place, tile.key, tile.count, grads);
    });
  }

  // The tile's keys begin at `row` of `keys_` and `values_`.
  void attend(Panel& panel, Tile tile, int64_t row) {
    const int64_t width = tile.width, count = tile.count;
    const Shown shown = masking_.shown(group_, tile);
    if (shown == Shown::kNone) return;
    if (has_few_columns()) {
      score_by_rows(tile, row);
    } else {
      multiplier_.write(as_is(keys_, row), panel.queries_across, {count, width_, width},
                        problem_.gain(), weights_);
    }
    multiplier_.write(as_is(values_, row), panel.grads_across, {count, value_width_, width}, 1,
                      grad_scores_);
    if (problem_.softcap != 0) cap(tile);
    masking_.apply(group_, tile, shown, weights_);
    const Matrix<C>* factors = problem_.dropout ? &masking_.dropout_factors(group_, tile) : nullptr;
    if (factors) multiply_by(*factors, tile, grad_scores_);
    for (int64_t j = 0; j < count; ++j) {
      C *const weights = weights_[j], *const grads = grad_scores_[j];
      for (int64_t c = 0; c < width; c += kLanes) {
        const auto weight = uo::exp(uo::load(weights + c) - shift_for(uo::load(panel.lse + c)));
        uo::store(weights + c, weight);
        uo::store(grads + c, weight * (uo::load(grads + c) - uo::load(panel.centre + c)));
      }
    }
    if (factors) multiply_by(*factors, tile, weights_);
    if (grad_bias_) add_to_bias(tile);
    if (problem_.softcap != 0) multiply_by(slopes_, tile, grad_scores_);
    // A product writes whole steps of rows, and those past `count` belong to later keys.
    for (int64_t j = count; j < round_up(count, kStepRows); ++j) {
      std::fill_n(weights_[j], width, C{});
      std::fill_n(grad_scores_[j], width, C{});
    }
    multiplier_.add(as_is(weights_), panel.grads, {count, width, value_width_}, 1,
                    {value_shares_, row});
    multiplier_.add(as_is(grad_scores_), panel.queries, {count, width, width_}, problem_.gain(),
                    {key_shares_, row});
    multiplier_.add(transposed(keys_, row), grad_scores_, {width_, count, width}, 1,
                    panel.grad_queries);
  }

  void finish(const Panel& panel, int64_t column, int64_t width) {
    for (int64_t c = 0; c < width; ++c) {
      for (int64_t d = 0; d < width_; ++d) row_[0][d] = panel.grad_queries[d][c] * problem_.scale;
      grad_q_.write(problem_.query_at(group_, column + c), row_[0]);
    }
  }

  const Problem<C>& problem_;
  SharedGradients<C>& shared_;
  const Rows<C> grad_out_, out_, lse_, grad_q_, grad_k_, grad_v_;
  std::optional<Rows<C>> grad_lse_;
  const int64_t width_, value_width_, panel_, block_;
  Group group_{};
  C* grad_bias_ = nullptr;
  Multiplier<C> multiplier_{problem_.unit, std::max({problem_.widest(), kKeys, kPanel})};
  Masking<C> masking_{problem_, panel_};
  std::deque<Panel> panels_;
  Matrix<C> row_{1, problem_.widest()}, few_queries_{kFewColumns, width_};
  // With a row for each key:
  Matrix<C> weights_{block_, panel_}, grad_scores_{block_, panel_};
  Matrix<C> slopes_{problem_.softcap != 0 ? block_ : 0, panel_};
  Matrix<C> keys_{block_, width_}, values_{block_, value_width_};
  Matrix<C> key_shares_{block_, width_}, value_shares_{block_, value_width_};
  Matrix<C> grad_keys_{problem_.largest.keys, width_},
      grad_values_{problem_.largest.keys, value_width_};
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_BACKWARD_H_
