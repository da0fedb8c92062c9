#pragma once

// The cache lines that all ranks of an algorithm send in all, in closed form. The checker counts the same from steps.

#include <kohort/select/work.hpp>

namespace kohort::detail {

/// The collectives that a composition runs level by level, and that have a count here.
KOHORT_INLINE constexpr bool has_levels(Collective c) {
  using C = Collective;
  return c == C::barrier || c == C::broadcast || c == C::reduce || c == C::all_reduce || c == C::all_gather ||
         c == C::reduce_scatter;
}

/// Of one message. It is not rounded, so that algorithms which move the same bytes tie.
KOKKOS_INLINE_FUNCTION constexpr double lines_in(double bytes) { return greater(bytes / cache_line, 1.0); }

/// A buffer passes along each edge of a tree; twice for all-reduce.
KOKKOS_INLINE_FUNCTION constexpr double tree_lines(const Problem& x, double bytes) {
  return (x.is(Collective::all_reduce) ? 2 : 1) * (x.p - 1) * lines_in(bytes);
}

/// Each block or share travels alone, from every rank to every other.
KOKKOS_INLINE_FUNCTION constexpr double pair_lines(const Problem& x, double bytes) {
  return x.p * tree_lines(x, x.is(Collective::all_reduce) ? bytes / x.p : bytes);
}

/// Each of `ranks` sends one block, then two, then four, until it has sent all but one.
KOKKOS_INLINE_FUNCTION constexpr double doubling_lines(double ranks, double block) {
  double each = 0;
  for (std::int64_t power = 1; static_cast<double>(power) < ranks; power *= 2)
    each += lines_in(lesser(static_cast<double>(power), ranks - static_cast<double>(power)) * block);
  return ranks * each;
}

KOKKOS_INLINE_FUNCTION constexpr double cube_dimensions(const Problem& x) { return x.power_of_two ? x.log : x.log - 1; }
KOKKOS_INLINE_FUNCTION constexpr double cube_corners(const Problem& x) {
  return static_cast<double>(std::int64_t{1} << static_cast<int>(cube_dimensions(x)));
}

/// The corners of a hypercube double or halve `whole`. Each other rank trades its block for the rest with a corner.
KOKKOS_INLINE_FUNCTION constexpr double cube_lines(const Problem& x, double whole, bool gathers) {
  const double corners = cube_corners(x);
  const double block = whole / x.p;
  return doubling_lines(corners, whole / corners) +
         (x.p - corners) * (lines_in(block) + lines_in(gathers ? whole - block : whole));
}

KOKKOS_INLINE_FUNCTION constexpr double lines(algorithm::OneShot, const Problem& x) {
  return (form_of(x.collective).rooted ? 1 : x.p) * (x.p - 1) * lines_in(x.n);
}

KOKKOS_INLINE_FUNCTION constexpr double lines(algorithm::TwoShot, const Problem& x) {
  return x.is(Collective::all_reduce) ? pair_lines(x, x.n) : (x.p + 1) * tree_lines(x, x.n / x.p);
}

KOKKOS_INLINE_FUNCTION constexpr double lines(algorithm::Ring, const Problem& x) {
  return form_of(x.collective).rooted ? tree_lines(x, x.n) : pair_lines(x, x.n);
}

KOKKOS_INLINE_FUNCTION constexpr double lines(algorithm::BidirectionalRing, const Problem& x) {
  return 2 * (form_of(x.collective).rooted ? tree_lines(x, x.n / 2) : pair_lines(x, x.n / 2));
}

KOKKOS_INLINE_FUNCTION constexpr double lines(algorithm::RecursiveDoubling, const Problem& x) {
  if (!x.is(Collective::all_reduce)) return cube_lines(x, x.p * x.n, true);
  return (cube_corners(x) * cube_dimensions(x) + 2 * (x.p - cube_corners(x))) * lines_in(x.n);
}

KOKKOS_INLINE_FUNCTION constexpr double lines(algorithm::HalvingDoubling, const Problem& x) {
  if (x.is(Collective::all_reduce)) return cube_lines(x, x.n, false) + cube_lines(x, x.n, true);
  return cube_lines(x, x.p * x.n, x.is(Collective::all_gather));
}

KOKKOS_INLINE_FUNCTION constexpr double lines(algorithm::Bruck, const Problem& x) {
  return x.is(Collective::all_reduce) ? 2 * doubling_lines(x.p, x.n / x.p) : doubling_lines(x.p, x.n);
}

KOKKOS_INLINE_FUNCTION constexpr double lines(algorithm::Pairwise, const Problem& x) { return pair_lines(x, x.n); }

KOKKOS_INLINE_FUNCTION constexpr double lines(algorithm::BinomialTree, const Problem& x) { return tree_lines(x, x.n); }

KOKKOS_INLINE_FUNCTION constexpr double lines(algorithm::DoubleBinaryTree, const Problem& x) {
  return 2 * tree_lines(x, x.n / 2);
}

/// The tree moves about half the buffer at each of its levels.
KOKKOS_INLINE_FUNCTION constexpr double lines(algorithm::ScatterGather<>, const Problem& x) {
  return doubling_lines(x.p, x.n / x.p) + greater(x.p - 1, x.log * lines_in(x.n / 2));
}

}  // namespace kohort::detail
