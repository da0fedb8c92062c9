#pragma once

#include <kohort/collective/caller.hpp>

namespace kohort {

/// Block r of the root's `everyone` gets rank r's `mine`. Other ranks' `everyone` is not looked at.
template <Caller C, Buffer In, Buffer Out, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> gather(C&& caller, const In& mine, Out&& everyone, int root, P policy = {}) {
  return detail::call<Gather>(caller, mine, everyone, detail::NoReduction{}, root, policy);
}

/// Every rank has the whole buffer, and its own block is its input. Only the root's changes.
template <Caller C, Buffer Data, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> gather(C&& caller, Data&& everyone, int root, P policy = {}) {
  return detail::call_in_place<Gather>(caller, everyone, detail::NoReduction{}, root, policy);
}

template <Caller C, Value T, Buffer Out, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> gather(C&& caller, const T& mine, Out&& everyone, int root, P policy = {}) {
  return detail::call<Gather>(caller, detail::One<const T>{&mine}, everyone, detail::NoReduction{}, root, policy);
}

/// Only the root's counts are looked at.
template <Caller C, Buffer In, Buffer Out, Counts Cs, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> gather_v(C&& caller, const In& mine, Out&& everyone, const Cs& counts, int root,
                                           P policy = {}) {
  return detail::call<GatherV>(caller, mine, everyone, detail::NoReduction{}, root, policy, &counts, &counts);
}

template <Caller C, Buffer Data, Counts Cs, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> gather_v(C&& caller, Data&& everyone, const Cs& counts, int root, P policy = {}) {
  return detail::call_in_place<GatherV>(caller, everyone, detail::NoReduction{}, root, policy, &counts);
}

}  // namespace kohort
