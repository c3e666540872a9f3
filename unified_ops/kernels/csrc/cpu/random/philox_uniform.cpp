// philox_uniform.
#include <unified_ops/kernel.h>

#include <algorithm>

namespace {

constexpr int kBlocks = 32;
constexpr int64_t kGroup = 4 * kBlocks;

void philox_uniform(uo::Context& context, uo::Tensor, uo::Tensor drawn, int64_t stream,
                    uo::Tensor out) {
  const int64_t* words = drawn.data<int64_t>();
  const uo::Generator generator{uint64_t(words[0]), uint64_t(words[drawn.stride(0)])};
  float* numbers = out.data<float>();
  const int64_t groups = uo::ceil_div(out.numel(), kGroup);
  uo::parallel_for(context, groups, 2 * kGroup, [&](int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group) {
      uint32_t bits[4][kBlocks];
      generator.fill(bits, group * kBlocks, stream);
      const int64_t count = std::min(kGroup, out.numel() - group * kGroup);
      for (int64_t i = 0; i < count; ++i) {
        numbers[group * kGroup + i] = uo::Generator::fraction(bits[i % 4][i / 4]);
      }
    }
  });
}
UO_KERNEL(philox_uniform, UO_UINT8, uo::kStrided);

}  // namespace
