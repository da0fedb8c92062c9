#pragma once

#include <kohort/collective/caller.hpp>

namespace kohort {

/// Rank r gets the reduction of all ranks' r-th blocks.
template <Caller C, Buffer In, Buffer Out, Reduction Op, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> reduce_scatter(C&& caller, const In& in, Out&& out, Op op, P policy = {}) {
  return detail::call<ReduceScatter>(caller, in, out, op, 0, policy);
}

/// The result replaces this rank's block, and the others stay as they were.
template <Caller C, Buffer Data, Reduction Op, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> reduce_scatter(C&& caller, Data&& data, Op op, P policy = {}) {
  return detail::call_in_place<ReduceScatter>(caller, data, op, 0, policy);
}

/// All ranks give the same counts.
template <Caller C, Buffer In, Buffer Out, Counts Cs, Reduction Op, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> reduce_scatter_v(C&& caller, const In& in, Out&& out, const Cs& counts, Op op,
                                                   P policy = {}) {
  return detail::call<ReduceScatterV>(caller, in, out, op, 0, policy, &counts, &counts);
}

template <Caller C, Buffer Data, Counts Cs, Reduction Op, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> reduce_scatter_v(C&& caller, Data&& data, const Cs& counts, Op op, P policy = {}) {
  return detail::call_in_place<ReduceScatterV>(caller, data, op, 0, policy, &counts);
}

}  // namespace kohort
