#pragma once

// Kokkos's private headers, which declare all that this folder defines.

#define KOKKOS_IMPL_PUBLIC_INCLUDE
#include <Kokkos_Core.hpp>
#include <impl/Kokkos_CPUDiscovery.hpp>
#include <impl/Kokkos_DeviceManagement.hpp>
#include <impl/Kokkos_ExecSpaceManager.hpp>
#include <impl/Kokkos_SharedAlloc_timpl.hpp>

#define CHECK_CUDA KOKKOS_IMPL_CUDA_SAFE_CALL

namespace Kokkos::Impl {

/// Memory of the stream's device, which must be current. It is zero for work that the stream is given later.
inline void* cuda_allocate_zeroed(std::size_t bytes, cudaStream_t stream) {
  void* data = nullptr;
  CHECK_CUDA(cudaMalloc(&data, bytes));
  CHECK_CUDA(cudaMemsetAsync(data, 0, bytes, stream));
  return data;
}

}  // namespace Kokkos::Impl
