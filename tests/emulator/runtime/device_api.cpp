// Devices, their properties and their peers.

#include <strings.h>

#include <cstring>
#include <string>

#include "../device.hpp"
#include "errors.hpp"
#include "stream.hpp"

namespace kohort::emulator {
namespace {

int device_count() { return static_cast<int>(settings().visible.size()); }

/// The machine's number for a device, on which all processes agree.
int machine_number(int device) {
  require(device >= 0 && device < device_count(), cudaErrorInvalidDevice);
  return settings().visible[device];
}

std::string bus_id(int device) { return fmt::format("0000:{:02X}:00.0", machine_number(device) + 1); }

bool can_reach(int device, int peer) {
  return machine_number(device) != machine_number(peer) && settings().peer_access;
}

cudaDeviceProp properties_of(int device) {
  cudaDeviceProp properties{};
  std::strcpy(properties.name, "Emulated H100");
  std::memcpy(properties.uuid.bytes, "kohort-emulator", sizeof properties.uuid.bytes);
  properties.uuid.bytes[15] = static_cast<char>(machine_number(device));
  properties.pciBusID = machine_number(device) + 1;
  properties.major = limits::architecture / 10;
  properties.minor = limits::architecture % 10;
  properties.totalGlobalMem = limits::memory_bytes;
  properties.totalConstMem = 64 << 10;
  properties.l2CacheSize = 50 << 20;
  properties.warpSize = warp_size;
  properties.multiProcessorCount = settings().multiprocessors;
  properties.maxThreadsPerBlock = limits::block_threads;
  properties.maxThreadsPerMultiProcessor = limits::threads;
  properties.maxBlocksPerMultiProcessor = limits::blocks;
  properties.regsPerBlock = properties.regsPerMultiprocessor = limits::registers;
  properties.sharedMemPerBlock = limits::default_shared_bytes;
  properties.sharedMemPerBlockOptin = limits::opt_in_shared_bytes;
  properties.sharedMemPerMultiprocessor = limits::shared_bytes;
  properties.reservedSharedMemPerBlock = limits::reserved_shared_bytes;
  std::ranges::copy(limits::block_shape, properties.maxThreadsDim);
  std::ranges::copy(limits::grid_shape, properties.maxGridSize);
  properties.unifiedAddressing = properties.managedMemory = properties.concurrentManagedAccess = 1;
  properties.canMapHostMemory = properties.hostRegisterSupported = properties.concurrentKernels = 1;
  properties.canUseHostPointerForRegisteredMem = 1;
  return properties;
}

std::size_t attribute_of(const cudaDeviceProp& properties, cudaDeviceAttr attribute) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return properties.major;
    case cudaDevAttrComputeCapabilityMinor: return properties.minor;
    case cudaDevAttrWarpSize: return properties.warpSize;
    case cudaDevAttrMultiProcessorCount: return properties.multiProcessorCount;
    case cudaDevAttrMaxThreadsPerBlock: return properties.maxThreadsPerBlock;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return properties.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxBlocksPerMultiprocessor: return properties.maxBlocksPerMultiProcessor;
    case cudaDevAttrMaxRegistersPerBlock: return properties.regsPerBlock;
    case cudaDevAttrMaxRegistersPerMultiprocessor: return properties.regsPerMultiprocessor;
    case cudaDevAttrMaxSharedMemoryPerBlock: return properties.sharedMemPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return properties.sharedMemPerBlockOptin;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return properties.sharedMemPerMultiprocessor;
    case cudaDevAttrReservedSharedMemoryPerBlock: return properties.reservedSharedMemPerBlock;
    case cudaDevAttrL2CacheSize: return properties.l2CacheSize;
    case cudaDevAttrPciBusId: return properties.pciBusID;
    case cudaDevAttrUnifiedAddressing: return properties.unifiedAddressing;
    case cudaDevAttrManagedMemory: return properties.managedMemory;
    case cudaDevAttrConcurrentManagedAccess: return properties.concurrentManagedAccess;
    case cudaDevAttrConcurrentKernels: return properties.concurrentKernels;
    case cudaDevAttrCanMapHostMemory: return properties.canMapHostMemory;
    case cudaDevAttrHostRegisterSupported: return properties.hostRegisterSupported;
    case cudaDevAttrCanUseHostPointerForRegisteredMem: return properties.canUseHostPointerForRegisteredMem;
    case cudaDevAttrGPUDirectRDMAFlushWritesOptions: return cudaFlushGPUDirectRDMAWritesOptionHost;
    case cudaDevAttrComputeMode: return cudaComputeModeDefault;
    case cudaDevAttrCooperativeLaunch:
    case cudaDevAttrHostNativeAtomicSupported:
    case cudaDevAttrIntegrated:
    case cudaDevAttrMemoryPoolsSupported:
    case cudaDevAttrMpsEnabled:
    case cudaDevAttrPageableMemoryAccess: return 0;
    default: stop("the device attribute {} is not emulated", static_cast<int>(attribute));
  }
}

/// The stack's limit is kept only to be read back, as the interpreter sizes its stacks itself.
std::atomic<std::size_t> stack_limit = 1024;

/// A context is its device's number, plus one so that none is null.
void* context_of(int device) { return reinterpret_cast<void*>(static_cast<std::uintptr_t>(device) + 1); }
thread_local std::vector<int> pushed_devices;

}  // namespace

extern "C" {

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 0;
  return api_call([&] { *count = device_count(); });
}

cudaError_t cudaGetDevice(int* device) {
  return api_call([&] { *device = host_thread().device; });
}

cudaError_t cudaSetDevice(int device) {
  return api_call([&] {
    machine_number(device);
    host_thread().device = device;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return api_call([&] { *properties = properties_of(device); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return api_call([&] { *value = static_cast<int>(attribute_of(properties_of(device), attribute)); });
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int length, int device) {
  return api_call([&] { std::snprintf(text, length, "%s", bus_id(device).c_str()); });
}

cudaError_t cudaDeviceGetByPCIBusId(int* device, const char* text) {
  return api_call([&] {
    int candidate = 0;
    // Past the last device, `bus_id` fails with the right error.
    while (strcasecmp(bus_id(candidate).c_str(), text) != 0) ++candidate;
    *device = candidate;
  });
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return api_call([&] { *can = can_reach(device, peer) ? 1 : 0; });
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned) {
  return api_call([&] {
    const int device = host_thread().device;
    require(peer != device, cudaErrorInvalidDevice);
    require(can_reach(device, peer), cudaErrorPeerAccessUnsupported);
    require(!device_at(device).peer_enabled[peer].exchange(true), cudaErrorPeerAccessAlreadyEnabled);
  });
}

cudaError_t cudaDeviceDisablePeerAccess(int peer) {
  return api_call([&] {
    const int device = host_thread().device;
    require(can_reach(device, peer) && device_at(device).peer_enabled[peer].exchange(false),
            cudaErrorPeerAccessNotEnabled);
  });
}

cudaError_t cudaDeviceSynchronize() { return api_call(synchronize_device); }

cudaError_t cudaDeviceFlushGPUDirectRDMAWrites(cudaFlushGPUDirectRDMAWritesTarget, cudaFlushGPUDirectRDMAWritesScope) {
  return api_call([] { std::atomic_thread_fence(std::memory_order_seq_cst); });
}

cudaError_t cudaDeviceGetLimit(std::size_t* value, cudaLimit limit) {
  return api_call([&] {
    require(limit == cudaLimitStackSize, cudaErrorUnsupportedLimit);
    *value = stack_limit;
  });
}

cudaError_t cudaDeviceSetLimit(cudaLimit limit, std::size_t value) {
  return api_call([&] {
    require(limit == cudaLimitStackSize, cudaErrorUnsupportedLimit);
    synchronize_device();
    stack_limit = value;
  });
}

/// There is no cache to configure.
cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache) { return api_call(initialize); }

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

// The driver's calls by which Kokkos finds a stream's device. Their codes have the values of the run time's.

int cuStreamGetCtx(cudaStream_t stream, void** context) {
  return api_call([&] { *context = context_of(Streams().find(stream).device); });
}

int cuCtxGetDevice(int* device) { return cudaGetDevice(device); }

int cuCtxSetCurrent(void* context) {
  return cudaSetDevice(static_cast<int>(reinterpret_cast<std::uintptr_t>(context)) - 1);
}

int cuCtxPushCurrent_v2(void* context) {
  pushed_devices.push_back(host_thread().device);
  return cuCtxSetCurrent(context);
}

int cuCtxPopCurrent_v2(void** context) {
  if (pushed_devices.empty()) return cudaErrorDeviceUninitialized;
  if (context != nullptr) *context = context_of(host_thread().device);
  host_thread().device = pushed_devices.back();
  pushed_devices.pop_back();
  return cudaSuccess;
}
}

}  // namespace kohort::emulator
