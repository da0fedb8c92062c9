#pragma once

// Returns the experts' rows to their tokens.

#include <kohort/fused/dispatch.hpp>

namespace kohort::detail {

/// A round serves a range of every rank's tokens. All the rows of a token thus arrive together, and are added in the
/// order of its experts with one rounding.
template <class T, class Weights, class Out, class P>
struct CombineOp {
  using Engine = EngineOf<P>;
  static constexpr OpCode op_code = OpCode::combine;

  Routes routes;
  MatrixRef<const T> rows;
  MatrixRef<const Weights> weights;
  MatrixRef<Out> out;
  P policy;

  KOKKOS_FUNCTION void operator()(CallContext& context) const {
    const std::size_t rank = context.rank();
    const std::size_t width = rows.columns;
    context.label(op_code, routes.experts, routes.top_k, width);
    if (!context.accept(check(context))) return;
    std::size_t most = 1;
    for (std::size_t from = 0; from < routes.ranks; ++from) most = greater(most, routes.report(from)[Routes::tokens]);
    const std::size_t band =
        lesser(rows_in_round(context, token_bytes()), divide_up<std::size_t>(most, context.part().count));
    const RowExchange<T> exchange(context, band * routes.top_k * width * routes.ranks, band * routes.top_k * width);
    auto* const shifts = context.take<std::size_t>(routes.experts);

    // The stretch of an ascending list of pairs that belongs to a round.
    const auto in_round = [&](Round round, const std::size_t* pairs, std::size_t first, std::size_t count) {
      const std::size_t begin = count_below(pairs + first, count, round.index * band * routes.top_k);
      return Share{first + begin, count_below(pairs + first, count, (round.index + 1) * band * routes.top_k) - begin};
    };
    const Share local = routes.experts_of(rank);
    const auto owed = [&](Round round, std::size_t to, std::size_t e) {
      return in_round(round, routes.origins(), routes.first_row(to, e), routes.count(to, local.first + e));
    };
    const auto awaited = [&](Round round, std::size_t expert) {
      return in_round(round, routes.sorted(), routes.first_pairs()[expert], routes.count(rank, expert));
    };
    pipeline(
        context, divide_up(most, band), 1,
        [&](Round round, Progress progress) {
          T* wire = exchange.sent[round.buffer];
          for (std::size_t to = 0; to < routes.ranks; ++to, progress())
            for (std::size_t e = 0; e < local.count; ++e) {
              const Share part = owed(round, to, e);
              copy_matrix(context.threads(), rows.block(part.first, 0, part.count, width),
                          MatrixRef<T>{wire, part.count, width, width, 1});
              wire += part.count * width;
            }
        },
        [&](Round round, const auto& caller) {
          const auto to = [&](std::size_t peer) {
            std::size_t count = 0;
            for (std::size_t e = 0; e < local.count; ++e) count += owed(round, peer, e).count;
            return count * width;
          };
          const auto from = [&](std::size_t peer) {
            std::size_t count = 0;
            for (std::size_t e = 0; e < routes.experts_of(peer).count; ++e)
              count += awaited(round, routes.experts_of(peer).first + e).count;
            return count * width;
          };
          return exchange.move(caller, round, to, from, policy);
        },
        [&](Round round, Progress) {
          // Rows have arrived by expert. Take a pair's expert's shift from its place, and that is its row.
          for (std::size_t expert = 0, row = 0; context.threads().leads() && expert < routes.experts; ++expert) {
            const Share part = awaited(round, expert);
            shifts[expert] = part.first - row;
            row += part.count;
          }
          context.threads().sync();
          const std::size_t first = lesser(out.rows, round.index * band);
          for (const std::size_t i : context.threads().spread(lesser(band, out.rows - first)))
            add_up(first + i, exchange.received[round.buffer], shifts);
        });
  }

 private:
  [[nodiscard]] KOHORT_INLINE std::size_t token_bytes() const { return routes.top_k * rows.columns * sizeof(T); }

  KOKKOS_FUNCTION static std::size_t count_below(const std::size_t* ascending, std::size_t count, std::size_t limit) {
    std::size_t low = 0;
    while (low < count) {
      const std::size_t middle = low + (count - low) / 2;
      if (ascending[middle] < limit) low = middle + 1;
      else count = middle;
    }
    return low;
  }

  [[nodiscard]] KOKKOS_FUNCTION ArgumentError check(const CallContext& context) const {
    if (routes.valid() == 0 || routes.ranks != static_cast<std::size_t>(context.size())) return {Cause::bad_routing};
    const std::size_t tokens = routes.report(context.rank())[Routes::tokens];
    const std::size_t received = routes.starts()[routes.experts_of(context.rank()).count];
    if (rows.rows < received) return expect_shape(Role::input, Shape::of(rows), Shape{2, {received, rows.columns}});
    if (const ArgumentError wrong = expect_shape(Role::token_weights, weights, tokens, routes.top_k)) return wrong;
    if (const ArgumentError wrong = expect_shape(Role::output, out, tokens, rows.columns)) return wrong;
    if (share_memory(out, rows) || share_memory(out, weights)) return {Cause::overlap};
    return rows_in_round(context, token_bytes()) == 0
               ? ArgumentError{Cause::bad_tile, most_summed_bytes(context), token_bytes() * context.size()}
               : ArgumentError{};
  }

  KOHORT_OUTLINE void add_up(std::size_t token, const T* arrived, const std::size_t* shifts) const {
    constexpr std::size_t run = 256;
    Memory result;
    describe(result, out.block(token, 0, 1, out.columns));
    with_best_vectors([&](auto vectors) KOHORT_INLINED {
      using Isa = decltype(vectors);
      for (std::size_t j = 0; j < out.columns; j += run) {
        const std::size_t n = lesser(run, out.columns - j);
        float sum[run] = {};
        float values[run] = {};
        for (std::size_t k = 0; k < routes.top_k; ++k) {
          const std::size_t place = routes.places()[token * routes.top_k + k];
          if (place == Routes::padding) continue;
          const std::size_t expert = count_below(routes.first_pairs() + 1, routes.experts, place + 1);
          const T* const from = arrived + (place - shifts[expert]) * out.columns + j;
          if (n == run) to_floats<Isa>(values, from, run);
          else to_floats<Isa>(values, from, n);
          const float weight = weights(token, k);
          transform_floats<Isa, run>(
              sum, [=](const auto& total, const auto& x) KOHORT_INLINED { return total + x * weight; }, sum, values);
        }
        write_floats<Isa, Out>(result, j, n, sum);
      }
    });
  }
};

}  // namespace kohort::detail
