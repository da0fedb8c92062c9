#pragma once

// Tests make and check their data on the host, and give Kohort copies in the default memory space, which is the
// device's in a GPU build. They are copies on the host too, so that a missing one shows there.

#include <Kokkos_Core.hpp>
#include <functional>
#include <ranges>
#include <vector>

#include "expect.hpp"

namespace test {

using DeviceMemory = Kokkos::DefaultExecutionSpace::memory_space;

/// Each waits for all kernels.
void upload(void* device, const void* host, std::size_t bytes);
void download(void* host, const void* device, std::size_t bytes);

template <class V>
concept AnyView = Kokkos::is_view<std::remove_cvref_t<V>>::value;

/// The View must have no gaps.
template <AnyView V>
auto to_host(const V& view) {
  Kokkos::View<typename V::non_const_data_type, typename V::array_layout, Kokkos::HostSpace> copy(
      Kokkos::ViewAllocateWithoutInitializing("on the host"), view.layout());
  const std::size_t bytes = view.size() * sizeof(typename V::value_type);
  if constexpr (std::same_as<typename V::memory_space, DeviceMemory>) download(copy.data(), view.data(), bytes);
  else std::copy_n(view.data(), view.size(), copy.data());
  return copy;
}

template <AnyView V>
  requires std::same_as<typename V::memory_space, Kokkos::HostSpace>
auto to_device(const V& view) {
  Kokkos::View<typename V::non_const_data_type, typename V::array_layout> copy(
      Kokkos::ViewAllocateWithoutInitializing("on the device"), view.layout());
  upload(copy.data(), view.data(), view.size() * sizeof(typename V::value_type));
  return copy;
}

template <std::ranges::contiguous_range R>
  requires(!AnyView<R>)
auto to_device(const R& range) {
  using T = std::ranges::range_value_t<R>;
  Kokkos::View<T*> copy(Kokkos::ViewAllocateWithoutInitializing("on the device"), std::size(range));
  upload(copy.data(), std::data(range), std::size(range) * sizeof(T));
  return copy;
}

template <AnyView V>
auto to_vector(const V& view) {
  std::vector<typename V::non_const_value_type> values(view.size());
  download(values.data(), view.data(), view.size() * sizeof(typename V::value_type));
  return values;
}

/// Copies to the host when it ends.
class WriteBack {
 public:
  WriteBack() = default;
  WriteBack(const WriteBack&) = delete;
  WriteBack& operator=(const WriteBack&) = delete;
  ~WriteBack() {
    if (action) action();
  }

  std::function<void()> action;
};

/// A range as a call's output or in-place buffer: it gets the View's contents at the end of the statement.
template <std::ranges::borrowed_range R>
auto mirrored(R&& range, WriteBack&& at_end = {}) {
  auto view = to_device(range);
  at_end.action = [view, host = std::data(range)] { download(host, view.data(), view.size() * sizeof *host); };
  return view;
}

}  // namespace test
