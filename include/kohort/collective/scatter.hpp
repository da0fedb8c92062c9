#pragma once

#include <kohort/collective/caller.hpp>

namespace kohort {

/// Rank r's `mine` gets block r of the root's `everyone`. Other ranks' `everyone` is not looked at.
template <Caller C, Buffer In, Buffer Out, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> scatter(C&& caller, const In& everyone, Out&& mine, int root, P policy = {}) {
  return detail::call<Scatter>(caller, everyone, mine, detail::NoReduction{}, root, policy);
}

/// Every rank has the whole buffer, and only its own block changes.
template <Caller C, Buffer Data, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> scatter(C&& caller, Data&& everyone, int root, P policy = {}) {
  return detail::call_in_place<Scatter>(caller, everyone, detail::NoReduction{}, root, policy);
}

/// Only the root's counts are looked at.
template <Caller C, Buffer In, Buffer Out, Counts Cs, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> scatter_v(C&& caller, const In& everyone, Out&& mine, const Cs& counts, int root,
                                            P policy = {}) {
  return detail::call<ScatterV>(caller, everyone, mine, detail::NoReduction{}, root, policy, &counts, &counts);
}

template <Caller C, Buffer Data, Counts Cs, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> scatter_v(C&& caller, Data&& everyone, const Cs& counts, int root, P policy = {}) {
  return detail::call_in_place<ScatterV>(caller, everyone, detail::NoReduction{}, root, policy, &counts);
}

}  // namespace kohort
