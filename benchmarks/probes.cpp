// What Python cannot time: how fast memory can be read, and how long a program is inside kernels.
#include <unified_ops/kernel.h>

#include <chrono>
#include <thread>
#include <vector>

namespace {

using Kernel = UoStatus (*)(const UoCall*);
constexpr int kMostKernels = 64;

Kernel kernels[kMostKernels];
std::chrono::duration<double> inside;

template <int kSlot>
UoStatus timed(const UoCall* call) {
  const auto start = std::chrono::steady_clock::now();
  const UoStatus status = kernels[kSlot](call);
  inside += std::chrono::steady_clock::now() - start;
  return status;
}

template <int... kSlot>
Kernel timed_at(int slot, std::integer_sequence<int, kSlot...>) {
  constexpr Kernel kTimed[] = {timed<kSlot>...};
  return kTimed[slot];
}

// Several streams keep more requests in flight than one does.
float read_through(const float* data, int64_t count) {
  constexpr int kStreams = 4, kLine = 16, kAhead = 128;
  uo::Vec<float> sums[kStreams] = {};
  const int64_t length = count / kStreams;
  for (int64_t i = 0; i + kLine <= length; i += kLine) {
#pragma GCC unroll 4
    for (int stream = 0; stream < kStreams; ++stream) {
      __builtin_prefetch(data + stream * length + i + kAhead);
      sums[stream] += uo::load(data + stream * length + i);
    }
  }
  return uo::reduce_sum(sums[0] + sums[1] + sums[2] + sums[3]);
}

}  // namespace

extern "C" {

UO_EXPORT Kernel with_timer(Kernel kernel) {
  for (int slot = 0; slot < kMostKernels; ++slot) {
    if (kernels[slot] && kernels[slot] != kernel) continue;
    kernels[slot] = kernel;
    return timed_at(slot, std::make_integer_sequence<int, kMostKernels>{});
  }
  return nullptr;
}

UO_EXPORT double seconds_in_kernels() { return inside.count(); }

UO_EXPORT float read_memory(const float* data, int64_t count, int threads) {
  std::vector<float> sums(threads);
  std::vector<std::thread> readers;
  for (int i = 0; i < threads; ++i) {
    readers.emplace_back(
        [=, &sums] { sums[i] = read_through(data + count / threads * i, count / threads); });
  }
  for (std::thread& each : readers) each.join();
  return sums[0];
}

}  // extern "C"
