// The operands of attention, as the tiles see them.
//
// The query heads that share a key head are taken together, so that they share its keys in the
// cache. A `Group` is one such set in one batch, and its columns are all their queries, in order.
#ifndef UNIFIED_OPS_CPU_ATTENTION_PROBLEM_H_
#define UNIFIED_OPS_CPU_ATTENTION_PROBLEM_H_

#include <atomic>

#include "multiplier.h"

namespace {

// Up to this many columns, as in decoding, scores come from `dot_rows`. The backward must round
// them as the forward did, since it takes the exponential of any difference.
constexpr int64_t kFewColumns = 8;

struct Place {
  int64_t batch, head, position;
};

// A tensor of [batch, heads, sequence] or [batch, heads, sequence, width], of any float dtype.
template <class C>
class Rows {
 public:
  explicit Rows(const uo::Tensor& tensor)
      : data_(static_cast<char*>(tensor.raw_data())),
        width_(tensor.ndim() == 4 ? tensor.size(3) : 1) {
    for (int d = 0; d < tensor.ndim(); ++d) steps_[d] = tensor.stride(d) * tensor.element_size();
    uo::dispatch(uo::kFloats, tensor.dtype(), [this](auto zero) {
      using T = decltype(zero);
      if constexpr (std::is_same_v<uo::Compute<T>, C>) read_ = read_as<T>, write_ = write_as<T>;
    });
  }

  int64_t width() const { return width_; }
  void read(Place place, C* to) const { read_(at(place), steps_[3], width_, to); }
  // The tensor is a result, and so dense.
  void write(Place place, const C* from) const { write_(from, width_, at(place)); }

  void read_block(Place first, int64_t count, Matrix<C>& block) const {
    for (int64_t i = 0; i < count; ++i, ++first.position) read(first, block[i]);
  }

 private:
  char* at(Place place) const {
    return data_ + place.batch * steps_[0] + place.head * steps_[1] + place.position * steps_[2];
  }

  template <class T>
  static void read_as(const char* from, int64_t step, int64_t width, C* to) {
    int64_t i = 0;
    for (; step == sizeof(T) && i + uo::kLanes<C> <= width; i += uo::kLanes<C>) {
      uo::store(to + i, uo::load(reinterpret_cast<const T*>(from) + i));
    }
    for (; i < width; ++i) to[i] = *reinterpret_cast<const T*>(from + i * step);
  }

  template <class T>
  static void write_as(const C* from, int64_t width, char* to) {
    uo::map([](auto& out, auto in) { out = in; }, uo::Row<T>(reinterpret_cast<T*>(to), width),
            uo::Row<const C>(from, width));
  }

  char* data_;
  int64_t width_;
  int64_t steps_[4] = {};
  void (*read_)(const char*, int64_t, int64_t, C*) = nullptr;
  void (*write_)(const C*, int64_t, char*) = nullptr;
};

struct Group {
  int64_t batch, key_head;
};

template <class C>
struct Problem {
  static constexpr C kHidden = -__builtin_inff();

  Problem(const uo::Tensor& query, const uo::Tensor& key, const uo::Tensor& value,
          const std::optional<uo::Tensor>& given_mask, bool is_causal, std::optional<double> factor)
      : q(query),
        k(key),
        v(value),
        key_heads(key.size(1)),
        groups(key.size(0) * key_heads),
        sharing(key_heads ? query.size(1) / key_heads : 0),
        queries(query.size(2)),
        keys(key.size(2)),
        columns(queries * sharing),
        causal(is_causal),
        scale(factor.value_or(1 / __builtin_sqrt(std::max<int64_t>(q.width(), 1)))) {
    // The packed factors grow with the square of the width, and few columns do not repay them.
    if (query.dtype() == UO_BFLOAT16 && widest() <= 512 && columns >= 16) unit = bfloat16_unit();
    if (!given_mask) return;
    mask = static_cast<const uint8_t*>(given_mask->raw_data());
    for (int d = -1; d >= -given_mask->ndim(); --d) {
      mask_steps[4 + d] = given_mask->size(d) == 1 ? 0 : given_mask->stride(d);
    }
  }

  int64_t widest() const { return std::max(q.width(), v.width()); }

  // A query that is to be rounded cannot take the scale, so its products do.
  C gain() const { return unit == Bfloat16Unit::kNone ? 1 : scale; }

  Group group(int64_t index) const { return {index / key_heads, index % key_heads}; }
  Place query_at(Group group, int64_t column) const {
    return {group.batch, group.key_head * sharing + column % sharing, column / sharing};
  }
  static Place key_at(Group group, int64_t key) { return {group.batch, group.key_head, key}; }

  // How many keys a column sees, the mask aside.
  int64_t reach(int64_t column) const {
    return causal ? std::max<int64_t>(column / sharing + keys - queries + 1, 0) : keys;
  }

  void read_scaled_query(Group group, int64_t column, C* to) const {
    q.read(query_at(group, column), to);
    if (unit != Bfloat16Unit::kNone) return;
    for (int64_t d = 0; d < q.width(); ++d) to[d] *= scale;
  }

  // Hides what a column must not see among its `count` scores from the key `first` on.
  void hide(Group group, int64_t column, int64_t first, int64_t count, C* scores,
            int64_t step) const {
    const int64_t seen = std::clamp<int64_t>(reach(column) - first, 0, count);
    for (int64_t j = seen; j < count; ++j) scores[j * step] = kHidden;
    if (!mask) return;
    const Place place = query_at(group, column);
    const uint8_t* attends = mask + place.batch * mask_steps[0] + place.head * mask_steps[1] +
                             place.position * mask_steps[2] + first * mask_steps[3];
    for (int64_t j = 0; j < seen; ++j) {
      const C choices[] = {kHidden, scores[j * step]};  // A branch here would be unpredictable.
      scores[j * step] = choices[attends[j * mask_steps[3]] != 0];
    }
  }

  // The same for `width` columns, in scores that have a row for each key.
  void hide(Group group, int64_t column, int64_t width, int64_t first, int64_t count,
            Matrix<C>& scores) const {
    if (!mask && reach(column) >= first + count) return;
    for (int64_t c = 0; c < width; ++c) {
      hide(group, column + c, first, count, scores[0] + c, scores.stride());
    }
  }

  // Gives each thread a Worker(*this, arguments...), and calls it for `count` items as it is free.
  template <class Worker, class... Arguments>
  void share(const uo::Context& context, int64_t count, const Arguments&... arguments) const {
    if (count == 0) return;
    const int64_t cost = groups * uo::ceil_div(columns, 8) * keys * (q.width() + v.width()) / count;
    std::atomic<int64_t> next{0};
    context.parallel(uo::threads_for(context, count, cost), [&](int32_t) {
      Worker worker(*this, arguments...);
      for (int64_t item; (item = next++) < count;) worker(item);
    });
  }

  Rows<C> q, k, v;
  int64_t key_heads, groups, sharing, queries, keys, columns;
  bool causal;
  C scale;
  Bfloat16Unit unit = Bfloat16Unit::kNone;
  const uint8_t* mask = nullptr;
  int64_t mask_steps[4] = {};
};

// What exp is taken relative to. A column that has seen nothing has a peak of minus infinity.
template <class V>
UO_INLINE V shift_for(V peak) {
  return peak == -__builtin_inff() ? V{} : peak;
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_PROBLEM_H_
