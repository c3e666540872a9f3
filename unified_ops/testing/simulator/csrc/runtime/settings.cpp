// Options and core limits. They are kept, so that an operator's phase 1 can read them back.
#include <cstdio>
#include <optional>

#include "machine.h"

namespace aclsim {
namespace {

// Those of an Ascend910B4: cube cores, then vector cores.
constexpr uint32_t kCores[] = {20, 40};

// Guarded by Machine::mutex.
struct Settings {
  std::map<std::pair<int, int>, int64_t> context_options;  // by device and option
  std::map<std::pair<int, int>, uint32_t> core_limits;     // by device and kind of core
  std::map<int, std::string> compiler_options{{/*ACL_OP_JIT_COMPILE=*/10, "disable"}};
};

std::atomic<int64_t> options[ACL_OPT_STRONG_CONSISTENCY + 1];
thread_local std::optional<aclrtStream> limiting_stream;

template <class Use>
int with_settings(const std::string& function, Use use) {
  if (int status = enter(function)) return status;
  std::lock_guard lock(immortal<Machine>().mutex);
  return use(immortal<Settings>()), 0;
}

int check_cores(const std::string& function, int kind, uint32_t count = 0) {
  if ((kind == 0 || kind == 1) && count <= kCores[kind]) return 0;
  return refuse(ACL_ERROR_RT_PARAM_INVALID, function + ": the device has no such cores");
}

}  // namespace
}  // namespace aclsim

using namespace aclsim;

aclError aclrtSetSysParamOpt(aclSysParamOpt opt, int64_t value) {
  if (static_cast<size_t>(opt) >= std::size(options)) return ACL_ERROR_INVALID_PARAM;
  options[opt] = value;
  return enter(__func__);
}

// Called before every operator. So, as in CANN, it only reads a variable, and it is not counted.
aclError aclrtGetSysParamOpt(aclSysParamOpt opt, int64_t* value) {
  if (static_cast<size_t>(opt) >= std::size(options)) return ACL_ERROR_INVALID_PARAM;
  *value = options[opt];
  return 0;
}

aclError aclrtCtxSetSysParamOpt(aclSysParamOpt opt, int64_t value) {
  const std::pair<int, int> key(current_device(), opt);
  return with_settings(__func__, [&](Settings& all) { all.context_options[key] = value; });
}

aclError aclrtCtxGetSysParamOpt(aclSysParamOpt opt, int64_t* value) {
  const std::pair<int, int> key(current_device(), opt);
  return with_settings(__func__, [&](Settings& all) { *value = all.context_options[key]; });
}

ACLSIM_EXPORT aclError aclSetCompileopt(int opt, const char* value) {
  return with_settings(__func__, [&](Settings& all) { all.compiler_options[opt] = value; });
}

ACLSIM_EXPORT size_t aclGetCompileoptSize(int opt) {
  size_t size = 0;
  with_settings(__func__, [&](Settings& all) { size = all.compiler_options[opt].size() + 1; });
  return size;
}

ACLSIM_EXPORT aclError aclGetCompileopt(int opt, char* value, size_t length) {
  return with_settings(__func__, [&](Settings& all) {
    std::snprintf(value, length, "%s", all.compiler_options[opt].c_str());
  });
}

// Kind 0 is the cube cores, 1 the vector cores, and 2 the bytes of the second-level cache.
ACLSIM_EXPORT aclError aclGetDeviceCapability(uint32_t, int kind, int64_t* value) {
  if (kind == 2) return *value = int64_t{96} << 20, 0;
  if (int status = check_cores(__func__, kind)) return status;
  return *value = kCores[kind], 0;
}

aclError aclrtSetDeviceResLimit(int32_t deviceId, aclrtDevResLimitType type, uint32_t value) {
  if (int status = check_cores(__func__, type, value)) return status;
  return with_settings(__func__, [&](Settings& all) { all.core_limits[{deviceId, type}] = value; });
}

aclError aclrtGetDeviceResLimit(int32_t deviceId, aclrtDevResLimitType type, uint32_t* value) {
  if (int status = check_cores(__func__, type)) return status;
  return with_settings(__func__, [&](Settings& all) {
    *value = all.core_limits.try_emplace({deviceId, type}, kCores[type]).first->second;
  });
}

aclError aclrtResetDeviceResLimit(int32_t deviceId) {
  return with_settings(__func__, [&](Settings& all) {
    for (int kind : {0, 1}) all.core_limits.erase({deviceId, kind});
  });
}

aclError aclrtSetStreamResLimit(aclrtStream handle, aclrtDevResLimitType type, uint32_t value) {
  std::shared_ptr<Stream> stream;
  if (int status = check_cores(__func__, type, value)) return status;
  if (int status = find_stream(__func__, handle, stream)) return status;
  return with_settings(__func__, [&](Settings&) { stream->core_limits[type] = value; });
}

aclError aclrtGetStreamResLimit(aclrtStream handle, aclrtDevResLimitType type, uint32_t* value) {
  std::shared_ptr<Stream> stream;
  if (int status = find_stream(__func__, handle, stream)) return status;
  if (int status = aclrtGetDeviceResLimit(stream->device, type, value)) return status;
  return with_settings(__func__, [&](Settings&) {
    if (stream->core_limits.count(type)) *value = stream->core_limits[type];
  });
}

aclError aclrtResetStreamResLimit(aclrtStream handle) {
  std::shared_ptr<Stream> stream;
  if (int status = find_stream(__func__, handle, stream)) return status;
  return with_settings(__func__, [&](Settings&) { stream->core_limits.clear(); });
}

aclError aclrtUseStreamResInCurrentThread(aclrtStream stream) {
  limiting_stream = stream;
  return enter(__func__);
}

aclError aclrtUnuseStreamResInCurrentThread(aclrtStream stream) {
  if (limiting_stream == stream) limiting_stream.reset();
  return enter(__func__);
}

aclError aclrtGetResInCurrentThread(aclrtDevResLimitType type, uint32_t* value) {
  return limiting_stream ? aclrtGetStreamResLimit(*limiting_stream, type, value)
                         : aclrtGetDeviceResLimit(current_device(), type, value);
}

// These configure things that the simulator does not have: time-outs, saturating overflow, faults
// that stop a stream, profiles, logs and collectives.
#define ACLSIM_WITHOUT_EFFECT(name) \
  ACLSIM_EXPORT aclError name() { return enter(#name); }
ACLSIM_WITHOUT_EFFECT(aclrtSetOpExecuteTimeOut)
ACLSIM_WITHOUT_EFFECT(aclrtSetOpWaitTimeout)
ACLSIM_WITHOUT_EFFECT(aclrtSetDeviceSatMode)
ACLSIM_WITHOUT_EFFECT(aclrtSetStreamOverflowSwitch)
ACLSIM_WITHOUT_EFFECT(aclrtSetStreamFailureMode)
ACLSIM_WITHOUT_EFFECT(aclrtSetStreamAttribute)
ACLSIM_WITHOUT_EFFECT(MsprofRegisterCallback)
ACLSIM_WITHOUT_EFFECT(HcclSetConfig)
ACLSIM_EXPORT void aclAppLog() {}
