#include "shrinking.h"

#include <algorithm>
#include <cinttypes>
#include <memory>

#include "runtime_calls.h"

namespace uo::cann {
namespace {

// Finds where a result's actual shape goes. `tensor` is a copy of that result, so it is recognised
// by its `shape` pointer.
int64_t* place_of_shape(const UoCall* call, const UoTensor& tensor, const UoValue* results,
                        int32_t count) {
  for (const UoValue* each = results; each < results + count; ++each) {
    if (each->kind == UO_TENSOR && each->tensor->shape == tensor.shape) {
      return call->final_shape(call, each->tensor);
    }
    if (each->kind != UO_LIST) continue;
    if (int64_t* dims = place_of_shape(call, tensor, each->items, each->size)) return dims;
  }
  return nullptr;
}

}  // namespace

void Shrinking::watch(const UoCall* call, const Api& api, const UoTensor& tensor,
                      const void* handle) {
  if (!(tensor.format & UO_ACLNN_SHRINKS)) return;
  if (!api.get_view_shape) fail(UO_NOT_IMPLEMENTED_ERROR, "this CANN has no aclGetViewShape");
  int64_t* dims = place_of_shape(call, tensor, call->results, call->num_results);
  if (!dims) fail(UO_VALUE_ERROR, "it shrinks, but is no result with a uo.at_most dimension");
  results_.push_back({handle, dims, static_cast<uint64_t>(tensor.ndim)});
}

void Shrinking::report(const Api& api, void* stream) const {
  acl::require("a result's size", "aclrtSynchronizeStream", stream);
  for (const Result& result : results_) {
    int64_t* sizes = nullptr;
    uint64_t ndim = 0;
    if (const int32_t status = api.get_view_shape(result.handle, &sizes, &ndim)) {
      fail(UO_RUNTIME_ERROR, "aclGetViewShape failed with status %d", status);
    }
    const std::unique_ptr<int64_t[]> owned(sizes);
    if (ndim != result.ndim) {
      fail(UO_RUNTIME_ERROR, "a result has %" PRIu64 " dimensions, but inference gave it %" PRIu64,
           ndim, result.ndim);
    }
    // Several calls may get the same result. Those that do not shrink it report its upper bound, so
    // keep the smallest size.
    for (uint64_t d = 0; d < ndim; ++d) {
      result.dims[d] = result.dims[d] < 0 ? sizes[d] : std::min(result.dims[d], sizes[d]);
    }
  }
}

}  // namespace uo::cann
