#pragma once

#include <cstddef>
#include <kohort/platform/compiler.hpp>

namespace kohort::detail {

/// The standard library's is neither for devices nor trivially copyable.
template <class... Ts>
struct Tuple {};
template <class T>
struct Tuple<T> {
  T first;
};
template <class T, class... Rest>
struct Tuple<T, Rest...> {
  T first;
  Tuple<Rest...> rest;
};

KOHORT_ANY_CALLEE
template <class T, class... Rest>
KOHORT_INLINE Tuple<T, Rest...> tuple_of(const T& first, const Rest&... rest) {
  if constexpr (sizeof...(Rest) == 0) return {first};
  else return {first, tuple_of(rest...)};
}

template <std::size_t I, class T>
KOHORT_INLINE auto& member(T& tuple) {
  if constexpr (I == 0) return tuple.first;
  else return member<I - 1>(tuple.rest);
}

/// Visits the first members of all the tuples together, then the second ones, and so on.
KOHORT_ANY_CALLEE
template <class Visit, class T, class... Others>
KOHORT_INLINE void for_each_member(const Visit& visit, T& tuple, Others&... others) {
  visit(tuple.first, others.first...);
  if constexpr (requires { tuple.rest; }) for_each_member(visit, tuple.rest, others.rest...);
}

}  // namespace kohort::detail
