#pragma once

#include <kohort/collective/caller.hpp>

namespace kohort {

/// Block r of `everyone` gets rank r's `mine`.
template <Caller C, Buffer In, Buffer Out, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> all_gather(C&& caller, const In& mine, Out&& everyone, P policy = {}) {
  return detail::call<AllGather>(caller, mine, everyone, detail::NoReduction{}, 0, policy);
}

/// This rank's block is its input.
template <Caller C, Buffer Data, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> all_gather(C&& caller, Data&& everyone, P policy = {}) {
  return detail::call_in_place<AllGather>(caller, everyone, detail::NoReduction{}, 0, policy);
}

template <Caller C, Value T, Buffer Out, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> all_gather(C&& caller, const T& mine, Out&& everyone, P policy = {}) {
  return detail::call<AllGather>(caller, detail::One<const T>{&mine}, everyone, detail::NoReduction{}, 0, policy);
}

/// All ranks give the same counts; their displacements may differ.
template <Caller C, Buffer In, Buffer Out, Counts Cs, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> all_gather_v(C&& caller, const In& mine, Out&& everyone, const Cs& counts,
                                               P policy = {}) {
  return detail::call<AllGatherV>(caller, mine, everyone, detail::NoReduction{}, 0, policy, &counts, &counts);
}

template <Caller C, Buffer Data, Counts Cs, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> all_gather_v(C&& caller, Data&& everyone, const Cs& counts, P policy = {}) {
  return detail::call_in_place<AllGatherV>(caller, everyone, detail::NoReduction{}, 0, policy, &counts);
}

}  // namespace kohort
