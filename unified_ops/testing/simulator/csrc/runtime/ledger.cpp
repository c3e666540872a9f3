// The simulator's records: calls made, failures to inject, error texts and violations.
#include <aclsim.h>
#include <cxxabi.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "runtime.h"

namespace aclsim {
namespace {

struct Injection {
  int status;
  std::string text;
};

struct Function {
  uint64_t calls = 0;
  std::map<uint64_t, Injection> failures;  // by the number of the call
};

struct Ledger {
  std::mutex mutex;
  std::map<std::string, Function> functions;
  std::vector<std::string> violations;
  size_t reported = 0;
};

thread_local std::string error_text;

}  // namespace

int enter(const std::string& function) {
  auto& ledger = immortal<Ledger>();
  std::lock_guard lock(ledger.mutex);
  Function& record = ledger.functions[function];
  auto failure = record.failures.extract(record.calls++);
  return failure ? refuse(failure.mapped().status, failure.mapped().text) : 0;
}

int refuse(int status, const std::string& text) {
  error_text = text;
  return status;
}

int violation(int status, const std::string& text) {
  aclsimViolation(text.c_str());
  return refuse(status, text);
}

std::string unreported_violations() {
  auto& ledger = immortal<Ledger>();
  std::lock_guard lock(ledger.mutex);
  std::string text;
  while (ledger.reported < ledger.violations.size()) {
    text += (text.empty() ? "" : "\n") + ledger.violations[ledger.reported++];
  }
  return text;
}

}  // namespace aclsim

using namespace aclsim;

const char* aclGetRecentErrMsg() {
  thread_local std::string handed_out;
  handed_out = std::exchange(error_text, {});
  return handed_out.empty() ? nullptr : handed_out.c_str();
}

void aclsimViolation(const char* text) {
  auto& ledger = immortal<Ledger>();
  std::lock_guard lock(ledger.mutex);
  ledger.violations.emplace_back(text);
}

// The oldest violation, which is then forgotten; null when there is none.
ACLSIM_EXPORT const char* aclsimTakeViolation() {
  thread_local std::string handed_out;
  auto& ledger = immortal<Ledger>();
  std::lock_guard lock(ledger.mutex);
  if (ledger.violations.empty()) return nullptr;
  handed_out = std::move(ledger.violations.front());
  ledger.violations.erase(ledger.violations.begin());
  if (ledger.reported > 0) --ledger.reported;
  return handed_out.c_str();
}

// Called by an unsimulated runtime function. It throws, because the function's return type is
// unknown, so no return value could signal failure.
ACLSIM_EXPORT void aclsimUnsimulated(const char* function) {
  char* readable = abi::__cxa_demangle(function, nullptr, nullptr, nullptr);
  const std::string text = std::string(readable ? readable : function) + " is not simulated";
  std::free(readable);
  aclsimViolation(text.c_str());
  throw std::runtime_error(text);
}

// Called by either phase of an unsimulated operator.
ACLSIM_EXPORT int aclsimUnsimulatedOperator(const char* name) {
  constexpr int kNoKernel = 561003;
  return refuse(kNoKernel, std::string(name) + " is not simulated. Give it a double with " +
                               "simulate_ascend().operator(...)");
}

ACLSIM_EXPORT void aclsimSetError(const char* text) { error_text = text; }

ACLSIM_EXPORT void aclsimFail(const char* function, uint64_t after, int status, const char* text) {
  auto& ledger = immortal<Ledger>();
  std::lock_guard lock(ledger.mutex);
  Function& record = ledger.functions[function];
  record.failures[record.calls + after] = {status, text};
}

ACLSIM_EXPORT void aclsimCancelFailures() {
  auto& ledger = immortal<Ledger>();
  std::lock_guard lock(ledger.mutex);
  for (auto& entry : ledger.functions) entry.second.failures.clear();
}

ACLSIM_EXPORT uint64_t aclsimCount(const char* function) {
  auto& ledger = immortal<Ledger>();
  std::lock_guard lock(ledger.mutex);
  return ledger.functions[function].calls;
}
