// Capturing graphs and replaying them.

#include "../stop.hpp"
#include "errors.hpp"
#include "stream.hpp"

namespace kohort::emulator {
namespace {

struct ExecutableGraph {
  Graph graph;
  Marker last_replay;  ///< Replays of one graph never overlap, even on different streams.
};

template <class T>
T& object_at(void* handle) {
  require(handle != nullptr, cudaErrorInvalidValue);
  return *static_cast<T*>(handle);
}

}  // namespace

extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return api_call([&] {
    Streams streams;
    Stream& stream = streams.find(handle);
    require(stream.kind != Stream::Kind::legacy, cudaErrorStreamCaptureUnsupported);
    require(!stream.capturing, cudaErrorIllegalState);
    static unsigned long long captures = 0;
    stream.capturing = {std::make_shared<Capture>(), 0, {}};
    stream.capturing->capture->mode = mode;
    stream.capturing->capture->id = ++captures;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  return api_call([&] {
    *graph = nullptr;
    Streams streams;
    Stream& origin = streams.find(handle);
    require(origin.capturing.has_value(), cudaErrorIllegalState);
    const CapturePoint end = *origin.capturing;
    Capture& capture = *end.capture;
    if (end.branch != 0) end.spoil(cudaErrorStreamCaptureUnmatched);
    require(capture.mode == cudaStreamCaptureModeRelaxed || capture.owner == std::this_thread::get_id(),
            cudaErrorStreamCaptureWrongThread);
    capture.ended = true;
    for (Stream& stream : streams.all()) {
      if (stream.capturing && stream.capturing->capture == end.capture) stream.capturing.reset();
    }
    require(!capture.invalidated, cudaErrorStreamCaptureInvalidated);
    require(end.follows_all(), cudaErrorStreamCaptureUnjoined);
    *graph = reinterpret_cast<cudaGraph_t>(new Graph(std::move(capture.graph)));
  });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t* graph, const cudaGraphNode_t** dependencies,
                                     const cudaGraphEdgeData** edges, std::size_t* count) {
  if (graph != nullptr || dependencies != nullptr || edges != nullptr || count != nullptr) {
    stop("cudaStreamGetCaptureInfo is emulated only for a capture's status and id");
  }
  return api_call([&] {
    Streams streams;
    const Stream& stream = streams.find(handle);
    for (const Stream& other : streams.all()) {
      const bool blocks = other.capturing && other.kind == Stream::Kind::blocking && other.device == stream.device;
      require(!blocks || stream.kind != Stream::Kind::legacy, cudaErrorStreamCaptureImplicit);
    }
    *status = cudaStreamCaptureStatusNone;
    if (!stream.capturing) return;
    const Capture& capture = *stream.capturing->capture;
    *status = capture.invalidated ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
    if (id != nullptr) *id = capture.id;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return ::cudaStreamGetCaptureInfo(stream, status);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return api_call([&] { std::swap(*mode, host_thread().capture_mode); });
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, std::size_t* count) {
  if (nodes != nullptr) stop("cudaGraphGetNodes is emulated only for counting");
  return api_call([&] { *count = object_at<Graph>(graph).nodes.size(); });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long) {
  return api_call(
      [&] { *executable = reinterpret_cast<cudaGraphExec_t>(new ExecutableGraph{object_at<Graph>(graph), {}}); });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t handle, cudaStream_t on) {
  return api_call([&] {
    Streams streams;
    Stream& stream = streams.find(on);
    auto& executable = object_at<ExecutableGraph>(handle);
    if (stream.capturing) stream.capturing->spoil(cudaErrorStreamCaptureUnsupported);
    Queue& queue = streams.ordered_queue(stream);
    if (executable.last_replay.queue != stream.queue) queue.push_wait(executable.last_replay);
    executable.graph.replay(queue, stream.handle());
    executable.last_replay = queue.end();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return api_call([&] { delete &object_at<Graph>(graph); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return api_call([&] { delete &object_at<ExecutableGraph>(executable); });
}
}

}  // namespace kohort::emulator
