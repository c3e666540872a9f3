// The functions that an operator's generated entry points call. This header includes no C++ library
// header, so that a vendor's package compiles quickly.
#pragma once

#include <aclnn/acl_meta.h>

namespace aclsim {

enum class Kind {
  kTensor,
  kScalar,
  kIntArray,
  kFloatArray,
  kBoolArray,
  kTensorList,
  kScalarList,
  kExecutor,
  kString,
  kInteger,
  kReal,
};

// One parameter of phase 1, as it arrived through the exact prototype.
struct Argument {
  Argument(const aclTensor* value) : kind(Kind::kTensor), pointer(value) {}
  Argument(const aclScalar* value) : kind(Kind::kScalar), pointer(value) {}
  Argument(const aclIntArray* value) : kind(Kind::kIntArray), pointer(value) {}
  Argument(const aclFloatArray* value) : kind(Kind::kFloatArray), pointer(value) {}
  Argument(const aclBoolArray* value) : kind(Kind::kBoolArray), pointer(value) {}
  Argument(const aclTensorList* value) : kind(Kind::kTensorList), pointer(value) {}
  Argument(const aclScalarList* value) : kind(Kind::kScalarList), pointer(value) {}
  Argument(const char* value) : kind(Kind::kString), pointer(value) {}
  Argument(int64_t value) : kind(Kind::kInteger), integer(value) {}
  Argument(double value) : kind(Kind::kReal), real(value) {}

  Kind kind;
  const void* pointer = nullptr;
  int64_t integer = 0;
  double real = 0;
};

// `package` distinguishes a vendor's operator from the built-in one that it shadows.
ACLNN_API aclnnStatus plan(const char* package, const char* name, const Argument* arguments,
                           size_t count, uint64_t* workspace_size, aclOpExecutor** executor);
ACLNN_API aclnnStatus launch(const char* package, const char* name, void* workspace,
                             uint64_t workspace_size, aclOpExecutor* executor, aclrtStream stream);

}  // namespace aclsim
