// Rows of elements, and the vector loops over them: `map`, `sum` and `maximum`.
//
// A loop calls its function with one vector from each row, converted to the compute type of the
// first row. The loop handles the tail and chooses which elements share a vector, so the function
// must treat all lanes alike. Results do not depend on a row's address, or on the data around it.
#ifndef UNIFIED_OPS_KERNEL_ROW_H_
#define UNIFIED_OPS_KERNEL_ROW_H_

#include <unified_ops/kernel/streaming.h>

#include <array>
#include <cinttypes>

namespace uo {
inline namespace UO_ISA_NAMESPACE {

// Consecutive elements. A loop reads a Row<const T>, and writes a Row<T> without reading it.
template <class T, bool kPrefetches = true>
class Row {
 public:
  using Element = std::remove_const_t<T>;

  // A loop that is at an element prefetches the one `ahead` elements further on.
  Row(T* data, int64_t size, int64_t ahead = 0) : data_(data), size_(size), ahead_(ahead) {}

  T* data() const { return data_; }
  int64_t size() const { return size_; }
  int64_t ahead() const { return ahead_; }
  T& operator[](int64_t index) const { return data_[index]; }
  Row slice(int64_t begin, int64_t size) const { return {data_ + begin, size, ahead_}; }
  Row<const T> as_input() const { return {data_, size_}; }
  // For a short pass, which would stall on its prefetches. A longer pass hides their cost.
  Row<T, false> without_prefetch() const { return {data_, size_}; }

  // Only the loops use the methods below. They move one Pair at a time; a tail is a partial Pair.

  template <Order kOrder, class C, bool kTail>
  UO_INLINE Pair<C> read(int64_t at) const {
    if constexpr (kPrefetches && !kTail) prefetch<2 * kLanes<C>>(at);
    if constexpr (!std::is_const_v<T>) {
      return Pair<C>{};
    } else if constexpr (kTail) {
      detail::Tail<Element, 2 * kLanes<C>> tail;
      tail.read_from(data_ + at, size_ - at);
      // Pad integers with 1, because a division by zero would trap.
      if constexpr (std::is_integral_v<T>) {
        for (int64_t i = size_ - at; i < 2 * kLanes<C>; ++i) tail.items[i] = 1;
      }
      return load_pair<kOrder, C>(tail.items);
    } else {
      return load_pair<kOrder, C>(data_ + at);
    }
  }

  template <Order kOrder, class C, bool kTail, class P = Pair<C>>
  UO_INLINE void write(int64_t at, [[maybe_unused]] P pair) const {
    if constexpr (!std::is_const_v<T> && kTail) {
      detail::Tail<T, 2 * kLanes<C>> tail{};
      store_pair<kOrder, C>(tail.items, pair);
      tail.write_to(data_ + at, size_ - at);
    } else if constexpr (!std::is_const_v<T>) {
      store_pair<kOrder, C>(data_ + at, pair);
    }
  }

 private:
  template <int kCount>
  UO_INLINE void prefetch(int64_t at) const {
    const uintptr_t address = reinterpret_cast<uintptr_t>(data_ + at) + ahead_ * sizeof(T);
    for (size_t line = 0; line < kCount * sizeof(T); line += 64) {
      __builtin_prefetch(reinterpret_cast<const void*>(address + line), 0, 3);
    }
  }

  T* data_;
  int64_t size_;
  int64_t ahead_;
};

// A row of a result that a loop writes once and nothing reads back. In a large call, its stores
// bypass the cache.
template <class T, bool kPrefetches = true>
class Sink : public Row<T, kPrefetches> {
 public:
  using Base = Row<T, kPrefetches>;

  // `streams` may be true only while a detail::Streaming object exists.
  Sink(Base row, bool streams)
      : Base(row), streams_(streams && detail::can_stream(row.data(), row.size() * sizeof(T))) {}

  // Slices of a long row do not stream: streaming to two distant places can be eight times slower.
  Sink slice(int64_t begin, int64_t size) const {
    return {Base::slice(begin, size), streams_ && this->size() * sizeof(T) <= 1024};
  }

  template <Order kOrder, class C, bool kTail>
  UO_INLINE Pair<C> read(int64_t at) const {
    return streams() ? Pair<C>{} : Base::template read<kOrder, C, kTail>(at);
  }

  template <Order kOrder, class C, bool kTail, class P = Pair<C>>
  UO_INLINE void write(int64_t at, P pair) const {
    if (!kTail && streams()) return detail::stream_pair<kOrder, C>(this->data() + at, pair);
    Base::template write<kOrder, C, kTail>(at, pair);
  }

 private:
  // The flags in isa_flags.json let the compiler move this test out of a loop, by making one copy
  // of the loop for each answer.
  UO_INLINE bool streams() const { return detail::kCanStream && __builtin_expect(streams_, false); }

  bool streams_;
};

// Temporary values for a row of T, kept in Compute<T> so that they are not rounded. A loop both
// reads and writes them. They are stored in the order in which loops over T take elements, not in
// index order, so access them only through a loop.
template <class T>
class Scratch {
 public:
  using Element = T;

  // `memory` holds capacity(size) values.
  Scratch(Compute<T>* memory, int64_t size) : data_(memory), size_(size) {}
  static constexpr int64_t capacity(int64_t size) { return (size + 31) / 32 * 32; }

  int64_t size() const { return size_; }

  template <Order kOrder, class C, bool kTail>
  UO_INLINE Pair<C> read(int64_t at) const {
    static_assert(kOrder == kCheapestOrder<T> && std::is_same_v<C, Compute<T>>,
                  "a Scratch<T> belongs in loops whose first row is of T");
    return load_pair<Order::kHalves, C>(data_ + at);
  }

  template <Order kOrder, class C, bool kTail>
  UO_INLINE void write(int64_t at, Pair<C> pair) const {
    store_pair<Order::kHalves, C>(data_ + at, pair);
  }

 private:
  Compute<T>* data_;
  int64_t size_;
};

namespace detail {

template <class T>
struct Unchanged : Scratch<T> {
  template <Order, class C, bool>
  UO_INLINE void write(int64_t, Pair<C>) const {}
};

// Marks a Scratch as read-only in a loop. Otherwise the loop would store the values back.
template <class T>
UO_INLINE Unchanged<T> unchanged(const Scratch<T>& scratch) {
  return {scratch};
}

template <class First, class... Rest>
struct Loop {
  using C = Compute<typename First::Element>;
  using V = Vec<C>;
  static constexpr int kStep = 2 * kLanes<C>;
  static constexpr Order kOrder = kCheapestOrder<typename First::Element>;
  template <class>
  using PairFor = Pair<C>;

  static UO_INLINE int64_t size(const First& first, const Rest&... rest) {
    if (((rest.size() != first.size()) || ...)) {
      fail(UO_VALUE_ERROR, "the kernel looped over a row of %" PRId64 " and one of another length",
           first.size());
    }
    return first.size();
  }

  // Reads the rows at `at`, calls `body(pairs...)`, and writes the rows back.
  template <Order kDealt, bool kTail, class Body>
  static UO_INLINE void step(int64_t at, Body body, First first, Rest... rest) {
    [&](Pair<C> head, PairFor<Rest>... others) UO_INLINE_LAMBDA {
      body(head, others...);
      first.template write<kDealt, C, kTail>(at, head);
      (rest.template write<kDealt, C, kTail>(at, others), ...);
    }(first.template read<kDealt, C, kTail>(at), rest.template read<kDealt, C, kTail>(at)...);
  }

  // Two steps, with all reads before any write, so that the compiler can interleave their work.
  template <Order kDealt, class Body>
  static UO_INLINE void double_step(int64_t at, Body body, First first, Rest... rest) {
    [&](Pair<C> head, PairFor<Rest>... others) UO_INLINE_LAMBDA {
      const auto both = [&](auto&... next) UO_INLINE_LAMBDA {
        body(head, others...);
        body(next...);
        first.template write<kDealt, C, false>(at, head);
        (rest.template write<kDealt, C, false>(at, others), ...);
      };
      step<kDealt, false>(at + kStep, both, first, rest...);
    }(first.template read<kDealt, C, false>(at), rest.template read<kDealt, C, false>(at)...);
  }

  // Runs the whole steps between `at` and `end`, and returns the index after the last one.
  template <Order kDealt, class Body>
  static UO_INLINE int64_t whole_steps(int64_t at, int64_t end, Body body, First first,
                                       Rest... rest) {
    // A Xeon's out-of-order window is too small to overlap two long steps, so pair them here.
    if constexpr (UO_ISA == 2 && std::is_same_v<C, float>) {
      for (; at + 2 * kStep <= end; at += 2 * kStep) double_step<kDealt>(at, body, first, rest...);
      if (at + kStep <= end) step<kDealt, false>(at, body, first, rest...), at += kStep;
    } else {
#pragma GCC unroll 2
      for (; at + kStep <= end; at += kStep) step<kDealt, false>(at, body, first, rest...);
    }
    return at;
  }

  template <Order kDealt, class Body>
  static UO_INLINE void run(Body body, First first, Rest... rest) {
    const int64_t end = size(first, rest...);
    const int64_t at = whole_steps<kDealt>(0, end, body, first, rest...);
    if (at < end) step<kDealt, true>(at, body, first, rest...);
  }

  // Folds the rows from `begin` to `end` into one vector of each of N states.
  template <size_t... kState, class Function, class Combine>
  static UO_INLINE std::array<V, sizeof...(kState)> fold(std::index_sequence<kState...>,
                                                         int64_t begin, int64_t end, V initial,
                                                         Function function, Combine combine,
                                                         First first, Rest... rest) {
    // With one state, four accumulators take turns, so that no step waits for the previous one.
    // With several states, two sets of accumulators are enough, and four would not fit in the
    // registers. Accumulators are copied one vector at a time, or the compiler may keep them in
    // memory.
    constexpr bool kRotates = sizeof...(kState) == 1;
    struct States {
      V of[sizeof...(kState)];
    };
    States a, b, c, d;
    ((a.of[kState] = b.of[kState] = c.of[kState] = d.of[kState] = initial), ...);
    const auto body = [&](auto&... pairs) UO_INLINE_LAMBDA {
      function(a.of[kState]..., pairs.first...);
      function(b.of[kState]..., pairs.second...);
    };
    const auto in_turn = [&](auto&... pairs) UO_INLINE_LAMBDA {
      body(pairs...);
      if constexpr (kRotates) std::swap(a.of[0], c.of[0]), std::swap(b.of[0], d.of[0]);
    };
    const int64_t at = whole_steps<kOrder>(begin, end, in_turn, first, rest...);
    if constexpr (kRotates)
      a.of[0] = combine(a.of[0], c.of[0]), b.of[0] = combine(b.of[0], d.of[0]);
    ((c.of[kState] = combine(a.of[kState], b.of[kState])), ...);
    if (at < end) {
      ((a.of[kState] = b.of[kState] = initial), ...);
      step<kOrder, true>(at, body, first, rest...);
      const V place = iota<V>() * (kOrder == Order::kAlternate ? 2 : 1);
      const V second_place = place + (kOrder == Order::kAlternate ? 1 : kLanes<C>);
      const V count = splat<V>(end - at);
      ((a.of[kState] = place < count ? a.of[kState] : initial), ...);
      ((b.of[kState] = second_place < count ? b.of[kState] : initial), ...);
      ((c.of[kState] = combine(c.of[kState], combine(a.of[kState], b.of[kState]))), ...);
    }
    return {c.of[kState]...};
  }
};

}  // namespace detail

// Calls `function(vectors...)` along the rows. The function takes its outputs by reference:
//
//   uo::map([=](auto x, auto& y) { y = x * gain; }, x, y);
template <class Function, class... Rows>
__attribute__((flatten)) inline void map(Function function, Rows... rows) {
  using Loop = detail::Loop<Rows...>;
  const auto body = [function](auto&... pairs) UO_INLINE_LAMBDA {
    function(pairs.first...);
    function(pairs.second...);
  };
  Loop::template run<Loop::kOrder>(body, rows...);
}

// Like `map`, for arithmetic on adjacent elements. The function gets a Pair from each row: `first`
// holds the elements at even indices, and `second` holds the element after each of them.
template <class Function, class... Rows>
__attribute__((flatten)) inline void map_neighbours(Function function, Rows... rows) {
  detail::Loop<Rows...>::template run<Order::kAlternate>(function, rows...);
}

// Like `map`, but the function's first N parameters are running sums that it adds to. Returns their
// totals. The sums are moved into doubles every few steps, so the error does not grow with the
// length of the row.
template <size_t N, class Function, class... Rows>
__attribute__((flatten)) inline std::array<double, N> sums(Function function, Rows... rows) {
  using Loop = detail::Loop<Rows...>;
  using V = typename Loop::V;
  constexpr int64_t kBlock = 32 * Loop::kStep;
  const int64_t size = Loop::size(rows...);
  std::array<double, N> totals{};
  for (int64_t at = 0; at < size; at += kBlock) {
    const auto block = Loop::fold(
        std::make_index_sequence<N>{}, at, at + kBlock < size ? at + kBlock : size, V{}, function,
        [](V a, V b) { return a + b; }, rows...);
#pragma GCC unroll 4
    for (size_t i = 0; i < N; ++i) totals[i] += reduce_sum(block[i]);
  }
  return totals;
}

//   const double energy = uo::sum([](auto& sum, auto x) { sum = uo::fma(x, x, sum); }, x);
template <class Function, class... Rows>
inline double sum(Function function, Rows... rows) {
  return sums<1>(function, rows...)[0];
}

// The largest value that `function(vectors...)` returns, ignoring NaN. Minus infinity if none.
template <class Function, class... Rows>
__attribute__((flatten)) inline auto maximum(Function function, Rows... rows) {
  using Loop = detail::Loop<Rows...>;
  using V = typename Loop::V;
  return reduce_max(Loop::fold(
      std::index_sequence<0>{}, 0, Loop::size(rows...), splat<V>(-__builtin_inf()),
      [function](V& best, auto&... vectors) { best = max(function(vectors...), best); },
      [](V a, V b) { return max(a, b); }, rows...)[0]);
}

}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_ROW_H_
