// The attributes of one call of a legacy operator, as CANN's aclopAttr.
#ifndef UNIFIED_OPS_ACLOP_ATTRIBUTES_H_
#define UNIFIED_OPS_ACLOP_ATTRIBUTES_H_

#include <unified_ops/aclnn_abi.h>

namespace uo::aclop {

// Every method throws a uo::Error on failure.
class Attributes {
 public:
  Attributes() = default;
  Attributes(const Attributes&) = delete;
  Attributes& operator=(const Attributes&) = delete;
  ~Attributes();

  // The attribute's type follows from the parameter's C type.
  void set(const char* name, const UoAclnnParameter& parameter);
  // A list of lists, whose items follow one another in `items`.
  void set_rows(const char* name, const int64_t* items, const int64_t* lengths, int64_t rows);

  // Null until one is set.
  const void* handle() const { return handle_; }

 private:
  void* created();

  void* handle_ = nullptr;
};

}  // namespace uo::aclop

#endif  // UNIFIED_OPS_ACLOP_ATTRIBUTES_H_
