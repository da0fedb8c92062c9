#pragma once

// Two processes on one GPU take turns, so the ranks are threads of one process, with a stream each.

#include <cstdlib>
#include <kohort/collectives.hpp>
#include <vector>

namespace bench::gpu {

inline void check_cuda(cudaError_t code, const char* what) {
  if (code != cudaSuccess) throw std::runtime_error(fmt::format("{}: {}", what, cudaGetErrorString(code)));
}

/// One rank's kernel waits for another's, so nothing may wait for the whole device once they run. Loading a kernel
/// would, and so would growing the stack. Streams that shared a hardware queue would wait for each other.
inline void prepare_cuda() {
  setenv("CUDA_MODULE_LOADING", "EAGER", 1);
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
  setenv("KOHORT_SHARE_GPU", "1", 1);
  int devices = 0;
  check_cuda(cudaGetDeviceCount(&devices), "there is no GPU to use");
}

/// Once Kokkos has started.
inline std::vector<Kokkos::Cuda> spaces_for(int ranks) {
  constexpr std::size_t stack_bytes = 16 << 10;
  check_cuda(cudaDeviceSetLimit(cudaLimitStackSize, stack_bytes), "cannot reserve the kernels' stacks");
  std::vector<Kokkos::Cuda> spaces;
  for (int rank = 0; rank < ranks; ++rank) {
    cudaStream_t stream = nullptr;
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cannot create a stream");
    spaces.emplace_back(stream);
  }
  return spaces;
}

}  // namespace bench::gpu
