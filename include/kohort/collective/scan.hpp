#pragma once

#include <kohort/collective/caller.hpp>

namespace kohort {

/// Rank r gets the reduction over ranks 0 to r.
template <Caller C, Buffer In, Buffer Out, Reduction Op, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> inclusive_scan(C&& caller, const In& in, Out&& out, Op op, P policy = {}) {
  return detail::call<InclusiveScan>(caller, in, out, op, 0, policy);
}

template <Caller C, Buffer Data, Reduction Op, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> inclusive_scan(C&& caller, Data&& data, Op op, P policy = {}) {
  return detail::call_in_place<InclusiveScan>(caller, data, op, 0, policy);
}

template <Caller C, Value T, Reduction Op, AnyPolicy P = Policy<>>
[[nodiscard]] KOHORT_INLINE T inclusive_scan(C&& caller, const T& value, Op op, P policy = {}) {
  return detail::call_on_value<InclusiveScan>(caller, value, op, 0, policy);
}

/// Rank r gets the reduction over the ranks below it. Rank 0 gets the identity; a plain functor has none, so
/// there its output stays as it was.
template <Caller C, Buffer In, Buffer Out, Reduction Op, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> exclusive_scan(C&& caller, const In& in, Out&& out, Op op, P policy = {}) {
  return detail::call<ExclusiveScan>(caller, in, out, op, 0, policy);
}

template <Caller C, Buffer Data, Reduction Op, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> exclusive_scan(C&& caller, Data&& data, Op op, P policy = {}) {
  return detail::call_in_place<ExclusiveScan>(caller, data, op, 0, policy);
}

/// With a plain functor, rank 0 gets `T{}`.
template <Caller C, Value T, Reduction Op, AnyPolicy P = Policy<>>
[[nodiscard]] KOHORT_INLINE T exclusive_scan(C&& caller, const T& value, Op op, P policy = {}) {
  T result{};
  auto out = detail::buffer_of_value<Op>(result);
  detail::call<ExclusiveScan>(caller, detail::buffer_of_value<Op>(value), out, op, 0, policy);
  return result;
}

}  // namespace kohort
