// Streams and captured graphs, as the parts of the runtime that order work see them.
#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "runtime.h"

namespace aclsim {

using Task = std::function<void()>;

// The tasks of all its streams, in the order in which they were captured.
struct Graph {
  std::vector<Task> tasks;
  aclmdlRI handle = nullptr;
  aclmdlRICaptureMode mode = ACL_MODEL_RI_CAPTURE_MODE_GLOBAL;
  aclrtStream origin = nullptr;
  std::thread::id thread;
  int device = 0;
  bool capturing = true, invalid = false;
};

struct Stream {
  Stream(int device, int id) : device(device), id(id) {}
  const int device, id;
  std::deque<Task> tasks;
  uint64_t finished = 0;  // A task's position is its index in the stream, counted from 1.
  uint64_t last_use = 0, last_query = 0;
  bool running = false;
  std::shared_ptr<Graph> capture;
  std::map<int, uint32_t> core_limits;

  uint64_t queued() const { return finished + running + tasks.size(); }
};

// `mutex` guards these, and every Stream, Graph and event.
struct Machine {
  void* new_handle() { return reinterpret_cast<void*>(last_handle += 16); }
  // Queues the task, or records it if the stream is capturing.
  void push(Stream& stream, Task task);

  std::mutex mutex;
  std::vector<std::shared_ptr<Stream>> default_streams;  // one for each device
  std::map<aclrtStream, std::shared_ptr<Stream>> streams;
  std::map<aclmdlRI, std::shared_ptr<Graph>> graphs;
  uintptr_t last_handle = 0;
  uint64_t uses = 0;
};

// These take Machine::mutex, and give a status.
int find_stream(const std::string& function, aclrtStream handle, std::shared_ptr<Stream>& stream);
int find_own_stream(const std::string& function, aclrtStream handle,
                    std::shared_ptr<Stream>& stream);
// Waiting for a stream that is capturing fails, and invalidates the capture.
int check_not_capturing(const std::string& function, Stream& stream);

// Runs the stream's tasks up to that position, and those of other streams that they wait for.
void drain(Stream& stream, uint64_t position = UINT64_MAX);
// Whether the stream has reached `position`. If not, the first query returns false, and the next
// one runs the queued work.
bool poll(Stream& stream, uint64_t position);
// The status with which a synchronisation ends: a failure after any violation.
int report_violations();

}  // namespace aclsim
