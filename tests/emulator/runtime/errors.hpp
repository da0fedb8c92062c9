#pragma once

#include <cuda_runtime_api.h>

#include <concepts>

namespace kohort::emulator {

/// Carries an error out to the entry point that returns it.
struct Failure {
  cudaError_t code;
};

inline void require(bool condition, cudaError_t code) {
  if (!condition) throw Failure{code};
}

/// What the run time keeps for each host thread.
struct HostThread {
  int device = 0;
  cudaError_t last_error = cudaSuccess;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
};
HostThread& host_thread();

/// Fails if there is no device, or if this process was forked from one that had used CUDA.
void initialize();

/// Runs the body of an entry point.
template <std::invocable Body>
cudaError_t api_call(Body body) {
  try {
    initialize();
    body();
    return cudaSuccess;
  } catch (const Failure& failure) {
    // "Not ready" is an answer, and CUDA does not keep it as an error.
    if (failure.code != cudaErrorNotReady) host_thread().last_error = failure.code;
    return failure.code;
  }
}

}  // namespace kohort::emulator
