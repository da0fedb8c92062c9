// What nvcc's generated code registers, and launching it.

#include <cstring>
#include <map>

#include "../device.hpp"
#include "errors.hpp"
#include "ledger.hpp"
#include "stream.hpp"

namespace kohort::emulator {
namespace {

/// One source file's device code. Nothing is parsed until it is used.
struct Image {
  Module& module_on(int device) {
    if (!fatbin) fatbin.emplace(container);
    return modules.try_emplace(device, fatbin->ptx, device).first->second;
  }

  const void* container;
  std::optional<Fatbin> fatbin;
  std::map<int, Module> modules;
};

struct LoadedKernel {
  LoadedKernel(Function& function, const Fatbin& fatbin) : kernel(function, fatbin) {}

  Kernel kernel;
  std::atomic<std::size_t> max_dynamic_shared_bytes = limits::default_shared_bytes - kernel.static_shared_bytes;
  std::atomic<int> carveout = cudaSharedmemCarveoutDefault;
  std::atomic<bool> used = false;
};

/// A kernel or a variable. The host names it by the address of a stand-in.
struct DeviceSymbol {
  Image* image = nullptr;
  const char* name = nullptr;
  std::size_t bytes = 0;
  std::map<int, LoadedKernel> kernels;
};

struct Registry {
  DeviceSymbol& find(const void* stand_in, cudaError_t otherwise) {
    const auto found = symbols.find(stand_in);
    require(found != symbols.end(), otherwise);
    return found->second;
  }

  std::mutex mutex;
  std::map<const void*, DeviceSymbol> symbols;
};

void register_symbol(void** image, const void* stand_in, const char* name, std::size_t bytes) {
  auto& registry = immortal<Registry>();
  const std::lock_guard lock(registry.mutex);
  registry.symbols.try_emplace(stand_in, DeviceSymbol{reinterpret_cast<Image*>(image), name, bytes, {}});
}

LoadedKernel& load_kernel(const void* stand_in) {
  const int device = host_thread().device;
  auto& registry = immortal<Registry>();
  std::unique_lock lock(registry.mutex);
  DeviceSymbol& symbol = registry.find(stand_in, cudaErrorInvalidDeviceFunction);
  Function* const function = symbol.image->module_on(device).find_function(symbol.name);
  require(function != nullptr, cudaErrorInvalidDeviceFunction);
  LoadedKernel& loaded = symbol.kernels.try_emplace(device, *function, *symbol.image->fatbin).first->second;
  lock.unlock();
  // The worst that CUDA documents for lazy loading.
  if (settings().lazy_loading && !loaded.used) drain_device(device);
  loaded.used = true;
  return loaded;
}

cudaError_t locate_variable(void*& address, const void* stand_in, std::size_t offset, std::size_t bytes) {
  return api_call([&] {
    auto& registry = immortal<Registry>();
    const std::lock_guard lock(registry.mutex);
    const DeviceSymbol& symbol = registry.find(stand_in, cudaErrorInvalidSymbol);
    const auto found = symbol.image->module_on(host_thread().device).find_variable(symbol.name);
    require(found.has_value(), cudaErrorInvalidSymbol);
    require(offset <= symbol.bytes && bytes <= symbol.bytes - offset, cudaErrorInvalidValue);
    address = reinterpret_cast<void*>(*found + offset);
  });
}

bool fits_within(const Shape& shape, const Shape& limit) {
  return volume(shape) != 0 && std::ranges::equal(shape, limit, std::less_equal<>());
}

void check_resources(const Launch& launch, const LoadedKernel& loaded) {
  const auto threads = static_cast<int>(volume(launch.block));
  require(fits_within(launch.grid, limits::grid_shape) && fits_within(launch.block, limits::block_shape) &&
              threads <= limits::block_threads,
          cudaErrorInvalidConfiguration);
  const int bound = loaded.kernel.entry.max_threads;
  require(bound == 0 || threads <= bound, cudaErrorInvalidValue);
  require(threads <= loaded.kernel.max_threads, cudaErrorLaunchOutOfResources);
  require(launch.dynamic_shared_bytes <= loaded.max_dynamic_shared_bytes, cudaErrorInvalidValue);
}

/// What `<<<...>>>` leaves for the kernel's stand-in. Evaluating the arguments may launch other kernels meanwhile.
struct CallConfiguration {
  dim3 grid, block;
  std::size_t shared_bytes;
  cudaStream_t stream;
};
thread_local std::array<CallConfiguration, 8> configurations;
thread_local std::size_t configuration_count = 0;

}  // namespace

extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) {
  struct Wrapper {
    int magic, version;
    const void* container;
  };
  return reinterpret_cast<void**>(new Image{static_cast<Wrapper*>(wrapper)->container, {}, {}});
}

// An image is loaded on first use and stays to the end, since a stream may still be running its kernels.
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }

void __cudaRegisterFunction(void** image, const char* stand_in, char*, const char* name, int, uint3*, uint3*, dim3*,
                            dim3*, int*) {
  register_symbol(image, stand_in, name, 0);
}

void __cudaRegisterVar(void** image, char* stand_in, char*, const char* name, int, std::size_t bytes, int, int) {
  register_symbol(image, stand_in, name, bytes);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_bytes, cudaStream_t stream) {
  configurations.at(configuration_count++) = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes, cudaStream_t* stream) {
  const CallConfiguration& configuration = configurations.at(--configuration_count);
  *grid = configuration.grid;
  *block = configuration.block;
  *shared_bytes = configuration.shared_bytes;
  *stream = configuration.stream;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* stand_in, dim3 grid, dim3 block, void** arguments, std::size_t shared_bytes,
                             cudaStream_t stream) {
  return api_call([&] {
    const int device = host_thread().device;
    require(Streams().find(stream).device == device, cudaErrorInvalidResourceHandle);
    const LoadedKernel& loaded = load_kernel(stand_in);
    Launch launch{&loaded.kernel,
                  device,
                  {grid.x, grid.y, grid.z},
                  {block.x, block.y, block.z},
                  shared_bytes,
                  std::vector<std::byte>(loaded.kernel.parameter_bytes)};
    check_resources(launch, loaded);
    for (const Slot& slot : loaded.kernel.entry.parameters)
      std::memcpy(&launch.parameters[slot.offset], *arguments++, slot.bytes);
    submit(stream, [launch = std::move(launch)](const void* on) { note_launch(launch, on, execute(launch)); });
  });
}

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* stand_in) {
  *kernel = static_cast<cudaKernel_t>(const_cast<void*>(stand_in));
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments, std::size_t shared_bytes,
                               cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* stand_in) {
  return api_call([&] {
    const LoadedKernel& loaded = load_kernel(stand_in);
    *attributes = {};
    attributes->maxThreadsPerBlock = loaded.kernel.max_threads;
    attributes->numRegs = loaded.kernel.resources.registers;
    attributes->localSizeBytes = loaded.kernel.resources.stack_bytes;
    attributes->sharedSizeBytes = loaded.kernel.static_shared_bytes;
    attributes->maxDynamicSharedSizeBytes = static_cast<int>(loaded.max_dynamic_shared_bytes);
    attributes->preferredShmemCarveout = loaded.carveout;
    attributes->ptxVersion = attributes->binaryVersion = limits::architecture;
  });
}

cudaError_t cudaFuncSetAttribute(const void* stand_in, cudaFuncAttribute attribute, int value) {
  return api_call([&] {
    LoadedKernel& loaded = load_kernel(stand_in);
    if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) {
      require(value >= 0 && value + loaded.kernel.static_shared_bytes <= limits::opt_in_shared_bytes,
              cudaErrorInvalidValue);
      loaded.max_dynamic_shared_bytes = value;
    } else if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) {
      require(value >= cudaSharedmemCarveoutDefault && value <= cudaSharedmemCarveoutMaxShared, cudaErrorInvalidValue);
      loaded.carveout = value;
    } else {
      stop("the function attribute {} is not emulated", static_cast<int>(attribute));
    }
  });
}

cudaError_t cudaFuncSetCacheConfig(const void* stand_in, cudaFuncCache) {
  return api_call([&] { load_kernel(stand_in); });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* stand_in, int threads,
                                                          std::size_t shared_bytes) {
  return api_call([&] {
    require(threads > 0, cudaErrorInvalidValue);
    const LoadedKernel& loaded = load_kernel(stand_in);
    const Kernel& kernel = loaded.kernel;
    *blocks =
        threads > kernel.max_threads || shared_bytes > loaded.max_dynamic_shared_bytes
            ? 0
            : blocks_per_multiprocessor(threads, kernel.resources.registers, kernel.static_shared_bytes + shared_bytes);
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* stand_in, int threads,
                                                                   std::size_t shared_bytes, unsigned) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, stand_in, threads, shared_bytes);
}

cudaError_t cudaGetSymbolAddress(void** address, const void* symbol) { return locate_variable(*address, symbol, 0, 0); }

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, std::size_t bytes, std::size_t offset,
                               cudaMemcpyKind kind) {
  void* to = nullptr;
  const cudaError_t error = locate_variable(to, symbol, offset, bytes);
  return error != cudaSuccess ? error : cudaMemcpy(to, from, bytes, kind);
}

cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, std::size_t bytes, std::size_t offset,
                                    cudaMemcpyKind kind, cudaStream_t stream) {
  void* to = nullptr;
  const cudaError_t error = locate_variable(to, symbol, offset, bytes);
  return error != cudaSuccess ? error : cudaMemcpyAsync(to, from, bytes, kind, stream);
}

cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, std::size_t bytes, std::size_t offset,
                                 cudaMemcpyKind kind) {
  void* from = nullptr;
  const cudaError_t error = locate_variable(from, symbol, offset, bytes);
  return error != cudaSuccess ? error : cudaMemcpy(to, from, bytes, kind);
}
}

}  // namespace kohort::emulator
