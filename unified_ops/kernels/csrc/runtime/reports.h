// Copies the numbers and actual shapes that a kernel reports on the host into the call's results.
//
// Those results are ordinary tensors on the call's device, so bridges need no special handling.
#ifndef UNIFIED_OPS_RUNTIME_REPORTS_H_
#define UNIFIED_OPS_RUNTIME_REPORTS_H_

#include <memory>

#include "runtime.h"

namespace uo::runtime {

// Its functions throw uo::Error.
class Reports {
 public:
  Reports(const Plan& plan, const UoValue* results, void* stream);

  // The results as the kernel gets them.
  const UoValue* results() const { return results_; }
  int64_t* final_shape(const UoTensor* result) const;
  // Writes the results, after any work that the kernel launched.
  void deliver(const UoCall& call) const;
  // Call this after a kernel fails. It keeps the report memory alive for work already launched.
  void outlast_work(const UoCall& call) const;

 private:
  struct Words;

  bridge::Arena<512> arena_;
  const UoValue* results_;
  std::vector<std::pair<const UoTensor*, int64_t*>> shapes_;
  std::shared_ptr<Words> words_;
};

}  // namespace uo::runtime

#endif  // UNIFIED_OPS_RUNTIME_REPORTS_H_
