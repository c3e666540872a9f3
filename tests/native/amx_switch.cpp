// Chooses the bfloat16 unit on a pretended CPU that has AMX and AVX512-BF16. It prints the unit,
// and how often the permission for AMX was asked for.
#include <cpuid.h>
#include <unistd.h>

#include <cstdio>

namespace {

int requests = 0;

void pretended_cpuid(unsigned, unsigned subleaf, unsigned* a, unsigned*, unsigned*, unsigned* d) {
  *a = subleaf ? 1 << 5 : 1;
  *d = subleaf ? 0 : 1 << 22 | 1 << 24;
}

}  // namespace

#define __get_cpuid_count pretended_cpuid
#define syscall(number, request, feature) (++requests, void(request), void(feature), 0)
#include "../../unified_ops/kernels/csrc/cpu/attention/attention/bfloat16_units.h"

int main() {
  const char* const names[] = {"none", "dots", "tiles"};
  const char* unit = names[static_cast<int>(unit_for_bfloat16())];
  std::printf("%s %d", unit, requests);
}
