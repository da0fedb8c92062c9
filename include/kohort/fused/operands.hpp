#pragma once

// The two sides of a linear layer.

#include <kohort/call/access.hpp>
#include <kohort/core/float8.hpp>
#include <kohort/fused/panels.hpp>
#include <kohort/fused/rows.hpp>

namespace kohort {
namespace detail {

template <class T>
concept LayerFloat = OneOf<T, float, Half, BFloat16>;

/// The elements of a weight that has scales.
template <class T>
concept WeightCode = OneOf<T, std::int8_t, Int4Pair, Float8E4M3, Float8E5M2>;

}  // namespace detail

template <class T, class MemorySpace>
  requires detail::LayerFloat<T> || detail::WeightCode<T>
class Prepacked;

namespace detail {

/// How many steps along K one element of a weight holds.
template <class W>
inline constexpr std::size_t terms_in = std::same_as<W, Int4Pair> ? 2 : 1;

template <class V>
concept MatrixView = View<V> && axes_of<V> == 2;

/// [rows, H] or [batch, seq, H].
template <class V>
concept RowsView = View<V> && (axes_of<V> == 2 || axes_of<V> == 3);

/// One value, or a View with one for each channel or group.
template <class F>
concept Factor = std::is_arithmetic_v<F> || LayerFloat<F> || (View<F> && axes_of<F> >= 1 && axes_of<F> <= 2);

template <RowsView V>
struct Transposed {
  V view;
};

template <class T>
inline constexpr bool is_transposed = false;
template <class V>
inline constexpr bool is_transposed<Transposed<V>> = true;

template <Factor F>
struct ZeroPoint {
  F values;
};

template <class Codes, Factor Scale, Factor Offset>
struct Dequantized {
  Codes codes;
  Scale scale;
  Offset offset;
  bool zero_point = false;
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

/// K by N, whichever way it is stored. Only codes have scales and offsets.
template <class W, class S = float, class O = float, bool Packed = false>
struct Weight {
  using Element = W;
  static constexpr bool coded = WeightCode<W>;
  static constexpr bool packed = Packed;

  std::conditional_t<Packed, Panels<W>, MatrixRef<const W>> values;
  bool transposed = false;
  Factors<S> scale{{}, 1};
  Factors<O> offset{};
  bool zero_point = false;  ///< The offset is taken from each code, whatever the input.
  ArgumentError refusal{};

  [[nodiscard]] KOHORT_INLINE std::size_t depth() const { return values.rows * terms_in<W>; }
  [[nodiscard]] KOHORT_INLINE bool has_offset() const { return offset.table.data != nullptr || offset.constant != 0; }

  /// At least 1.
  [[nodiscard]] KOHORT_INLINE std::size_t group_length() const {
    return greater<std::size_t>(depth() / greater(scale.groups(), offset.groups()), 1);
  }

  [[nodiscard]] KOHORT_INLINE float at(std::size_t k, std::size_t j) const {
    if constexpr (std::same_as<W, Int4Pair>)
      return static_cast<float>(k % 2 == 0 ? values(k / 2, j).first() : values(k / 2, j).second());
    else return static_cast<float>(values(k, j));
  }

  [[nodiscard]] KOHORT_INLINE Weight part(Share columns) const {
    Weight some{values, transposed, scale.part(columns), offset.part(columns), zero_point};
    if constexpr (Packed) some.values.first_column += columns.first;
    else some.values = values.block(0, columns.first, values.rows, columns.count);
    some.values.columns = columns.count;
    return some;
  }

  /// `wanted` is the input's K.
  [[nodiscard]] KOKKOS_FUNCTION ArgumentError check(std::size_t wanted) const {
    const std::size_t n = values.columns, rows = wanted / terms_in<W>;
    if (wanted % terms_in<W> != 0) return {Cause::odd_depth, wanted};
    if (values.rows != rows)
      return transposed ? expect_shape(Role::weight, Shape{2, {n, values.rows}}, Shape{2, {n, rows}})
                        : expect_shape(Role::weight, Shape{2, {values.rows, n}}, Shape{2, {rows, n}});
    if (refusal) return refusal;
    const std::size_t groups = greater(scale.groups(), offset.groups());
    if (wanted % groups != 0) return {Cause::bad_group, wanted, groups};
    if (rows % groups != 0) return {Cause::odd_depth, wanted / groups};
    if (scale.groups() == 1 || offset.groups() == 1) return {};
    return transposed ? expect_shape(Role::offsets, Shape{2, {n, offset.groups()}}, Shape{2, {n, scale.groups()}})
                      : expect_shape(Role::offsets, Shape{2, {offset.groups(), n}}, Shape{2, {scale.groups(), n}});
  }
};

template <MatrixView V>
KOKKOS_FUNCTION auto weight_of(const V& view) {
  return Weight<ElementOf<V>>{matrix_of(view).as_const()};
}

template <MatrixView V>
KOKKOS_FUNCTION Weight<ElementOf<V>> weight_of(const Transposed<V>& given) {
  return {matrix_of(given.view).as_const().transposed(), true};
}

template <class C, class S, class O>
KOKKOS_FUNCTION auto weight_of(const Dequantized<C, S, O>& given) {
  const auto codes = weight_of(given.codes);
  ArgumentError refusal;
  const auto scale = factors_of(given.scale, codes.transposed, codes.values.columns, Role::scales, refusal);
  const auto offset = factors_of(given.offset, codes.transposed, codes.values.columns, Role::offsets, refusal);
  return Weight<typename decltype(codes)::Element, ElementOf<decltype(scale.table)>, ElementOf<decltype(offset.table)>>{
      codes.values, codes.transposed, scale, offset, given.zero_point, refusal};
}

template <class C, class S>
  requires(MatrixView<C> || is_transposed<C>)
KOKKOS_FUNCTION auto weight_of(const Rescaled<C, S>& given) {
  return weight_of(Dequantized<C, S, float>{given.codes, given.scale, 0});
}

template <class T, class MemorySpace>
KOKKOS_FUNCTION auto weight_of(const Prepacked<T, MemorySpace>& given) {
  return Access::contents(given);
}

/// M by K. Only int8 values have scales, one for each row.
template <class X>
struct Input {
  using Element = X;
  static constexpr bool coded = std::same_as<X, std::int8_t>;

  RowsRef<const X> values;
  Factors<float> scale{{}, 1};
  ArgumentError refusal{};

  [[nodiscard]] KOHORT_INLINE Input part(Share rows) const { return {values.part(rows), scale.part(rows)}; }
};

template <RowsView V>
KOKKOS_FUNCTION auto input_of(const V& view) {
  return Input<ElementOf<V>>{rows_in(view).as_const()};
}

template <RowsView C, class S>
  requires(std::same_as<ElementOf<C>, std::int8_t> && (!View<S> || std::same_as<ElementOf<S>, float>))
KOKKOS_FUNCTION Input<std::int8_t> input_of(const Rescaled<C, S>& given) {
  const auto codes = rows_in(given.codes).as_const();
  ArgumentError refusal;
  const Factors<float> scale = factors_of(given.scale, true, codes.rows, Role::row_scales, refusal);
  if (!refusal && scale.groups() != 1)
    refusal =
        expect_shape(Role::row_scales, Shape{2, {scale.table.columns, scale.groups()}}, Shape{2, {codes.rows, 1}});
  return {codes, scale, refusal};
}

template <class T>
concept LayerInput = requires(const T& x) { input_of(x); };
template <class T>
concept LayerWeight = requires(const T& w) { weight_of(w); };

template <class T>
concept CodeMatrix = LayerWeight<T> && (View<T> || is_transposed<T>) && decltype(weight_of(std::declval<T>()))::coded;

template <class T>
concept ByteRows = RowsView<T> && std::same_as<ElementOf<T>, std::int8_t>;

}  // namespace detail

/// A weight that is stored as N by K.
template <detail::RowsView V>
[[nodiscard]] KOKKOS_FUNCTION detail::Transposed<V> transposed(const V& weight) {
  return {weight};
}

/// A weight of int8, `Int4Pair` or FP8 that stands for `(codes + offset) * scale`. Each of the two is one value, a View
/// of N, or a View of G by N for groups along K; N by G if the weight is `transposed`. With an int8 input, the offset
/// is added to each group's sum of products instead.
template <detail::CodeMatrix Codes, detail::Factor Scale, detail::Factor Offset>
[[nodiscard]] KOKKOS_FUNCTION detail::Dequantized<Codes, Scale, Offset> dequantized(const Codes& codes,
                                                                                    const Scale& scale,
                                                                                    const Offset& offset) {
  return {codes, scale, offset};
}

/// In place of an offset: the weight is `(codes - values) * scale`, for an input of any type.
template <detail::Factor F>
[[nodiscard]] KOKKOS_FUNCTION detail::ZeroPoint<F> zero_point(const F& values) {
  return {values};
}

template <detail::CodeMatrix Codes, detail::Factor Scale, class F>
[[nodiscard]] KOKKOS_FUNCTION detail::Dequantized<Codes, Scale, F> dequantized(const Codes& codes, const Scale& scale,
                                                                               const detail::ZeroPoint<F>& zero) {
  return {codes, scale, zero.values, true};
}

/// The same with no offset; or an int8 input, with one `float` scale or one for each row.
template <class Codes, detail::Factor Scale>
  requires detail::CodeMatrix<Codes> || detail::ByteRows<Codes>
[[nodiscard]] KOKKOS_FUNCTION detail::Rescaled<Codes, Scale> dequantized(const Codes& codes, const Scale& scale) {
  return {codes, scale};
}

}  // namespace kohort
