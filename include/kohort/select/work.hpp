#pragma once

// What each algorithm asks of its busiest rank, in closed form. docs/algorithms.md has the same table.

#include <kohort/algorithm/binomial_tree.hpp>
#include <kohort/algorithm/bruck.hpp>
#include <kohort/algorithm/direct.hpp>
#include <kohort/algorithm/double_binary_tree.hpp>
#include <kohort/algorithm/fan.hpp>
#include <kohort/algorithm/hypercube.hpp>
#include <kohort/algorithm/pairwise.hpp>
#include <kohort/algorithm/ring.hpp>
#include <kohort/algorithm/scatter_gather.hpp>

namespace kohort::detail {

struct Work {
  double steps = 0;
  double messages = 0;
  double bytes = 0;  ///< The larger of sent and received.
  double folded = 0;

  KOKKOS_FUNCTION constexpr Work operator+(const Work& w) const {
    return {steps + w.steps, messages + w.messages, bytes + w.bytes, folded + w.folded};
  }
};

/// A collective of `n` bytes a block on `p` ranks.
struct Problem {
  Collective collective;
  double n;
  double p;
  double log;  ///< ceil(log2 p)
  bool power_of_two;
  bool multicast;  ///< Sending one message to many costs no more than sending it to one.

  KOKKOS_FUNCTION static constexpr Problem of(const Query& query) {
    Problem problem{query.collective,
                    static_cast<double>(query.bytes),
                    static_cast<double>(query.ranks),
                    0,
                    (query.ranks & (query.ranks - 1)) == 0,
                    !query.networked};
    for (int reach = 1; reach < query.ranks; reach *= 2) problem.log += 1;
    return problem;
  }

  [[nodiscard]] KOKKOS_FUNCTION constexpr bool is(Collective c) const { return collective == c; }
  /// Another collective, on a p-th of the data.
  [[nodiscard]] KOKKOS_FUNCTION constexpr Problem share(Collective c) const {
    return {c, n / p, p, log, power_of_two, multicast};
  }
  [[nodiscard]] KOKKOS_FUNCTION constexpr Work moving(double steps, double messages, double bytes) const {
    return {steps, messages, bytes, form_of(collective).reduces ? bytes : 0};
  }
  /// An algorithm that moves each of the other ranks' blocks once, with one peer a step; twice for all-reduce.
  [[nodiscard]] KOKKOS_FUNCTION constexpr Work by_blocks(double steps) const {
    const double others = (p - 1) * n;
    return is(Collective::all_reduce) ? Work{2 * steps, 2 * steps, 2 * others / p, others / p}
                                      : moving(steps, steps, others);
  }
  /// A pipeline of `depth` hops in which a rank has `degree` neighbours downstream.
  [[nodiscard]] KOKKOS_FUNCTION constexpr Work streamed(double depth, double degree) const {
    const double segments = pipeline_segments(static_cast<std::size_t>(n / degree));
    const double steps = segments + depth - 1;
    return moving(steps, steps * degree, steps * n / segments);
  }
};

KOKKOS_INLINE_FUNCTION constexpr Work work(algorithm::OneShot, const Problem& x) {
  return x.moving(1, x.p - 1, x.is(Collective::broadcast) && x.multicast ? x.n : (x.p - 1) * x.n);
}

KOKKOS_INLINE_FUNCTION constexpr Work work(algorithm::TwoShot, const Problem& x) {
  const Collective first = x.is(Collective::broadcast) ? Collective::scatter : Collective::reduce_scatter;
  return work(algorithm::OneShot{}, x.share(first)) + work(algorithm::OneShot{}, x.share(Collective::all_gather));
}

KOKKOS_INLINE_FUNCTION constexpr Work work(algorithm::Ring, const Problem& x) {
  return form_of(x.collective).rooted ? x.streamed(x.p - 1, 1) : x.by_blocks(x.p - 1);
}

/// The model gives a rank one port, so the second direction only adds messages.
KOKKOS_INLINE_FUNCTION constexpr Work work(algorithm::BidirectionalRing, const Problem& x) {
  Work w = work(algorithm::Ring{}, x);
  w.messages *= 2;
  return w;
}

KOKKOS_INLINE_FUNCTION constexpr Work work(algorithm::RecursiveDoubling, const Problem& x) {
  const double extra = x.power_of_two ? 0 : 1;
  if (form_of(x.collective).out_blocks) return x.by_blocks(x.log + extra) + x.moving(0, 0, extra * x.p * x.n);
  const double steps = x.log + (x.is(Collective::all_reduce) ? extra : x.is(Collective::exclusive_scan) ? 1 : 0);
  return x.moving(steps, steps, steps * x.n);
}

KOKKOS_INLINE_FUNCTION constexpr Work work(algorithm::HalvingDoubling, const Problem& x) {
  if (x.power_of_two) return x.by_blocks(x.log);
  return x.by_blocks(x.log + 1) + x.moving(0, 0, x.is(Collective::all_reduce) ? 2 * x.n : x.p * x.n);
}

KOKKOS_INLINE_FUNCTION constexpr Work work(algorithm::Bruck, const Problem& x) {
  return x.is(Collective::all_to_all) ? x.moving(x.log, x.log, x.log * x.p / 2 * x.n) : x.by_blocks(x.log);
}

KOKKOS_INLINE_FUNCTION constexpr Work work(algorithm::Pairwise, const Problem& x) { return x.by_blocks(x.p); }

KOKKOS_INLINE_FUNCTION constexpr Work work(algorithm::BinomialTree, const Problem& x) {
  if (x.is(Collective::gather) || x.is(Collective::scatter)) return x.by_blocks(x.log);
  const Work pass = x.moving(x.log, x.log, x.log * x.n);
  return x.is(Collective::all_reduce) ? pass + pass : pass;
}

KOKKOS_INLINE_FUNCTION constexpr Work work(algorithm::DoubleBinaryTree, const Problem& x) {
  const Work pass = x.streamed(greater(x.log, 1.0), 2);
  return x.is(Collective::all_reduce) ? pass + pass : pass;
}

KOKKOS_INLINE_FUNCTION constexpr Work work(algorithm::ScatterGather<>, const Problem& x) {
  return x.share(x.is(Collective::reduce) ? Collective::reduce_scatter : Collective::scatter).by_blocks(x.log) +
         x.share(Collective::all_gather).by_blocks(x.log);
}

KOKKOS_INLINE_FUNCTION constexpr Work work(Fan, const Problem& x) {
  Work total;
  for (int members = static_cast<int>(x.p); members > 1; members = divide_up(members, int{Fan::radix})) {
    const double children = lesser(members, int{Fan::radix}) - 1;
    total = total + x.moving(1, children, x.is(Collective::broadcast) && x.multicast ? x.n : children * x.n);
  }
  return total;
}

}  // namespace kohort::detail
