// How a bridge tells the launch of a legacy Ascend operator from other work.
#ifndef UNIFIED_OPS_BRIDGE_LEGACY_H_
#define UNIFIED_OPS_BRIDGE_LEGACY_H_

#include <unified_ops/abi.h>

#include <cstring>

namespace uo::bridge {

// The start of such a launch's name. No op's name has a space, and no ACLNN function's.
constexpr char kLegacyPrefix[] = "aclop ";

constexpr char kCannotBeCaptured[] =
    " is a legacy operator, which cannot be captured in a graph. Call the op outside the capture, "
    "or give it a uo.Aclnn kernel";

inline bool is_legacy(const UoLaunch& work) {
  return std::strncmp(work.name, kLegacyPrefix, sizeof kLegacyPrefix - 1) == 0;
}

}  // namespace uo::bridge

#endif  // UNIFIED_OPS_BRIDGE_LEGACY_H_
