// Reads the true shapes of a call's results back from their descriptors.
#ifndef UNIFIED_OPS_ACLNN_SHRINKING_H_
#define UNIFIED_OPS_ACLNN_SHRINKING_H_

#include <vector>

#include "cann.h"

namespace uo::cann {

// Its functions throw uo::Error.
class Shrinking {
 public:
  // Records the tensor if it has UO_ACLNN_SHRINKS. `handle` is its descriptor.
  void watch(const UoCall* call, const Api& api, const UoTensor& tensor, const void* handle);
  // Waits for the stream, and reads the shapes. Call it after phase 2, while the descriptors exist.
  void report(const Api& api, void* stream) const;

  bool empty() const { return results_.empty(); }

 private:
  struct Result {
    const void* handle;
    int64_t* dims;
    uint64_t ndim;
  };

  std::vector<Result> results_;
};

}  // namespace uo::cann

#endif  // UNIFIED_OPS_ACLNN_SHRINKING_H_
