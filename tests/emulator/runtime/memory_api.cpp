// Allocating, sharing, copying and filling memory.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstring>

#include "../device.hpp"
#include "../memory.hpp"
#include "errors.hpp"
#include "stream.hpp"

namespace kohort::emulator {
namespace {

struct IpcHandle {
  pid_t process;
  int file;
  ino_t inode;  ///< Tells the allocation from a later one with the same descriptor.
  int machine_device;
};
static_assert(sizeof(IpcHandle) <= sizeof(cudaIpcMemHandle_t));

std::size_t free_device_bytes() {
  std::size_t used = 0;
  for (const Region& region : all_regions()) {
    const bool own = region.origin == Origin::device_allocation && region.device == host_thread().device;
    if (own && region.memory == Memory::device) used += region.size;
  }
  return limits::memory_bytes - std::min(used, limits::memory_bytes);
}

Region map_host_memory(std::size_t bytes, Memory memory) {
  void* const storage = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(storage != MAP_FAILED, cudaErrorMemoryAllocation);
  const Origin origin = memory == Memory::pinned ? Origin::host_allocation : Origin::device_allocation;
  return {address_of(storage), bytes, static_cast<std::byte*>(storage), memory, origin, host_thread().device};
}

cudaError_t allocate(void** pointer, std::size_t bytes, Memory memory) {
  return api_call([&] {
    *pointer = nullptr;
    forbid_during_capture();
    if (bytes == 0) return;
    require(memory != Memory::device || bytes <= free_device_bytes(), cudaErrorMemoryAllocation);
    const Region region = memory == Memory::device
                              ? map_device_memory(create_device_file(bytes), bytes, host_thread().device)
                              : map_host_memory(bytes, memory);
    // Only the start, so that a large allocation takes no memory until it is used.
    std::memset(region.storage, poison, std::min<std::size_t>(bytes, 64 << 10));
    add_region(region);
    *pointer = reinterpret_cast<void*>(region.begin);
  });
}

cudaError_t release(void* pointer, Origin origin, cudaError_t otherwise = cudaErrorInvalidValue) {
  return api_call([&] {
    forbid_during_capture();
    if (pointer == nullptr) return;
    const auto region = find_region(address_of(pointer));
    require(region && region->begin == address_of(pointer) && region->origin == origin, otherwise);
    drain_device(region->device);
    remove_region(*region);
  });
}

/// One side of a copy. It is looked up again when the copy runs, by when it may have been freed.
class Extent {
 public:
  Extent(const void* pointer, std::size_t bytes) : _address(address_of(pointer)), _bytes(bytes) {
    const auto region = find_region(_address);
    require(pointer != nullptr, cudaErrorInvalidValue);
    if (!region) return;
    const bool whole = region->holds(_address, bytes);
    require(whole || region->origin == Origin::registration, cudaErrorInvalidValue);
    if (whole) _memory = region->memory;
  }

  bool is_pageable() const { return !_memory; }
  bool is_on_device() const { return _memory == Memory::device || _memory == Memory::constant; }

  void* bytes() const {
    if (is_pageable()) return reinterpret_cast<void*>(_address);
    const auto region = find_region(_address);
    if (!region || !region->holds(_address, _bytes))
      stop("illegal address {:#x}: a copy or fill of freed memory", _address);
    return region->at(_address);
  }

 private:
  Address _address;
  std::size_t _bytes;
  std::optional<Memory> _memory;
};

/// Returns as early as CUDA may, so that a missing synchronisation has a chance to show.
void copy_memory(void* destination, const void* source, std::size_t bytes, cudaStream_t stream, bool synchronous) {
  if (bytes == 0) return;
  const Extent to(destination, bytes), from(source, bytes);
  const bool captured = is_capturing(stream);
  if (from.is_pageable() && !to.is_pageable() && !captured && !synchronous) {
    const auto* const begin = static_cast<const std::byte*>(source);
    return submit(stream, [to, staged = std::vector(begin, begin + bytes)](const void*) {
      std::memcpy(to.bytes(), staged.data(), staged.size());
    });
  }
  Marker done;
  const Work work = [=](const void*) { std::memmove(to.bytes(), from.bytes(), bytes); };
  if (captured) return submit(stream, work);
  {
    Streams streams;
    Queue& queue = streams.ordered_queue(streams.find(stream));
    queue.push(work);
    done = queue.end();
  }
  if (to.is_pageable() || (synchronous && !(to.is_on_device() && from.is_on_device()))) {
    forbid_during_capture();
    done.wait();
  }
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** pointer, std::size_t bytes) { return allocate(pointer, bytes, Memory::device); }
cudaError_t cudaMallocManaged(void** pointer, std::size_t bytes, unsigned) {
  return allocate(pointer, bytes, Memory::managed);
}
cudaError_t cudaMallocHost(void** pointer, std::size_t bytes) { return allocate(pointer, bytes, Memory::pinned); }
cudaError_t cudaHostAlloc(void** pointer, std::size_t bytes, unsigned) { return cudaMallocHost(pointer, bytes); }
cudaError_t cudaFree(void* pointer) { return release(pointer, Origin::device_allocation); }
cudaError_t cudaFreeHost(void* pointer) { return release(pointer, Origin::host_allocation); }

cudaError_t cudaMallocAsync(void** pointer, std::size_t bytes, cudaStream_t stream) {
  int device = 0;
  if (const cudaError_t error = cudaStreamGetDevice(stream, &device); error != cudaSuccess) return error;
  if (is_capturing(stream)) stop("allocation within a graph is not emulated");
  HostThread& thread = host_thread();
  const HostThread before = std::exchange(thread, {device, thread.last_error, cudaStreamCaptureModeRelaxed});
  const cudaError_t error = cudaMalloc(pointer, bytes);
  thread = {before.device, thread.last_error, before.capture_mode};
  return error;
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return api_call([&] {
    if (pointer == nullptr) return;
    const auto region = find_region(address_of(pointer));
    require(region && region->begin == address_of(pointer) && region->origin == Origin::device_allocation &&
                !is_capturing(stream),
            cudaErrorInvalidValue);
    submit(stream, [region](const void*) { remove_region(*region); });
  });
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return api_call([&] {
    *free = free_device_bytes();
    *total = limits::memory_bytes;
  });
}

cudaError_t cudaHostRegister(void* pointer, std::size_t bytes, unsigned) {
  return api_call([&] {
    forbid_during_capture();
    require(pointer != nullptr && bytes != 0, cudaErrorInvalidValue);
    require(!find_region(address_of(pointer), bytes), cudaErrorHostMemoryAlreadyRegistered);
    add_region({address_of(pointer), bytes, static_cast<std::byte*>(pointer), Memory::pinned, Origin::registration,
                host_thread().device});
  });
}

cudaError_t cudaHostUnregister(void* pointer) {
  return release(pointer, Origin::registration, cudaErrorHostMemoryNotRegistered);
}

cudaError_t cudaHostGetDevicePointer(void** on_device, void* pointer, unsigned) {
  return api_call([&] {
    const auto region = find_region(address_of(pointer));
    require(region && region->memory == Memory::pinned, cudaErrorInvalidValue);
    *on_device = pointer;
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return api_call([&] {
    *attributes = {};
    attributes->device = cudaInvalidDeviceId;
    attributes->hostPointer = const_cast<void*>(pointer);
    const auto region = find_region(address_of(pointer));
    if (!region) return;
    attributes->device = region->device;
    attributes->devicePointer = attributes->hostPointer;
    attributes->type = region->memory == Memory::pinned    ? cudaMemoryTypeHost
                       : region->memory == Memory::managed ? cudaMemoryTypeManaged
                                                           : cudaMemoryTypeDevice;
    if (attributes->type == cudaMemoryTypeDevice) attributes->hostPointer = nullptr;
  });
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* pointer) {
  return api_call([&] {
    const auto region = find_region(address_of(pointer));
    struct stat status{};
    require(region && region->origin == Origin::device_allocation && fstat(region->file, &status) == 0,
            cudaErrorInvalidValue);
    const IpcHandle contents{getpid(), region->file, status.st_ino, settings().visible[region->device]};
    *handle = {};
    std::memcpy(handle, &contents, sizeof contents);
  });
}

cudaError_t cudaIpcOpenMemHandle(void** pointer, cudaIpcMemHandle_t handle, unsigned) {
  return api_call([&] {
    forbid_during_capture();
    IpcHandle contents{};
    std::memcpy(&contents, &handle, sizeof contents);
    require(contents.process != getpid(), cudaErrorDeviceUninitialized);
    const int device = host_thread().device;
    const bool remote = contents.machine_device != settings().visible[device];
    require(!remote || settings().peer_access, cudaErrorPeerAccessUnsupported);
    const std::string path = fmt::format("/proc/{}/fd/{}", contents.process, contents.file);
    struct stat status{};
    require(stat(path.c_str(), &status) == 0 && status.st_ino == contents.inode, cudaErrorInvalidValue);
    const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
    require(file >= 0, cudaErrorInvalidValue);
    Region region = map_device_memory(file, status.st_size, device);
    region.origin = Origin::import;
    region.remote = remote;
    add_region(region);
    *pointer = reinterpret_cast<void*>(region.begin);
  });
}

cudaError_t cudaIpcCloseMemHandle(void* pointer) { return release(pointer, Origin::import); }

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind) {
  return api_call([&] { copy_memory(to, from, bytes, nullptr, true); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  return api_call([&] { copy_memory(to, from, bytes, stream, false); });
}

cudaError_t cudaMemsetAsync(void* pointer, int value, std::size_t bytes, cudaStream_t stream) {
  return api_call([&] {
    if (bytes == 0) return;
    const Extent to(pointer, bytes);
    require(!to.is_pageable(), cudaErrorInvalidValue);
    submit(stream, [=](const void*) { std::memset(to.bytes(), value, bytes); });
  });
}

cudaError_t cudaMemset(void* pointer, int value, std::size_t bytes) {
  const cudaError_t error = cudaMemsetAsync(pointer, value, bytes, nullptr);
  return error != cudaSuccess || bytes == 0 || Extent(pointer, bytes).is_on_device() ? error
                                                                                     : cudaStreamSynchronize(nullptr);
}

// Managed pages never move here, so these two hints have nothing to do.
cudaError_t cudaMemPrefetchAsync(const void*, std::size_t, cudaMemLocation, unsigned, cudaStream_t) {
  return api_call(initialize);
}
cudaError_t cudaMemAdvise(const void*, std::size_t, cudaMemoryAdvise, cudaMemLocation) { return api_call(initialize); }
}

}  // namespace kohort::emulator
