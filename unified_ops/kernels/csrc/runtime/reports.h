// Carries what a kernel reports on the host, numbers and true shapes, into the call's results.
//
// Those results are on the call's device like any others, so that a bridge need not know of them.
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
  // For a kernel that failed: work that it had launched before may still report.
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
