#pragma once

#include <kohort/collective/caller.hpp>

namespace kohort {

/// Every rank gets the root's `data`.
template <Caller C, Buffer Data, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> broadcast(C&& caller, Data&& data, int root, P policy = {}) {
  return detail::call_in_place<Broadcast>(caller, data, detail::NoReduction{}, root, policy);
}

template <Caller C, Value T, AnyPolicy P = Policy<>>
[[nodiscard]] KOHORT_INLINE T broadcast(C&& caller, const T& value, int root, P policy = {}) {
  return detail::call_on_value<Broadcast>(caller, value, detail::NoReduction{}, root, policy);
}

}  // namespace kohort
