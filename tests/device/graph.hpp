#pragma once

#include <Kokkos_Core.hpp>
#include <concepts>

namespace test {

#ifdef KOKKOS_ENABLE_CUDA

/// What some calls queue on an instance, captured in the strictest mode.
class Graph {
 public:
  Graph(const Kokkos::Cuda& space, const std::invocable auto& calls) : stream_(space.cuda_stream()) {
    cudaGraph_t graph = nullptr;
    KOKKOS_IMPL_CUDA_SAFE_CALL(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    calls();
    KOKKOS_IMPL_CUDA_SAFE_CALL(cudaStreamEndCapture(stream_, &graph));
    KOKKOS_IMPL_CUDA_SAFE_CALL(cudaGraphInstantiate(&executable_, graph, 0));
    KOKKOS_IMPL_CUDA_SAFE_CALL(cudaGraphDestroy(graph));
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() { cudaGraphExecDestroy(executable_); }

  void replay() const { KOKKOS_IMPL_CUDA_SAFE_CALL(cudaGraphLaunch(executable_, stream_)); }

 private:
  cudaStream_t stream_;
  cudaGraphExec_t executable_ = nullptr;
};

#endif

}  // namespace test
