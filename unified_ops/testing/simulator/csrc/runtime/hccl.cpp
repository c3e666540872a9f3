// HCCL's communicators, between processes on one machine. The ranks of a communicator share a
// folder, whose path is in the root info. ranks.py exchanges data through that folder.
#include <hccl/hccl.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <list>
#include <mutex>

#include "runtime.h"

namespace aclsim {
namespace {

namespace fs = std::filesystem;

constexpr int kBadParameter = 1, kNotSupported = 5, kSystemCallFailed = 8,
              kTimedOut = 9;  // HcclResult
constexpr size_t kNameBytes = 128;

// The start of HcclCommConfig.
struct Config {
  char reserved[24];
  uint32_t buffer_size, deterministic;
  char name[kNameBytes];
};

struct Communicator {
  std::string name, folder;
  uint32_t rank, size;
  pid_t owner;

  // Leaves a marker file, so that ranks waiting for this one stop. The last rank to leave removes
  // the folder.
  void leave() const {
    if (owner != getpid()) return;
    const auto mark = [&](uint32_t of) { return folder + "/left." + std::to_string(of); };
    std::ofstream{mark(rank)};
    std::error_code ignored;
    for (uint32_t other = 0; other < size; ++other) {
      if (!fs::exists(mark(other), ignored)) return;
    }
    fs::remove_all(folder, ignored);
  }
};

struct Communicators {
  std::mutex mutex;
  std::list<Communicator> all;
};

template <class Use>
int with_communicator(const std::string& function, const void* handle, Use use) {
  if (int status = enter(function)) return status;
  auto& known = immortal<Communicators>();
  std::lock_guard lock(known.mutex);
  for (auto each = known.all.begin(); each != known.all.end(); ++each) {
    if (&*each == handle) return use(each), 0;
  }
  return violation(kBadParameter, function + ": the communicator does not exist");
}

// As in HCCL, creating a communicator waits for all of its ranks.
bool meet(const std::string& folder, uint32_t rank, uint32_t size) {
  constexpr useconds_t kPause = 2000;
  int pauses_left = 300 * (1'000'000 / kPause);
  const auto mark = [&](uint32_t of) { return folder + "/joined." + std::to_string(of); };
  std::ofstream{mark(rank)};
  for (uint32_t other = 0; other < size; ++other) {
    for (; access(mark(other).c_str(), F_OK) != 0; usleep(kPause)) {
      if (--pauses_left == 0) return false;
    }
  }
  return true;
}

int join(const std::string& function, uint32_t size, const HcclRootInfo& root, uint32_t rank,
         std::string name, void** handle) {
  if (int status = enter(function)) return status;
  std::error_code ignored;
  if (rank >= size || !fs::is_directory(root.internal, ignored)) {
    return refuse(kBadParameter, function + ": the rank or the root info is not valid");
  }
  if (!meet(root.internal, rank, size)) {
    return refuse(kTimedOut, function + ": not every rank came within 300 s");
  }
  // As in HCCL, a default name differs from one run to the next.
  if (name.empty()) name = fs::path(root.internal).filename();
  [[maybe_unused]] static const int once = std::atexit([] {
    for (const Communicator& each : immortal<Communicators>().all) each.leave();
  });
  auto& known = immortal<Communicators>();
  std::lock_guard lock(known.mutex);
  *handle = &known.all.emplace_back(Communicator{name, root.internal, rank, size, getpid()});
  return 0;
}

}  // namespace
}  // namespace aclsim

using namespace aclsim;

ACLSIM_EXPORT int HcclGetRootInfo(HcclRootInfo* root) {
  if (int status = enter(__func__)) return status;
  std::error_code ignored;
  const std::string pattern = fs::temp_directory_path(ignored) / "simulated-hccl-XXXXXX";
  *root = {};
  pattern.copy(root->internal, sizeof root->internal - 1);
  if (mkdtemp(root->internal)) return 0;
  return refuse(kSystemCallFailed, "HcclGetRootInfo: cannot make the folder " + pattern);
}

ACLSIM_EXPORT int HcclCommInitRootInfo(uint32_t size, const HcclRootInfo* root, uint32_t rank,
                                       void** handle) {
  return join(__func__, size, *root, rank, "", handle);
}

ACLSIM_EXPORT int HcclCommInitRootInfoConfig(uint32_t size, const HcclRootInfo* root, uint32_t rank,
                                             const Config* config, void** handle) {
  return join(__func__, size, *root, rank, {config->name, strnlen(config->name, kNameBytes - 1)},
              handle);
}

// How many fields of the configuration are understood: those up to the name.
ACLSIM_EXPORT uint32_t HcclGetCommConfigCapability() { return 3; }

ACLSIM_EXPORT int HcclGetCommName(void* handle, char* name) {
  return with_communicator(__func__, handle, [&](auto it) { std::strcpy(name, it->name.c_str()); });
}

ACLSIM_EXPORT int HcclGetRankId(void* handle, uint32_t* rank) {
  return with_communicator(__func__, handle, [&](auto it) { *rank = it->rank; });
}

ACLSIM_EXPORT int HcclGetRankSize(void* handle, uint32_t* size) {
  return with_communicator(__func__, handle, [&](auto it) { *size = it->size; });
}

ACLSIM_EXPORT int HcclGetCommAsyncError(void*, int* error) { return *error = 0, 0; }

ACLSIM_EXPORT const char* HcclGetErrorString(int) { return "see aclGetRecentErrMsg"; }

ACLSIM_EXPORT int HcclCommDestroy(void* handle) {
  return with_communicator(__func__, handle, [](auto it) {
    it->leave();
    immortal<Communicators>().all.erase(it);
  });
}

// MindSpore looks all of these up as it starts HCCL.
#define ACLSIM_WITHOUT_DOUBLE(name) \
  ACLSIM_EXPORT int name() { return violation(kNotSupported, #name " is not simulated"); }
ACLSIM_WITHOUT_DOUBLE(HcclAllGather)
ACLSIM_WITHOUT_DOUBLE(HcclAllGatherV)
ACLSIM_WITHOUT_DOUBLE(HcclAllReduce)
ACLSIM_WITHOUT_DOUBLE(HcclAlltoAll)
ACLSIM_WITHOUT_DOUBLE(HcclAlltoAllV)
ACLSIM_WITHOUT_DOUBLE(HcclAlltoAllVC)
ACLSIM_WITHOUT_DOUBLE(HcclBarrier)
ACLSIM_WITHOUT_DOUBLE(HcclBatchSendRecv)
ACLSIM_WITHOUT_DOUBLE(HcclBroadcast)
ACLSIM_WITHOUT_DOUBLE(HcclCommInitClusterInfo)
ACLSIM_WITHOUT_DOUBLE(HcclCommInitClusterInfoConfig)
ACLSIM_WITHOUT_DOUBLE(HcclCommActivateCommMemory)
ACLSIM_WITHOUT_DOUBLE(HcclCommDeactivateCommMemory)
ACLSIM_WITHOUT_DOUBLE(HcclCommSetMemoryRange)
ACLSIM_WITHOUT_DOUBLE(HcclCommUnsetMemoryRange)
ACLSIM_WITHOUT_DOUBLE(HcclCommResume)
ACLSIM_WITHOUT_DOUBLE(HcclCommWorkingDevNicSet)
ACLSIM_WITHOUT_DOUBLE(HcclCreateSubCommConfig)
ACLSIM_WITHOUT_DOUBLE(HcclRecv)
ACLSIM_WITHOUT_DOUBLE(HcclReduce)
ACLSIM_WITHOUT_DOUBLE(HcclReduceScatter)
ACLSIM_WITHOUT_DOUBLE(HcclReduceScatterV)
ACLSIM_WITHOUT_DOUBLE(HcclScatter)
ACLSIM_WITHOUT_DOUBLE(HcclSend)

// The folder of the named communicator, or null. The string is valid until this thread calls again.
ACLSIM_EXPORT const char* aclsimCommunicator(const char* name, uint32_t* rank, uint32_t* size) {
  thread_local std::string folder;
  auto& known = immortal<Communicators>();
  std::lock_guard lock(known.mutex);
  for (const Communicator& each : known.all) {
    if (each.name != name) continue;
    *rank = each.rank, *size = each.size, folder = each.folder;
    return folder.c_str();
  }
  return nullptr;
}
