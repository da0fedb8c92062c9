// An instance of Kokkos::Cuda: a stream on some device, and the scratch memory of its kernels.

#include <mutex>
#include <ostream>

#include "back_end.hpp"

namespace Kokkos::Impl {
namespace {

/// Gives `data` at least `wanted` bytes. Its contents are not kept.
Cuda::size_type* reserve(const CudaInternal& instance, Cuda::size_type*& data, std::size_t& bytes, std::size_t wanted) {
  if (wanted <= bytes) return data;
  instance.set_cuda_device();
  if (data != nullptr) CHECK_CUDA(cudaFree(std::exchange(data, nullptr)));
  bytes = 0;
  data = static_cast<Cuda::size_type*>(cuda_allocate_zeroed(wanted, instance.m_stream));
  bytes = wanted;
  return data;
}

/// Kernels with large functors pass them through a device's constant memory, one at a time.
void enrol_device(int device) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (!CudaInternal::cuda_devices.insert(device).second) return;
  void* staging = nullptr;
  CHECK_CUDA(cudaMallocHost(&staging, CudaTraits::ConstantMemoryUsage));
  CudaInternal::constantMemHostStagingPerDevice[device] = static_cast<unsigned long*>(staging);
  CHECK_CUDA(cudaEventCreateWithFlags(&CudaInternal::constantMemReusablePerDevice[device], cudaEventDisableTiming));
  CudaInternal::constantMemMutexPerDevice.try_emplace(device);
}

}  // namespace

int CudaInternal::m_cudaArch = -1;
cudaDeviceProp CudaInternal::m_deviceProp;
HostSharedPtr<CudaInternal> CudaInternal::default_instance;
std::set<int> CudaInternal::cuda_devices;
std::map<int, unsigned long*> CudaInternal::constantMemHostStagingPerDevice;
std::map<int, cudaEvent_t> CudaInternal::constantMemReusablePerDevice;
std::map<int, std::mutex> CudaInternal::constantMemMutexPerDevice;

CudaInternal::CudaInternal(cudaStream_t stream) : m_stream(stream) {
  CHECK_CUDA(cudaStreamGetDevice(stream, &m_cudaDev));
  set_cuda_device();
  enrol_device(m_cudaDev);
  m_num_scratch_locks = concurrency();
  m_scratch_locks = static_cast<int32_t*>(cuda_allocate_zeroed(sizeof(int32_t) * m_num_scratch_locks, stream));
  // Growing these waits for the device, which a rank must not do while a peer's kernel there waits for it.
  constexpr std::size_t usual_bytes = std::size_t{64} << 10;
  scratch_space(usual_bytes);
  scratch_flags(usual_bytes);
  scratch_unified(usual_bytes);
}

/// A destructor cannot report, and after a kernel's fault every call fails.
CudaInternal::~CudaInternal() {
  cudaSetDevice(m_cudaDev);
  cudaStreamSynchronize(m_stream);
  for (size_type* scratch : {m_scratchSpace, m_scratchFlags, m_scratchFunctor}) cudaFree(scratch);
  for (void* scratch : m_team_scratch_ptr) cudaFree(scratch);
  cudaFree(m_scratch_locks);
  cudaFreeHost(m_scratchUnified);
}

int CudaInternal::concurrency() { return m_deviceProp.maxThreadsPerMultiProcessor * m_deviceProp.multiProcessorCount; }
int CudaInternal::verify_is_initialized(const char* /*label*/) const { return m_cudaDev >= 0 ? 1 : 0; }
uint32_t CudaInternal::impl_get_instance_id() const { return m_instance_id; }

void CudaInternal::print_configuration(std::ostream& out) const {
  out << "Kokkos::Cuda: device " << m_cudaDev << ", " << m_deviceProp.name << ", compute capability "
      << m_deviceProp.major << '.' << m_deviceProp.minor << '\n';
}

void CudaInternal::fence(const std::string& /*name*/) const { fence(); }
void CudaInternal::fence() const {
  set_cuda_device();
  CHECK_CUDA(cudaStreamSynchronize(m_stream));
}

Cuda::size_type* CudaInternal::scratch_space(std::size_t bytes) const {
  return reserve(*this, m_scratchSpace, m_scratchSpaceCount, bytes);
}

/// Kernels expect zeros here, and leave them.
Cuda::size_type* CudaInternal::scratch_flags(std::size_t bytes) const {
  return reserve(*this, m_scratchFlags, m_scratchFlagsCount, bytes);
}

Cuda::size_type* CudaInternal::scratch_functor(std::size_t bytes) const {
  return reserve(*this, m_scratchFunctor, m_scratchFunctorSize, bytes);
}

/// Pinned memory, in which a reduction leaves its result for the host.
Cuda::size_type* CudaInternal::scratch_unified(std::size_t bytes) const {
  if (bytes <= m_scratchUnifiedCount) return m_scratchUnified;
  m_scratchUnifiedCount = 0;
  if (m_scratchUnified != nullptr) CHECK_CUDA(cudaFreeHost(std::exchange(m_scratchUnified, nullptr)));
  void* data = nullptr;
  CHECK_CUDA(cuda_malloc_host_wrapper(&data, bytes));
  m_scratchUnifiedCount = bytes;
  return m_scratchUnified = static_cast<size_type*>(data);
}

Cuda::size_type* cuda_internal_scratch_space(const Cuda& space, std::size_t bytes) {
  return space.impl_internal_space_instance()->scratch_space(bytes);
}
Cuda::size_type* cuda_internal_scratch_flags(const Cuda& space, std::size_t bytes) {
  return space.impl_internal_space_instance()->scratch_flags(bytes);
}
Cuda::size_type* cuda_internal_scratch_unified(const Cuda& space, std::size_t bytes) {
  return space.impl_internal_space_instance()->scratch_unified(bytes);
}

/// Level-1 scratch comes from a few pools, so that several threads can prepare launches at once.
int CudaInternal::acquire_team_scratch_space() {
  int pool = 0;
  while (m_team_scratch_pool[pool].exchange(1) != 0) pool = (pool + 1) % m_n_team_scratch;
  return pool;
}

void* CudaInternal::resize_team_scratch_space(int pool, std::int64_t bytes, bool force_shrink) {
  void*& data = m_team_scratch_ptr[pool];
  std::int64_t& held = m_team_scratch_current_size[pool];
  if (bytes == held || (bytes < held && !force_shrink)) return data;
  held = 0;
  if (data != nullptr) CHECK_CUDA(cuda_free_wrapper(std::exchange(data, nullptr)));
  if (bytes > 0) CHECK_CUDA(cuda_malloc_wrapper(&data, bytes));
  held = bytes;
  return data;
}

void CudaInternal::release_team_scratch_space(int pool) { m_team_scratch_pool[pool] = 0; }

}  // namespace Kokkos::Impl
