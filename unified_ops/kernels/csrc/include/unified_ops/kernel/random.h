// A schema's Generator, and the random numbers that xp.random_uniform gives for it.
//
// The generator is Philox4x32-10 (Salmon et al., 2011), with the seed as its key. The low half of
// the counter is offset / 4. The high half is the block number, with the stream in the top 16 bits.
#ifndef UNIFIED_OPS_KERNEL_RANDOM_H_
#define UNIFIED_OPS_KERNEL_RANDOM_H_

#include <unified_ops/kernel/values.h>

namespace uo {
inline namespace UO_ISA_NAMESPACE {

// The seed and offset that a call drew from the framework's generator. In the methods, `stream` is
// 0 for the numbers of the reference's first xp.random_uniform, 1 for its second, and so on.
struct Generator {
  uint64_t seed, offset;

  // Fills `bits` for kBlocks blocks, starting at block `first`. Block n holds elements 4 * n to 4 *
  // n + 3, and bits[j][b] is element j of block first + b. Compilers vectorise the loops over b.
  template <int kBlocks>
  UO_INLINE void fill(uint32_t (&bits)[4][kBlocks], uint64_t first, uint64_t stream = 0) const {
    for (int b = 0; b < kBlocks; ++b) {
      const uint64_t high = (first + b) | stream << 48;
      bits[0][b] = static_cast<uint32_t>(offset >> 2);
      bits[1][b] = static_cast<uint32_t>(offset >> 34);
      bits[2][b] = static_cast<uint32_t>(high);
      bits[3][b] = static_cast<uint32_t>(high >> 32);
    }
    uint32_t low_key = static_cast<uint32_t>(seed), high_key = static_cast<uint32_t>(seed >> 32);
    for (int round = 0; round < 10; ++round, low_key += 0x9E3779B9u, high_key += 0xBB67AE85u) {
      for (int b = 0; b < kBlocks; ++b) {
        const uint64_t left = uint64_t{0xD2511F53u} * bits[0][b];
        const uint64_t right = uint64_t{0xCD9E8D57u} * bits[2][b];
        bits[0][b] = static_cast<uint32_t>(right >> 32) ^ bits[1][b] ^ low_key;
        bits[1][b] = static_cast<uint32_t>(right);
        bits[2][b] = static_cast<uint32_t>(left >> 32) ^ bits[3][b] ^ high_key;
        bits[3][b] = static_cast<uint32_t>(left);
      }
    }
  }

  // A number from 0 up to but not including 1, made of the highest 24 bits.
  static UO_INLINE float fraction(uint32_t bits) {
    return static_cast<float>(static_cast<int32_t>(bits >> 8)) * 0x1p-24f;
  }

  // The element `index`, in row-major order, of what xp.random_uniform gives.
  UO_INLINE float uniform(uint64_t index, uint64_t stream = 0) const {
    uint32_t bits[4][1];
    fill(bits, index / 4, stream);
    return fraction(bits[index % 4][0]);
  }
};

namespace detail {

template <>
struct Parameter<Generator> {
  static Generator read(const UoValue& value) {
    if (value.kind != UO_TENSOR) fail(UO_VALUE_ERROR, "the call drew nothing from a generator");
    const Tensor drawn(value.tensor);
    const int64_t* words = drawn.data<int64_t>();
    return {static_cast<uint64_t>(words[0]), static_cast<uint64_t>(words[drawn.stride(0)])};
  }
  template <class Text>
  static constexpr void describe(Text& text) {
    text.append("Generator");
  }
};

}  // namespace detail
}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_RANDOM_H_
