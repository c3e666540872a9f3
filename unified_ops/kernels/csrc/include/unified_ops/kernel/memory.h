// Loads and stores of vectors, with conversion from and to the stored dtype.
//
// Pointers need only the alignment of one element. No function touches memory past the elements
// that it is given.
#ifndef UNIFIED_OPS_KERNEL_MEMORY_H_
#define UNIFIED_OPS_KERNEL_MEMORY_H_

#include <unified_ops/kernel/vector.h>

#include <array>

namespace uo {
inline namespace UO_ISA_NAMESPACE {

namespace detail {

using Bits = Vec<uint32_t>;
using HalfBits = Vec<short, kLanes<float>>;

template <class T, int N>
struct UnalignedOf {
  typedef T type __attribute__((vector_size(N * sizeof(T)), aligned(1), may_alias));
};

template <class V>
UO_INLINE V read(const void* from) {
  return *static_cast<const typename UnalignedOf<Lane<V>, kLanesOf<V>>::type*>(from);
}

template <class V>
UO_INLINE void write(void* to, V value) {
  *static_cast<typename UnalignedOf<Lane<V>, kLanesOf<V>>::type*>(to) = value;
}

UO_INLINE Bits zero_extend(HalfBits bits) {
#if UO_ISA == 2
  return (Bits)__builtin_ia32_pmovzxwd512_mask(bits, Vec<int>{}, -1);
#elif UO_ISA == 1
  return (Bits)__builtin_ia32_pmovzxwd256(bits);
#else
  return __builtin_convertvector((Vec<uint16_t, 4>)bits, Bits);
#endif
}

// The x86 baseline has no float16 instructions. If the conversions were inlined in every loop, they
// would be a quarter of all the code to compile.
#if UO_ISA == 0 && defined(__x86_64__)
#define UO_HALF_CONVERSION __attribute__((noinline, const)) inline
#else
#define UO_HALF_CONVERSION UO_INLINE
#endif

UO_HALF_CONVERSION Vec<float> widen_half(HalfBits bits) {
#if UO_ISA == 2
  return __builtin_ia32_vcvtph2ps512_mask(bits, Vec<float>{}, -1, kCurrentRounding);
#elif UO_ISA == 1
  return __builtin_ia32_vcvtph2ps256(bits);
#elif defined(__aarch64__)
  return (Vec<float>)vcvt_f32_f16((float16x4_t)bits);
#else
  return half_to_float<Vec<float>>(zero_extend(bits));
#endif
}

UO_HALF_CONVERSION HalfBits narrow_to_half(Vec<float> value) {
#if UO_ISA == 2
  return __builtin_ia32_vcvtps2ph512_mask(value, 0, HalfBits{}, -1);
#elif UO_ISA == 1
  return __builtin_ia32_vcvtps2ph256(value, 0);
#elif defined(__aarch64__)
  return (HalfBits)vcvt_f16_f32((float32x4_t)value);
#else
  return __builtin_convertvector(float_to_half<Bits>(value), HalfBits);
#endif
}

#undef UO_HALF_CONVERSION

// A buffer for one whole step of N elements. A loop copies its last, partial step through it.
template <class T, int N>
struct Tail {
  static constexpr int kBytes = N * sizeof(T) > 64 ? N * sizeof(T) : 64;
  alignas(64) T items[kBytes / sizeof(T)];

  // Reads `count` elements, and fills the rest of the buffer with zeros.
  UO_INLINE void read_from(const T* from, int64_t count) {
#if UO_ISA == 2
    for (int at = 0; at < kBytes; at += 64) {
      write(bytes() + at, __builtin_ia32_loaddquqi512_mask(reinterpret_cast<const char*>(from) + at,
                                                           Vec<char>{}, mask(count, at)));
    }
#elif UO_ISA == 1
    const char* const source = reinterpret_cast<const char*>(from);
#pragma GCC unroll 4
    for (size_t at = 0; at < N * sizeof(T); at += 32) {
      const auto* words = reinterpret_cast<const Vec<int>*>(source + at);
      write(bytes() + at, __builtin_ia32_maskloadd256(words, whole_words(count, at)));
    }
    copy_odd_end(bytes(), source, count);
#else
    __builtin_memset(bytes(), 0, N * sizeof(T));
    __builtin_memcpy(bytes(), from, count * sizeof(T));
#endif
  }

  UO_INLINE void write_to(T* to, int64_t count) {
#if UO_ISA == 2
    for (int at = 0; at < kBytes; at += 64) {
      __builtin_ia32_storedquqi512_mask(reinterpret_cast<char*>(to) + at,
                                        read<Vec<char>>(bytes() + at), mask(count, at));
    }
#elif UO_ISA == 1
    char* const target = reinterpret_cast<char*>(to);
#pragma GCC unroll 4
    for (size_t at = 0; at < N * sizeof(T); at += 32) {
      auto* words = reinterpret_cast<Vec<int>*>(target + at);
      __builtin_ia32_maskstored256(words, whole_words(count, at), read<Vec<int>>(bytes() + at));
    }
    copy_odd_end(target, bytes(), count);
#else
    __builtin_memcpy(to, bytes(), count * sizeof(T));
#endif
  }

  UO_INLINE char* bytes() { return reinterpret_cast<char*>(items); }

  // AVX2 can mask only whole four-byte words.
  static UO_INLINE Vec<int> whole_words(int64_t count, int at) {
    return iota<Vec<int>>() + at / 4 < static_cast<int>(count * sizeof(T) / 4);
  }

  static UO_INLINE void copy_odd_end(char* to, const char* from, int64_t count) {
    const size_t size = count * sizeof(T), words = size / 4 * 4;
    if (size & 2) __builtin_memcpy(to + words, from + words, 2);
    if (size & 1) to[size - 1] = from[size - 1];
  }

  static UO_INLINE uint64_t mask(int64_t count, int at) {
    const int64_t left = count * int64_t{sizeof(T)} - at;
    return left >= 64 ? ~uint64_t{0} : (uint64_t{1} << (left > 0 ? left : 0)) - 1;
  }
};

}  // namespace detail

// Loads one vector of `C` from as many elements of T. `C` defaults to Compute<T>.
template <class C = void, class T>
UO_INLINE auto load(const T* from) {
  using V = Vec<std::conditional_t<std::is_void_v<C>, Compute<T>, C>>;
  if constexpr (std::is_same_v<T, BFloat16>) {
    return bit_cast<V>(detail::zero_extend(detail::read<detail::HalfBits>(from)) << 16);
  } else if constexpr (std::is_same_v<T, Float16>) {
    return detail::widen_half(detail::read<detail::HalfBits>(from));
  } else {
    return __builtin_convertvector((detail::read<Vec<T, detail::kLanesOf<V>>>(from)), V);
  }
}

// Conversion to a floating-point T rounds to nearest, ties to even. To an integer T, it truncates.
template <class T, class V>
UO_INLINE void store(T* to, V value) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    const detail::Bits bits = detail::float_to_bfloat16<detail::Bits>(value);
    detail::write(to, __builtin_convertvector(bits, detail::HalfBits));
  } else if constexpr (std::is_same_v<T, Float16>) {
    detail::write(to, detail::narrow_to_half(value));
  } else {
    using Stored = Vec<T, detail::kLanesOf<V>>;
    detail::write(to, __builtin_convertvector(value, Stored));
  }
}

// Load and store only the first `count` lanes (0 to all). A load sets the other lanes to zero.
template <class C = void, class T>
UO_INLINE auto load(const T* from, int64_t count) {
  detail::Tail<T, detail::kLanesOf<decltype(load<C>(from))>> tail;
  tail.read_from(from, count);
  return load<C>(tail.items);
}

template <class T, class V>
UO_INLINE void store(T* to, V value, int64_t count) {
  detail::Tail<T, detail::kLanesOf<V>> tail{};
  store(tail.items, value);
  tail.write_to(to, count);
}

// Two vectors' worth of consecutive elements.
template <class C>
struct Pair {
  Vec<C> first, second;
};

// How consecutive elements are divided between the two vectors of a Pair.
enum class Order {
  kHalves,    // The first half, then the second.
  kAlternate  // Those at even places, then those at odd ones.
};

// Even and odd bfloat16 values are the two halves of 32-bit lanes, so they widen without a shuffle.
template <class T>
constexpr Order kCheapestOrder = std::is_same_v<T, BFloat16> ? Order::kAlternate : Order::kHalves;

namespace detail {

#if UO_ISA == 2
// `into`, with the bytes that `mask` picks taken from the other half of the same lane of `from`.
UO_INLINE Vec<uint16_t> swap_halves_into(Bits into, Bits from, uint64_t mask) {
  return (Vec<uint16_t>)__builtin_ia32_pshufb512_mask((Vec<char>)from, iota<Vec<char>>() ^ 2,
                                                      (Vec<char>)into, mask);
}
#endif

// Interleaves the upper halves of the lanes of both vectors.
UO_INLINE Vec<uint16_t> upper_halves(Bits even, Bits odd) {
#if UO_ISA == 2
  return swap_halves_into(odd, even, 0x3333333333333333);
#elif UO_ISA == 1
  constexpr int kOddLanes = 0xaa;
  return (Vec<uint16_t>)__builtin_ia32_pblendw256((Vec<short>)(even >> 16), (Vec<short>)odd,
                                                  kOddLanes);
#else
  return (Vec<uint16_t>)((even >> 16) | (odd & 0xffff0000u));
#endif
}

// Rounds both vectors at once, in 16-bit lanes. A NaN must be quiet, as any computed one is.
UO_INLINE Vec<uint16_t> alternate_bfloat16(Vec<float> even, Vec<float> odd) {
  using Halves = Vec<uint16_t>;
#if UO_ISA == 2
  constexpr int kAbove = 6;
  const auto kept = (Vec<short>)upper_halves((Bits)even, (Bits)odd);
  const auto dropped = (Vec<short>)swap_halves_into((Bits)even, (Bits)odd, 0xcccccccccccccccc);
  const auto up =
      __builtin_ia32_ucmpw512_mask(dropped | (kept & 1), splat<Vec<short>>(-0x8000), kAbove, -1);
  // Saturation, and then the maximum, stop a carry out of a NaN's payload.
  const auto rounded = (Halves)__builtin_ia32_paddsw512_mask(kept, splat<Vec<short>>(1), kept, up);
  return rounded > (Halves)kept ? rounded : (Halves)kept;
#elif UO_ISA == 1
  constexpr int kOddLanes = 0xaa;
  const auto kept = (Vec<short>)upper_halves((Bits)even, (Bits)odd);
  const auto dropped =
      __builtin_ia32_pblendw256((Vec<short>)even, (Vec<short>)((Bits)odd << 16), kOddLanes);
  const Vec<short> up = ((dropped | (kept & 1)) ^ short{-0x8000}) > 0;
  // Saturation, and then the maximum, stop a carry out of a NaN's payload.
  const auto rounded = (Halves)__builtin_ia32_psubsw256(kept, up);
  return rounded > (Halves)kept ? rounded : (Halves)kept;
#else
  const auto kept = upper_halves((Bits)even, (Bits)odd);
  const auto dropped = (Halves)(((Bits)even & 0xffffu) | ((Bits)odd << 16));
  // Do not round a NaN up: the carry could overflow its payload.
  return ((dropped | (kept & 1)) > 0x8000) & ((kept | 0x8000) != 0xffff) ? kept + 1 : kept;
#endif
}

// Narrows and stores numbers from -128 to 127. The compiler would do this one lane at a time. Only
// the lower 16 bits of each lane are used, except with Order::kHalves on AVX2, which saturates the
// whole lane.
template <Order kOrder>
UO_INLINE void store_bytes(int8_t* to, Vec<int> first, Vec<int> second) {
#if UO_ISA == 1
  constexpr int kHalvesInOrder = 0xd8;
  const auto joined =
      kOrder == Order::kAlternate
          ? __builtin_ia32_pblendw256((Vec<short>)first, (Vec<short>)((Bits)second << 16), 0xaa)
          : (Vec<short>)__builtin_ia32_permdi256(
                (Vec<long long>)__builtin_ia32_packssdw256(first, second), kHalvesInOrder);
  const auto bytes = __builtin_ia32_permdi256(
      (Vec<long long>)__builtin_ia32_packsswb256(joined, joined), kHalvesInOrder);
  __builtin_memcpy(to, &bytes, 16);
#else
  if constexpr (kOrder == Order::kAlternate) {
    using Words = Vec<uint16_t, kLanes<float>>;
    write(to, __builtin_convertvector(((Bits)first & 0xff) | (Bits)second << 8, Words));
  } else if constexpr (UO_ISA == 2) {
    using Words = Vec<int16_t>;
    const Words both = __builtin_shuffle((Words)first, (Words)second, 2 * iota<Words>());
    write(to, __builtin_convertvector(both, Vec<int8_t, 2 * kLanes<float>>));
  } else {
    // The baseline can only halve the width of a whole register's lanes, so narrow in two steps.
    using Both = Vec<int, 2 * kLanes<float>>;
    const auto both = bit_cast<Both>(std::array{first, second});
    write(to, __builtin_convertvector(__builtin_convertvector(both, Vec<int16_t>),
                                      Vec<int8_t, 2 * kLanes<float>>));
  }
#endif
}

}  // namespace detail

template <Order kOrder, class C, class T>
UO_INLINE Pair<C> load_pair(const T* from) {
  if constexpr (kOrder == Order::kHalves) {
    return {load<C>(from), load<C>(from + kLanes<C>)};
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    const auto bits = detail::read<detail::Bits>(from);
    return {(Vec<C>)(bits << 16), (Vec<C>)(bits & 0xffff0000u)};
  } else {
    const Vec<C> low = load<C>(from), high = load<C>(from + kLanes<C>);
    const auto even = 2 * iota<Mask<Vec<C>>>();
    return {__builtin_shuffle(low, high, even), __builtin_shuffle(low, high, even + 1)};
  }
}

template <Order kOrder, class C, class T>
UO_INLINE void store_pair(T* to, Pair<C> pair) {
  if constexpr (std::is_same_v<T, int8_t> && std::is_same_v<C, float>) {
    detail::store_bytes<kOrder>(to, __builtin_convertvector(pair.first, Vec<int>),
                                __builtin_convertvector(pair.second, Vec<int>));
  } else if constexpr (kOrder == Order::kHalves) {
    store(to, pair.first);
    store(to + kLanes<C>, pair.second);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    detail::write(to, detail::alternate_bfloat16(pair.first, pair.second));
  } else {
    const auto lane = iota<Mask<Vec<C>>>();
    const auto low = (lane >> 1) + (lane & 1) * kLanes<C>;
    store(to, __builtin_shuffle(pair.first, pair.second, low));
    store(to + kLanes<C>, __builtin_shuffle(pair.first, pair.second, low + kLanes<C> / 2));
  }
}

namespace detail {

// A Pair that is already rounded: either to bfloat16, in the upper half of each lane, or to the
// integers that store_bytes takes.
struct RoundedPair {
  Bits first, second;
};

}  // namespace detail

template <Order kOrder, class C>
UO_INLINE void store_pair(BFloat16* to, detail::RoundedPair pair) {
  static_assert(kOrder == Order::kAlternate);
  detail::write(to, detail::upper_halves(pair.first, pair.second));
}

template <Order kOrder, class C>
UO_INLINE void store_pair(int8_t* to, detail::RoundedPair pair) {
  detail::store_bytes<kOrder>(to, (Vec<int>)pair.first, (Vec<int>)pair.second);
}

// Uninitialised memory for `size` elements, aligned to a cache line. Unlike a workspace it may be
// made inside a task.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t size)
      : memory_(size ? new char[size * sizeof(T) + kAlignment] : nullptr) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { delete[] memory_; }

  T* data() const {
    return reinterpret_cast<T*>(memory_ + -reinterpret_cast<uintptr_t>(memory_) % kAlignment);
  }

 private:
  // Aligning by hand uses the allocator's fast path. aligned_alloc does not.
  static constexpr size_t kAlignment = 64;
  char* memory_;
};

}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_MEMORY_H_
