// What torchair's libraries need in order to load and to report an error. GE is not simulated.
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "runtime.h"

// These three are of Huawei's bounds-checking C library.
ACLSIM_EXPORT int vsnprintf_s(char* to, size_t room, size_t most, const char* format,
                              va_list values) {
  const size_t size = most < room ? most + 1 : room;
  const int length = std::vsnprintf(to, size, format, values);
  return static_cast<size_t>(length) < size ? length : -1;
}

ACLSIM_EXPORT int snprintf_s(char* to, size_t room, size_t most, const char* format, ...) {
  va_list values;
  va_start(values, format);
  const int length = vsnprintf_s(to, room, most, format, values);
  va_end(values);
  return length;
}

ACLSIM_EXPORT int strcpy_s(char* to, size_t room, const char* from) {
  return std::strlen(from) < room ? (std::strcpy(to, from), 0) : -1;
}
