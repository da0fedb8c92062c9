#pragma once

// A host call's layer on a GPU. Tiles of the product run on a second stream, and the collective's kernel for the tile
// before or after runs beside each on the instance's own. Events order the two, so the host never waits.

#include <kohort/fused/device_products.hpp>
#include <kohort/fused/gathering_layers.hpp>

namespace kohort::detail {

/// The fewest elements that are worth a tile of their own. Tests lower it.
inline std::size_t least_device_tile = std::size_t{1} << 20;

/// The rows of one tile of a tiler, which lie together in a buffer.
struct TileRows {
  Tiler tiler;
  std::size_t tile;

  /// Where the i-th is in the whole matrix.
  [[nodiscard]] KOKKOS_FUNCTION std::size_t operator[](std::size_t i) const {
    int owner = 0;
    for (; i >= tiler.rows_of(tile, owner).count; ++owner) i -= tiler.rows_of(tile, owner).count;
    return tiler.rows_of(tile, owner).first + i;
  }
};

template <class Finish>
struct StoreRuns {
  static constexpr std::size_t length = Finish::fan_in * row_run;

  Finish finish;
  TileRows rows;
  MatrixRef<const float> sums;
  Share some;        ///< Which of the tile's rows, and
  std::size_t left;  ///< from which column on.

  [[nodiscard]] KOKKOS_FUNCTION std::size_t runs() const { return divide_up(sums.columns, +length); }
  KOKKOS_FUNCTION void operator()(std::size_t e) const {
    const std::size_t i = e / runs(), first = e % runs() * length;
    finish.store(&sums(i, first), rows[some.first + i], {left + first, lesser(+length, sums.columns - first)});
  }
};

template <class Finish>
struct EndRows {
  Finish finish;
  TileRows rows;

  KOKKOS_FUNCTION void operator()(std::size_t i) const { finish.end_row(rows[i]); }
};

template <class L>
struct KeepRows {
  L layer;
  typename L::In gathered;
  TileRows rows;

  KOKKOS_FUNCTION void operator()(std::size_t i) const { layer.keep(ThreadGroup(), gathered.part({i, 1}), rows[i]); }
};

template <bool Scatters, class L>
struct SumTileOp {
  static constexpr OpCode op_code = Scatters ? OpCode::linear_reduce_scatter : OpCode::linear_all_reduce;

  L layer;
  RowsRef<const float> partial;
  std::size_t top;
  std::size_t left;
  ArgumentError refusal;

  KOKKOS_FUNCTION void operator()(CallContext& context) const {
    context.label(op_code, layer.x.values.rows, layer.columns(), L::Finish::fan_in);
    if (context.accept(refusal))
      sum_and_finish<Scatters, !Scatters>(context, partial, layer.finish, top, left, layer.op, layer.policy);
  }
};

template <class L>
struct GatherTileOp {
  using X = typename L::X;
  static constexpr OpCode op_code = OpCode::all_gather_linear;

  L layer;
  MatrixRef<X> gathered;  ///< Each rank has its `share_of` these rows, which are its own from `top` on.
  std::size_t top;
  ArgumentError refusal;

  KOKKOS_FUNCTION void operator()(CallContext& context) const {
    const std::size_t pitch = gathered.columns;
    context.label(op_code, layer.finish.y.rows, layer.x.values.columns);
    Tiler tiler{gathered.rows, pitch, context.size(), 1, pitch};
    if (!context.accept(refusal
                            ? refusal
                            : fit_bands(tiler, pitch * sizeof(X), most_gathered_bytes(context), context.part().count)))
      return;
    const std::size_t first = share_of(gathered.rows, context.rank(), context.size()).first;
    all_gather_tiles<X>(
        context, tiler, false,
        [&](const Tile<X>& tile) {
          layer.pack(context.threads(), {top + tile.row - first, tile.rows}, tile.data, pitch);
        },
        [&](const Tile<const X>& tile) {
          copy_matrix(context.threads(), tile, gathered.block(tile.row, 0, tile.rows, pitch));
        },
        layer.policy);
  }
};

template <GpuSpace Space, class L>
class DeviceLayer {
 public:
  /// With `ordered`, no library is used.
  DeviceLayer(const Space& space, const L& layer, bool ordered)
      : space_(space),
        layer_(layer),
        products_(Products::of(space)),
        reserved_(products_.reserve()),
        by_library_(!ordered && !L::ordered && std::derived_from<typename L::Product, gemm::Automatic>) {}

  void queue_local() const {
    const std::size_t rows = layer_.x.values.rows;
    apply(products_.main(), layer_.x, {{rows, 1, 1, greater<std::size_t>(rows, 1)}, 0});
  }

  template <bool Scatters>
  void queue_sum(State& state) const {
    const std::size_t rows = layer_.x.values.rows;
    if (const ArgumentError wrong = layer_.check(Scatters ? share_of(rows, state.rank, state.size).count : rows))
      return queue_as_kernel<Space>(SumTileOp<Scatters, L>{layer_, {}, 0, 0, wrong}, state);
    // Strips of all the rows read the weight once.
    Tiler tiler{rows, layer_.columns(), Scatters ? state.size : 1};
    tiler.aim(std::clamp(round_up<std::size_t>(rows, tiler.owners) * tiler.columns / usual_tiles, least_device_tile,
                         most_sums),
              lesser(most_sums / 1024, least_device_tile / 8));
    tiler.keep_together(L::Finish::fan_in);
    const auto sums_of = [&](std::size_t tile) {
      return MatrixRef<float>{products_.template buffer<float>(tile % 2), tiler.rows_in(tile),
                              tiler.columns_of(tile).count};
    };
    const auto multiply = [&](Stream stream, std::size_t tile) {
      const MatrixRef<float> sums = sums_of(tile);
      const auto w = layer_.w.part(tiler.columns_of(tile));
      const bool whole = sums.rows == rows;
      for (std::size_t owner = 0, place = 0; place < sums.rows; ++owner) {
        const Share band = whole ? Share{0, rows} : tiler.rows_of(tile, static_cast<int>(owner));
        products_.multiply(space_, stream, by_library_, layer_.x.part(band), w,
                           sums.block(place, 0, band.count, sums.columns));
        place += band.count;
      }
    };
    multiply(products_.main(), 0);
    for (std::size_t tile = 0; tile < tiler.tiles(); ++tile) {
      const SumTileOp<Scatters, L> sum{layer_,
                                       rows_in(sums_of(tile).as_const()),
                                       tile / tiler.strips() * tiler.height,
                                       tiler.columns_of(tile).first,
                                       {}};
      side_by_side(state, sum, tile + 1 < tiler.tiles(), [&] { multiply(products_.side(), tile + 1); });
    }
  }

  void queue_gather(State& state) const {
    using X = typename L::X;
    // Tensor cores need aligned rows.
    const std::size_t rows = layer_.finish.y.rows, pitch = round_up(layer_.pitch(), 16 / sizeof(X));
    ArgumentError wrong = check_gathering(layer_, state.rank, state.size);
    Tiler tiler{rows, 1, state.size};
    if (!wrong)
      wrong = fit_bands(tiler, pitch * sizeof(X), Products::buffer_bytes,
                        std::clamp<std::size_t>(rows * pitch / least_device_tile, 1, usual_tiles));
    // The kernel would refuse such rows, and no product may follow a refusal.
    Tiler in_kernel = tiler;
    if (!wrong) wrong = fit_bands(in_kernel, pitch * sizeof(X), most_gathered_bytes(team_workspace_bytes), 1);
    if (wrong) return queue_as_kernel<Space>(GatherTileOp<L>{layer_, {}, 0, wrong}, state);
    const auto gathered = [&](std::size_t tile) {
      return MatrixRef<X>{products_.template buffer<X>(tile % 2), tiler.rows_in(tile), pitch};
    };
    const auto multiply = [&](Stream stream, std::size_t tile) {
      const auto input = layer_.unpack(gathered(tile).data, gathered(tile).rows, pitch);
      if (layer_.kept_parts > 0)
        launch_range(space_, "kohort::keep", input.values.rows, KeepRows<L>{layer_, input, {tiler, tile}}, stream);
      apply(stream, input, {tiler, tile});
    };
    for (std::size_t tile = 0; tile < tiler.tiles(); ++tile)
      side_by_side(state, GatherTileOp<L>{layer_, gathered(tile), tile * tiler.height, {}}, tile > 0,
                   [&] { multiply(products_.side(), tile - 1); });
    multiply(products_.main(), tiler.tiles() - 1);
  }

 private:
  using Products = DeviceProducts<Space>;
  using Stream = StreamOf<Space>;
  using Finish = typename L::Finish;
  static constexpr std::size_t usual_tiles = 4, most_sums = Products::buffer_bytes / sizeof(float);
  static_assert(sizeof(L) < kernel_argument_bytes / 2,
                "kohort: an epilogue's function for a GPU must be under 1 KiB; keep its tables in Views");

  /// The collective is queued first, so that its few teams find room.
  template <class FusedOp, std::invocable Product>
  void side_by_side(State& state, const FusedOp& collective, bool multiplies, const Product& product) const {
    if (multiplies) products_.order(products_.main(), products_.side());
    queue_as_kernel<Space>(collective, state);
    if (!multiplies) return;
    product();
    products_.order(products_.side(), products_.main());
  }

  /// Multiplies the rows of a tile, and finishes them.
  void apply(Stream stream, const typename L::In& input, const TileRows& rows) const {
    const Finish& finish = layer_.finish;
    const bool direct = finish.takes_products() && input.values.rows == finish.y.rows;
    Tiler pieces{input.values.rows, layer_.columns(), 1};
    pieces.aim(direct ? pieces.rows * pieces.columns + 1 : most_sums, direct ? pieces.rows : most_sums / 1024);
    pieces.keep_together(Finish::fan_in);
    for (std::size_t piece = 0; piece < pieces.tiles(); ++piece) {
      const Share some = pieces.rows_of(piece, 0), columns = pieces.columns_of(piece);
      MatrixRef<float> sums{products_.template buffer<float>(2), some.count, columns.count};
      if constexpr (std::same_as<decltype(finish.y), RowsRef<float>>)
        if (direct) sums = finish.y.matrix().block(some.first, columns.first, some.count, columns.count);
      products_.multiply(space_, stream, by_library_, input.part(some), layer_.w.part(columns), sums);
      if (finish.is_stored(sums.as_const(), some.first, columns.first)) continue;
      const StoreRuns<Finish> store{finish, rows, sums.as_const(), some, columns.first};
      launch_range(space_, "kohort::epilogue", sums.rows * store.runs(), store, stream);
    }
    if constexpr (Finish::ends_rows)
      launch_range(space_, "kohort::end_rows", pieces.rows, EndRows<Finish>{finish, rows}, stream);
  }

  const Space& space_;
  const L& layer_;
  const Products& products_;
  std::unique_lock<std::mutex> reserved_;
  bool by_library_;
};

template <GpuSpace Space, class L>
DeviceLayer<Space, L> device_layer(State& state, const L& layer) {
  return {static_cast<const InstanceOf<Space>*>(state.instance.get())->running(), layer,
          state.host->settings.conditions.ordered};
}

}  // namespace kohort::detail
