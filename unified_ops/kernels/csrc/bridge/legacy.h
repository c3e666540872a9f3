// How a bridge recognises the launch of a legacy Ascend operator.
#ifndef UNIFIED_OPS_BRIDGE_LEGACY_H_
#define UNIFIED_OPS_BRIDGE_LEGACY_H_

#include <unified_ops/abi.h>

#include <cstring>

namespace uo::bridge {

// The prefix of such a launch's name. It is unambiguous: op and ACLNN names contain no spaces.
constexpr char kLegacyPrefix[] = "aclop ";

constexpr char kCannotBeCaptured[] =
    " is a legacy operator, which cannot be captured in a graph. Call the op outside the capture, "
    "or give it a uo.Aclnn kernel";

inline bool is_legacy(const UoLaunch& work) {
  return std::strncmp(work.name, kLegacyPrefix, sizeof kLegacyPrefix - 1) == 0;
}

}  // namespace uo::bridge

#endif  // UNIFIED_OPS_BRIDGE_LEGACY_H_
