#pragma once

// Measured choices, which take the place of the automatic selector's own.

#include <compare>
#include <cstddef>
#include <kohort/core/collective.hpp>

namespace kohort::detail {

/// On this layout, calls of `from_bytes` or more use `algorithm`, up to the next rule's size.
struct TuningRule {
  int ranks = 0;
  int hosts = 0;
  Collective collective = Collective::barrier;
  std::size_t from_bytes = 0;
  int algorithm = -1;  ///< Among the automatic selector's candidates, or `requested_mpi`; -1 leaves it to that.

  auto operator<=>(const TuningRule&) const = default;
};

/// The rules of one layout, in order.
struct Tuning {
  const TuningRule* rules = nullptr;
  int count = 0;

  /// -1 if no rule applies.
  [[nodiscard]] KOHORT_INLINE int choice(Collective collective, std::size_t bytes) const {
    int after = 0;
    for (int end = count; after < end;) {
      const TuningRule& rule = rules[(after + end) / 2];
      const bool before = rule.collective != collective ? collective > rule.collective : bytes >= rule.from_bytes;
      if (before) after = (after + end) / 2 + 1;
      else end = (after + end) / 2;
    }
    return after > 0 && rules[after - 1].collective == collective ? rules[after - 1].algorithm : -1;
  }

  /// The size below which the choice is sure to be candidate 0, given that size where no rule applies.
  [[nodiscard]] std::size_t first_candidate_below(Collective collective, std::size_t untuned) const {
    std::size_t below = untuned;
    for (int i = 0; i < count; ++i) {
      const TuningRule& rule = rules[i];
      if (rule.collective != collective || rule.from_bytes > below) continue;
      below = rule.algorithm == 0 ? ~std::size_t{0} : greater(rule.from_bytes, rule.algorithm < 0 ? untuned : 0);
    }
    return below;
  }
};

}  // namespace kohort::detail
