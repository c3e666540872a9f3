// Graph capture and replay. A replay uses exactly the addresses and scalars that were captured.
#include <utility>

#include "machine.h"

namespace aclsim {
namespace {

thread_local aclmdlRICaptureMode this_mode = ACL_MODEL_RI_CAPTURE_MODE_GLOBAL;

// The caller must hold Machine::mutex.
std::shared_ptr<Graph> find_graph(const std::string& function, aclmdlRI handle) {
  auto& graphs = immortal<Machine>().graphs;
  const auto found = graphs.find(handle);
  if (found != graphs.end()) return found->second;
  violation(0, function + ": the graph does not exist");
  return nullptr;
}

}  // namespace

int check_not_capturing(const std::string& function, Stream& stream) {
  std::lock_guard lock(immortal<Machine>().mutex);
  if (!stream.capture) return 0;
  stream.capture->invalid = true;
  return refuse(ACL_ERROR_RT_STREAM_CAPTURED, function + ": a stream is capturing");
}

int check_not_capturing(const std::string& function, aclrtStream handle) {
  std::shared_ptr<Stream> stream;
  if (int status = find_stream(function, handle, stream)) return status;
  return check_not_capturing(function, *stream);
}

int check_capture_mode(const std::string& function) {
  if (this_mode == ACL_MODEL_RI_CAPTURE_MODE_RELAXED) return 0;
  auto& machine = immortal<Machine>();
  std::lock_guard lock(machine.mutex);
  for (const auto& [handle, graph] : machine.graphs) {
    if (!graph->capturing || graph->mode == ACL_MODEL_RI_CAPTURE_MODE_RELAXED) continue;
    const bool global = graph->mode == ACL_MODEL_RI_CAPTURE_MODE_GLOBAL && this_mode == graph->mode;
    if (!global && graph->thread != std::this_thread::get_id()) continue;
    graph->invalid = true;
    return refuse(ACL_ERROR_RT_CAPTURE_MODE_NOT_SUPPORT, function + ": a graph is being captured");
  }
  return 0;
}

}  // namespace aclsim

using namespace aclsim;

aclError aclmdlRICaptureThreadExchangeMode(aclmdlRICaptureMode* mode) {
  if (int status = enter(__func__)) return status;
  std::swap(*mode, this_mode);
  return 0;
}

aclError aclmdlRICaptureBegin(aclrtStream handle, aclmdlRICaptureMode mode) {
  if (int status = enter(__func__)) return status;
  std::shared_ptr<Stream> stream;
  if (int status = find_own_stream(__func__, handle, stream)) return status;
  auto& machine = immortal<Machine>();
  std::lock_guard lock(machine.mutex);
  if (!handle || stream->capture) {
    return refuse(ACL_ERROR_RT_STREAM_CAPTURED,
                  "aclmdlRICaptureBegin: the stream is the default one, or is capturing already");
  }
  stream->capture = std::make_shared<Graph>(
      Graph{{}, machine.new_handle(), mode, handle, std::this_thread::get_id(), stream->device});
  machine.graphs[stream->capture->handle] = stream->capture;
  return 0;
}

aclError aclmdlRICaptureGetInfo(aclrtStream handle, aclmdlRICaptureStatus* state,
                                aclmdlRI* modelRI) {
  std::shared_ptr<Stream> stream;
  if (int status = find_stream(__func__, handle, stream)) return status;
  std::lock_guard lock(immortal<Machine>().mutex);
  const Graph* graph = stream->capture.get();
  if (modelRI) *modelRI = graph ? graph->handle : nullptr;
  *state = !graph           ? ACL_MODEL_RI_CAPTURE_STATUS_NONE
           : graph->invalid ? ACL_MODEL_RI_CAPTURE_STATUS_INVALIDATED
                            : ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE;
  return 0;
}

aclError aclmdlRICaptureEnd(aclrtStream handle, aclmdlRI* modelRI) {
  if (int status = enter(__func__)) return status;
  std::shared_ptr<Stream> stream;
  if (int status = find_stream(__func__, handle, stream)) return status;
  auto& machine = immortal<Machine>();
  std::lock_guard lock(machine.mutex);
  const std::shared_ptr<Graph> graph = stream->capture;
  if (!graph || graph->origin != handle) {
    return refuse(ACL_ERROR_RT_STREAM_NOT_CAPTURED,
                  "aclmdlRICaptureEnd: no capture began on this stream");
  }
  graph->capturing = false;
  for (const auto& entry : machine.streams) {
    if (entry.second->capture == graph) entry.second->capture = nullptr;
  }
  *modelRI = graph->invalid ? nullptr : graph->handle;
  if (!graph->invalid) return 0;
  machine.graphs.erase(graph->handle);
  return refuse(ACL_ERROR_RT_STREAM_CAPTURE_INVALIDATED,
                "aclmdlRICaptureEnd: a call that a capture forbids has spoiled this one");
}

aclError aclmdlRIGetId(aclmdlRI modelRI, uint32_t* id) {
  *id = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(modelRI) / 16);
  return 0;
}

aclError aclmdlRIExecuteAsync(aclmdlRI modelRI, aclrtStream handle) {
  if (int status = enter(__func__)) return status;
  std::shared_ptr<Stream> stream;
  if (int status = find_own_stream(__func__, handle, stream)) return status;
  auto& machine = immortal<Machine>();
  std::lock_guard lock(machine.mutex);
  const auto graph = find_graph(__func__, modelRI);
  if (!graph) return ACL_ERROR_RT_PARAM_INVALID;
  if (graph->capturing || graph->device != stream->device) {
    return violation(ACL_ERROR_RT_PARAM_INVALID,
                     "aclmdlRIExecuteAsync: the graph is unfinished, or is of another device");
  }
  for (const Task& task : graph->tasks) machine.push(*stream, task);
  return 0;
}

aclError aclmdlRIDestroy(aclmdlRI modelRI) {
  if (int status = enter(__func__)) return status;
  auto& machine = immortal<Machine>();
  std::lock_guard lock(machine.mutex);
  if (!find_graph(__func__, modelRI)) return ACL_ERROR_RT_PARAM_INVALID;
  machine.graphs.erase(modelRI);
  return 0;
}
