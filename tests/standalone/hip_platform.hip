// The HIP platform on its own, since Debian's hipcc is too old for Kokkos. It is not run.

#include <kohort/platform/gpu_platform.hpp>
#include <kohort/platform/vendor/hip.hpp>

using kohort::detail::HipVendor;

template class kohort::detail::GpuPlatform<HipVendor>;

struct Space {
  hipStream_t hip_stream() const { return nullptr; }
  int hip_device() const { return 0; }
};

struct MarkBlock {
  int* marks;
  __device__ void operator()(int block) const { marks[block] = 1; }
};

hipError_t launch(int* marks) {
  const kohort::detail::DeviceGuard<HipVendor> guard(HipVendor::device_of(Space{}));
  return HipVendor::launch<256>(Space{}, 2, 256, MarkBlock{marks});
}

bool idle() { return kohort::detail::check_vendor<HipVendor>(HipVendor::query(Space{}), "ask", HipVendor::busy); }

bool captured() {
  bool capturing = false;
  return HipVendor::is_capturing(Space{}, capturing) == hipSuccess && capturing;
}

__global__ void every_primitive(std::uint64_t* words, std::uint32_t* flag) {
  HipVendor::store_relaxed(words[0], HipVendor::load_relaxed(words[1]) + HipVendor::now());
  HipVendor::release_fence();
  HipVendor::store_release(*flag, HipVendor::load_acquire(*flag) + 1);
  HipVendor::acquire_fence();
  while (!HipVendor::compare_and_set(*flag, 0U, 1U)) HipVendor::pause(100);
}
