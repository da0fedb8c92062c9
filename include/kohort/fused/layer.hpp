#pragma once

// A linear layer's arguments, and the parts that its forms share.

#include <kohort/fused/epilogue.hpp>
#include <kohort/fused/product.hpp>
#include <kohort/fused/tiled.hpp>

namespace kohort::detail {

template <class Op>
concept LayerSum =
    OneOf<Op, Sum, Ordered<Sum>> || (IsCompressed<Op> && OneOf<typename Op::Op, Sum, Ordered<Sum>> && !Op::feeds_back);

template <class T>
concept LayerOption = AnyExtra<T> || LayerSum<T> || TileProduct<T> || AnyPolicy<T>;

// A policy has the number that is left.
template <LayerSum T>
inline constexpr int kind_of_option<T> = -2;
template <TileProduct T>
inline constexpr int kind_of_option<T> = -3;

template <class Op>
inline constexpr bool is_ordered_sum = std::same_as<Op, Ordered<Sum>>;
template <IsCompressed Op>
inline constexpr bool is_ordered_sum<Op> = is_ordered_sum<typename Op::Op>;

template <class InType, class WeightType, class FinishType, class Op, class ProductType, class P>
struct Layer {
  using In = InType;
  using X = typename In::Element;
  using W = WeightType;
  using Finish = FinishType;
  using Product = ProductType;
  using Multiply = Multiplier<In, W, Product>;
  using Engine = EngineOf<P>;
  static constexpr bool ordered = is_ordered_sum<Op>;

  In x;
  W w;
  Finish finish;
  RowsRef<X> kept;
  MatrixRef<float> kept_scales;
  int kept_parts;  ///< How many of those two were given.
  Op op;
  Product product;
  P policy;

  [[nodiscard]] KOHORT_INLINE std::size_t columns() const { return w.values.columns; }

  /// This rank finishes `rows` by `width` sums, and multiplies rows of `depth`.
  [[nodiscard]] KOHORT_OUTLINE ArgumentError check(std::size_t rows, std::size_t width, std::size_t depth,
                                                   std::size_t groups = 1) const {
    if (const ArgumentError wrong = w.check(depth)) return wrong;
    if (x.refusal) return x.refusal;
    // A plan may have replaced the input or its scales.
    if (const std::size_t scales = x.scale.table.rows * x.scale.table.columns;
        In::coded && x.scale.table.data != nullptr && scales != 1 &&
        (x.scale.table.rows != 1 || scales != x.values.rows))
      return expect_shape(Role::row_scales, Shape::of(x.scale.table), Shape{2, {1, x.values.rows}});
    if (const ArgumentError wrong = finish.check(rows, width, groups)) return wrong;
    if (kept_parts > 0)
      if (const ArgumentError wrong = expect_rows(Role::gathered, kept, rows, depth)) return wrong;
    if (kept_parts > 1 && kept_scales.rows > 1)
      return expect_shape(Role::row_scales, Shape::of(kept_scales), Shape{1, {rows}});
    if (kept_parts > 1 && kept_scales.columns != rows)
      return expect_shape(Role::row_scales, Shape{1, {kept_scales.columns}}, Shape{1, {rows}});
    bool spoiled = finish.spoils(x.values) || finish.spoils(x.scale.table) || finish.spoils(kept) ||
                   finish.spoils(kept_scales) || share_memory(kept, x.values);
    if constexpr (!W::packed)
      spoiled = spoiled || finish.spoils(w.values) || finish.spoils(w.scale.table) || finish.spoils(w.offset.table) ||
                share_memory(kept, rows_in(w.values));
    return spoiled ? ArgumentError{Cause::overlap} : ArgumentError{};
  }
  [[nodiscard]] KOHORT_INLINE ArgumentError check(std::size_t rows) const {
    return check(rows, columns(), x.values.columns);
  }

  template <class Visit>
  void for_each_rows(const Visit& visit) {
    visit(x.values), visit(kept), finish.for_each_rows(visit);
    const auto visit_scales = [&](auto& scales) {
      auto line = rows_in(scales);
      visit(line);
      scales = line.columns == 1 ? line.matrix().transposed() : line.matrix();
      if (scales.columns == 1) scales.column_stride = 0;
    };
    if (!x.refusal) visit_scales(x.scale.table);
    visit_scales(kept_scales);
  }

  /// `area` bounds the size of a result.
  [[nodiscard]] KOKKOS_FUNCTION Multiply multiplier(CallContext& context, std::size_t area) const {
    return {context.workers(), product, ordered || context.orders_all(), context.networked(),
            context.take<std::int32_t>(In::coded ? area : 0)};
  }

  /// Multiplies `input` by some of the weight's columns, and finishes the results as the rows from `top` on. `sums` has
  /// room for `area`.
  KOHORT_OUTLINE void apply(const Multiply& multiply, const In& input, std::size_t top, Share some, float* sums,
                            std::size_t area, Progress progress = {}, bool may_end = true) const {
    const std::size_t rows = input.values.rows;
    const bool direct = finish.takes_products();
    Tiler pieces{rows, some.count, 1};
    const bool unbounded = direct && !In::coded;  // sums of integers need room of their own
    // Between hosts, smaller pieces leave less time between polls.
    pieces.aim(unbounded && !(multiply.polls && progress) ? rows * some.count + 1 : area,
               unbounded ? rows : lesser<std::size_t>(512, area / Tiler::granule));
    pieces.keep_together(Finish::fan_in);
    for (std::size_t piece = 0; piece < pieces.tiles(); ++piece) {
      const Tile<float> part = tile_at(sums, pieces.rows_of(piece, 0), pieces.columns_of(piece), {});
      const std::size_t column = some.first + part.column;
      MatrixRef<float> out = part;
      if constexpr (std::same_as<decltype(finish.y), RowsRef<float>>)
        if (direct) out = finish.y.matrix().block(top + part.row, column, part.rows, part.columns);
      multiply(input.part({part.row, part.rows}), w.part({column, part.columns}), out, progress);
      finish(multiply.workers, out.as_const(), top + part.row, column, may_end);
    }
  }

  /// A row of int8 travels with its scale behind it. One of nothing still travels, so that its product is made.
  [[nodiscard]] KOHORT_INLINE static std::size_t pitch(std::size_t depth) {
    return In::coded ? round_up(depth, sizeof(float)) + sizeof(float) : greater<std::size_t>(depth, 1);
  }
  [[nodiscard]] KOHORT_INLINE std::size_t pitch() const { return pitch(x.values.columns); }

  /// Some of this rank's rows of the input, as they travel, `stride` apart.
  KOKKOS_FUNCTION void pack(const ThreadGroup& threads, Share rows, X* to, std::size_t stride) const {
    const In own = x.part(rows);
    copy_rows(threads, own.values, RowsRef<X>{to, rows.count, own.values.columns, stride});
    if constexpr (In::coded)
      for (const std::size_t i : threads.spread(rows.count))
        reinterpret_cast<float*>(to + (i + 1) * stride)[-1] = own.scale.at(0, i);
  }

  [[nodiscard]] KOKKOS_FUNCTION In unpack(const X* from, std::size_t rows, std::size_t stride) const {
    In input{{from, rows, x.values.columns, stride}};
    if constexpr (In::coded)
      input.scale.table = {reinterpret_cast<const float*>(from + stride) - 1, 1, rows, 0, stride / sizeof(float)};
    return input;
  }

  /// Stores gathered rows as those from `top` on, if that was asked for.
  KOKKOS_FUNCTION void keep(const ThreadGroup& threads, const In& input, std::size_t top) const {
    if constexpr (In::coded)
      if (kept_scales.data != nullptr)
        copy_matrix(threads, input.scale.table, kept_scales.block(0, top, 1, input.values.rows));
    if (kept.data != nullptr) copy_rows(threads, input.values, kept.part({top, input.values.rows}));
  }
};

/// Each misuse is one sentence.
template <OpCode V, class In, class W, class... Options>
struct LayerTypes {
  static constexpr bool typed = (LayerFloat<typename In::Element> && (LayerFloat<typename W::Element> || W::coded)) ||
                                (In::coded && std::same_as<typename W::Element, std::int8_t>);
  static_assert(typed,
                "kohort: a linear layer multiplies float, Half or BFloat16 by one of those, int8, Int4Pair or FP8; or "
                "int8 by int8");
  static constexpr bool distinct = ((count_of_kind<Options, Options...> == 1) && ...);
  static_assert(distinct, "kohort: a linear layer takes each kind of option once");
  static constexpr bool keeps = count_of_kind<Extra<Role::gathered>, Options...> > 0;
  static constexpr bool sums = count_of_kind<Sum, Options...> > 0;
  static constexpr bool fitting = V == OpCode::all_gather_linear ? !sums : !keeps;
  static_assert(fitting, "kohort: all_gather_linear takes no sum, and only it takes keep_gathered");
  static constexpr bool summing =
      !sums || !(V == OpCode::linear || V == OpCode::linear_all_to_all || V == OpCode::all_to_all_linear);
  static_assert(summing, "kohort: this layer adds nothing over ranks, so it takes no sum");
  static constexpr bool joinable = V != OpCode::all_to_all_linear || !In::coded;
  static_assert(joinable, "kohort: all_to_all_linear joins parts of rows, so its input cannot have scales of its own");
  static constexpr bool valid = typed && distinct && fitting && summing && joinable;
};

template <OpCode V, class X, class W, class... Options>
inline constexpr bool valid_layer =
    LayerTypes<V, decltype(input_of(std::declval<X>())), decltype(weight_of(std::declval<W>())), Options...>::valid;

KOHORT_ANY_CALLEE
template <class X, class W, class Y, class... Options>
KOHORT_INLINE auto layer_of(const X& x, const W& weight, const Y& y, const Options&... options) {
  auto input = input_of(x);
  auto finish = epilogue_of(y, options...);
  using Element = typename decltype(input)::Element;
  const auto kept = pick(Extra<Role::gathered, MatrixRef<Element>>{}, options...);
  static_assert(std::same_as<ElementOf<decltype(kept.first)>, Element>,
                "kohort: the gathered rows have the input's element type");
  static_assert(!View<decltype(kept.second)> || decltype(input)::coded,
                "kohort: only an int8 input has scales to keep");
  auto op = pick(Sum{}, options...);
  auto product = pick(gemm::Automatic{}, options...);
  auto policy = pick(Policy<>{}, options...);
  return Layer<decltype(input), W, decltype(finish), decltype(op), decltype(product), decltype(policy)>{
      input,
      weight,
      finish,
      rows_in(kept.first),
      matrix_of(kept.second),
      int{View<decltype(kept.first)>} + int{View<decltype(kept.second)>},
      op,
      product,
      policy};
}

/// Gives a tiler the tallest bands of whole rows that fit `most` bytes.
KOKKOS_INLINE_FUNCTION ArgumentError fit_bands(Tiler& tiler, std::size_t row_bytes, std::size_t most,
                                               std::size_t teams) {
  const std::size_t least = greater<std::size_t>(row_bytes, 1) * tiler.owners;
  if (least > most) return {Cause::bad_tile, most, least};
  const std::size_t each = divide_up(share_of(tiler.rows, 0, tiler.owners).count, teams);
  tiler.height = Tiler::evenly(greater<std::size_t>(each, 1), most / least);
  return {};
}

}  // namespace kohort::detail
