#include <torch_npu/stand_in.h>
