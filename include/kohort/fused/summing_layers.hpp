#pragma once

// The layers that add the ranks' products.

#include <kohort/fused/layer.hpp>

namespace kohort::detail {

/// Ranks must cut the same tiles, and their K may differ. It leaves the greatest in `depth`.
template <Engine E>
KOKKOS_FUNCTION bool agree_on_depth(CallContext& context, std::size_t& depth) {
  const auto shared = flat(context.take<std::size_t>(1), 1);
  context.aside([&] {
    if (context.threads().leads()) *shared.data = depth;
  });
  const Policy<topology::Flat, algorithm::Bruck, E> few_steps;
  const auto nothing = [](Progress) {};
  if (!all_reduce(Meanwhile<CallContext, decltype(nothing)>{context, nothing}, shared, Extreme<false>{}, few_steps))
    return false;
  depth = *shared.data;
  return true;
}

/// `top` is the row of this rank's result at which these products begin.
template <bool Scatters, class L>
KOKKOS_FUNCTION void sum_products(CallContext& context, const L& layer, const typename L::In& input, std::size_t top,
                                  std::size_t depth, Progress outer) {
  constexpr bool whole_rows = L::Finish::ends_rows;
  // Each tile copies its operands again. That costs the same share of any product, while what a small tile saves
  // in the cache, or on the wire at the end, is a share that shrinks with K.
  const std::size_t usual = usual_tile_bytes / sizeof(float);
  std::size_t area = greater(usual, context.networked() ? 320 * depth : 1024 * depth);
  area = lesser(area, most_summed_bytes(context) / sizeof(float));
  Tiler tiler{input.values.rows, layer.columns(), Scatters ? context.size() : 1};
  const auto teams = static_cast<std::size_t>(context.part().count);
  area = lesser(area, greater<std::size_t>(
                          divide_up(round_up<std::size_t>(tiler.rows, tiler.owners) * tiler.columns, teams), 4096));
  tiler.aim(area,
            lesser<std::size_t>(greater<std::size_t>(depth / 2, 32), whole_rows ? divide_up(tiler.rows, teams) : 1024));
  tiler.keep_together(L::Finish::fan_in);
  if (context.networked() && teams == 1) tiler.taper();

  const auto multiply = layer.multiplier(context, tiler.area());
  const std::size_t first = Scatters ? share_of(tiler.rows, context.rank(), context.size()).first : 0;
  const auto produce = [&](const Tile<float>& tile) {
    const auto both = [&] {
      tile.progress();
      outer();
    };
    multiply(input.part({tile.row, tile.rows}), layer.w.part({tile.column, tile.columns}), tile,
             tile.progress || outer ? Progress::of(both) : Progress());
  };
  const auto consume = [&](const Tile<const float>& tile) {
    layer.finish(multiply.workers, tile, top + tile.row - first, tile.column);
  };
  if constexpr (Scatters)
    reduce_scatter_tiles<float>(context, tiler, whole_rows, produce, consume, layer.op, layer.policy);
  else all_reduce_tiles<float>(context, tiler, whole_rows, produce, consume, layer.op, layer.policy);
}

/// With `Scatters`, each rank gets its share of the rows.
template <bool Scatters, class L>
KOKKOS_FUNCTION void multiply_and_sum(CallContext& context, const L& layer, OpCode op_code) {
  const std::size_t rows = layer.x.values.rows;
  context.label(op_code, rows, layer.columns(), L::Finish::ends_rows, L::Finish::fan_in);
  if (!context.accept(layer.check(Scatters ? share_of(rows, context.rank(), context.size()).count : rows))) return;
  const bool tiled = rows * layer.columns() * sizeof(float) * context.part().count > usual_tile_bytes;
  std::size_t depth = tiled ? layer.x.values.columns : 0;
  if (tiled && !agree_on_depth<typename L::Engine>(context, depth)) return;
  sum_products<Scatters>(context, layer, layer.x, 0, depth, {});
}

/// Adds the ranks' `partial`, and finishes it as the block at (top, left). With `InPlace` it is a matrix of `float`,
/// and is read where it lies.
template <bool Scatters, bool InPlace, class T, class Finish, class Op, class P>
KOKKOS_FUNCTION void sum_and_finish(CallContext& context, const RowsRef<const T>& partial, const Finish& finish,
                                    std::size_t top, std::size_t left, const Op& op, const P& policy) {
  Tiler tiler{partial.rows, partial.columns, Scatters ? context.size() : 1};
  // Between hosts a tile costs a round trip.
  const std::size_t area = (context.networked() ? most_summed_bytes(context) : usual_tile_bytes / 2) / sizeof(float);
  const std::size_t each = divide_up<std::size_t>(partial.rows, context.part().count) * partial.columns;
  tiler.aim(lesser(area, greater<std::size_t>(each, 1)), 1);
  tiler.keep_together(Finish::fan_in);
  const std::size_t first = Scatters ? share_of(tiler.rows, context.rank(), context.size()).first : 0;
  const auto consume = [&](const Tile<const float>& tile) {
    finish(context.workers(), tile, top + tile.row - first, left + tile.column);
  };
  if constexpr (InPlace) {
    all_reduce_tiles<float>(context, tiler, true, partial.matrix(), consume, op, policy);
  } else {
    const auto widen = [&](const Tile<float>& tile) {
      with_best_vectors([&](auto vectors) KOHORT_INLINED {
        for (const std::size_t i : context.threads().spread(tile.rows)) {
          const MatrixRef<const T> row = partial.row(tile.row + i).block(0, tile.column, 1, tile.columns);
          if (row.column_stride == 1) to_floats<decltype(vectors)>(&tile(i, 0), row.data, tile.columns);
          else
            for (std::size_t j = 0; j < tile.columns; ++j) tile(i, j) = row(0, j);
        }
      });
    };
    if constexpr (Scatters) reduce_scatter_tiles<float>(context, tiler, true, widen, consume, op, policy);
    else all_reduce_tiles<float>(context, tiler, true, widen, consume, op, policy);
  }
}

}  // namespace kohort::detail
