// Two private members of what MindSpore passes to a custom op, proven on 2.8.0 and 2.10.0.
#pragma once

// custom_aot_extra.h includes anfalgo.h without need, which doubles the time to compile. Skip it.
#define MINDSPORE_CCSRC_INCLUDE_COMMON_UTILS_ANFALGO_H
#include "ir/primitive.h"
#include "utils/custom_aot_extra.h"

namespace uo::mindspore_bridge {

using Extra = mindspore::AotExtra;

// The public `Attr` does not work: it reads no attribute.
inline std::string text_attribute(Extra& extra, const char* name) { return extra.GetAttrStr(name); }
inline mindspore::AotKernelData*& kernel_data(Extra& extra) { return extra.kernel_data_; }

}  // namespace uo::mindspore_bridge
