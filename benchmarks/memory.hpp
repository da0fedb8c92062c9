#pragma once

// The buffers are in the default execution space's memory. With a CUDA build of Kokkos that is the device's.

#include <Kokkos_Core.hpp>
#include <span>

#include "touch.hpp"

namespace bench {

using Space = Kokkos::DefaultExecutionSpace;
inline constexpr bool on_device = !Kokkos::SpaceAccessibility<Kokkos::HostSpace, Space::memory_space>::accessible;

template <class T, class Memory = Space::memory_space>
Kokkos::View<T*, Memory, Kokkos::MemoryUnmanaged> view_of(std::span<T> data) {
  return Kokkos::View<T*, Memory, Kokkos::MemoryUnmanaged>(data.data(), data.size());
}

/// What Kohort is given.
template <class T>
auto buffer_of(std::span<T> data) {
  if constexpr (on_device) return view_of(data);
  else return data;
}

template <class T>
void copy_in(std::span<T> buffer, T* from_host) {
  Kokkos::deep_copy(view_of(buffer), view_of<T, Kokkos::HostSpace>({from_host, buffer.size()}));
}

template <class T>
void copy_out(T* to_host, std::span<T> buffer) {
  Kokkos::deep_copy(view_of<T, Kokkos::HostSpace>({to_host, buffer.size()}), view_of(buffer));
}

template <class T>
struct TouchLines {
  T* data;
  T value;
  bool writes;

  KOKKOS_FUNCTION void operator()(std::size_t line) const {
    volatile T& element = data[line * (64 / sizeof(T))];
    if (writes) element = value;
    else static_cast<void>(element == value);
  }
};

template <class T>
[[gnu::always_inline]] inline void touch_lines(std::span<T> data, bool writes, T value = {}) {
  if constexpr (on_device)
    Kokkos::parallel_for("touch", (data.size_bytes() + 63) / 64, TouchLines<T>{data.data(), value, writes});
  else if (writes) write_lines(data, value);
  else read_lines(data);
}

inline void await_device() {
  if constexpr (on_device) Space().fence();
}

}  // namespace bench
