#pragma once

// The tensor-parallel forms of a linear layer, on the tile pipeline.

#include <kohort/fused/epilogue.hpp>
#include <kohort/fused/product.hpp>
#include <kohort/fused/tiled.hpp>

namespace kohort::detail {

template <class In, class W, class Finish, class Op, class Product, class P>
struct Layer {
  using X = typename In::Element;

  In x;
  W w;
  Finish finish;
  MatrixRef<X> kept;
  MatrixRef<float> kept_scales;
  ArgumentError refusal;
  Op op;
  Product product;
  P policy;

  /// With `Scatters`, each rank gets its share of the rows.
  template <bool Scatters>
  KOKKOS_FUNCTION void reduce(CallContext& context, OpCode op_code) const {
    const std::size_t rows = x.values.rows;
    context.label(op_code, rows, columns(), finish.norms);
    if (!context.accept(check(Scatters ? share_of(rows, context.rank(), context.size()).count : rows))) return;
    std::size_t depth = 0;
    if (rows * columns() * sizeof(float) * context.part().count > usual_tile_bytes && !agree_on_depth(context, depth))
      return;
    sum_products<Scatters>(context, x, 0, depth, {});
  }

  KOKKOS_FUNCTION void gather(CallContext& context) const {
    const std::size_t rows = finish.y.rows;
    context.label(OpCode::all_gather_linear, rows, x.values.columns);
    const Share mine = share_of(rows, context.rank(), context.size());
    ArgumentError wrong = expect_shape(Role::input, x.values, mine.count, x.values.columns);
    if (!wrong) wrong = check(rows);
    Tiler tiler{rows, pitch(), context.size(), 1, greater<std::size_t>(pitch(), 1)};
    if (!wrong) wrong = fit(context, tiler, tiler.width * sizeof(X), context.part().count);
    if (!context.accept(wrong)) return;

    const std::size_t area = most_summed_bytes(context) / sizeof(float);
    const Multiplier<In, W, Product> multiply(context, product, area);
    float* const sums = context.take<float>(area);
    // Own rows make a pass of their own over the weight, which only a slow link is worth.
    const bool own_first = context.networked() && tiler.height >= 32;
    all_gather_tiles<X>(
        context, tiler, own_first,
        [&](const Tile<X>& tile) { pack(context.threads(), {tile.row - mine.first, tile.rows}, tile.data); },
        [&](const Tile<const X>& tile) {
          const In gathered = unpack(context.threads(), tile.data, {tile.row, tile.rows});
          // Between hosts, smaller pieces leave less time between polls.
          Tiler pieces{tile.rows, columns(), 1};
          const bool direct = !In::coded && finish.takes_products();
          pieces.aim(direct && !(context.networked() && tile.progress) ? tile.rows * columns() + 1 : area,
                     direct ? tile.rows : 512);
          for (std::size_t piece = 0; piece < pieces.tiles(); ++piece) {
            const Tile<float> part = tile_at(sums, pieces.rows_of(piece, 0), pieces.columns_of(piece), {});
            MatrixRef<float> out = part;
            if constexpr (std::same_as<decltype(finish.y), MatrixRef<float>>)
              if (direct) out = finish.y.block(tile.row + part.row, part.column, part.rows, part.columns);
            multiply(gathered.part({part.row, part.rows}), w.part({part.column, part.columns}), out, tile.progress);
            finish(context.threads(), out.as_const(), tile.row + part.row, part.column);
          }
        },
        policy);
  }

  /// Round t gathers band t of each scattered share, which is then a whole `reduce<true>` of its own.
  KOKKOS_FUNCTION void gather_and_scatter(CallContext& gathering, CallContext& scattering) const {
    constexpr OpCode op_code = OpCode::all_gather_linear_reduce_scatter;
    const std::size_t each = x.values.rows;
    const std::size_t rows = each * gathering.size();
    gathering.label(op_code, rows, x.values.columns, scattering.size());
    scattering.label(op_code, rows, columns(), finish.norms);
    ArgumentError wrong = check(share_of(rows, scattering.rank(), scattering.size()).count);
    std::size_t depth = 0;
    if (!wrong && !agree_on_depth(scattering, depth)) return;
    Tiler tiler{rows, 1, scattering.size()};
    if (!wrong) wrong = fit(gathering, tiler, pitch(depth) * sizeof(X), gathering.part().count);
    if (wrong) return refuse_on_both(gathering, scattering, wrong);

    const std::size_t room = tiler.height * tiler.owners * pitch();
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
    const auto rows_in = [&](Round round) {
      std::size_t total = 0;
      for (int owner = 0; owner < tiler.owners; ++owner) total += tiler.rows_of(round.index, owner).count;
      return total;
    };
    scattering.work_alone();
    pipeline(
        gathering, tiler.tiles(), 1,
        [&](Round round, Progress) {
          for_stretches(round, gathering.rank(), [&](Share own, std::size_t place) {
            pack(gathering.threads(), own, buffers[round.buffer] + place * pitch());
          });
        },
        [&](Round round, const auto& caller) {
          for (int source = 0; gathering.threads().leads() && source < gathering.size(); ++source) {
            counts[source] = 0;
            for_stretches(round, source,
                          [&](Share stretch, std::size_t) { counts[source] += stretch.count * pitch(); });
          }
          return all_gather_v(caller, flat(buffers[round.buffer], rows_in(round) * pitch()),
                              flat(counts, gathering.size()), policy);
        },
        [&](Round round, Progress progress) {
          const std::size_t mark = scattering.mark();
          if (scattering.status())
            sum_products<true>(scattering, unpack(gathering.threads(), buffers[round.buffer], {0, rows_in(round)}),
                               round.index * tiler.height, depth, progress);
          scattering.give_back(mark);
        });
  }

 private:
  [[nodiscard]] KOHORT_INLINE std::size_t columns() const { return w.values.columns; }

  /// `rows` are those of this rank's result.
  [[nodiscard]] KOHORT_OUTLINE ArgumentError check(std::size_t rows) const {
    if (const ArgumentError wrong = w.check(x.values.columns)) return wrong;
    if (x.refusal) return x.refusal;
    if (const ArgumentError wrong = finish.check(rows, columns())) return wrong;
    if (refusal) return refusal;
    const bool spoiled = finish.spoils(x.values) || finish.spoils(x.scale.table) || finish.spoils(w.values) ||
                         finish.spoils(w.scale.table) || finish.spoils(w.offset.table) || finish.spoils(kept) ||
                         finish.spoils(kept_scales) || share_memory(kept, w.values) || share_memory(kept, x.values);
    return spoiled ? ArgumentError{Cause::overlap} : ArgumentError{};
  }

  /// Ranks must cut the same tiles, and their K may differ.
  KOKKOS_FUNCTION bool agree_on_depth(CallContext& context, std::size_t& depth) const {
    const auto shared = flat(context.take<std::size_t>(1), 1);
    if (context.threads().leads()) *shared.data = x.values.columns;
    const Policy<topology::Flat, algorithm::Bruck, EngineOf<P>> few_steps;
    const auto nothing = [](Progress) {};
    if (!all_reduce(Meanwhile<CallContext, decltype(nothing)>{context, nothing}, shared, Extreme<false>{}, few_steps))
      return false;
    depth = *shared.data;
    return true;
  }

  /// `top` is the row of this rank's result at which these products begin.
  template <bool Scatters>
  KOKKOS_FUNCTION void sum_products(CallContext& context, const In& input, std::size_t top, std::size_t depth,
                                    Progress outer) const {
    // Each tile copies its operands again. That costs the same share of any product, while what a small tile saves
    // in the cache, or on the wire at the end, is a share that shrinks with K.
    const std::size_t usual = usual_tile_bytes / sizeof(float);
    std::size_t area = greater(usual, context.networked() ? 320 * depth : 1024 * depth);
    area = lesser(area, most_summed_bytes(context) / sizeof(float));
    Tiler tiler{input.values.rows, columns(), Scatters ? context.size() : 1};
    const auto teams = static_cast<std::size_t>(context.part().count);
    area = lesser(area, greater<std::size_t>(
                            divide_up(round_up<std::size_t>(tiler.rows, tiler.owners) * tiler.columns, teams), 4096));
    tiler.aim(area, lesser<std::size_t>(greater<std::size_t>(depth / 2, 32),
                                        finish.norms ? divide_up(tiler.rows, teams) : 1024));

    if (context.networked() && teams == 1) tiler.taper();

    const Multiplier<In, W, Product> multiply(context, product, tiler.area());
    const std::size_t first = Scatters ? share_of(tiler.rows, context.rank(), context.size()).first : 0;
    const auto produce = [&](const Tile<float>& tile) {
      const auto both = [&] {
        tile.progress();
        outer();
      };
      multiply(input.part({tile.row, tile.rows}), w.part({tile.column, tile.columns}), tile,
               tile.progress || outer ? Progress::of(both) : Progress());
    };
    const auto consume = [&](const Tile<const float>& tile) {
      finish(context.threads(), tile, top + tile.row - first, tile.column);
    };
    if constexpr (Scatters) reduce_scatter_tiles<float>(context, tiler, finish.norms, produce, consume, op, policy);
    else all_reduce_tiles<float>(context, tiler, finish.norms, produce, consume, op, policy);
  }

  /// Gives a tiler the tallest bands of whole rows that fit.
  KOKKOS_FUNCTION static ArgumentError fit(const CallContext& context, Tiler& tiler, std::size_t row_bytes,
                                           std::size_t teams) {
    const std::size_t least = greater<std::size_t>(row_bytes, 1) * tiler.owners;
    if (least > most_gathered_bytes(context)) return {Cause::bad_tile, most_gathered_bytes(context), least};
    const std::size_t each = divide_up(share_of(tiler.rows, 0, tiler.owners).count, teams);
    tiler.height = Tiler::evenly(greater<std::size_t>(each, 1), most_gathered_bytes(context) / least);
    return {};
  }

  KOKKOS_FUNCTION static void refuse_on_both(CallContext& first, CallContext& other, const ArgumentError& wrong) {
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

  /// A row of int8 travels with its scale behind it. One of nothing still travels, so that its product is made.
  [[nodiscard]] KOHORT_INLINE static std::size_t pitch(std::size_t depth) {
    return In::coded ? round_up(depth, sizeof(float)) + sizeof(float) : greater<std::size_t>(depth, 1);
  }
  [[nodiscard]] KOHORT_INLINE std::size_t pitch() const { return pitch(x.values.columns); }

  KOKKOS_FUNCTION void pack(const ThreadGroup& threads, Share rows, X* to) const {
    const In own = x.part(rows);
    copy_matrix(threads, own.values, MatrixRef<X>{to, rows.count, own.values.columns, pitch(), 1});
    if constexpr (In::coded)
      for (const std::size_t i : threads.spread(rows.count))
        reinterpret_cast<float*>(to + (i + 1) * pitch())[-1] = own.scale.at(0, i);
  }

  /// It also keeps the rows, if that was asked for.
  KOKKOS_FUNCTION In unpack(const ThreadGroup& threads, const X* from, Share rows) const {
    In input{{from, rows.count, x.values.columns, pitch(), 1}};
    if constexpr (In::coded) {
      input.scale.table = {reinterpret_cast<const float*>(from + pitch()) - 1, 1, rows.count, 0,
                           pitch() / sizeof(float)};
      if (kept_scales.data != nullptr)
        copy_matrix(threads, input.scale.table, kept_scales.block(0, rows.first, 1, rows.count));
    }
    if (kept.data != nullptr) copy_matrix(threads, input.values, kept.block(rows.first, 0, rows.count, kept.columns));
    return input;
  }
};

}  // namespace kohort::detail
