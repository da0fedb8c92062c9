#include "device_memory.hpp"

namespace test {
namespace {

template <class Memory>
using Bytes = Kokkos::View<char*, Memory, Kokkos::MemoryUnmanaged>;

template <class To, class From>
void copy_between(void* to, const void* from, std::size_t bytes) {
  Kokkos::fence();
  Kokkos::deep_copy(Bytes<To>(static_cast<char*>(to), bytes),
                    Bytes<From>(static_cast<char*>(const_cast<void*>(from)), bytes));
}

}  // namespace

void upload(void* device, const void* host, std::size_t bytes) {
  copy_between<DeviceMemory, Kokkos::HostSpace>(device, host, bytes);
}

void download(void* host, const void* device, std::size_t bytes) {
  copy_between<Kokkos::HostSpace, DeviceMemory>(host, device, bytes);
}

}  // namespace test
