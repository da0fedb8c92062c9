#pragma once

#include <cstddef>
#include <iterator>
#include <kohort/core/memory.hpp>
#include <kohort/platform/kokkos.hpp>
#include <type_traits>

namespace kohort {
namespace detail {

template <class T>
concept View = Kokkos::is_view<std::remove_cvref_t<T>>::value;

// Kokkos::Array has iterators only in some versions; it is a value in all.
template <class T>
inline constexpr bool is_kokkos_array = false;
template <class T, std::size_t N>
inline constexpr bool is_kokkos_array<Kokkos::Array<T, N>> = true;

template <class T>
concept Range = !View<T> && !is_kokkos_array<std::remove_cvref_t<T>> && requires(T& range) {
  requires std::contiguous_iterator<decltype(std::begin(range))>;
  std::data(range);
  std::size(range);
};

/// A single value, or none, seen as a buffer.
template <class T, std::size_t Size = 1>
struct One {
  static constexpr std::size_t size = Size;
  T* value;
};
template <class T>
inline constexpr bool is_one = false;
template <class T, std::size_t Size>
inline constexpr bool is_one<One<T, Size>> = true;

}  // namespace detail

/// A View of any rank and layout, or a contiguous range. Any other data is a value.
template <class T>
concept Buffer = detail::View<T> || detail::Range<T>;

namespace detail {

KOHORT_ANY_CALLEE
template <class B>
KOHORT_INLINE auto* data_of(B&& buffer) {
  if constexpr (is_one<std::remove_cvref_t<B>>) return buffer.value;
  else if constexpr (View<B>) return buffer.data();
  else return std::data(buffer);
}

KOHORT_ANY_CALLEE
template <class B>
KOHORT_INLINE std::size_t size_of(const B& buffer) {
  if constexpr (is_one<B>) return B::size;
  // A default-constructed View of rank 0, or with static extents, claims elements that it does not have.
  else if constexpr (View<B>) return buffer.data() == nullptr ? 0 : buffer.size();
  else return std::size(buffer);
}

/// Const if the buffer cannot be written.
template <class B>
using AccessOf = std::remove_pointer_t<decltype(data_of(std::declval<B&>()))>;
template <class B>
using ElementOf = std::remove_cv_t<AccessOf<B>>;

template <class B>
inline constexpr int axes_of = 1;
template <View B>
inline constexpr int axes_of<B> = rank_of<std::remove_cvref_t<B>>;

/// Whether logical order is memory order, with no gaps.
template <class B>
KOHORT_INLINE bool is_flat([[maybe_unused]] const B& buffer) {
  if constexpr (View<B>) {
    std::size_t run = 1;
    for (int axis = axes_of<B> - 1; axis >= 0; --axis) {
      if (buffer.extent(axis) != 1 && buffer.stride(axis) != run) return false;
      run *= buffer.extent(axis);
    }
  }
  return true;
}

template <class B>
KOHORT_INLINE void describe(Memory& memory, const B& buffer) {
  memory.set_flat(data_of(buffer), size_of(buffer), sizeof(ElementOf<B>));
  if constexpr (View<B>) {
    memory.axes = axes_of<B>;
    for (int axis = 0; axis < axes_of<B>; ++axis) {
      memory.extent[axis] = buffer.extent(axis);
      memory.stride_bytes[axis] = buffer.stride(axis) * sizeof(ElementOf<B>);
    }
    memory.find_runs();
  }
}

}  // namespace detail
}  // namespace kohort
