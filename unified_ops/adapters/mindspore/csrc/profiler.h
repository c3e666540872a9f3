// Shows an eager call in MindSpore's profiler, under the name of its op.
#pragma once

#include <unistd.h>

#include "tools/profiler/profiler.h"

namespace uo::mindspore_bridge {

// One event in the profiler's table of CPU ops. It lasts as long as this object.
class CpuEvent {
 public:
  explicit CpuEvent(const char* name) : name_(is_profiling() ? name : nullptr) {
    if (name_) profiler()->OpDataProducerBeginParallel(name_, getpid());
  }

  CpuEvent(const CpuEvent&) = delete;

  ~CpuEvent() {
    if (name_ && is_profiling()) profiler()->OpDataProducerEndParallel(name_);
  }

  static bool is_profiling() {
    return profiler() && profiler()->GetEnableFlag() && profiler()->GetOpTimeFlag();
  }

 private:
  static mindspore::profiler::Profiler* profiler() {
    // Never freed, because a queued call may still run while the process exits.
    static const auto* const shared = new auto(mindspore::profiler::Profiler::GetInstance("CPU"));
    return shared->get();
  }

  const char* const name_;
};

// One range on the host's timeline, as a native op makes. Only a profile of a device shows it.
class HostRange : mindspore::runtime::ProfilerRecorder {
 public:
  explicit HostRange(const std::string& name)
      : ProfilerRecorder(mindspore::runtime::ProfilerModule::kPynative,
                         mindspore::runtime::ProfilerEvent::kRunOp, name, false, true) {}

  static bool is_profiling() {
    return mindspore::runtime::ProfilerAnalyzer::GetInstance().profiler_enable();
  }
};

}  // namespace uo::mindspore_bridge
