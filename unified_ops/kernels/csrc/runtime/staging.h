// Gives a kernel arguments that it can take: dense where it needs that, aligned, and not
// overlapping.
#ifndef UNIFIED_OPS_RUNTIME_STAGING_H_
#define UNIFIED_OPS_RUNTIME_STAGING_H_

#include <memory>

#include "runtime.h"

namespace uo::runtime {

// On the CPU it copies unsuitable arguments. On a device, or if a copy would not help, it throws
// uo::Error.
class Staging {
 public:
  Staging(const Plan& plan, const UoValue* arguments);

  // The arguments to pass to the kernel.
  const UoValue* arguments() const { return arguments_; }
  int32_t count() const { return count_; }
  // Copies back each mutated argument that was replaced by a copy.
  void write_back() const;

 private:
  struct Copy {
    UoTensor original, dense;
    bool mutated;
    std::unique_ptr<char[]> memory;
  };

  // Why this tensor of argument `index` cannot be passed to the kernel unchanged, or null.
  const char* obstacle(int32_t index, const UoTensor& tensor) const;
  bool overlaps_a_write(int32_t index, const UoTensor& tensor) const;
  void replace_by_copy(int32_t index, UoTensor& tensor, const char* reason);
  bool may_be_the_same(int32_t written, int32_t input) const;
  bool is_mutated(int32_t index) const { return op_.mutated >> index & 1; }

  const Plan& plan_;
  const Op& op_;
  const UoValue* const given_;
  const UoValue* arguments_;
  int32_t count_ = op_.num_parameters;
  std::vector<Copy> copies_;
  bridge::Arena<512> arena_;
};

}  // namespace uo::runtime

#endif  // UNIFIED_OPS_RUNTIME_STAGING_H_
