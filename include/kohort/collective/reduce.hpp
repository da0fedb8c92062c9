#pragma once

#include <kohort/collective/caller.hpp>

namespace kohort {

/// The root gets the reduction of all ranks' `in`. Other ranks' `out` is not looked at.
template <Caller C, Buffer In, Buffer Out, Reduction Op, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> reduce(C&& caller, const In& in, Out&& out, Op op, int root, P policy = {}) {
  return detail::call<Reduce>(caller, in, out, op, root, policy);
}

/// Only the root's `data` changes.
template <Caller C, Buffer Data, Reduction Op, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> reduce(C&& caller, Data&& data, Op op, int root, P policy = {}) {
  return detail::call_in_place<Reduce>(caller, data, op, root, policy);
}

/// Other ranks get their own value back.
template <Caller C, Value T, Reduction Op, AnyPolicy P = Policy<>>
[[nodiscard]] KOHORT_INLINE T reduce(C&& caller, const T& value, Op op, int root, P policy = {}) {
  return detail::call_on_value<Reduce>(caller, value, op, root, policy);
}

}  // namespace kohort
