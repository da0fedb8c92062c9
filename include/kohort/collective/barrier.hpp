#pragma once

#include <kohort/collective/caller.hpp>

namespace kohort {

/// Ends on no rank before it has begun on all.
template <Caller C, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> barrier(C&& caller, P policy = {}) {
  detail::One<std::byte, 0> none{nullptr};
  return detail::call_in_place<Barrier>(caller, none, detail::NoReduction{}, 0, policy);
}

}  // namespace kohort
