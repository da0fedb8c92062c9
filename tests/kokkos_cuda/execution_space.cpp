// Kokkos::Cuda: its start and end, its choice of device, and its errors.

#include <ostream>
#include <random>
#include <stdexcept>

#include "back_end.hpp"

// Atomics on types that the hardware lacks take a lock from one of these tables.
int32_t* desul::Impl::CUDA_SPACE_ATOMIC_LOCKS_DEVICE_h = nullptr;
int32_t* desul::Impl::CUDA_SPACE_ATOMIC_LOCKS_NODE_h = nullptr;

namespace Kokkos {
namespace {

const int registration = Impl::initialize_space_factory<Cuda>("150_Cuda");

/// The settings' device, or else one for each of the host's MPI ranks in turn.
int choose_device(const InitializationSettings& settings) {
  int count = 0;
  CHECK_CUDA(cudaGetDeviceCount(&count));
  const std::vector<int> visible = Impl::get_visible_devices(count);
  if (visible.empty()) throw std::runtime_error("Kokkos::Cuda: there is no device");
  if (settings.has_device_id()) {
    const auto id = static_cast<std::size_t>(settings.get_device_id());
    if (id >= visible.size())
      throw std::runtime_error("Kokkos::Cuda: there is no device " + std::to_string(settings.get_device_id()) +
                               " among the " + std::to_string(visible.size()) + " that are visible");
    return visible[id];
  }
  if (settings.has_map_device_id_by() && settings.get_map_device_id_by() == "random")
    return visible[std::random_device()() % visible.size()];
  return visible[std::max(Impl::mpi_local_rank_on_node(), 0) % visible.size()];
}

std::string describe(cudaError error, const char* call, const char* file, int line) {
  const std::string place = file != nullptr ? std::string(" at ") + file + ":" + std::to_string(line) : "";
  return std::string(call) + " failed" + place + ": " + cudaGetErrorString(error);
}

void destroy_with_stream(Impl::CudaInternal* instance) {
  const cudaStream_t stream = instance->m_stream;
  delete instance;
  CHECK_CUDA(cudaStreamDestroy(stream));
}

}  // namespace

void Impl::cuda_internal_error_throw(cudaError error, const char* call, const char* file, int line) {
  throw std::runtime_error(describe(error, call, file, line));
}

void Impl::cuda_internal_error_abort(cudaError error, const char* call, const char* file, int line) {
  host_abort(describe(error, call, file, line).c_str());
}

void Impl::cuda_device_synchronize(const std::string& /*name*/) {
  for (const int device : CudaInternal::cuda_devices) {
    CHECK_CUDA(cudaSetDevice(device));
    CHECK_CUDA(cudaDeviceSynchronize());
  }
}

void Cuda::impl_initialize(const InitializationSettings& settings) {
  using Impl::CudaInternal;
  const int device = choose_device(settings);
  cudaDeviceProp& properties = CudaInternal::m_deviceProp;
  CHECK_CUDA(cudaSetDevice(device));
  CHECK_CUDA(cudaGetDeviceProperties(&properties, device));
  CudaInternal::m_cudaArch = 100 * properties.major + 10 * properties.minor;

  cudaStream_t stream = nullptr;
  CHECK_CUDA(cudaStreamCreate(&stream));
  CudaInternal::default_instance = Impl::HostSharedPtr<CudaInternal>(new CudaInternal(stream), &destroy_with_stream);
  for (int32_t** locks : {&desul::Impl::CUDA_SPACE_ATOMIC_LOCKS_DEVICE_h, &desul::Impl::CUDA_SPACE_ATOMIC_LOCKS_NODE_h})
    *locks = static_cast<int32_t*>(Impl::cuda_allocate_zeroed(sizeof(int32_t) * (CUDA_SPACE_ATOMIC_MASK + 1), stream));
  CudaInternal::default_instance->fence();
}

void Cuda::impl_finalize() {
  using Impl::CudaInternal;
  impl_static_fence("Kokkos::Cuda::impl_finalize");
  CudaInternal::default_instance = nullptr;
  for (int32_t** locks : {&desul::Impl::CUDA_SPACE_ATOMIC_LOCKS_DEVICE_h, &desul::Impl::CUDA_SPACE_ATOMIC_LOCKS_NODE_h})
    CHECK_CUDA(cudaFree(std::exchange(*locks, nullptr)));
  for (const int device : std::exchange(CudaInternal::cuda_devices, {})) {
    CHECK_CUDA(cudaSetDevice(device));
    CHECK_CUDA(cudaFreeHost(CudaInternal::constantMemHostStagingPerDevice[device]));
    CHECK_CUDA(cudaEventDestroy(CudaInternal::constantMemReusablePerDevice[device]));
  }
}

void Cuda::impl_static_fence(const std::string& name) { Impl::cuda_device_synchronize(name); }

Cuda::Cuda() : m_space_instance(Impl::CudaInternal::default_instance) {
  if (!m_space_instance) Impl::host_abort("Kokkos::Cuda was constructed before Kokkos::initialize or after its end\n");
}

Cuda::Cuda(cudaStream_t stream, Impl::ManageStream manage_stream)
    : m_space_instance(new Impl::CudaInternal(stream), [manage_stream](Impl::CudaInternal* instance) {
        if (manage_stream == Impl::ManageStream::yes) destroy_with_stream(instance);
        else delete instance;
      }) {}

const char* Cuda::name() { return "Cuda"; }
void Cuda::fence(const std::string& name) const { m_space_instance->fence(name); }
int Cuda::concurrency() const { return Impl::CudaInternal::concurrency(); }
cudaStream_t Cuda::cuda_stream() const { return m_space_instance->m_stream; }
int Cuda::cuda_device() const { return m_space_instance->m_cudaDev; }
const cudaDeviceProp& Cuda::cuda_device_prop() const { return Impl::CudaInternal::m_deviceProp; }
uint32_t Cuda::impl_instance_id() const noexcept { return m_space_instance->impl_get_instance_id(); }
void Cuda::print_configuration(std::ostream& out, bool /*verbose*/) const {
  m_space_instance->print_configuration(out);
}

}  // namespace Kokkos
