#pragma once

// The two sides of a linear layer.

#include <kohort/core/half.hpp>
#include <kohort/core/shape.hpp>
#include <kohort/core/share.hpp>

namespace kohort {
namespace detail {

template <class T>
concept LayerFloat = OneOf<T, float, Half, BFloat16>;

template <class V>
concept MatrixView = View<V> && axes_of<V> == 2;

/// One value, or a View with one for each channel or group.
template <class F>
concept Factor = std::is_arithmetic_v<F> || LayerFloat<F> || (View<F> && axes_of<F> >= 1 && axes_of<F> <= 2);

template <MatrixView V>
struct Transposed {
  V view;
};

template <class T>
inline constexpr bool is_transposed = false;
template <class V>
inline constexpr bool is_transposed<Transposed<V>> = true;

template <class Codes, Factor Scale, Factor Offset>
struct Dequantized {
  Codes codes;
  Scale scale;
  Offset offset;
};

template <class Codes, Factor Scale>
struct Rescaled {
  Codes codes;
  Scale scale;
};

template <class V>
inline constexpr int reach_of<Transposed<V>> = reach_of<V>;
template <class C, class S, class O>
inline constexpr int reach_of<Dequantized<C, S, O>> = reach_of_all<C, S, O>;
template <class C, class S>
inline constexpr int reach_of<Rescaled<C, S>> = reach_of_all<C, S>;

/// Scales or offsets: a row for each group along K, or a single value.
template <class T>
struct Factors {
  MatrixRef<const T> table;
  float constant = 0;

  [[nodiscard]] KOHORT_INLINE std::size_t groups() const { return table.data != nullptr ? table.rows : 1; }

  template <class As = float>
  [[nodiscard]] KOHORT_INLINE As at(std::size_t group, std::size_t column) const {
    return table.data != nullptr ? static_cast<As>(table(group, column)) : static_cast<As>(constant);
  }

  [[nodiscard]] KOHORT_INLINE Factors part(Share columns) const {
    return {table.block(0, columns.first, table.rows, columns.count), constant};
  }
};

/// `columns` of them are expected. `refusal` keeps the first thing that is wrong.
template <Factor F>
KOKKOS_FUNCTION auto factors_of(const F& given, [[maybe_unused]] bool transposed, [[maybe_unused]] std::size_t columns,
                                [[maybe_unused]] Role role, [[maybe_unused]] ArgumentError& refusal) {
  if constexpr (View<F>) {
    auto table = matrix_of(given).as_const();
    if (transposed && axes_of<F> == 2) table = table.transposed();
    if (table.rows == 1) table.row_stride = 0;
    if (table.rows * table.columns == 1) {
      table.column_stride = 0;
    } else if (!refusal) {
      const std::size_t groups = greater<std::size_t>(table.rows, 1);
      refusal = axes_of<F> == 1 ? expect_shape(role, given, columns)
                : transposed    ? expect_shape(role, given, columns, groups)
                                : expect_shape(role, given, groups, columns);
    }
    return Factors<ElementOf<F>>{table};
  } else {
    return Factors<float>{{}, static_cast<float>(given)};
  }
}

/// K by N, whichever way it is stored. Only int8 values have scales and offsets.
template <class W, class S = float, class O = float>
struct Weight {
  using Element = W;
  static constexpr bool coded = std::same_as<W, std::int8_t>;

  MatrixRef<const W> values;
  bool transposed = false;
  Factors<S> scale{{}, 1};
  Factors<O> offset{};
  ArgumentError refusal{};

  /// At least 1.
  [[nodiscard]] KOHORT_INLINE std::size_t group_length() const {
    return greater<std::size_t>(values.rows / greater(scale.groups(), offset.groups()), 1);
  }

  [[nodiscard]] KOHORT_INLINE Weight part(Share columns) const {
    return {values.block(0, columns.first, values.rows, columns.count), transposed, scale.part(columns),
            offset.part(columns)};
  }

  [[nodiscard]] KOKKOS_FUNCTION ArgumentError check(std::size_t depth) const {
    const std::size_t n = values.columns;
    if (values.rows != depth)
      return transposed ? expect_shape(Role::weight, values.transposed(), n, depth)
                        : expect_shape(Role::weight, values, depth, n);
    if (refusal) return refusal;
    const std::size_t groups = greater(scale.groups(), offset.groups());
    if (depth % groups != 0) return {Cause::bad_group, depth, groups};
    if (scale.groups() == 1 || offset.groups() == 1) return {};
    return transposed ? expect_shape(Role::offsets, Shape{2, {n, offset.groups()}}, Shape{2, {n, scale.groups()}})
                      : expect_shape(Role::offsets, Shape{2, {offset.groups(), n}}, Shape{2, {scale.groups(), n}});
  }
};

template <MatrixView V>
KOKKOS_FUNCTION auto weight_of(const V& view) {
  return Weight<ElementOf<V>>{matrix_of(view).as_const()};
}

template <class V>
KOKKOS_FUNCTION Weight<ElementOf<V>> weight_of(const Transposed<V>& given) {
  return {matrix_of(given.view).as_const().transposed(), true};
}

template <class C, class S, class O>
KOKKOS_FUNCTION auto weight_of(const Dequantized<C, S, O>& given) {
  const Weight<std::int8_t> codes = weight_of(given.codes);
  ArgumentError refusal;
  const auto scale = factors_of(given.scale, codes.transposed, codes.values.columns, Role::scales, refusal);
  const auto offset = factors_of(given.offset, codes.transposed, codes.values.columns, Role::offsets, refusal);
  return Weight<std::int8_t, ElementOf<decltype(scale.table)>, ElementOf<decltype(offset.table)>>{
      codes.values, codes.transposed, scale, offset, refusal};
}

template <class C, class S>
KOKKOS_FUNCTION auto weight_of(const Rescaled<C, S>& given) {
  return weight_of(Dequantized<C, S, float>{given.codes, given.scale, 0});
}

/// M by K. Only int8 values have scales, one for each row.
template <class X>
struct Input {
  using Element = X;
  static constexpr bool coded = std::same_as<X, std::int8_t>;

  MatrixRef<const X> values;
  Factors<float> scale{{}, 1};
  ArgumentError refusal{};

  [[nodiscard]] KOHORT_INLINE Input part(Share rows) const {
    return {values.block(rows.first, 0, rows.count, values.columns), scale.part(rows)};
  }
};

template <MatrixView V>
KOKKOS_FUNCTION auto input_of(const V& view) {
  return Input<ElementOf<V>>{matrix_of(view).as_const()};
}

template <MatrixView C, class S>
  requires(!View<S> || std::same_as<ElementOf<S>, float>)
KOKKOS_FUNCTION Input<std::int8_t> input_of(const Rescaled<C, S>& given) {
  ArgumentError refusal;
  const Factors<float> scale = factors_of(given.scale, true, given.codes.extent(0), Role::row_scales, refusal);
  if (!refusal && scale.groups() != 1)
    refusal = expect_shape(Role::row_scales, Shape{2, {scale.table.columns, scale.groups()}},
                           Shape{2, {given.codes.extent(0), 1}});
  return {matrix_of(given.codes).as_const(), scale, refusal};
}

template <class T>
concept LayerInput = requires(const T& x) { input_of(x); };
template <class T>
concept LayerWeight = requires(const T& w) { weight_of(w); };

template <class T>
concept ByteMatrix = LayerWeight<T> && (View<T> || is_transposed<T>) && decltype(weight_of(std::declval<T>()))::coded;

}  // namespace detail

/// A weight that is stored as N by K.
template <detail::MatrixView V>
[[nodiscard]] KOKKOS_FUNCTION detail::Transposed<V> transposed(const V& weight) {
  return {weight};
}

/// An int8 weight that stands for `(codes + offset) * scale`. Each of the two is one value, a View of N, or a View
/// of G by N for groups along K; N by G if the weight is `transposed`.
template <detail::ByteMatrix Codes, detail::Factor Scale, detail::Factor Offset>
[[nodiscard]] KOKKOS_FUNCTION detail::Dequantized<Codes, Scale, Offset> dequantized(const Codes& codes,
                                                                                    const Scale& scale,
                                                                                    const Offset& offset) {
  return {codes, scale, offset};
}

/// The same with no offset; or an int8 input, with one `float` scale or one for each row.
template <detail::ByteMatrix Codes, detail::Factor Scale>
[[nodiscard]] KOKKOS_FUNCTION detail::Rescaled<Codes, Scale> dequantized(const Codes& codes, const Scale& scale) {
  return {codes, scale};
}

}  // namespace kohort
