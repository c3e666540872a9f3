// The memory pool and the streams of the device that MindSpore runs on.
#pragma once

#include "include/runtime/hardware_abstract/device_context/device_context_manager.h"
#include "loan.h"

namespace uo::mindspore_bridge {

inline mindspore::device::DeviceResManager& manager() {
  namespace device = mindspore::device;
  const auto target =
      mindspore::MsContext::GetInstance()->get_param<std::string>(mindspore::MS_CTX_DEVICE_TARGET);
  const device::DeviceContextKey key{device::GetDeviceTypeByName(target),
                                     setting(mindspore::MS_CTX_DEVICE_ID)};
  return *device::DeviceContextManager::GetInstance()
              .GetOrCreateDeviceContext(key)
              ->device_res_manager_;
}

void* allocate_block(size_t bytes, uint32_t stream_id) {
  return manager().AllocateMemory(bytes, stream_id);
}

void free_block(void* block) { manager().FreeMemory(block); }

}  // namespace uo::mindspore_bridge
