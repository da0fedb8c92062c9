#pragma once

#include <kohort/collective/caller.hpp>

namespace kohort {

/// Every rank gets the reduction of all ranks' `in`.
template <Caller C, Buffer In, Buffer Out, Reduction Op, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> all_reduce(C&& caller, const In& in, Out&& out, Op op, P policy = {}) {
  return detail::call<AllReduce>(caller, in, out, op, 0, policy);
}

template <Caller C, Buffer Data, Reduction Op, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> all_reduce(C&& caller, Data&& data, Op op, P policy = {}) {
  return detail::call_in_place<AllReduce>(caller, data, op, 0, policy);
}

template <Caller C, Value T, Reduction Op, AnyPolicy P = Policy<>>
[[nodiscard]] KOHORT_INLINE T all_reduce(C&& caller, const T& value, Op op, P policy = {}) {
  return detail::call_on_value<AllReduce>(caller, value, op, 0, policy);
}

}  // namespace kohort
