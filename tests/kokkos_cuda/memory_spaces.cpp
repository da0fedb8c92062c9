// Device, managed and pinned memory, and copies between them.

#include "back_end.hpp"

namespace Kokkos {
namespace {

constexpr const char* unlabelled = "[unlabeled]";

/// `allocator` is one of the run time's, and takes a pointer's address and a size.
template <class Space, class Allocator>
void* allocate_on(int device, const char* label, std::size_t bytes, Allocator allocator) {
  if (bytes == 0) return nullptr;
  void* data = nullptr;
  CHECK_CUDA(cudaSetDevice(device));
  const cudaError_t error = allocator(&data, bytes);
  if (error == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    Impl::throw_bad_alloc(Space::name(), bytes, label);
  }
  CHECK_CUDA(error);
  return data;
}

cudaError_t device_allocator(void** data, std::size_t bytes) { return cudaMalloc(data, bytes); }
cudaError_t managed_allocator(void** data, std::size_t bytes) { return cudaMallocManaged(data, bytes); }
cudaError_t pinned_allocator(void** data, std::size_t bytes) { return cudaMallocHost(data, bytes); }

}  // namespace

CudaSpace::CudaSpace() : CudaSpace(Cuda().cuda_device(), Cuda().cuda_stream()) {}
CudaSpace::CudaSpace(int device, cudaStream_t stream) : m_device(device), m_stream(stream) {}
void* CudaSpace::allocate(size_t bytes) const { return allocate(unlabelled, bytes); }
void* CudaSpace::allocate(const Cuda& space, size_t bytes) const { return allocate(space, unlabelled, bytes); }
void* CudaSpace::allocate(const char* label, size_t bytes, size_t /*logical_bytes*/) const {
  return allocate_on<CudaSpace>(m_device, label, bytes, device_allocator);
}
void* CudaSpace::allocate(const Cuda& space, const char* label, size_t bytes, size_t /*logical_bytes*/) const {
  return allocate_on<CudaSpace>(space.cuda_device(), label, bytes, device_allocator);
}
void CudaSpace::deallocate(void* data, size_t bytes) const { deallocate(unlabelled, data, bytes); }
void CudaSpace::deallocate(const char* /*label*/, void* data, size_t /*bytes*/, size_t /*logical_bytes*/) const {
  CHECK_CUDA(cudaSetDevice(m_device));
  CHECK_CUDA(cudaFree(data));
}

CudaUVMSpace::CudaUVMSpace() : CudaUVMSpace(Cuda().cuda_device(), Cuda().cuda_stream()) {}
CudaUVMSpace::CudaUVMSpace(int device, cudaStream_t stream) : m_device(device), m_stream(stream) {}
void* CudaUVMSpace::allocate(size_t bytes) const { return allocate(unlabelled, bytes); }
void* CudaUVMSpace::allocate(const char* label, size_t bytes, size_t /*logical_bytes*/) const {
  return allocate_on<CudaUVMSpace>(m_device, label, bytes, managed_allocator);
}
void CudaUVMSpace::deallocate(void* data, size_t bytes) const { deallocate(unlabelled, data, bytes); }
void CudaUVMSpace::deallocate(const char* /*label*/, void* data, size_t /*bytes*/, size_t /*logical_bytes*/) const {
  CHECK_CUDA(cudaSetDevice(m_device));
  CHECK_CUDA(cudaFree(data));
}

CudaHostPinnedSpace::CudaHostPinnedSpace() : CudaHostPinnedSpace(Cuda().cuda_device(), Cuda().cuda_stream()) {}
CudaHostPinnedSpace::CudaHostPinnedSpace(int device, cudaStream_t stream) : m_device(device), m_stream(stream) {}
void* CudaHostPinnedSpace::allocate(size_t bytes) const { return allocate(unlabelled, bytes); }
void* CudaHostPinnedSpace::allocate(const char* label, size_t bytes, size_t /*logical_bytes*/) const {
  return allocate_on<CudaHostPinnedSpace>(m_device, label, bytes, pinned_allocator);
}
void CudaHostPinnedSpace::deallocate(void* data, size_t bytes) const { deallocate(unlabelled, data, bytes); }
void CudaHostPinnedSpace::deallocate(const char* /*label*/, void* data, size_t /*bytes*/,
                                     size_t /*logical_bytes*/) const {
  CHECK_CUDA(cudaSetDevice(m_device));
  CHECK_CUDA(cudaFreeHost(data));
}

void Impl::DeepCopyCuda(void* to, const void* from, size_t bytes) {
  CHECK_CUDA(Cuda().impl_internal_space_instance()->cuda_memcpy_wrapper(to, from, bytes, cudaMemcpyDefault));
}

void Impl::DeepCopyAsyncCuda(const Cuda& space, void* to, const void* from, size_t bytes) {
  CHECK_CUDA(space.impl_internal_space_instance()->cuda_memcpy_async_wrapper(to, from, bytes, cudaMemcpyDefault));
}

/// A host's execution space calls this, and has no way to wait for the copy later.
void Impl::DeepCopyAsyncCuda(void* to, const void* from, size_t bytes) {
  const Cuda space;
  DeepCopyAsyncCuda(space, to, from, bytes);
  space.fence();
}

}  // namespace Kokkos

KOKKOS_IMPL_HOST_INACCESSIBLE_SHARED_ALLOCATION_RECORD_EXPLICIT_INSTANTIATION(Kokkos::CudaSpace);
KOKKOS_IMPL_SHARED_ALLOCATION_RECORD_EXPLICIT_INSTANTIATION(Kokkos::CudaUVMSpace);
KOKKOS_IMPL_SHARED_ALLOCATION_RECORD_EXPLICIT_INSTANTIATION(Kokkos::CudaHostPinnedSpace);
