#include "stream.hpp"

#include "../stop.hpp"
#include "errors.hpp"
#include "ledger.hpp"

namespace kohort::emulator {
namespace {

/// Fails with `code` if any capturing stream is `affected`, and invalidates the captures of all that are.
template <std::predicate<const Stream&> Predicate>
void spoil_captures(Streams& streams, cudaError_t code, Predicate affected) {
  bool spoiled = false;
  for (const Stream& stream : streams.all()) {
    if (stream.capturing && affected(stream)) spoiled = stream.capturing->capture->invalidated = true;
  }
  require(!spoiled, code);
}

}  // namespace

Streams::Streams() : _table(immortal<Table>()), _lock(_table.mutex) {}

Stream& Streams::create(int device, Stream::Kind kind) {
  Stream& stream = all().emplace_back(Stream{device, kind, nullptr, std::nullopt});
  stream.queue = std::make_shared<Queue>(stream.handle());
  return stream;
}

void Streams::destroy(Stream& stream) {
  require(stream.kind != Stream::Kind::legacy, cudaErrorInvalidResourceHandle);
  std::erase_if(_table.orphans, [](const auto& orphan) { return orphan.second.reached(); });
  _table.orphans.emplace_back(stream.device, stream.queue->end());
  stream.queue->close();
  forget_counts(stream.handle());
  all().remove_if([&](const Stream& other) { return &other == &stream; });
}

Stream& Streams::find(cudaStream_t handle) {
  if (handle == cudaStreamPerThread) stop("the per-thread default stream is not emulated");
  if (handle == cudaStreamLegacy) handle = nullptr;
  const int device = host_thread().device;
  for (Stream& stream : all()) {
    if (stream.handle() == handle && (handle != nullptr || stream.device == device)) return stream;
  }
  require(handle == nullptr, cudaErrorInvalidResourceHandle);
  return create(device, Stream::Kind::legacy);
}

Queue& Streams::ordered_queue(Stream& stream) {
  using enum Stream::Kind;
  if (stream.kind == non_blocking) return *stream.queue;
  const auto is_partner = [&](const Stream& other) {
    return other.device == stream.device && other.kind == (stream.kind == legacy ? blocking : legacy);
  };
  if (stream.kind == legacy) {
    note_legacy_stream_use();
    spoil_captures(*this, cudaErrorStreamCaptureImplicit, is_partner);
  }
  for (const Stream& other : all()) {
    if (is_partner(other)) stream.queue->push_wait(other.queue->end());
  }
  return *stream.queue;
}

std::vector<Marker> Streams::outstanding(int device) {
  std::vector<Marker> markers;
  for (const Stream& stream : all()) {
    if (stream.device == device) markers.push_back(stream.queue->end());
  }
  for (const auto& [owner, marker] : _table.orphans) {
    if (owner == device) markers.push_back(marker);
  }
  return markers;
}

void submit(cudaStream_t handle, Work work) {
  Streams streams;
  Stream& stream = streams.find(handle);
  if (stream.capturing) stream.capturing->append(std::move(work));
  else streams.ordered_queue(stream).push(std::move(work));
}

bool is_capturing(cudaStream_t handle) { return Streams().find(handle).capturing.has_value(); }

Marker end_of(cudaStream_t handle) {
  Streams streams;
  Stream& stream = streams.find(handle);
  if (stream.capturing) stream.capturing->spoil(cudaErrorStreamCaptureUnsupported);
  return stream.kind == Stream::Kind::legacy ? streams.ordered_queue(stream).end() : stream.queue->end();
}

void forbid_during_capture() {
  const cudaStreamCaptureMode own_mode = host_thread().capture_mode;
  if (own_mode == cudaStreamCaptureModeRelaxed) return;
  Streams streams;
  spoil_captures(streams, cudaErrorStreamCaptureUnsupported, [&](const Stream& stream) {
    const Capture& capture = *stream.capturing->capture;
    if (capture.owner == std::this_thread::get_id()) return capture.mode != cudaStreamCaptureModeRelaxed;
    return capture.mode == cudaStreamCaptureModeGlobal && own_mode == cudaStreamCaptureModeGlobal;
  });
}

void synchronize_device() {
  const int device = host_thread().device;
  {
    Streams streams;
    spoil_captures(streams, cudaErrorStreamCaptureUnsupported,
                   [&](const Stream& stream) { return stream.device == device; });
  }
  drain_device(device);
}

void drain_device(int device) {
  note_device_synchronization();
  const std::vector<Marker> markers = Streams().outstanding(device);
  for (const Marker& marker : markers) marker.wait();
}

}  // namespace kohort::emulator
