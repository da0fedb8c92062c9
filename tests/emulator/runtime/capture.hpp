#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <optional>
#include <thread>
#include <vector>

#include "queue.hpp"

namespace kohort::emulator {

/// Captured work. Each node comes after its dependencies.
struct Graph {
  struct Node {
    Work work;
    std::vector<std::size_t> dependencies;
    std::size_t branch;  ///< Zero for the stream on which the capture began, and one more for each that joined.
  };

  /// Queues the nodes. Branches run side by side, as their kernels may wait for one another.
  void replay(Queue& queue, const void* stream) const;

  std::vector<Node> nodes;
  std::size_t branches = 1;
};

struct Capture {
  Graph graph;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  std::thread::id owner = std::this_thread::get_id();
  unsigned long long id = 0;
  bool invalidated = false, ended = false;
};

/// Where in a capture a stream or an event stands.
struct CapturePoint {
  /// Adds a node here, and moves past it.
  void append(Work work);
  /// Whether every node of the capture comes before this point.
  bool follows_all() const;
  /// Invalidates the capture, and fails with `code`.
  [[noreturn]] void spoil(cudaError_t code) const;

  std::shared_ptr<Capture> capture;
  std::size_t branch = 0;
  std::vector<std::size_t> dependencies;
};

}  // namespace kohort::emulator
