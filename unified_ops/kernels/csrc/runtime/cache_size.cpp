// Chooses the size above which a call's stores bypass the cache.
#include <algorithm>
#include <cstdio>

#include "runtime.h"

namespace uo::runtime {
namespace {

constexpr int64_t kNever = INT64_MAX;

int64_t for_this_machine() {
#if defined(__x86_64__)
  // On these Intel servers, one core's streaming stores are slower than its ordinary stores.
  __builtin_cpu_init();
  if (__builtin_cpu_is("intel") && __builtin_cpu_supports("avx512f") &&
      !__builtin_cpu_supports("avx512vbmi")) {
    return kNever;
  }
  long long kibibytes = 32 << 10;
  // sysconf would give the L3 size of the whole socket, but an AMD core can use only its own part.
  if (FILE* file = std::fopen("/sys/devices/system/cpu/cpu0/cache/index3/size", "re")) {
    if (std::fscanf(file, "%lldK", &kibibytes) != 1) kibibytes = 32 << 10;
    std::fclose(file);
  }
  // Stream once a call touches three quarters of the cache. By then the next op would find little
  // of the result in the cache anyway.
  return std::clamp<int64_t>(kibibytes * 768, 8 << 20, 96 << 20);
#else
  return kNever;
#endif
}

}  // namespace

std::atomic<int64_t> streaming_bytes{for_this_machine()};

}  // namespace uo::runtime
