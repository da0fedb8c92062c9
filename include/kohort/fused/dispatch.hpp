#pragma once

// Sends each token to the ranks of its experts.

#include <kohort/fused/group_quantizer.hpp>
#include <kohort/fused/routing.hpp>
#include <kohort/fused/row_exchange.hpp>
#include <kohort/fused/tiled.hpp>

namespace kohort::detail {

/// How many rows of `bytes`, for each rank, make a round. 0 if not even one fits.
KOKKOS_INLINE_FUNCTION std::size_t rows_in_round(const CallContext& context, std::size_t bytes) {
  const std::size_t least = greater<std::size_t>(bytes, 1) * context.size();
  return least > most_summed_bytes(context)
             ? 0
             : greater<std::size_t>((context.networked() ? most_summed_bytes(context) : 2 * usual_tile_bytes) / least,
                                    1);
}

/// The first half: all ranks learn every count, and refuse together if any token could not be delivered.
template <class I, class P>
struct RouteOp {
  using Engine = EngineOf<P>;
  static constexpr OpCode op_code = OpCode::dispatch;

  Routes routes;
  MatrixRef<const I> chosen;
  std::size_t room;
  std::size_t row_bytes;
  std::uint32_t row_format;
  ArgumentError refusal;
  P policy;

  KOKKOS_FUNCTION void operator()(CallContext& context) const {
    if (context.part().index != 0) return;
    context.label(op_code, routes.experts, routes.top_k, row_bytes, row_format);
    ArgumentError wrong = refusal;
    if (!wrong && routes.ranks != static_cast<std::size_t>(context.size())) wrong = {Cause::bad_routing};
    if (!wrong && rows_in_round(context, row_bytes) == 0)
      wrong = {Cause::bad_tile, most_summed_bytes(context), row_bytes * context.size()};
    if (context.threads().leads()) routes.valid() = 0;
    if (!context.accept(wrong)) return;
    if (context.threads().leads()) routes.sort(context.rank(), chosen, room);
    const auto nothing = [](Progress) {};
    const Policy<topology::Flat, algorithm::Bruck, Engine> few_steps;
    if (!all_gather(Meanwhile<CallContext, decltype(nothing)>{context, nothing},
                    flat(routes.report(0), routes.ranks * routes.report_size()), few_steps))
      return;
    if (context.accept(routes.verdict()) && context.threads().leads()) routes.place_rows(context.rank());
    context.threads().sync();
  }
};

/// The second half. A row on the wire is its pair's number, its scales if `X` is not `T`, and its values.
template <class T, class X, class S, class P>
struct DispatchOp {
  using Engine = EngineOf<P>;
  static constexpr OpCode op_code = OpCode::dispatch;
  static constexpr bool quantizes = !std::same_as<T, X>;
  static constexpr std::size_t alignment = 16;

  Routes routes;
  MatrixRef<const T> tokens;
  MatrixRef<X> received;
  MatrixRef<S> scales;
  P policy;

  [[nodiscard]] KOHORT_INLINE std::size_t values_at() const {
    return round_up(sizeof(std::size_t) + scales.columns * sizeof(S), +alignment);
  }
  [[nodiscard]] KOHORT_INLINE std::size_t pitch() const {
    return values_at() + round_up(tokens.columns * sizeof(X), +alignment);
  }

  KOKKOS_FUNCTION void operator()(CallContext& context) const {
    if (routes.valid() == 0) return;
    context.label(op_code, pitch());
    const std::size_t rank = context.rank();
    std::size_t most = 0;
    for (std::size_t pair = 0; pair < routes.ranks * routes.ranks; ++pair)
      most = greater(most, routes.rows_between(pair / routes.ranks, pair % routes.ranks));
    const std::size_t band = lesser(rows_in_round(context, pitch()),
                                    greater<std::size_t>(divide_up<std::size_t>(most, context.part().count), 1));
    const RowExchange<std::byte> exchange(context, band * routes.ranks * pitch(), band * routes.ranks * pitch());
    const auto rows = [&](Round round, std::size_t from, std::size_t to) {
      const std::size_t all = routes.rows_between(from, to);
      return lesser(band, all - lesser(all, round.index * band));
    };
    pipeline(
        context, divide_up(most, band), 1,
        [&](Round round, Progress progress) {
          std::byte* wire = exchange.sent[round.buffer];
          for (std::size_t to = 0; to < routes.ranks; ++to) {
            const std::size_t first = routes.first_pairs()[routes.experts_of(to).first] + round.index * band;
            const std::size_t count = rows(round, rank, to);
            for (const std::size_t i : context.threads().spread(count))
              pack(routes.sorted()[first + i], wire + i * pitch());
            wire += count * pitch();
            progress();
          }
        },
        [&](Round round, const auto& caller) {
          return exchange.move(
              caller, round, [&](std::size_t to) { return rows(round, rank, to) * pitch(); },
              [&](std::size_t from) { return rows(round, from, rank) * pitch(); }, policy);
        },
        [&](Round round, Progress) {
          std::byte* wire = exchange.received[round.buffer];
          for (std::size_t from = 0; from < routes.ranks; ++from) {
            const std::size_t count = rows(round, from, rank);
            for (const std::size_t i : context.threads().spread(count))
              unpack(wire + i * pitch(), row_of(rank, from, round.index * band + i));
            wire += count * pitch();
          }
        });
  }

 private:
  [[nodiscard]] KOHORT_INLINE MatrixRef<S> scales_in(std::byte* wire) const {
    return flat(reinterpret_cast<S*>(wire + sizeof(std::size_t)), scales.columns);
  }
  [[nodiscard]] KOHORT_INLINE MatrixRef<X> values_in(std::byte* wire) const {
    return flat(reinterpret_cast<X*>(wire + values_at()), tokens.columns);
  }

  /// Where the `index`-th row from a rank goes.
  [[nodiscard]] KOKKOS_FUNCTION std::size_t row_of(std::size_t rank, std::size_t from, std::size_t index) const {
    std::size_t e = 0;
    for (const std::size_t* counts = &routes.count(from, routes.experts_of(rank).first); index >= counts[e]; ++e)
      index -= counts[e];
    return routes.first_row(from, e) + index;
  }

  KOKKOS_FUNCTION void pack(std::size_t pair, std::byte* wire) const {
    write_unaligned(wire, pair);
    const MatrixRef<const T> token = tokens.block(pair / routes.top_k, 0, 1, tokens.columns);
    if constexpr (quantizes) {
      GroupQuantizer<X, S, T> groups;
      describe(groups.floats, token);
      describe(groups.codes, values_in(wire));
      describe(groups.scales, scales_in(wire));
      groups.quantize(0, scales.columns);
    } else {
      copy_matrix(ThreadGroup(), token, values_in(wire));
    }
  }

  KOKKOS_FUNCTION void unpack(std::byte* wire, std::size_t row) const {
    routes.origins()[row] = read_unaligned<std::size_t>(wire);
    copy_matrix(ThreadGroup(), values_in(wire), received.block(row, 0, 1, tokens.columns));
    if constexpr (quantizes) copy_matrix(ThreadGroup(), scales_in(wire), scales.block(row, 0, 1, scales.columns));
  }
};

}  // namespace kohort::detail
