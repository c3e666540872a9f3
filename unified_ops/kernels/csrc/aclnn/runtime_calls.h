// Calls the functions of CANN's runtime by name.
#ifndef UNIFIED_OPS_ACLNN_RUNTIME_CALLS_H_
#define UNIFIED_OPS_ACLNN_RUNTIME_CALLS_H_

#include <unified_ops/kernel/error.h>

#include "cann.h"

namespace uo::cann::acl {

constexpr int kHostToDevice = 1, kDeviceToHost = 2;

// Gives the function's status, or -1 if this release does not have it.
template <class... Parameters>
int attempt(const char* name, Parameters... parameters) {
  void* function = runtime_symbol(name);
  return function ? reinterpret_cast<int (*)(Parameters...)>(function)(parameters...) : -1;
}

// Throws a uo::Error unless the function succeeds. The message says what it was called for.
template <class... Parameters>
void require(const char* purpose, const char* name, Parameters... parameters) {
  constexpr int kOutOfMemory = 207001;
  const int status = attempt(name, parameters...);
  if (status == 0) return;
  const auto recent = reinterpret_cast<const char* (*)()>(runtime_symbol("aclGetRecentErrMsg"));
  const char* text = recent ? recent() : nullptr;
  fail(status == kOutOfMemory ? UO_MEMORY_ERROR : UO_RUNTIME_ERROR,
       "%s failed with status %d, for %s%s%s", name, status, purpose,
       text && *text ? ". CANN says: " : "", text ? text : "");
}

// A synchronous copy breaks a graph capture on any thread, unless the copying thread switches to
// the relaxed mode. A CANN release that cannot switch modes cannot capture either.
class OutsideCapture {
 public:
  OutsideCapture() : exchanged_(exchange()) {}
  ~OutsideCapture() {
    if (exchanged_) exchange();
  }

 private:
  bool exchange() { return attempt("aclmdlRICaptureThreadExchangeMode", &mode_) == 0; }

  static constexpr int kRelaxedCapture = 2;
  int mode_ = kRelaxedCapture;
  const bool exchanged_;
};

}  // namespace uo::cann::acl

#endif  // UNIFIED_OPS_ACLNN_RUNTIME_CALLS_H_
