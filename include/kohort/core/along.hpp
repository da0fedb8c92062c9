#pragma once

#include <cstddef>
#include <kohort/platform/kokkos.hpp>
#include <type_traits>

namespace kohort {
namespace detail {

/// A View and its peer axis. It answers what calls ask of a View, so they order, place and keep it as one.
template <class V>
struct Along {
  using traits = typename V::traits;
  using array_layout = typename V::array_layout;
  using memory_space = typename V::memory_space;
  using execution_space = typename V::execution_space;

  V view;
  int axis;

  [[nodiscard]] KOHORT_INLINE auto* data() const { return view.data(); }
  [[nodiscard]] KOHORT_INLINE std::size_t size() const { return view.size(); }
  [[nodiscard]] KOHORT_INLINE std::size_t extent(int k) const { return view.extent(k); }
  [[nodiscard]] KOHORT_INLINE std::size_t stride(int k) const { return view.stride(k); }
};

template <class T>
inline constexpr bool is_along = false;
template <class V>
inline constexpr bool is_along<Along<V>> = true;

template <class T>
concept AlongAnAxis = is_along<std::remove_cvref_t<T>>;

/// For a buffer that has no blocks, whose axis would mean nothing.
template <class B>
KOHORT_INLINE constexpr void admit_without_blocks() {
  static_assert(!AlongAnAxis<B>, "kohort: along is for a collective's buffer that has a block for each rank");
}

}  // namespace detail

/// `view` as a buffer whose block r is the r-th stretch of `axis`. The other axes keep their meaning.
template <class V>
  requires Kokkos::is_view<V>::value
[[nodiscard]] KOKKOS_FUNCTION detail::Along<V> along(const V& view, int axis) {
  return {view, axis};
}

}  // namespace kohort
