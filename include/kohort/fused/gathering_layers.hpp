#pragma once

// The layers that gather their input.

#include <kohort/fused/summing_layers.hpp>

namespace kohort::detail {

template <class L>
KOKKOS_FUNCTION ArgumentError check_gathering(const L& layer, int rank, int ranks) {
  const std::size_t rows = layer.finish.y.rows;
  const ArgumentError wrong =
      expect_rows(Role::input, layer.x.values, share_of(rows, rank, ranks).count, layer.x.values.columns);
  return wrong ? wrong : layer.check(rows);
}

template <class L>
KOKKOS_FUNCTION void gather_and_multiply(CallContext& context, const L& layer) {
  using X = typename L::X;
  const std::size_t rows = layer.finish.y.rows, pitch = layer.pitch();
  context.label(OpCode::all_gather_linear, rows, layer.x.values.columns);
  const Share mine = share_of(rows, context.rank(), context.size());
  ArgumentError wrong = check_gathering(layer, context.rank(), context.size());
  Tiler tiler{rows, pitch, context.size(), 1, pitch};
  if (!wrong) wrong = fit_bands(tiler, pitch * sizeof(X), most_gathered_bytes(context), context.part().count);
  if (!context.accept(wrong)) return;

  const std::size_t area = most_summed_bytes(context) / sizeof(float);
  const auto multiply = layer.multiplier(context, area);
  float* const sums = context.take<float>(area);
  // Own rows make a pass of their own over the weight, which only a slow link is worth.
  const bool own_first = context.networked() && tiler.height >= 32;
  all_gather_tiles<X>(
      context, tiler, own_first,
      [&](const Tile<X>& tile) { layer.pack(context.threads(), {tile.row - mine.first, tile.rows}, tile.data, pitch); },
      [&](const Tile<const X>& tile) {
        const auto gathered = layer.unpack(tile.data, tile.rows, pitch);
        layer.keep(context.threads(), gathered, tile.row);
        layer.apply(multiply, gathered, tile.row, {0, layer.columns()}, sums, area, tile.progress);
      },
      layer.policy);
}

KOKKOS_INLINE_FUNCTION void refuse_on_both(CallContext& first, CallContext& other, const ArgumentError& wrong) {
#if KOHORT_DEVICE_PASS
  static_cast<void>(first.accept(wrong));
#else
  try {
    static_cast<void>(first.accept(wrong));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the other throws the same
  }
#endif
  static_cast<void>(other.accept(wrong));
}

/// Round t gathers band t of each scattered share, which is then a whole `linear_reduce_scatter` of its own.
template <class L>
KOKKOS_FUNCTION void gather_and_scatter(CallContext& gathering, CallContext& scattering, const L& layer) {
  using X = typename L::X;
  constexpr OpCode op_code = OpCode::all_gather_linear_reduce_scatter;
  const std::size_t each = layer.x.values.rows, pitch = layer.pitch();
  const std::size_t rows = each * gathering.size();
  gathering.label(op_code, rows, layer.x.values.columns, scattering.size());
  scattering.label(op_code, rows, layer.columns(), L::Finish::ends_rows, L::Finish::fan_in);
  ArgumentError wrong = layer.check(share_of(rows, scattering.rank(), scattering.size()).count);
  std::size_t depth = layer.x.values.columns;
  if (!wrong && !agree_on_depth<typename L::Engine>(scattering, depth)) return;
  Tiler tiler{rows, 1, scattering.size()};
  if (!wrong)
    wrong = fit_bands(tiler, L::pitch(depth) * sizeof(X), most_gathered_bytes(gathering), gathering.part().count);
  if (wrong) return refuse_on_both(gathering, scattering, wrong);

  const std::size_t room = tiler.height * tiler.owners * pitch;
  X* const buffers[] = {gathering.take<X>(room), gathering.take<X>(room)};
  auto* const counts = gathering.take<std::size_t>(gathering.size());
  // Visits the stretches of a round's rows that come from one rank, with their places among the round's.
  const auto for_stretches = [&](Round round, int source, const auto& visit) {
    for (std::size_t owner = 0, place = 0; owner < static_cast<std::size_t>(tiler.owners); ++owner) {
      const Share band = tiler.rows_of(round.index, static_cast<int>(owner));
      const std::size_t first = greater(band.first, source * each);
      const std::size_t end = lesser(band.first + band.count, (source + 1) * each);
      if (first < end) visit(Share{first - source * each, end - first}, place + first - band.first);
      place += band.count;
    }
  };
  scattering.work_alone();
  pipeline(
      gathering, tiler.tiles(), 1,
      [&](Round round, Progress) {
        for_stretches(round, gathering.rank(), [&](Share own, std::size_t place) {
          layer.pack(gathering.threads(), own, buffers[round.buffer] + place * pitch, pitch);
        });
      },
      [&](Round round, const auto& caller) {
        for (int source = 0; gathering.threads().leads() && source < gathering.size(); ++source) {
          counts[source] = 0;
          for_stretches(round, source, [&](Share stretch, std::size_t) { counts[source] += stretch.count * pitch; });
        }
        return all_gather_v(caller, flat(buffers[round.buffer], tiler.rows_in(round.index) * pitch),
                            flat(counts, gathering.size()), layer.policy);
      },
      [&](Round round, Progress progress) {
        const std::size_t mark = scattering.mark();
        if (scattering.status())
          sum_products<true>(scattering, layer, layer.unpack(buffers[round.buffer], tiler.rows_in(round.index), pitch),
                             round.index * tiler.height, depth, progress);
        scattering.give_back(mark);
      });
}

}  // namespace kohort::detail
