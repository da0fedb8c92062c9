#pragma once

#include <cstddef>
#include <iterator>
#include <kohort/core/along.hpp>
#include <kohort/core/collective.hpp>
#include <kohort/core/matrix_ref.hpp>
#include <kohort/core/memory.hpp>
#include <kohort/platform/kokkos.hpp>
#include <type_traits>

namespace kohort {
namespace detail {

template <class T>
concept View = Kokkos::is_view<std::remove_cvref_t<T>>::value || AlongAnAxis<T>;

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
  static_assert(
      !requires(T span) { span.data_handle(), span.mapping(); },
      "kohort: an mdspan would travel as its pointer; wrap its memory in an unmanaged View");
  static constexpr std::size_t size = Size;
  T* value;
};
template <class T>
inline constexpr bool is_one = false;
template <class T, std::size_t Size>
inline constexpr bool is_one<One<T, Size>> = true;

}  // namespace detail

/// A View of any rank and layout, a contiguous range, or a MatrixRef. Any other data is a value.
template <class T>
concept Buffer = detail::View<T> || detail::Range<T> || detail::is_matrix_ref<std::remove_cvref_t<T>>;

namespace detail {

KOHORT_ANY_CALLEE
template <class B>
KOHORT_INLINE auto* data_of(B&& buffer) {
  if constexpr (is_one<std::remove_cvref_t<B>>) return buffer.value;
  else if constexpr (is_matrix_ref<std::remove_cvref_t<B>>) return buffer.data;
  else if constexpr (View<B>) return buffer.data();
  else return std::data(buffer);
}

KOHORT_ANY_CALLEE
template <class B>
KOHORT_INLINE std::size_t size_of(const B& buffer) {
  if constexpr (is_one<B>) return B::size;
  else if constexpr (is_matrix_ref<B>) return buffer.rows * buffer.columns;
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

template <class B>
  requires is_matrix_ref<std::remove_cvref_t<B>>
inline constexpr int axes_of<B> = 2;

inline constexpr int host_bit = 1;
inline constexpr int device_bit = 2;

/// Who can reach all the data of an argument.
template <class B>
inline constexpr int reach_of = Range<B> || is_one<B> ? host_bit : host_bit | device_bit;
template <class MemorySpace>
inline constexpr int reach_of_space =
    (host_accessible<MemorySpace> ? host_bit : 0) |
    (Kokkos::SpaceAccessibility<Kokkos::DefaultExecutionSpace, MemorySpace>::accessible ? device_bit : 0);
template <View B>
inline constexpr int reach_of<B> = reach_of_space<typename B::memory_space>;

template <class... Bs>
inline constexpr int reach_of_all = ((host_bit | device_bit) & ... & reach_of<std::remove_cvref_t<Bs>>);
template <class B>
inline constexpr bool on_host = (reach_of_all<B> & host_bit) != 0;

/// Whether logical order is memory order, with no gaps.
template <class B>
KOHORT_INLINE bool is_flat([[maybe_unused]] const B& buffer) {
  if constexpr (View<B>) {
    std::size_t run = 1;
    for (int axis = axes_of<B> - 1; axis >= 0; --axis) {
      if (buffer.extent(axis) != 1 && buffer.stride(axis) != run) return false;
      run *= buffer.extent(axis);
    }
  } else if constexpr (is_matrix_ref<B>) {
    return (buffer.columns == 1 || buffer.column_stride == 1) &&
           (buffer.rows == 1 || buffer.row_stride == buffer.columns);
  }
  return true;
}

/// How many axes it takes to describe a buffer: none if it is a row with no gaps, whatever its extent.
template <class B>
inline constexpr int axes_needed = is_matrix_ref<std::remove_cvref_t<B>> ? 2 : 0;
template <View B>
inline constexpr int axes_needed<B> =
    axes_of<B> == 1 && OneOf<typename B::array_layout, Kokkos::LayoutLeft, Kokkos::LayoutRight> ? 0 : axes_of<B>;

template <bool KnownFlat = false, int N, class B>
  requires(N >= axes_needed<B>)
KOHORT_INLINE void describe(BasicMemory<N>& memory, const B& buffer) {
  memory.set_flat(data_of(buffer), size_of(buffer), sizeof(ElementOf<B>));
  if constexpr (View<B> && N >= axes_of<B>) {
    memory.axes = axes_of<B>;
    KOHORT_UNROLL_ON_DEVICE
    for (int axis = 0; axis < axes_of<B>; ++axis) {
      memory.extent[axis] = buffer.extent(axis);
      memory.stride_bytes[axis] = buffer.stride(axis) * sizeof(ElementOf<B>);
    }
  } else if constexpr (is_matrix_ref<B>) {
    memory.axes = 2;
    memory.extent[0] = buffer.rows;
    memory.extent[1] = buffer.columns;
    memory.stride_bytes[0] = buffer.row_stride * sizeof(ElementOf<B>);
    memory.stride_bytes[1] = buffer.column_stride * sizeof(ElementOf<B>);
  }
  if constexpr (!KnownFlat && axes_needed<B> > 0) memory.find_runs();
}

/// A View of one axis is one row.
template <View V>
  requires(axes_of<V> == 1 || axes_of<V> == 2)
KOHORT_INLINE MatrixRef<AccessOf<V>> matrix_of(const V& view) {
  admit_without_blocks<V>();
  if constexpr (axes_of<V> == 1) return {view.data(), 1, view.extent(0), 0, view.stride(0)};
  else return {view.data(), view.extent(0), view.extent(1), view.stride(0), view.stride(1)};
}

template <class T>
KOHORT_INLINE MatrixRef<T> matrix_of(const MatrixRef<T>& matrix) {
  return matrix;
}

template <class T>
KOHORT_INLINE MatrixRef<T> flat(T* data, std::size_t count) {
  return {data, 1, count, count, 1};
}

/// Whether two matrices are the same elements in the same places.
template <class A, class B>
KOKKOS_FUNCTION bool same_memory(const MatrixRef<A>& a, const MatrixRef<B>& b) {
  return std::same_as<const A, const B> && static_cast<const void*>(a.data) == b.data && a.rows == b.rows &&
         a.columns == b.columns && (a.rows <= 1 || a.row_stride == b.row_stride) &&
         (a.columns <= 1 || a.column_stride == b.column_stride);
}

template <class A, class B>
KOHORT_OUTLINE bool share_memory(const MatrixRef<A>& a, const MatrixRef<B>& b) {
  if (a.data == nullptr || b.data == nullptr) return false;
  Memory first;
  Memory other;
  describe(first, a);
  describe(other, b);
  return overlap(first, other);
}

}  // namespace detail
}  // namespace kohort
