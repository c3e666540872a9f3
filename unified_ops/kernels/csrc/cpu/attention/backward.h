// The gradients of attention. One thread takes a whole group, so that sums keep their order.
#ifndef UNIFIED_OPS_CPU_ATTENTION_BACKWARD_H_
#define UNIFIED_OPS_CPU_ATTENTION_BACKWARD_H_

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
        tile_(std::min(kTile, problem.columns)),
        block_(std::min(kKeys, problem.keys)) {}

  void operator()(int64_t item) {
    group_ = problem_.group(item);
    grad_keys_.clear();
    grad_values_.clear();
    for (int64_t column = 0; column < problem_.columns; column += kTile) {
      const int64_t width = std::min(kTile, problem_.columns - column);
      const int64_t reach = problem_.reach(column + width - 1);
      start(column, width);
      for (int64_t key = 0; key < reach; key += kKeys) {
        attend(column, width, key, std::min(kKeys, reach - key));
      }
      finish(column, width);
    }
    for (int64_t key = 0; key < problem_.keys; ++key) {
      tensors_.grad_k.write(problem_.key_at(group_, key), grad_keys_[key]);
      tensors_.grad_v.write(problem_.key_at(group_, key), grad_values_[key]);
    }
  }

 private:
  static constexpr int64_t kTile = round_up(96, kStepVectors* uo::kLanes<C>), kKeys = 96;

  void start(int64_t column, int64_t width) {
    for (int64_t c = 0; c < width; ++c) {
      const Place place = problem_.query_at(group_, column + c);
      problem_.read_scaled_query(group_, column + c, queries_[c]);
      tensors_.grad_out.read(place, grads_[c]);
      tensors_.out.read(place, row_[0]);
      tensors_.lse.read(place, lse_ + c);
      centre_[c] = uo::sum([](auto& sum, auto a, auto b) { sum = uo::fma(a, b, sum); },
                           uo::Row<const C>(grads_[c], value_width_),
                           uo::Row<const C>(row_[0], value_width_));
      for (int64_t d = 0; d < width_; ++d) queries_across_[d][c] = queries_[c][d];
      for (int64_t d = 0; d < value_width_; ++d) grads_across_[d][c] = grads_[c][d];
    }
    grad_queries_.clear();
  }

  void attend(int64_t column, int64_t width, int64_t key, int64_t count) {
    problem_.k.read_block(problem_.key_at(group_, key), count, keys_);
    problem_.v.read_block(problem_.key_at(group_, key), count, values_);
    if (problem_.columns <= kFewColumns) {
      dot_rows(queries_, keys_, {width, width_, count},
               [this](int64_t c, int64_t j, C score) { weights_[j][c] = score; });
    } else {
      multiplier_.write(as_is(keys_), queries_across_, {count, width_, width}, problem_.gain(),
                        weights_);
    }
    multiplier_.write(as_is(values_), grads_across_, {count, value_width_, width}, 1, grad_scores_);
    problem_.hide(group_, column, width, key, count, weights_);
    for (int64_t j = 0; j < count; ++j) {
      C *const weights = weights_[j], *const grads = grad_scores_[j];
      for (int64_t c = 0; c < width; c += uo::kLanes<C>) {
        const auto weight = uo::exp(uo::load(weights + c) - shift_for(uo::load(lse_ + c)));
        uo::store(weights + c, weight);
        uo::store(grads + c, weight * (uo::load(grads + c) - uo::load(centre_ + c)));
      }
    }
    // A product writes whole steps of rows, and those past `count` belong to later keys.
    for (int64_t j = count; j < round_up(count, kStepRows); ++j) {
      std::fill_n(weights_[j], width, C{});
      std::fill_n(grad_scores_[j], width, C{});
    }
    multiplier_.add_in_halves(as_is(weights_), grads_, {count, width, value_width_}, 1,
                              grad_values_, key);
    multiplier_.add_in_halves(as_is(grad_scores_), queries_, {count, width, width_},
                              problem_.gain(), grad_keys_, key);
    multiplier_.add(transposed(keys_), grad_scores_, {width_, count, width}, 1, grad_queries_);
  }

  void finish(int64_t column, int64_t width) {
    for (int64_t c = 0; c < width; ++c) {
      for (int64_t d = 0; d < width_; ++d) row_[0][d] = grad_queries_[d][c] * problem_.scale;
      tensors_.grad_q.write(problem_.query_at(group_, column + c), row_[0]);
    }
  }

  const Problem<C>& problem_;
  const Gradients<C>& tensors_;
  const int64_t width_, value_width_, tile_, block_;
  Group group_{};
  C lse_[kTile] = {}, centre_[kTile] = {};
  Multiplier<C> multiplier_{problem_.unit, std::max({problem_.widest(), kKeys, kTile})};
  Matrix<C> row_{1, problem_.widest()};
  // With a row for each column:
  Matrix<C> queries_{tile_, width_}, grads_{tile_, value_width_};
  // With the columns along the lanes:
  Matrix<C> queries_across_{width_, tile_}, grads_across_{value_width_, tile_};
  Matrix<C> grad_queries_{width_, tile_}, weights_{block_, tile_}, grad_scores_{block_, tile_};
  // With a row for each key:
  Matrix<C> keys_{block_, width_}, values_{block_, value_width_};
  Matrix<C> grad_keys_{problem_.keys, width_}, grad_values_{problem_.keys, value_width_};
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_BACKWARD_H_
