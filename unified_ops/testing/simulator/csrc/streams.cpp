// Devices and their streams. Queued work runs only at a synchronisation, on the thread that waits.
#include <aclsim.h>
#include <dlfcn.h>

#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "runtime.h"

namespace aclsim {
namespace {

struct Stream {
  explicit Stream(int device) : device(device) {}
  const int device;
  std::mutex turn;  // held while tasks run, so that they run one at a time and in order
  // Guarded by Machine::mutex:
  std::deque<std::function<void()>> tasks;
  std::thread::id runner;
};

struct Machine {
  std::mutex mutex;
  std::string soc;
  std::atomic<bool> initialised{false};
  std::vector<std::shared_ptr<Stream>> default_streams;  // one for each device
  std::map<aclrtStream, std::shared_ptr<Stream>> streams;
  uintptr_t last_handle = 0;
};

thread_local int this_device = -1;

// Operators take the GIL, so a thread that holds it must not wait for another that runs them.
class WithoutGil {
 public:
  WithoutGil() {
    static const auto holds = python<int (*)()>("PyGILState_Check");
    static const auto running = python<int (*)()>("Py_IsInitialized");
    static const auto save = python<void* (*)()>("PyEval_SaveThread");
    if (holds && running() && holds()) state_ = save();
  }
  ~WithoutGil() {
    static const auto restore = python<void (*)(void*)>("PyEval_RestoreThread");
    if (state_) restore(state_);
  }

 private:
  template <class Function>
  static Function python(const char* name) {
    return reinterpret_cast<Function>(dlsym(RTLD_DEFAULT, name));
  }
  void* state_ = nullptr;
};

int need_device(const std::string& function) {
  if (this_device >= 0) return 0;
  return violation(ACL_ERROR_RT_CONTEXT_NULL, function + ": this thread has no device");
}

int find_stream(const std::string& function, aclrtStream handle, std::shared_ptr<Stream>& stream) {
  auto& machine = immortal<Machine>();
  std::lock_guard lock(machine.mutex);
  if (!handle) {
    if (int status = need_device(function)) return status;
    stream = machine.default_streams[this_device];
    return 0;
  }
  const auto found = machine.streams.find(handle);
  if (found == machine.streams.end()) {
    return violation(ACL_ERROR_RT_PARAM_INVALID, function + ": the stream does not exist");
  }
  stream = found->second;
  return 0;
}

int find_own_stream(const std::string& function, aclrtStream handle,
                    std::shared_ptr<Stream>& stream) {
  if (int status = need_device(function)) return status;
  if (int status = find_stream(function, handle, stream)) return status;
  if (stream->device == this_device) return 0;
  return violation(ACL_ERROR_RT_STREAM_CONTEXT,
                   function + ": the stream is of device " + std::to_string(stream->device) +
                       ", but this thread's device is " + std::to_string(this_device));
}

void drain(Stream& stream) {
  auto& machine = immortal<Machine>();
  {
    std::lock_guard lock(machine.mutex);
    // A task that synchronises its own stream has waited for all that came before it.
    if (stream.runner == std::this_thread::get_id()) return;
  }
  std::unique_lock turn(stream.turn, std::try_to_lock);
  if (!turn) {
    WithoutGil released;
    turn.lock();
  }
  for (;;) {
    std::function<void()> task;
    {
      std::lock_guard lock(machine.mutex);
      stream.runner = stream.tasks.empty() ? std::thread::id() : std::this_thread::get_id();
      if (stream.tasks.empty()) return;
      task = std::move(stream.tasks.front());
      stream.tasks.pop_front();
    }
    task();
  }
}

std::vector<std::shared_ptr<Stream>> all_streams() {
  auto& machine = immortal<Machine>();
  std::lock_guard lock(machine.mutex);
  auto streams = machine.default_streams;
  for (const auto& entry : machine.streams) streams.push_back(entry.second);
  return streams;
}

int report_violations() {
  const std::string text = unreported_violations();
  return text.empty() ? 0 : refuse(ACL_ERROR_RT_AICORE_EXCEPTION, "protocol violation: " + text);
}

}  // namespace

int current_device() { return this_device; }

int enqueue(const std::string& function, aclrtStream handle, const std::vector<Access>& accesses,
            std::function<void()> work) {
  std::shared_ptr<Stream> stream;
  if (int status = find_own_stream(function, handle, stream)) return status;
  std::vector<std::pair<std::string, std::shared_ptr<Block>>> used;
  for (const Access& access : accesses) {
    auto block = find_block(access.address);
    if (!block) continue;
    std::string problem = misuse(*block, access);
    // Only a copy may reach across devices.
    if (block->device != stream->device && function != "aclrtMemcpyAsync") {
      problem = access.what + " is on device " + std::to_string(block->device) +
                ", but the stream is of device " + std::to_string(stream->device);
    }
    if (!problem.empty()) return violation(ACL_ERROR_RT_PARAM_INVALID, function + ": " + problem);
    used.emplace_back(access.what, std::move(block));
  }
  std::lock_guard lock(immortal<Machine>().mutex);
  stream->tasks.push_back([function, used = std::move(used), work = std::move(work)] {
    for (const auto& [what, block] : used) {
      if (!block->freed) continue;
      violation(0, function + ": " + what + " was freed before the stream had passed the call");
      return;
    }
    work();
  });
  return 0;
}

int when_passed(const std::string& function, aclrtStream handle, std::function<void()> work) {
  std::shared_ptr<Stream> stream;
  if (int status = find_stream(function, handle, stream)) return status;
  {
    std::lock_guard lock(immortal<Machine>().mutex);
    if (!stream->tasks.empty() || stream->runner != std::thread::id()) {
      stream->tasks.push_back(std::move(work));
      return 0;
    }
  }
  work();
  return 0;
}

}  // namespace aclsim

using namespace aclsim;

aclError aclInit(const char*) {
  if (int status = enter("aclInit")) return status;
  if (!immortal<Machine>().initialised.exchange(true)) return 0;
  return refuse(ACL_ERROR_REPEAT_INITIALIZE, "aclInit: called again");
}

const char* aclrtGetSocName() {
  const std::string& soc = immortal<Machine>().soc;
  return enter("aclrtGetSocName") || soc.empty() ? nullptr : soc.c_str();
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  if (int status = enter("aclrtGetDeviceCount")) return status;
  *count = static_cast<uint32_t>(immortal<Machine>().default_streams.size());
  return 0;
}

aclError aclrtSetDevice(int32_t deviceId) {
  if (int status = enter("aclrtSetDevice")) return status;
  if (static_cast<size_t>(deviceId) >= immortal<Machine>().default_streams.size()) {
    return refuse(ACL_ERROR_RT_INVALID_DEVICEID,
                  "aclrtSetDevice: there is no device " + std::to_string(deviceId));
  }
  this_device = deviceId;
  return 0;
}

aclError aclrtGetDevice(int32_t* deviceId) {
  if (int status = enter("aclrtGetDevice")) return status;
  if (this_device < 0) {
    return refuse(ACL_ERROR_RT_CONTEXT_NULL, "aclrtGetDevice: this thread has no device");
  }
  *deviceId = this_device;
  return 0;
}

aclError aclrtCreateStream(aclrtStream* stream) {
  if (int status = enter("aclrtCreateStream")) return status;
  if (int status = need_device("aclrtCreateStream")) return status;
  auto& machine = immortal<Machine>();
  std::lock_guard lock(machine.mutex);
  *stream = reinterpret_cast<aclrtStream>(machine.last_handle += 16);
  machine.streams[*stream] = std::make_shared<Stream>(this_device);
  return 0;
}

aclError aclrtDestroyStream(aclrtStream handle) {
  if (int status = enter("aclrtDestroyStream")) return status;
  std::shared_ptr<Stream> stream;
  if (int status = find_stream("aclrtDestroyStream", handle, stream)) return status;
  drain(*stream);
  auto& machine = immortal<Machine>();
  std::lock_guard lock(machine.mutex);
  machine.streams.erase(handle);
  return 0;
}

aclError aclrtSynchronizeStream(aclrtStream handle) {
  if (int status = enter("aclrtSynchronizeStream")) return status;
  std::shared_ptr<Stream> stream;
  if (int status = find_own_stream("aclrtSynchronizeStream", handle, stream)) return status;
  drain(*stream);
  return report_violations();
}

aclError aclrtSynchronizeDevice() {
  if (int status = enter("aclrtSynchronizeDevice")) return status;
  if (int status = need_device("aclrtSynchronizeDevice")) return status;
  for (const auto& stream : all_streams()) {
    if (stream->device == this_device) drain(*stream);
  }
  return report_violations();
}

aclError aclsimLaunch(void (*function)(void*), void* user, aclrtStream stream) {
  if (int status = enter("aclsimLaunch")) return status;
  return enqueue("aclsimLaunch", stream, {}, [=] { function(user); });
}

// Called once, before anything else.
ACLSIM_EXPORT void aclsimConfigure(const char* soc, int devices) {
  auto& machine = immortal<Machine>();
  machine.soc = soc;
  for (int i = 0; i < devices; ++i) machine.default_streams.push_back(std::make_shared<Stream>(i));
}

ACLSIM_EXPORT void aclsimDrain() {
  for (const auto& stream : all_streams()) drain(*stream);
}

ACLSIM_EXPORT uint64_t aclsimPending() {
  const auto streams = all_streams();
  std::lock_guard lock(immortal<Machine>().mutex);
  uint64_t pending = 0;
  for (const auto& stream : streams) pending += stream->tasks.size();
  return pending;
}
