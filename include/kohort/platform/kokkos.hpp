#pragma once

// The differences between the Kokkos versions and back ends that we support.

#include <Kokkos_Core.hpp>
#include <kohort/platform/atomic.hpp>
#include <kohort/platform/gpu_platform.hpp>
#include <type_traits>

namespace kohort::detail {

template <class View>
inline constexpr int rank_of = static_cast<int>(View::traits::rank);

template <class MemorySpace>
inline constexpr bool host_accessible = Kokkos::SpaceAccessibility<Kokkos::HostSpace, MemorySpace>::accessible;

template <class T>
concept ExecutionSpace = Kokkos::is_execution_space<T>::value;

template <class T>
concept TeamMember = requires(const T& team) {
  team.league_rank();
  team.team_barrier();
};

/// Whether a kernel has finished when its launch returns, so that a host call needs no fence.
template <class Space>
inline constexpr bool synchronous = false;
#ifdef KOKKOS_ENABLE_SERIAL
template <>
inline constexpr bool synchronous<Kokkos::Serial> = true;
#endif
#ifdef KOKKOS_ENABLE_OPENMP
template <>
inline constexpr bool synchronous<Kokkos::OpenMP> = true;
#endif

/// Whether this thread is one of a host kernel's, and so cannot launch another.
inline bool in_parallel_region() {
#if defined(KOKKOS_ENABLE_OPENMP) && !KOHORT_DEVICE_PASS
  return omp_get_level() > 0;
#else
  return false;
#endif
}

inline bool kokkos_has_started() {
#if KOKKOS_VERSION >= 30700
  return Kokkos::is_initialized() || Kokkos::is_finalized();
#else
  return Kokkos::is_initialized();
#endif
}

/// The vendor of a device's execution space, and void for any other.
template <class Space>
struct VendorOf {
  using Type = void;
};
#if defined(KOKKOS_ENABLE_CUDA) && defined(__CUDACC__)
template <>
struct VendorOf<Kokkos::Cuda> {
  using Type = CudaVendor;
};
#endif
#if defined(KOKKOS_ENABLE_HIP) && defined(__HIPCC__)
template <>
struct VendorOf<Kokkos::HIP> {
  using Type = HipVendor;
};
#endif

template <class Space>
concept GpuSpace = !std::is_void_v<typename VendorOf<Space>::Type>;

/// Whether all that was queued on an instance has ended. Without a vendor to ask, a fence will tell.
template <class Space>
bool is_idle([[maybe_unused]] const Space& space) {
  using Vendor = typename VendorOf<Space>::Type;
  if constexpr (GpuSpace<Space>)
    return check_vendor<Vendor>(Vendor::query(space), "ask whether a stream is idle", Vendor::busy);
  else return true;
}

/// Whether what is queued on an instance goes into a graph, and does not run.
template <class Space>
bool is_capturing([[maybe_unused]] const Space& space) {
  using Vendor = typename VendorOf<Space>::Type;
  bool capturing = false;
  if constexpr (GpuSpace<Space>)
    check_vendor<Vendor>(Vendor::is_capturing(space, capturing), "ask whether a stream is being captured");
  return capturing;
}

/// -1 for an instance of the host.
template <class Space>
int device_of([[maybe_unused]] const Space& space) {
  if constexpr (GpuSpace<Space>) return VendorOf<Space>::Type::device_of(space);
  else return -1;
}

/// Those that this process can see.
template <class Space = Kokkos::DefaultExecutionSpace>
int device_count() {
  using Vendor = typename VendorOf<Space>::Type;
  int devices = 0;
  if constexpr (GpuSpace<Space>) check_vendor<Vendor>(Vendor::count_devices(devices), "count its devices");
  return devices;
}

#if KOKKOS_VERSION >= 30700
using KokkosSettings = Kokkos::InitializationSettings;
#else
using KokkosSettings = Kokkos::InitArguments;
#endif

/// `threads` of 0 leaves the count to Kokkos and its environment variables, as a `device` of -1 does the device.
KOHORT_LAZY
KokkosSettings kokkos_settings_of(int threads, int device, bool quiet) {
  KokkosSettings settings;
#if KOKKOS_VERSION >= 30700
  if (threads > 0) settings.set_num_threads(threads);
  if (device >= 0) settings.set_device_id(device);
  if (quiet) settings.set_disable_warnings(true);
#else
  if (threads > 0) settings.num_threads = threads;
  if (device >= 0) settings.device_id = device;
  settings.disable_warnings = quiet;
#endif
  return settings;
}

#if KOHORT_DEVICE_PASS
KOHORT_INLINE int thread_in_block() { return static_cast<int>(threadIdx.y * blockDim.x + threadIdx.x); }
KOHORT_INLINE int threads_in_block() { return static_cast<int>(blockDim.y * blockDim.x); }
#endif

/// A thread's place among all the threads of its team, vector lanes included.
template <class Member>
KOHORT_INLINE int thread_in_team([[maybe_unused]] const Member& team) {
#if KOHORT_DEVICE_PASS
  return thread_in_block();
#else
  return team.team_rank();
#endif
}
template <class Member>
KOHORT_INLINE int threads_in_team([[maybe_unused]] const Member& team) {
#if KOHORT_DEVICE_PASS
  return threads_in_block();
#else
  return team.team_size();
#endif
}

/// What the kernels of one instance queue on or lock, as a number; 0 where Kokkos cannot tell.
template <class Space>
std::uint64_t queue_of([[maybe_unused]] const Space& space) {
  if constexpr (GpuSpace<Space>)
    return reinterpret_cast<std::uintptr_t>(VendorOf<Space>::Type::stream_of(space)) + device_of(space) + 1;
  else if constexpr (requires { space.impl_internal_space_instance(); })
    return reinterpret_cast<std::uintptr_t>(space.impl_internal_space_instance());
  else return 0;
}

/// False where Kokkos cannot tell.
template <class Space>
bool is_same_instance([[maybe_unused]] const Space& a, [[maybe_unused]] const Space& b) {
  if constexpr (requires { a == b; }) return a == b;
  else return false;
}

}  // namespace kohort::detail
