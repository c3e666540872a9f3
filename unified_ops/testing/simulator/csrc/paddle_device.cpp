// Paddle's `npu` custom device in the simulator's memory.
#include <aclsim.h>

#include <cstdlib>
#include <cstring>

#include "paddle/phi/backends/device_ext.h"
#include "paddle_collectives.h"

void borrow_kernels(const char* device_type);  // In paddle_kernels.cpp.

namespace {

C_Status status(aclError error) { return error ? C_FAILED : C_SUCCESS; }

C_Status select(const C_Device device) { return status(aclrtSetDevice(device->id)); }

// Always reports success, because Paddle would abort in a destructor on an error. The simulator
// keeps any violation for the test to find.
C_Status wait(const C_Device device) {
  int32_t previous = device->id;
  aclrtGetDevice(&previous);
  select(device);
  aclrtSynchronizeDevice();
  return status(aclrtSetDevice(previous));
}

C_Status copy(const C_Device device, void* to, const void* from, size_t bytes) {
  wait(device);
  return status(aclrtMemcpy(to, bytes, from, bytes, ACL_MEMCPY_DEVICE_TO_DEVICE));
}

C_Status count_devices(size_t* count) {
  uint32_t found = 0;
  const aclError error = aclrtGetDeviceCount(&found);
  *count = found;
  return status(error);
}

void add_devices(C_DeviceInterface& table) {
  table.get_device_count = count_devices;
  table.get_device_list = [](size_t* ids) {
    size_t count = 0;
    const C_Status result = count_devices(&count);
    for (size_t id = 0; id < count; ++id) ids[id] = id;
    return result;
  };
  table.set_device = select;
  table.get_device = [](const C_Device device) {
    if (aclrtGetDevice(&device->id) != 0) device->id = 0;
    return C_SUCCESS;
  };
  table.synchronize_device = wait;
}

// An event waits for the whole device. That is slow, but correct.
void add_streams(C_DeviceInterface& table) {
  table.create_stream = [](const C_Device device, C_Stream* stream) {
    select(device);
    return status(aclrtCreateStream(reinterpret_cast<aclrtStream*>(stream)));
  };
  table.destroy_stream = [](auto, C_Stream stream) { return status(aclrtDestroyStream(stream)); };
  table.synchronize_stream = [](const C_Device device, C_Stream) { return wait(device); };
  table.create_event = [](const C_Device, C_Event* event) {
    static char token;
    *event = reinterpret_cast<C_Event>(&token);
    return C_SUCCESS;
  };
  table.record_event = [](auto...) { return C_SUCCESS; };
  table.destroy_event = [](auto...) { return C_SUCCESS; };
  table.query_event = [](const C_Device device, C_Event) { return wait(device); };
  table.synchronize_event = [](const C_Device device, C_Event) { return wait(device); };
  table.stream_wait_event = [](const C_Device device, C_Stream, C_Event) { return wait(device); };
}

void add_memory(C_DeviceInterface& table) {
  table.device_memory_allocate = [](const C_Device device, void** data, size_t bytes) {
    select(device);
    return status(aclrtMalloc(data, bytes ? bytes : 1, ACL_MEM_MALLOC_HUGE_FIRST));
  };
  table.device_memory_deallocate = [](const C_Device device, void* data, size_t) {
    wait(device);
    return status(aclrtFree(data));
  };
  table.device_memory_stats = [](const C_Device, size_t* total, size_t* free) {
    *total = *free = size_t{4} << 30;
    return C_SUCCESS;
  };
  table.device_min_chunk_size = [](const C_Device, size_t* bytes) {
    return *bytes = 512, C_SUCCESS;
  };
  table.memory_copy_h2d = table.memory_copy_d2h = table.memory_copy_d2d = copy;
  table.async_memory_copy_h2d =
      table.async_memory_copy_d2h = [](const C_Device device, C_Stream, void* to, const void* from,
                                       size_t bytes) { return copy(device, to, from, bytes); };
  table.async_memory_copy_d2d = [](const C_Device device, C_Stream stream, void* to,
                                   const void* from, size_t bytes) {
    select(device);
    return status(aclrtMemcpyAsync(to, bytes, from, bytes, ACL_MEMCPY_DEVICE_TO_DEVICE, stream));
  };
}

}  // namespace

void InitPlugin(CustomRuntimeParams* params) {
  PADDLE_CUSTOM_RUNTIME_CHECK_VERSION(params);
  static char type[] = "npu", sub_type[] = "simulated";
  params->device_type = type;
  params->sub_device_type = sub_type;
  std::memset(params->interface, 0, sizeof *params->interface);
  params->interface->size = sizeof *params->interface;
  add_devices(*params->interface);
  add_streams(*params->interface);
  add_memory(*params->interface);
  add_communicators(*params->interface);
  borrow_kernels(type);
}
