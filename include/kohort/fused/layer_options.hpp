#pragma once

// What may follow the operands of a linear layer, in any order.

#include <kohort/fused/operands.hpp>
#include <kohort/fused/quantized_tensor.hpp>

namespace kohort {
namespace detail {

template <class V, int Axes>
concept FloatView = View<V> && axes_of<V> == Axes && LayerFloat<ElementOf<V>>;

template <class V>
concept FloatOutput = FloatView<V, 2> && !std::is_const_v<AccessOf<V>>;

template <class V>
concept FloatRows = FloatView<V, 2> || FloatView<V, 3>;

template <class V>
concept OutputRows = FloatRows<V> && !std::is_const_v<AccessOf<V>>;

/// An argument, or two, that plays a role. `MatrixRef<float>` stands in for one that was not given.
template <Role R, class First = MatrixRef<float>, class Second = MatrixRef<float>>
struct Extra {
  static constexpr Role role = R;
  static constexpr bool given = View<First>;
  First first{};
  Second second{};
};

template <Role R, class First, class Second>
inline constexpr int reach_of<Extra<R, First, Second>> = reach_of_all<First, Second>;

enum class NormKind : std::uint8_t { none, rms, layer };

template <NormKind Kind, class Gamma = MatrixRef<float>, class Out = MatrixRef<float>, class Beta = MatrixRef<float>>
struct Norm {
  static constexpr Role role = Role::gamma;
  Gamma gamma{};
  Out out{};
  Beta beta{};
  float epsilon = 0;
};

template <NormKind Kind, class Gamma, class Out, class Beta>
inline constexpr int reach_of<Norm<Kind, Gamma, Out, Beta>> = reach_of_all<Gamma, Out, Beta>;

template <class F>
concept Gate = std::is_invocable_r_v<float, const F&, float, float>;

template <class F>
concept PlacedFunction = std::is_invocable_r_v<float, const F&, float, std::size_t, std::size_t>;

template <class F>
concept ValueFunction = std::is_invocable_r_v<float, const F&, float>;

struct NoFunction {};

template <class F = NoFunction>
struct Activation {
  static constexpr Role role = Role::sum;
  F function{};
};

template <class T>
concept AnyExtra = std::same_as<decltype(T::role), const Role>;

/// Options of one kind have the same number. Those with a role have the role's.
template <class T>
inline constexpr int kind_of_option = -1;
template <AnyExtra T>
inline constexpr int kind_of_option<T> = static_cast<int>(T::role);

template <class Kind, class... Options>
inline constexpr int count_of_kind = (0 + ... + (kind_of_option<Options> == kind_of_option<Kind> ? 1 : 0));

template <class Fallback>
KOHORT_INLINE Fallback pick(const Fallback& fallback) {
  return fallback;
}

/// The option of `fallback`'s kind, or else `fallback`.
KOHORT_ANY_CALLEE
template <class Fallback, class First, class... Rest>
KOHORT_INLINE auto pick([[maybe_unused]] const Fallback& fallback, [[maybe_unused]] const First& first,
                        [[maybe_unused]] const Rest&... rest) {
  if constexpr (kind_of_option<First> == kind_of_option<Fallback>) return first;
  else return pick(fallback, rest...);
}

}  // namespace detail

/// A View of N, which is added to each row of the result, once, after the sum. `grouped_linear` also takes a row for
/// each group.
template <class V>
  requires detail::FloatView<V, 1> || detail::FloatView<V, 2>
[[nodiscard]] KOKKOS_FUNCTION detail::Extra<detail::Role::bias, V> bias(const V& values) {
  return {values};
}

/// A View of the result's shape, which is added likewise. It may be the result itself.
template <detail::FloatRows V>
[[nodiscard]] KOKKOS_FUNCTION detail::Extra<detail::Role::residual, V> residual(const V& values) {
  return {values};
}

/// Also stores `out = gamma * y / sqrt(mean(y^2) + epsilon)` for each row of the result `y`.
template <detail::FloatView<1> Gamma, detail::OutputRows Out>
[[nodiscard]] KOKKOS_FUNCTION detail::Norm<detail::NormKind::rms, Gamma, Out> rms_norm(const Gamma& gamma,
                                                                                       float epsilon, const Out& out) {
  return {gamma, out, {}, epsilon};
}

/// Also stores `out = gamma * (y - mean(y)) / sqrt(variance(y) + epsilon) + beta` for each row of the result `y`.
template <detail::FloatView<1> Gamma, detail::FloatView<1> Beta, detail::OutputRows Out>
[[nodiscard]] KOKKOS_FUNCTION detail::Norm<detail::NormKind::layer, Gamma, Out, Beta> layer_norm(const Gamma& gamma,
                                                                                                 const Beta& beta,
                                                                                                 float epsilon,
                                                                                                 const Out& out) {
  return {gamma, out, beta, epsilon};
}

/// Applies a function to each sum, after the bias and before the residual. It is `f(value)` or `f(value, row, column)`.
/// Or it is `f(gate, up)`, which takes columns 2j and 2j + 1 and gives column j of a result that is half as wide.
KOHORT_ANY_CALLEE
template <std::copy_constructible F>
  requires detail::ValueFunction<F> || detail::PlacedFunction<F> || detail::Gate<F>
[[nodiscard]] KOKKOS_FUNCTION detail::Activation<F> epilogue(F function) {
  return {function};
}

/// Also stores the norm's output, or without a norm the result, as `quantize` would. `scales` has one value for each
/// row, or the shape of `codes` with groups in place of columns.
template <detail::RowsView Codes, detail::View Scales>
  requires detail::ScaledBy<detail::AccessOf<Codes>, detail::AccessOf<Scales>> &&
           (detail::axes_of<Scales> == 1 || detail::axes_of<Scales> == detail::axes_of<Codes>)
[[nodiscard]] KOKKOS_FUNCTION detail::Extra<detail::Role::codes, Codes, Scales> quantize_into(const Codes& codes,
                                                                                              const Scales& scales) {
  return {codes, scales};
}

/// Where `all_gather_linear` also stores all ranks' rows of the input.
template <detail::RowsView V>
  requires(!std::is_const_v<detail::AccessOf<V>>)
[[nodiscard]] KOKKOS_FUNCTION detail::Extra<detail::Role::gathered, V> keep_gathered(const V& rows) {
  return {rows};
}

/// And the scale of each of those rows, for an int8 input.
template <detail::RowsView V, detail::FloatView<1> Scales>
  requires(!std::is_const_v<detail::AccessOf<V>> && std::same_as<detail::AccessOf<Scales>, float>)
[[nodiscard]] KOKKOS_FUNCTION detail::Extra<detail::Role::gathered, V, Scales> keep_gathered(const V& rows,
                                                                                             const Scales& scales) {
  return {rows, scales};
}

}  // namespace kohort
