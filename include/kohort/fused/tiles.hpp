#pragma once

// The tile pipeline, for users' producers and consumers.

#include <kohort/fused/tiled.hpp>

namespace kohort {

/// The whole matrix of a tiled call, and the size of its tiles. Where rows are shared among ranks, `tile_rows` is for
/// each rank. If both are 0 a tile has about 256 KiB, in whole rows if they fit. If one is, it has that whole axis.
template <class T>
struct Tiling {
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t tile_rows = 0;
  std::size_t tile_columns = 0;
};

namespace detail {
template <class V, class T>
concept MatrixOf = View<V> && axes_of<V> == 2 && std::same_as<ElementOf<V>, T>;
}  // namespace detail

/// Fills a `Tile<T>`; or is a View of two axes that has the data.
template <class F, class T>
concept TileSource = detail::MatrixOf<F, T> || (!detail::View<F> && std::invocable<const F&, const Tile<T>&>);

/// Reads a `Tile<const T>`; or is a View of two axes to store it in.
template <class F, class T>
concept TileSink = (detail::MatrixOf<F, T> && !std::is_const_v<detail::AccessOf<F>>) ||
                   (!detail::View<F> && std::invocable<const F&, const Tile<const T>&>);

namespace detail {

template <class Tag, class T, class Source, class Sink, class Op, class P>
struct TiledOp {
  using Engine = EngineOf<P>;
  static constexpr OpCode op_code = OpCode::tiles;

  const Tiling<T>& tiling;
  const Source& source;
  const Sink& sink;
  Op op;
  P policy;

  KOKKOS_FUNCTION void operator()(CallContext& context) const {
    constexpr bool gathers = std::same_as<Tag, AllGather>;
    constexpr bool scatters = std::same_as<Tag, ReduceScatter>;
    Tiler tiler{tiling.rows, tiling.columns, gathers || scatters ? context.size() : 1};
    if (tiling.tile_rows == 0 && tiling.tile_columns == 0) {
      tiler.aim(greater<std::size_t>(usual_tile_bytes / sizeof(T), 1), 1);
    } else {
      tiler.height = clipped(tiling.tile_rows, share_of(tiling.rows, 0, tiler.owners).count);
      tiler.width = clipped(tiling.tile_columns, tiling.columns);
    }
    context.label(op_code, static_cast<int>(Tag::id), tiler.rows, tiler.columns, tiler.height, tiler.width);
    const Share everything{0, tiling.rows};
    const Share mine = share_of(tiling.rows, context.rank(), context.size());
    const Share given = gathers ? mine : everything;
    const Share taken = scatters ? mine : everything;
    if (!context.accept(check(context, tiler, given, taken))) return;

    const auto produce = [&](const Tile<T>& tile) {
      if constexpr (View<Source>) copy_matrix(context.threads(), part_of(source, tile, given), tile);
      else invoke_any(source, tile);
    };
    const auto consume = [&](const Tile<const T>& tile) {
      if constexpr (View<Sink>) copy_matrix(context.threads(), tile, part_of(sink, tile, taken));
      else invoke_any(sink, tile);
    };
    if constexpr (gathers) all_gather_tiles<T>(context, tiler, true, produce, consume, policy);
    else if constexpr (scatters) reduce_scatter_tiles<T>(context, tiler, false, produce, consume, op, policy);
    else if constexpr (View<Source>) all_reduce_tiles<T>(context, tiler, false, matrix_of(source), consume, op, policy);
    else all_reduce_tiles<T>(context, tiler, false, produce, consume, op, policy);
  }

 private:
  KOKKOS_FUNCTION static std::size_t clipped(std::size_t wish, std::size_t whole) {
    return greater<std::size_t>(wish == 0 ? whole : lesser(wish, whole), 1);
  }

  template <View V, class U>
  KOKKOS_FUNCTION static auto part_of(const V& view, const Tile<U>& tile, Share held) {
    return matrix_of(view).block(tile.row - held.first, tile.column, tile.rows, tile.columns);
  }

  [[nodiscard]] KOKKOS_FUNCTION ArgumentError check(const CallContext& context, const Tiler& tiler,
                                                    [[maybe_unused]] Share given, [[maybe_unused]] Share taken) const {
    if constexpr (View<Source>)
      if (const ArgumentError refusal = expect_shape(Role::input, source, given.count, tiling.columns)) return refusal;
    if constexpr (View<Sink>)
      if (const ArgumentError refusal = expect_shape(Role::output, sink, taken.count, tiling.columns)) return refusal;
    if constexpr (View<Source> && View<Sink>) {
      // In place, the rows that both hold are the same memory.
      const Share both = given.count < taken.count ? given : taken;
      const auto rows_of = [&](const auto& matrix, Share held) {
        return matrix.block(both.first - held.first, 0, both.count, tiling.columns);
      };
      if (!same_memory(rows_of(matrix_of(source), given), rows_of(matrix_of(sink), taken)) &&
          share_memory(matrix_of(source), matrix_of(sink)))
        return {Cause::overlap};
    }
    const std::size_t most = most_gathered_bytes(context) / sizeof(T);
    return tiler.height * tiler.owners > most / tiler.width
               ? ArgumentError{Cause::bad_tile, most * sizeof(T), tiler.area() * sizeof(T)}
               : ArgumentError{};
  }
};

KOHORT_ANY_CALLEE
template <class Tag, class C, class T, class Source, class Sink, class Op, class P>
KOHORT_INLINE ResultOf<C> call_tiled(C& caller, const Tiling<T>& tiling, const Source& source, const Sink& sink, Op op,
                                     P policy) {
  static_assert(!requires { requires Op::feeds_back; }, "kohort: a tiled call takes no error feedback");
  return run_here<Source, Sink>(caller, TiledOp<Tag, T, Source, Sink, Op, P>{tiling, source, sink, op, policy});
}

}  // namespace detail

/// Each rank's source gives every tile, and each rank's sink gets every tile of the reduction. A tile travels while
/// the last is consumed and the next produced. In a kernel the whole team calls the two functions.
template <ImmediateCaller C, class T, TileSource<T> Source, TileSink<T> Sink, Reduction Op, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> tiled_all_reduce(C&& caller, const Tiling<T>& tiling, const Source& source,
                                                   const Sink& sink, Op op, P policy = {}) {
  return detail::call_tiled<AllReduce>(caller, tiling, source, sink, op, policy);
}

/// The sink gets this rank's `share_of` the rows. A View as the sink has only those.
template <ImmediateCaller C, class T, TileSource<T> Source, TileSink<T> Sink, Reduction Op, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> tiled_reduce_scatter(C&& caller, const Tiling<T>& tiling, const Source& source,
                                                       const Sink& sink, Op op, P policy = {}) {
  return detail::call_tiled<ReduceScatter>(caller, tiling, source, sink, op, policy);
}

/// The source gives this rank's `share_of` the rows, and a View has only those. The sink gets each of them while
/// the other ranks' are on their way.
template <ImmediateCaller C, class T, TileSource<T> Source, TileSink<T> Sink, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> tiled_all_gather(C&& caller, const Tiling<T>& tiling, const Source& source,
                                                   const Sink& sink, P policy = {}) {
  return detail::call_tiled<AllGather>(caller, tiling, source, sink, detail::NoReduction{}, policy);
}

}  // namespace kohort
