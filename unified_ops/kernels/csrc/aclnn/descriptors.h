// Turns UoValues into ACLNN's descriptors, and owns those until the second phase has returned.
#ifndef UNIFIED_OPS_ACLNN_DESCRIPTORS_H_
#define UNIFIED_OPS_ACLNN_DESCRIPTORS_H_

#include <forward_list>
#include <string>

#include "cann.h"

namespace uo::cann {

// The aclDataType. Like everything here, it throws a uo::Error for a value that it cannot convert.
int data_type(UoDType dtype);

// CANN's last error on this thread, formatted to append to a message, or "". Reading clears it.
std::string recent_error(const Api& api);

class Descriptors {
 public:
  explicit Descriptors(const Api& api) : api_(api) {}
  Descriptors(const Descriptors&) = delete;
  Descriptors& operator=(const Descriptors&) = delete;
  ~Descriptors();

  // Returns the pointer to pass for a parameter of a pointer type. Call it at most
  // UO_ACLNN_MAX_PARAMETERS times.
  const void* add(const UoAclnnParameter& parameter);

  // The descriptor that was made last.
  const void* last() const { return handles_[count_ - 1]; }

 private:
  void* create(const UoAclnnParameter& parameter) const;
  Api::Destroy destroyer(int32_t type) const;

  const Api& api_;
  int32_t count_ = 0;
  uint8_t types_[UO_ACLNN_MAX_PARAMETERS];
  void* handles_[UO_ACLNN_MAX_PARAMETERS];
  std::forward_list<std::string> strings_;
};

}  // namespace uo::cann

#endif  // UNIFIED_OPS_ACLNN_DESCRIPTORS_H_
