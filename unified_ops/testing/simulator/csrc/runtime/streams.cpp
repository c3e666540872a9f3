// Streams. Queued work runs only when something waits for it, on the thread that waits.
#include <aclsim.h>
#include <dlfcn.h>

#include <algorithm>

#include "machine.h"

namespace aclsim {
namespace {

// Releases the GIL. Operators take it, so a thread must not hold it while waiting for another
// thread that runs them.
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

// All streams, the most recently used first. Running them in that order exposes a missing wait.
std::vector<std::shared_ptr<Stream>> all_streams() {
  auto& machine = immortal<Machine>();
  std::lock_guard lock(machine.mutex);
  auto streams = machine.default_streams;
  for (const auto& entry : machine.streams) streams.push_back(entry.second);
  std::sort(streams.begin(), streams.end(),
            [](const auto& a, const auto& b) { return a->last_use > b->last_use; });
  return streams;
}

int create_stream(const std::string& function, aclrtStream* stream) {
  if (int status = enter(function)) return status;
  if (int status = need_device(function)) return status;
  auto& machine = immortal<Machine>();
  std::lock_guard lock(machine.mutex);
  *stream = machine.new_handle();
  const auto id = static_cast<int>(machine.default_streams.size() + machine.last_handle / 16);
  machine.streams[*stream] = std::make_shared<Stream>(current_device(), id);
  return 0;
}

int destroy_stream(const std::string& function, aclrtStream handle) {
  if (int status = enter(function)) return status;
  std::shared_ptr<Stream> stream;
  if (int status = find_stream(function, handle, stream)) return status;
  drain(*stream);
  auto& machine = immortal<Machine>();
  std::lock_guard lock(machine.mutex);
  machine.streams.erase(handle);
  return 0;
}

}  // namespace

void Machine::push(Stream& stream, Task task) {
  if (stream.capture) return stream.capture->tasks.push_back(std::move(task));
  stream.tasks.push_back(std::move(task));
  stream.last_use = ++uses;
}

int find_stream(const std::string& function, aclrtStream handle, std::shared_ptr<Stream>& stream) {
  if (int status = handle ? 0 : need_device(function)) return status;
  auto& machine = immortal<Machine>();
  std::lock_guard lock(machine.mutex);
  if (!handle) {
    stream = machine.default_streams[current_device()];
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
  if (stream->device == current_device()) return 0;
  return violation(ACL_ERROR_RT_STREAM_CONTEXT,
                   function + ": the stream is of device " + std::to_string(stream->device) +
                       ", but this thread's device is " + std::to_string(current_device()));
}

void drain(Stream& stream, uint64_t position) {
  // Only one task runs at a time in the process, so streams that wait for each other cannot
  // deadlock.
  std::unique_lock turn(immortal<std::recursive_mutex>(), std::try_to_lock);
  if (!turn) {
    WithoutGil released;
    turn.lock();
  }
  std::unique_lock lock(immortal<Machine>().mutex);
  // If a running task synchronises its own stream, all earlier tasks are done, so do nothing.
  while (!stream.running && !stream.tasks.empty() && stream.finished < position) {
    Task task = std::move(stream.tasks.front());
    stream.tasks.pop_front();
    stream.running = true;
    lock.unlock();
    task();
    task = nullptr;
    lock.lock();
    stream.running = false;
    ++stream.finished;
  }
}

bool poll(Stream& stream, uint64_t position) {
  {
    std::lock_guard lock(immortal<Machine>().mutex);
    if (stream.finished >= position) return true;
    if (stream.last_query < position) return stream.last_query = position, false;
  }
  drain(stream, position);
  return true;
}

int report_violations() {
  const std::string text = unreported_violations();
  return text.empty() ? 0 : refuse(ACL_ERROR_RT_AICORE_EXCEPTION, "protocol violation: " + text);
}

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
    if (block->on_device() && block->device != stream->device && function != "aclrtMemcpyAsync") {
      problem = access.what + " is on device " + std::to_string(block->device) +
                ", but the stream is of device " + std::to_string(stream->device);
    }
    if (!problem.empty()) return violation(ACL_ERROR_RT_PARAM_INVALID, function + ": " + problem);
    used.emplace_back(access.what, std::move(block));
  }
  auto& machine = immortal<Machine>();
  std::lock_guard lock(machine.mutex);
  machine.push(*stream, [function, used = std::move(used), work = std::move(work)] {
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
    if (stream->finished < stream->queued()) {
      stream->tasks.push_back(std::move(work));
      return 0;
    }
  }
  work();
  return 0;
}

int synchronize(const std::string& function, aclrtStream handle) {
  std::shared_ptr<Stream> stream;
  if (int status = find_own_stream(function, handle, stream)) return status;
  if (int status = check_not_capturing(function, *stream)) return status;
  drain(*stream);
  return report_violations();
}

}  // namespace aclsim

using namespace aclsim;

aclError aclrtCreateStream(aclrtStream* stream) { return create_stream(__func__, stream); }
aclError aclrtDestroyStream(aclrtStream stream) { return destroy_stream(__func__, stream); }
aclError aclrtDestroyStreamForce(aclrtStream stream) { return destroy_stream(__func__, stream); }

// The priority is ignored: it only affects work whose order is unspecified anyway.
aclError aclrtCreateStreamWithConfig(aclrtStream* stream, uint32_t, uint32_t) {
  return create_stream(__func__, stream);
}

aclError aclrtStreamGetId(aclrtStream handle, int32_t* streamId) {
  std::shared_ptr<Stream> stream;
  if (int status = find_stream(__func__, handle, stream)) return status;
  *streamId = stream->id;
  return 0;
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
  if (int status = enter(__func__)) return status;
  return synchronize(__func__, stream);
}

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t) {
  return aclrtSynchronizeStream(stream);
}

aclError aclrtStreamQuery(aclrtStream handle, aclrtStreamStatus* state) {
  if (int status = enter(__func__)) return status;
  std::shared_ptr<Stream> stream;
  if (int status = find_stream(__func__, handle, stream)) return status;
  if (int status = check_not_capturing(__func__, *stream)) return status;
  const uint64_t position = (std::lock_guard(immortal<Machine>().mutex), stream->queued());
  *state = poll(*stream, position) ? ACL_STREAM_STATUS_COMPLETE : ACL_STREAM_STATUS_NOT_READY;
  return 0;
}

aclError aclrtSynchronizeDevice() {
  if (int status = enter(__func__)) return status;
  if (int status = need_device(__func__)) return status;
  for (const auto& stream : all_streams()) {
    if (stream->device != current_device()) continue;
    if (int status = check_not_capturing(__func__, *stream)) return status;
    drain(*stream);
  }
  return report_violations();
}

aclError aclrtSynchronizeDeviceWithTimeout(int32_t) { return aclrtSynchronizeDevice(); }

aclError aclsimLaunch(void (*function)(void*), void* user, aclrtStream stream) {
  if (int status = enter(__func__)) return status;
  return enqueue(__func__, stream, {}, [=] { function(user); });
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
