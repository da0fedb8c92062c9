#pragma once

// The layers with an all-to-all, which turns a share of the rows into a share of the columns, or back.

#include <kohort/fused/layer.hpp>
#include <kohort/fused/row_exchange.hpp>

namespace kohort::detail {

/// Enough rounds to overlap, while each still has the rows that a product needs to be quick.
KOHORT_INLINE std::size_t exchange_rounds(const CallContext& context, std::size_t rows) {
  const std::size_t wanted = context.networked() ? lesser<std::size_t>(rows / context.size() / 96, 8) : 1;
  return greater<std::size_t>(wanted, context.part().count);
}

/// This rank's rows by all the columns, and then all rows of this rank's columns.
template <class L>
KOKKOS_FUNCTION void multiply_and_exchange(CallContext& context, const L& layer) {
  constexpr std::size_t fan_in = L::Finish::fan_in;
  const int rank = context.rank(), ranks = context.size();
  const std::size_t rows = layer.finish.y.rows;
  context.label(OpCode::linear_all_to_all, rows, layer.columns(), fan_in);
  const auto columns_of = [&](std::size_t owner) {
    const Share results = share_of(layer.columns() / fan_in, static_cast<int>(owner), ranks);
    return Share{results.first * fan_in, results.count * fan_in};
  };
  const std::size_t width = columns_of(rank).count, widest = columns_of(0).count;
  const Share mine = share_of(rows, rank, ranks);
  ArgumentError wrong = expect_rows(Role::input, layer.x.values, mine.count, layer.x.values.columns);
  if (!wrong && layer.columns() % fan_in != 0) wrong = {Cause::odd_width, layer.columns()};
  if (!wrong) wrong = layer.check(rows, width, layer.x.values.columns);
  Tiler tiler{rows, 1, ranks};
  if (!wrong)
    wrong = fit_bands(tiler, widest * sizeof(float), most_summed_bytes(context), exchange_rounds(context, rows));
  if (!context.accept(wrong)) return;

  const std::size_t area = tiler.height * widest;
  const RowExchange<float> exchange(context, area * ranks, area * ranks);
  const auto multiply = layer.multiplier(context, area);
  const auto band = [&](Round round, std::size_t owner) { return tiler.rows_of(round.index, static_cast<int>(owner)); };
  pipeline(
      context, tiler.tiles(), 1,
      [&](Round round, Progress progress) {
        const Share own = band(round, rank);
        for (int to = 0; to < ranks; ++to) {
          const Share columns = columns_of(to);
          multiply(layer.x.part({own.first - mine.first, own.count}), layer.w.part(columns),
                   {exchange.sent[round.buffer] + own.count * columns.first, own.count, columns.count}, progress);
        }
      },
      [&](Round round, const auto& caller) {
        return exchange.move(
            caller, round, [&](std::size_t to) { return band(round, rank).count * columns_of(to).count; },
            [&](std::size_t from) { return band(round, from).count * width; }, layer.policy);
      },
      [&](Round round, Progress) {
        const float* sums = exchange.received[round.buffer];
        for (int from = 0; from < ranks; ++from) {
          const Share theirs = band(round, from);
          layer.finish(multiply.workers, {sums, theirs.count, width}, theirs.first, 0);
          sums += theirs.count * width;
        }
      });
}

/// All rows of this rank's share of K, and then this rank's rows of all of K, by the weight.
template <class L>
KOKKOS_FUNCTION void exchange_and_multiply(CallContext& context, const L& layer) {
  using X = typename L::X;
  const int rank = context.rank(), ranks = context.size();
  const std::size_t rows = layer.x.values.rows, depth = layer.w.depth();
  context.label(OpCode::all_to_all_linear, rows, depth);
  const auto part_of = [&](std::size_t owner) { return share_of(depth, static_cast<int>(owner), ranks); };
  const std::size_t width = part_of(rank).count, widest = part_of(0).count;
  const Share mine = share_of(rows, rank, ranks);
  ArgumentError wrong = expect_rows(Role::input, layer.x.values, rows, width);
  if (!wrong) wrong = layer.check(mine.count, layer.columns(), depth);
  Tiler tiler{rows, 1, ranks};
  if (!wrong) wrong = fit_bands(tiler, widest * sizeof(X), most_summed_bytes(context), exchange_rounds(context, rows));
  if (!context.accept(wrong)) return;

  const std::size_t room = tiler.height * widest * ranks, area = most_summed_bytes(context) / sizeof(float);
  const RowExchange<X> exchange(context, room, room);
  X* const joined = context.take<X>(room);
  float* const sums = context.take<float>(area);
  const auto multiply = layer.multiplier(context, area);
  const auto band = [&](Round round, std::size_t owner) { return tiler.rows_of(round.index, static_cast<int>(owner)); };
  pipeline(
      context, tiler.tiles(), 1,
      [&](Round round, Progress) {
        X* wire = exchange.sent[round.buffer];
        for (int to = 0; to < ranks; wire += band(round, to++).count * width)
          layer.pack(context.threads(), band(round, to), wire, width);
      },
      [&](Round round, const auto& caller) {
        return exchange.move(
            caller, round, [&](std::size_t to) { return band(round, to).count * width; },
            [&](std::size_t from) { return band(round, rank).count * part_of(from).count; }, layer.policy);
      },
      [&](Round round, Progress progress) {
        const Share own = band(round, rank);
        for (int from = 0; from < ranks; ++from) {
          const Share part = part_of(from);
          copy_matrix(context.threads(),
                      MatrixRef<X>{exchange.received[round.buffer] + own.count * part.first, own.count, part.count},
                      MatrixRef<X>{joined + part.first, own.count, part.count, depth, 1});
        }
        context.threads().sync();
        layer.apply(multiply, {{joined, own.count, depth, depth}}, own.first - mine.first, {0, layer.columns()}, sums,
                    area, progress);
      });
}

}  // namespace kohort::detail
