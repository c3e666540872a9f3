// The installation, its devices, and their contexts.
#include <cstdio>
#include <fstream>

#include "machine.h"

namespace aclsim {
namespace {

constexpr size_t kVersionSize = 128;

struct Installation {
  std::string soc, version;
  int devices = 0;
  std::atomic<bool> initialised{false};
  // The device of a thread that has set none, if aclInit's configuration asks for one.
  std::atomic<int> default_device{-1};
  // Guarded by Machine::mutex. A device's own context is there while the device is in use.
  std::map<aclrtContext, int> contexts;
};

thread_local int this_device = -1;
thread_local aclrtContext this_context = nullptr;

// A device's own context. Its handle is unique, because all other handles are multiples of 16.
aclrtContext context_of(int device) {
  return reinterpret_cast<aclrtContext>(uintptr_t{16} * device + 8);
}

int check_device(const std::string& function, int64_t device) {
  if (device >= 0 && device < immortal<Installation>().devices) return 0;
  return refuse(ACL_ERROR_RT_INVALID_DEVICEID,
                function + ": there is no device " + std::to_string(device));
}

void make_current(aclrtContext context, int device) {
  std::lock_guard lock(immortal<Machine>().mutex);
  immortal<Installation>().contexts[this_context = context] = this_device = device;
}

bool names_a_default_device(const char* path) {
  std::ifstream file(path ? path : "");
  std::string text;
  return std::getline(file, text, '\0') && text.find("\"default_device\"") != std::string::npos;
}

}  // namespace

int current_device() {
  return this_device >= 0 ? this_device : immortal<Installation>().default_device.load();
}

int need_device(const std::string& function) {
  if (current_device() >= 0) return 0;
  return violation(ACL_ERROR_RT_CONTEXT_NULL, function + ": this thread has no device");
}

}  // namespace aclsim

using namespace aclsim;

// Called once, before anything else.
ACLSIM_EXPORT void aclsimConfigure(const char* soc, const char* version, int devices) {
  auto& installation = immortal<Installation>();
  installation.soc = soc;
  installation.version = version;
  installation.devices = devices;
  for (int i = 0; i < devices; ++i) {
    immortal<Machine>().default_streams.push_back(std::make_shared<Stream>(i, i));
  }
}

aclError aclInit(const char* configPath) {
  if (int status = enter(__func__)) return status;
  auto& installation = immortal<Installation>();
  if (installation.initialised.exchange(true)) {
    return refuse(ACL_ERROR_REPEAT_INITIALIZE, "aclInit: called again");
  }
  if (names_a_default_device(configPath)) installation.default_device = 0;
  return 0;
}

aclError aclFinalize() {
  immortal<Installation>().initialised = false;
  return enter(__func__);
}

const char* aclrtGetSocName() {
  const std::string& soc = immortal<Installation>().soc;
  return enter(__func__) || soc.empty() ? nullptr : soc.c_str();
}

// Every package has the installation's version, and there is no driver.
ACLSIM_EXPORT aclError aclsysGetVersionStr(char*, char* version) {
  std::snprintf(version, kVersionSize, "%s", immortal<Installation>().version.c_str());
  return 0;
}

// The struct starts with the whole version as text.
ACLSIM_EXPORT aclError aclsysGetCANNVersion(int package, char* version) {
  constexpr int kDriver = 7;
  return package == kDriver ? ACL_ERROR_RT_FEATURE_NOT_SUPPORT
                            : aclsysGetVersionStr(nullptr, version);
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  if (int status = enter(__func__)) return status;
  *count = static_cast<uint32_t>(immortal<Installation>().devices);
  return 0;
}

aclError aclrtSetDevice(int32_t deviceId) {
  if (int status = enter(__func__)) return status;
  if (int status = check_device(__func__, deviceId)) return status;
  make_current(context_of(deviceId), deviceId);
  return 0;
}

// The device's streams and memory are kept, because a framework may free tensors during exit.
aclError aclrtResetDevice(int32_t deviceId) {
  if (int status = enter(__func__)) return status;
  return check_device(__func__, deviceId);
}

aclError aclrtGetDevice(int32_t* deviceId) {
  if (int status = enter(__func__)) return status;
  if (current_device() < 0) {
    return refuse(ACL_ERROR_RT_CONTEXT_NULL, "aclrtGetDevice: this thread has no device");
  }
  *deviceId = current_device();
  return 0;
}

aclError aclrtCreateContext(aclrtContext* context, int32_t deviceId) {
  if (int status = enter(__func__)) return status;
  if (int status = check_device(__func__, deviceId)) return status;
  auto& machine = immortal<Machine>();
  *context = (std::lock_guard(machine.mutex), machine.new_handle());
  make_current(*context, deviceId);
  return 0;
}

aclError aclrtDestroyContext(aclrtContext context) {
  if (int status = enter(__func__)) return status;
  std::lock_guard lock(immortal<Machine>().mutex);
  if (immortal<Installation>().contexts.erase(context)) return 0;
  return violation(ACL_ERROR_RT_PARAM_INVALID, "aclrtDestroyContext: the context does not exist");
}

aclError aclrtSetCurrentContext(aclrtContext context) {
  if (int status = enter(__func__)) return status;
  std::lock_guard lock(immortal<Machine>().mutex);
  const auto& contexts = immortal<Installation>().contexts;
  const auto found = contexts.find(context);
  if (found == contexts.end()) {
    return refuse(ACL_ERROR_RT_CONTEXT_NULL, "aclrtSetCurrentContext: the context does not exist");
  }
  std::tie(this_context, this_device) = *found;
  return 0;
}

aclError aclrtGetCurrentContext(aclrtContext* context) {
  if (int status = enter(__func__)) return status;
  const int device = current_device();
  if (device < 0) {
    return refuse(ACL_ERROR_RT_CONTEXT_NULL, "aclrtGetCurrentContext: this thread has no device");
  }
  if (!this_context) make_current(context_of(device), device);
  *context = this_context;
  return 0;
}

ACLSIM_EXPORT aclError aclrtGetPrimaryCtxState(int32_t deviceId, uint32_t*, int32_t* active) {
  if (int status = check_device(__func__, deviceId)) return status;
  std::lock_guard lock(immortal<Machine>().mutex);
  *active = static_cast<int32_t>(immortal<Installation>().contexts.count(context_of(deviceId)));
  return 0;
}

// A copy can access the memory of any device.
ACLSIM_EXPORT aclError aclrtDeviceCanAccessPeer(int32_t* can, int32_t deviceId, int32_t peer) {
  *can = deviceId != peer;
  return check_device(__func__, std::max(deviceId, peer));
}

ACLSIM_EXPORT aclError aclrtDeviceEnablePeerAccess(int32_t peer, uint32_t) {
  return check_device(__func__, peer);
}

// The simulator runs on the host of its devices.
ACLSIM_EXPORT aclError aclrtGetRunMode(int* mode) {
  constexpr int kHost = 1;
  *mode = kHost;
  return 0;
}
