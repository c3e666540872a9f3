// From what size a call writes past the cache.
#include <algorithm>
#include <cstdio>

#include "runtime.h"

namespace uo::runtime {
namespace {

constexpr int64_t kNever = INT64_MAX;

int64_t for_this_machine() {
#if defined(__x86_64__)
  // One core of these servers streams more slowly than it stores.
  __builtin_cpu_init();
  if (__builtin_cpu_is("intel") && __builtin_cpu_supports("avx512f") &&
      !__builtin_cpu_supports("avx512vbmi")) {
    return kNever;
  }
  long long kibibytes = 32 << 10;
  // sysconf would give the sum over a socket, of which an AMD core can use only its own part.
  if (FILE* file = std::fopen("/sys/devices/system/cpu/cpu0/cache/index3/size", "re")) {
    if (std::fscanf(file, "%lldK", &kibibytes) != 1) kibibytes = 32 << 10;
    std::fclose(file);
  }
  // With three quarters of the cache in use, the next op finds little of a result there anyway.
  return std::clamp<int64_t>(kibibytes * 768, 8 << 20, 96 << 20);
#else
  return kNever;
#endif
}

}  // namespace

std::atomic<int64_t> streaming_bytes{for_this_machine()};

}  // namespace uo::runtime
