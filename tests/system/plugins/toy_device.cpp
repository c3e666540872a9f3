// A Paddle custom device called "toy", in host memory.
#include <cstdlib>
#include <cstring>

#include "paddle/phi/backends/device_ext.h"

void InitPlugin(CustomRuntimeParams* params) {
  PADDLE_CUSTOM_RUNTIME_CHECK_VERSION(params);
  static char type[] = "toy";
  params->device_type = params->sub_device_type = type;
  C_DeviceInterface& table = *params->interface;
  std::memset(&table, 0, sizeof table);
  table.size = sizeof table;

  const auto nothing = [](auto...) { return C_SUCCESS; };
  table.set_device = table.synchronize_device = nothing;
  table.get_device = [](const C_Device device) { return device->id = 0, C_SUCCESS; };
  table.create_event = nothing;
  table.record_event = nothing;
  table.destroy_event = table.synchronize_event = nothing;
  table.get_device_count = [](size_t* count) { return *count = 1, C_SUCCESS; };
  table.get_device_list = [](size_t* ids) { return *ids = 0, C_SUCCESS; };
  table.device_min_chunk_size = [](const C_Device, size_t* size) { return *size = 64, C_SUCCESS; };
  table.device_memory_stats = [](const C_Device, size_t* total, size_t* free) {
    return *total = *free = size_t{1} << 30, C_SUCCESS;
  };
  table.device_memory_allocate = [](const C_Device, void** data, size_t bytes) {
    return *data = std::malloc(bytes), C_SUCCESS;
  };
  table.device_memory_deallocate = [](const C_Device, void* data, size_t) {
    return std::free(data), C_SUCCESS;
  };
  table.memory_copy_h2d = table.memory_copy_d2h =
      table.memory_copy_d2d = [](const C_Device, void* to, const void* from, size_t bytes) {
        return std::memcpy(to, from, bytes), C_SUCCESS;
      };
}
