// Events. Nothing else orders two streams, so a missing wait gives a wrong answer.
#include <chrono>

#include "machine.h"

namespace aclsim {
namespace {

using Clock = std::chrono::steady_clock;

// The latest record of an event. A wait keeps the record that it saw.
struct Event {
  std::shared_ptr<Stream> stream;  // null until it is recorded
  uint64_t position = 0;
  std::shared_ptr<Graph> capture;
  std::shared_ptr<Clock::time_point> time;
};

using Events = std::map<aclrtEvent, Event>;

int create(const std::string& function, aclrtEvent* handle) {
  if (int status = enter(function)) return status;
  auto& machine = immortal<Machine>();
  std::lock_guard lock(machine.mutex);
  immortal<Events>()[*handle = machine.new_handle()] = {};
  return 0;
}

// Calls `use(machine, event)` with the machine locked.
template <class Use>
int with_event(const std::string& function, aclrtEvent handle, Use use) {
  if (int status = enter(function)) return status;
  auto& machine = immortal<Machine>();
  std::lock_guard lock(machine.mutex);
  const auto found = immortal<Events>().find(handle);
  if (found != immortal<Events>().end()) return use(machine, found->second);
  return violation(ACL_ERROR_RT_PARAM_INVALID, function + ": the event does not exist");
}

// Reads an event for the host. It fails during a capture, because the host cannot wait for an event
// that only the graph will record.
int read(const std::string& function, aclrtEvent handle, Event& copy) {
  return with_event(function, handle, [&](Machine&, Event& event) {
    copy = event;
    if (!event.capture || !event.capture->capturing) return 0;
    event.capture->invalid = true;
    return refuse(ACL_ERROR_RT_EVENT_CAPTURED, function + ": the event is part of a capture");
  });
}

}  // namespace
}  // namespace aclsim

using namespace aclsim;

aclError aclrtCreateEvent(aclrtEvent* event) { return create(__func__, event); }
aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t) { return create(__func__, event); }
aclError aclrtCreateEventExWithFlag(aclrtEvent* event, uint32_t) { return create(__func__, event); }

aclError aclrtDestroyEvent(aclrtEvent handle) {
  return with_event(__func__, handle,
                    [&](Machine&, Event&) { return immortal<Events>().erase(handle), 0; });
}

aclError aclrtResetEvent(aclrtEvent handle, aclrtStream) {
  return with_event(__func__, handle, [](Machine&, Event& event) { return event = {}, 0; });
}

aclError aclrtRecordEvent(aclrtEvent handle, aclrtStream on) {
  std::shared_ptr<Stream> stream;
  if (int status = find_stream(__func__, on, stream)) return status;
  return with_event(__func__, handle, [&](Machine& machine, Event& event) {
    const auto time = std::make_shared<Clock::time_point>();
    machine.push(*stream, [time] { *time = Clock::now(); });
    event = {stream, stream->queued(), stream->capture, time};
    return 0;
  });
}

aclError aclrtStreamWaitEvent(aclrtStream on, aclrtEvent handle) {
  std::shared_ptr<Stream> stream;
  if (int status = find_stream(__func__, on, stream)) return status;
  return with_event(__func__, handle, [&](Machine& machine, Event& event) {
    if (!event.stream) return 0;
    const bool captured = event.capture && event.capture->capturing;
    if (stream->capture && stream->capture != event.capture) {
      stream->capture->invalid = true;
      return refuse(ACL_ERROR_RT_CAPTURE_DEPENDENCY,
                    "aclrtStreamWaitEvent: a capturing stream waits for work outside its capture");
    }
    if (captured) {
      stream->capture = event.capture;  // That is how a second stream joins a capture.
    } else {
      machine.push(*stream, [event] { drain(*event.stream, event.position); });
    }
    return 0;
  });
}

aclError aclrtSynchronizeEvent(aclrtEvent handle) {
  Event event;
  if (int status = read(__func__, handle, event)) return status;
  if (event.stream) drain(*event.stream, event.position);
  return report_violations();
}

aclError aclrtQueryEventStatus(aclrtEvent handle, aclrtEventRecordedStatus* state) {
  Event event;
  if (int status = read(__func__, handle, event)) return status;
  const bool passed = !event.stream || poll(*event.stream, event.position);
  *state = passed ? ACL_EVENT_RECORDED_STATUS_COMPLETE : ACL_EVENT_RECORDED_STATUS_NOT_READY;
  return 0;
}

// Gives the time that the host took to simulate the work.
aclError aclrtEventElapsedTime(float* ms, aclrtEvent startEvent, aclrtEvent endEvent) {
  Event start, end;
  if (int status = read(__func__, startEvent, start)) return status;
  if (int status = read(__func__, endEvent, end)) return status;
  for (const Event* each : {&start, &end}) {
    if (each->time && *each->time != Clock::time_point()) continue;
    return refuse(ACL_ERROR_RT_PARAM_INVALID, "aclrtEventElapsedTime: an event has not happened");
  }
  *ms = std::chrono::duration<float, std::milli>(*end.time - *start.time).count();
  return 0;
}
