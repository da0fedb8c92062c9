#pragma once

// Streams, and CUDA's rules for the legacy stream and for calls during a capture.

#include <cuda_runtime_api.h>

#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "capture.hpp"
#include "queue.hpp"

namespace kohort::emulator {

struct Stream {
  enum class Kind : std::uint8_t { legacy, blocking, non_blocking };

  cudaStream_t handle() { return kind == Kind::legacy ? nullptr : reinterpret_cast<cudaStream_t>(this); }

  int device;
  Kind kind;
  std::shared_ptr<Queue> queue;
  std::optional<CapturePoint> capturing;
};

/// Locked access to all streams, events and captures. Nothing waits for work while it holds one.
class Streams {
 public:
  Streams();

  Stream& create(int device, Stream::Kind kind);
  void destroy(Stream& stream);
  Stream& find(cudaStream_t handle);
  std::list<Stream>& all() { return _table.streams; }

  /// The queue of a stream that is not capturing, after what the legacy stream's rules make it wait for.
  Queue& ordered_queue(Stream& stream);
  /// The end of all that was queued on a device, also on streams since destroyed.
  std::vector<Marker> outstanding(int device);

 private:
  struct Table {
    std::mutex mutex;
    std::list<Stream> streams;
    std::vector<std::pair<int, Marker>> orphans;
  };

  Table& _table;
  std::lock_guard<std::mutex> _lock;
};

/// Queues or captures.
void submit(cudaStream_t handle, Work work);
bool is_capturing(cudaStream_t handle);
/// What the host waits for, or asks about, to know that a stream is idle.
Marker end_of(cudaStream_t handle);

/// For calls that may synchronise, such as `cudaMalloc`: fails, and spoils the captures, if their modes forbid it.
void forbid_during_capture();
/// Waits for the current device, which no capture on it survives.
void synchronize_device();
/// The wait within `cudaFree` and its like.
void drain_device(int device);

}  // namespace kohort::emulator
