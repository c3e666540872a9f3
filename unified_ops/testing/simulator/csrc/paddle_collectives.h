// Communicators for Paddle's simulated `npu`. They have names, but run none of Paddle's
// collectives.
#pragma once

#include <hccl/hccl.h>

#include "paddle/phi/backends/device_ext.h"

inline void add_communicators(C_DeviceInterface& table) {
  table.xccl_get_unique_id_size = [](size_t* bytes) {
    return *bytes = sizeof(HcclRootInfo), C_SUCCESS;
  };
  table.xccl_get_unique_id = [](C_CCLRootId* root) {
    return HcclGetRootInfo(static_cast<HcclRootInfo*>(root->data)) ? C_FAILED : C_SUCCESS;
  };
  table.xccl_comm_init_rank = [](size_t ranks, C_CCLRootId* root, size_t rank, C_CCLComm* made) {
    const auto* info = static_cast<const HcclRootInfo*>(root->data);
    auto* handle = reinterpret_cast<HcclComm*>(made);
    return HcclCommInitRootInfo(ranks, info, rank, handle) ? C_FAILED : C_SUCCESS;
  };
  table.xccl_get_comm_name = [](C_CCLComm communicator, char* name) {
    return HcclGetCommName(communicator, name) ? C_FAILED : C_SUCCESS;
  };
  table.xccl_destroy_comm = [](C_CCLComm communicator) {
    return HcclCommDestroy(communicator) ? C_FAILED : C_SUCCESS;
  };
}
