// What the parts of the simulated runtime share with one another and with the descriptor library.
#pragma once

#include <acl/acl.h>

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#define ACLSIM_EXPORT extern "C" __attribute__((visibility("default")))

#pragma GCC visibility push(default)
namespace aclsim {

// All bits set is a NaN in every floating-point dtype.
constexpr int kPoison = 0xFF;

// Never destroyed: frameworks free tensors while the process exits.
template <class State>
State& immortal() {
  static State* state = new State;
  return *state;
}

// Counts a call of a C function, and gives the status injected for it, or 0.
int enter(const std::string& function);
// Sets this thread's error text, and gives `status`.
int refuse(int status, const std::string& text);
// Like `refuse`, but also fails the test. For a mistake that the real library may not detect.
int violation(int status, const std::string& text);
// The violations that no synchronisation has reported yet.
std::string unreported_violations();

// This thread's device, or -1.
int current_device();
// A violation unless this thread has a device.
int need_device(const std::string& function);

struct Block {
  static constexpr int kPinned = -1;  // The device of host memory from aclrtMallocHost.

  Block(char* base, size_t size, int device) : base(base), size(size), device(device) {}
  ~Block();
  bool on_device() const { return device != kPinned; }

  char* const base;
  const size_t size;
  const int device;
  std::atomic<bool> freed{false};
};

// The live or recently freed allocation that holds `address`. Null for ordinary host memory.
std::shared_ptr<Block> find_block(const void* address);
void poison(void* address, size_t bytes);

// Memory that queued work will touch.
struct Access {
  std::string what;
  const void* address;
  size_t bytes;
};

// Queues `work` on a stream of this thread's device, once every access is found to be in bounds.
// The work is dropped, as a violation, if any of that memory is freed before its turn.
int enqueue(const std::string& function, aclrtStream stream, const std::vector<Access>& accesses,
            std::function<void()> work);
// Runs `work` once the stream has passed all that is now queued, on whichever device it is.
int when_passed(const std::string& function, aclrtStream stream, std::function<void()> work);
// Runs all that is queued on the stream, and fails after any violation.
int synchronize(const std::string& function, aclrtStream stream);
// These two fail, and invalidate the capture. The first does so if the stream is capturing, for a
// call that cannot be recorded. The second does so for a synchronous call that the capture mode
// forbids on this thread.
int check_not_capturing(const std::string& function, aclrtStream stream);
int check_capture_mode(const std::string& function);
// Why `access` is no valid use of `block`, or an empty string.
std::string misuse(const Block& block, const Access& access);

}  // namespace aclsim
#pragma GCC visibility pop
