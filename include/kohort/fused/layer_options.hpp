#pragma once

// What may follow the operands of a linear layer, in any order.

#include <kohort/fused/operands.hpp>

namespace kohort {
namespace detail {

template <class V, int Axes>
concept FloatView = View<V> && axes_of<V> == Axes && LayerFloat<ElementOf<V>>;

template <class V>
concept FloatOutput = FloatView<V, 2> && !std::is_const_v<AccessOf<V>>;

/// An argument, or two, that plays a role. `MatrixRef<float>` stands in for one that was not given.
template <Role R, class First = MatrixRef<float>, class Second = MatrixRef<float>>
struct Extra {
  static constexpr Role role = R;
  static constexpr bool given = View<First>;
  First first{};
  Second second{};
  float number = 0;
};

template <Role R, class First, class Second>
inline constexpr int reach_of<Extra<R, First, Second>> = reach_of_all<First, Second>;

template <class T>
concept AnyExtra = std::same_as<decltype(T::role), const Role>;

}  // namespace detail

/// A View of N, which is added to each row of the result, once, after the sum.
template <detail::FloatView<1> V>
[[nodiscard]] KOKKOS_FUNCTION detail::Extra<detail::Role::bias, V> bias(const V& values) {
  return {values};
}

/// A View of the result's shape, which is added likewise. It may be the result itself.
template <detail::FloatView<2> V>
[[nodiscard]] KOKKOS_FUNCTION detail::Extra<detail::Role::residual, V> residual(const V& values) {
  return {values};
}

/// Also stores `out = gamma * y / sqrt(mean(y^2) + epsilon)` for each row of the result `y`.
template <detail::FloatView<1> Gamma, detail::FloatOutput Out>
[[nodiscard]] KOKKOS_FUNCTION detail::Extra<detail::Role::gamma, Gamma, Out> rms_norm(const Gamma& gamma, float epsilon,
                                                                                      const Out& out) {
  return {gamma, out, epsilon};
}

/// Where `all_gather_linear` also stores all ranks' rows of the input.
template <detail::MatrixView V>
  requires(!std::is_const_v<detail::AccessOf<V>>)
[[nodiscard]] KOKKOS_FUNCTION detail::Extra<detail::Role::gathered, V> keep_gathered(const V& rows) {
  return {rows};
}

/// And the scale of each of those rows, for an int8 input.
template <detail::MatrixView V, detail::FloatView<1> Scales>
  requires(!std::is_const_v<detail::AccessOf<V>> && std::same_as<detail::AccessOf<Scales>, float>)
[[nodiscard]] KOKKOS_FUNCTION detail::Extra<detail::Role::gathered, V, Scales> keep_gathered(const V& rows,
                                                                                             const Scales& scales) {
  return {rows, scales};
}

}  // namespace kohort
