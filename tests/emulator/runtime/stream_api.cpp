// Streams and events.

#include <atomic>
#include <chrono>

#include "errors.hpp"
#include "stream.hpp"

namespace kohort::emulator {
namespace {

struct Event {
  using Clock = std::chrono::steady_clock;

  int device;
  bool timed;
  Marker marker;
  std::optional<CapturePoint> captured;
  std::shared_ptr<Clock::time_point> time;
};

Event& event_at(cudaEvent_t handle) {
  require(handle != nullptr, cudaErrorInvalidResourceHandle);
  return *reinterpret_cast<Event*>(handle);
}

Marker marker_of(cudaEvent_t handle) {
  forbid_during_capture();
  const Streams lock;
  const Event& event = event_at(handle);
  if (event.captured) event.captured->spoil(cudaErrorCapturedEvent);
  return event.marker;
}

/// A host that asks in a loop would take the core from the kernel that it waits for.
void require_reached(const Marker& marker) {
  if (!marker.reached()) std::this_thread::sleep_for(std::chrono::microseconds(100));
  require(marker.reached(), cudaErrorNotReady);
}

void wait_in_capture(Stream& stream, const CapturePoint& point) {
  require(!point.capture->ended, cudaErrorInvalidValue);
  if (stream.kind == Stream::Kind::legacy) point.spoil(cudaErrorStreamCaptureImplicit);
  if (!stream.capturing) stream.capturing = {point.capture, point.capture->graph.branches++, {}};
  if (stream.capturing->capture != point.capture) stream.capturing->spoil(cudaErrorStreamCaptureMerge);
  for (const std::size_t node : point.dependencies) stream.capturing->dependencies.push_back(node);
}

}  // namespace

extern "C" {

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  const auto kind = (flags & cudaStreamNonBlocking) != 0 ? Stream::Kind::non_blocking : Stream::Kind::blocking;
  return api_call([&] { *stream = Streams().create(host_thread().device, kind).handle(); });
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, cudaStreamDefault); }

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return api_call([&] {
    Streams streams;
    streams.destroy(streams.find(stream));
  });
}

cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* device) {
  return api_call([&] { *device = Streams().find(stream).device; });
}

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) {
  return api_call([&] {
    *flags = Streams().find(stream).kind == Stream::Kind::non_blocking ? cudaStreamNonBlocking : cudaStreamDefault;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return api_call([&] {
    const Marker end = end_of(stream);
    forbid_during_capture();
    end.wait();
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return api_call([&] {
    const Marker end = end_of(stream);
    forbid_during_capture();
    require_reached(end);
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return api_call([&] { submit(stream, [=](const void*) { function(data); }); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return api_call([&] {
    const bool timed = (flags & cudaEventDisableTiming) == 0;
    *event = reinterpret_cast<cudaEvent_t>(new Event{host_thread().device, timed, {}, {}, {}});
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, cudaEventDefault); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return api_call([&] { delete &event_at(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t on) {
  return api_call([&] {
    Streams streams;
    Stream& stream = streams.find(on);
    Event& event = event_at(handle);
    require(event.device == stream.device, cudaErrorInvalidResourceHandle);
    event.captured = stream.capturing;
    if (event.captured) return;
    Queue& queue = streams.ordered_queue(stream);
    if (event.timed) {
      event.time = std::make_shared<Event::Clock::time_point>();
      queue.push([time = event.time](const void*) { *time = Event::Clock::now(); });
    }
    event.marker = queue.end();
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t on, cudaEvent_t handle, unsigned) {
  return api_call([&] {
    Streams streams;
    Stream& stream = streams.find(on);
    const Event& event = event_at(handle);
    if (event.captured) return wait_in_capture(stream, *event.captured);
    if (!event.marker.queue) return;
    if (stream.capturing) stream.capturing->spoil(cudaErrorStreamCaptureIsolation);
    streams.ordered_queue(stream).push_wait(event.marker);
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return api_call([&] { marker_of(event).wait(); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return api_call([&] { require_reached(marker_of(event)); });
}

/// This is the interpreter's time, and says nothing of a GPU's.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return api_call([&] {
    require(event_at(start).time && event_at(end).time, cudaErrorInvalidResourceHandle);
    require(marker_of(start).reached() && marker_of(end).reached(), cudaErrorNotReady);
    *milliseconds = std::chrono::duration<float, std::milli>(*event_at(end).time - *event_at(start).time).count();
  });
}
}

}  // namespace kohort::emulator
