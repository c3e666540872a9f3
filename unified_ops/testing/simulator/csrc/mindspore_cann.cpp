// What only MindSpore's Ascend backend needs of CANN in order to start.
#include <aclnn/acl_meta.h>
#include <unistd.h>

#include <map>

#include "runtime.h"

using namespace aclsim;

// A callback runs in stream order on the thread that waits for the stream, like any other task. So
// the thread that subscribes to callbacks never gets one.
ACLSIM_EXPORT aclError aclrtLaunchCallback(void (*function)(void*), void* user, int,
                                           aclrtStream stream) {
  if (int status = enter(__func__)) return status;
  return enqueue(__func__, stream, {}, [=] { function(user); });
}

ACLSIM_EXPORT aclError aclrtSubscribeReport(uint64_t, aclrtStream) { return enter(__func__); }

ACLSIM_EXPORT aclError aclrtProcessReport(int32_t) {
  constexpr int kTimedOut = 107012;
  constexpr useconds_t kPause = 50'000;  // The process waits for this thread as it ends.
  usleep(kPause);
  return kTimedOut;
}

// No simulated kernel traps, so there is nothing to report.
ACLSIM_EXPORT aclError aclrtSetExceptionInfoCallback(void*) { return enter(__func__); }

// MindSpore opens channels for printing from a device as it starts, and goes on if it gets none.
ACLSIM_EXPORT void* acltdtCreateChannelWithCapacity(uint32_t, const char*, size_t) {
  return nullptr;
}

// These steer the compiler of legacy operators, and give it memory. A double needs neither.
ACLSIM_EXPORT aclError aclopSetCompileFlag(int) { return 0; }
ACLSIM_EXPORT char* aclrtAllocatorCreateDesc() { return new char; }
ACLSIM_EXPORT aclError aclrtAllocatorDestroyDesc(char* allocator) { return delete allocator, 0; }
ACLSIM_EXPORT aclError aclrtAllocatorSetObjToDesc(char*, void*) { return 0; }
ACLSIM_EXPORT aclError aclrtAllocatorSetAllocFuncToDesc(char*, void*) { return 0; }
ACLSIM_EXPORT aclError aclrtAllocatorSetAllocAdviseFuncToDesc(char*, void*) { return 0; }
ACLSIM_EXPORT aclError aclrtAllocatorSetFreeFuncToDesc(char*, void*) { return 0; }
ACLSIM_EXPORT aclError aclrtAllocatorSetGetAddrFromBlockFuncToDesc(char*, void*) { return 0; }
ACLSIM_EXPORT aclError aclrtAllocatorRegister(aclrtStream, char*) { return 0; }
ACLSIM_EXPORT aclError aclrtAllocatorUnregister(aclrtStream) { return 0; }

// MindSpore starts GE before any op that it runs as a graph of one node, be that an ACLNN function.
// GE's graphs and sessions still fail by name. The name is spelled out for MindSpore's std::string.
ACLSIM_EXPORT int _ZN2ge12GEInitializeERKSt3mapISsSsSt4lessISsESaISt4pairIKSsSsEEE() { return 0; }

// MindSpore's libraries register with GE as they load.
#pragma GCC visibility push(default)
namespace ge {

class AscendString;

enum DataType {};

// MindSpore asks it for the defaults of a legacy operator's attributes. It has none, and no double
// reads one.
class Operator {
 public:
  virtual ~Operator() = default;
  uint32_t GetAttr(const char*, bool& value) const;
  uint32_t GetAttr(const char*, int64_t& value) const;
  uint32_t GetAttr(const char*, float& value) const;
  uint32_t GetAttr(const char*, DataType& value) const;

 private:
  std::shared_ptr<void> implementation_;
};

constexpr uint32_t kFailed = 0xFFFFFFFF;
uint32_t Operator::GetAttr(const char*, bool& value) const { return value = {}, kFailed; }
uint32_t Operator::GetAttr(const char*, int64_t& value) const { return value = {}, kFailed; }
uint32_t Operator::GetAttr(const char*, float& value) const { return value = {}, kFailed; }
uint32_t Operator::GetAttr(const char*, DataType& value) const { return value = {}, kFailed; }

// The caller's inline code fills its one member, a map from each status to its text.
struct StatusFactory {
  static StatusFactory* Instance();
  std::map<uint32_t, void*> texts;
};

StatusFactory* StatusFactory::Instance() { return &immortal<StatusFactory>(); }

struct OperatorCreatorRegister {
  OperatorCreatorRegister(const char* type, const std::function<Operator(const AscendString&)>&);
};

OperatorCreatorRegister::OperatorCreatorRegister(
    const char*, const std::function<Operator(const AscendString&)>&) {}

struct OperatorFactory {
  static bool IsExistOp(const char* type);
  static Operator CreateOperator(const char* name, const char* type);
};

Operator OperatorFactory::CreateOperator(const char*, const char*) { return {}; }

// Every legacy operator is said to exist, so that one with no double fails by name when it runs.
bool OperatorFactory::IsExistOp(const char*) { return true; }

}  // namespace ge
#pragma GCC visibility pop
