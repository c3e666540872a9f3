// dropout, and dropout_by_mask, which is its second half.
#include <unified_ops/kernel.h>

#include <algorithm>
#include <cstring>

namespace {

// A mask is padded to whole groups of elements. The compiler vectorises loops of this fixed length.
constexpr int kGroup = 128;
constexpr int kBlocks = kGroup / 4;
constexpr int kBytes = kGroup / 8;

void draw_group(uo::Generator generator, int64_t group, int64_t count, float p, uint8_t* mask) {
  uint32_t bits[4][kBlocks], nibbles[kBlocks] = {};
  generator.fill(bits, group * kBlocks);
  for (int j = 0; j < 4; ++j) {
    for (int b = 0; b < kBlocks; ++b) {
      nibbles[b] |= uint32_t{uo::Generator::fraction(bits[j][b]) >= p} << j;
    }
  }
  for (int i = 0; i < kBytes; ++i) mask[i] = nibbles[2 * i] | nibbles[2 * i + 1] << 4;
  for (int64_t i = count; i < kGroup; ++i) mask[i / 8] &= ~(1 << i % 8);
}

// Dropped elements are cleared with a bit mask, because infinity or NaN times zero would be NaN.
template <class T>
void thin_whole_group(const T* __restrict x, const uint8_t* mask, uo::Compute<T> scale,
                      T* __restrict y) {
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  struct Places {
    Bits bit[32] = {};
    constexpr Places() {
      for (int i = 0; i < 32; ++i) bit[i] = Bits{1} << i;
    }
  };
  static constexpr Places kPlaces;
  for (int start = 0; start < kGroup; start += 32) {
    uint32_t word;
    std::memcpy(&word, mask + start / 8, sizeof word);
    for (int i = 0; i < 32; ++i) {
      const Bits scaled = uo::bit_cast<Bits>(static_cast<uo::Compute<T>>(x[start + i]) * scale);
      const Bits kept = Bits{0} - Bits{(word & kPlaces.bit[i]) != 0};
      y[start + i] = uo::bit_cast<uo::Compute<T>>(scaled & kept);
    }
  }
}

// `prepare(group, count)` runs before the group's part of `mask` is read.
template <class Prepare>
void thin(uo::Context& context, uo::Tensor x, const uint8_t* mask, double p, uo::Tensor y,
          const Prepare& prepare) {
  uo::dispatch(uo::kFloats, x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const auto scale = static_cast<uo::Compute<T>>(p < 1 ? 1 / (1 - p) : 0);
    const T* from = x.data<T>();
    T* to = y.data<T>();
    const int64_t groups = uo::ceil_div(x.numel(), kGroup);
    uo::parallel_for(context, groups, 2 * kGroup, [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) {
        const int64_t start = group * kGroup, count = std::min<int64_t>(kGroup, x.numel() - start);
        prepare(group, count);
        if (count == kGroup) {
          thin_whole_group(from + start, mask + group * kBytes, scale, to + start);
          continue;
        }
        T last[kGroup] = {}, thinned[kGroup];
        std::copy_n(from + start, count, last);
        thin_whole_group(last, mask + group * kBytes, scale, thinned);
        std::copy_n(thinned, count, to + start);
      }
    });
  });
}

void dropout(uo::Context& context, uo::Tensor x, double p, uo::Generator generator, uo::Tensor y,
             uo::Tensor mask) {
  uint8_t* bytes = mask.data<uint8_t>();
  thin(context, x, bytes, p, y, [&](int64_t group, int64_t count) {
    draw_group(generator, group, count, static_cast<float>(p), bytes + group * kBytes);
  });
}
UO_KERNEL(dropout, uo::kFloats);

void dropout_by_mask(uo::Context& context, uo::Tensor x, uo::Tensor mask, double p, uo::Tensor y) {
  thin(context, x, mask.data<uint8_t>(), p, y, [](int64_t, int64_t) {});
}
UO_KERNEL(dropout_by_mask, uo::kFloats);

}  // namespace
