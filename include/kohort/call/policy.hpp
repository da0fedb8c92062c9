#pragma once

#include <kohort/core/buffer.hpp>
#include <kohort/core/reducer.hpp>
#include <kohort/engine/engine.hpp>
#include <kohort/select/automatic.hpp>
#include <kohort/topology/topology.hpp>

namespace kohort {
namespace detail {

struct NoLink {};

}  // namespace detail

/// How a call runs: the last argument of any call. Each axis defaults to automatic.
template <Topology T = topology::Automatic, Algorithm A = algorithm::Automatic, Engine E = engine::Automatic>
struct Policy {
  using Topology = T;
  using Algorithm = A;
  using Engine = E;

  T topology{};
  A algorithm{};
  /// Only a link travels with the call. Other engines belong to the communicator.
  std::conditional_t<Link<E>, E, detail::NoLink> engine{};
};

namespace detail {

template <class P>
inline constexpr bool is_policy = false;
template <class T, class A, class E>
inline constexpr bool is_policy<Policy<T, A, E>> = true;

/// The engines that use a communicator's own links.
template <class E>
concept DefaultEngine = OneOf<E, engine::Automatic, engine::Shared, engine::Proxy>;

template <class T, class A, class E>
KOHORT_INLINE Policy<T, A, E> as_policy(const Policy<T, A, E>& policy) {
  return policy;
}

template <Algorithm A>
KOHORT_INLINE Policy<topology::Automatic, A> as_policy(const A& algorithm) {
  return {.algorithm = algorithm};
}

template <class P>
using PolicyOf = decltype(as_policy(std::declval<const P&>()));

/// The policy of a call that reduces elements of type T with `Op`: the caller's, unless its partial totals could
/// overflow. An algorithm that lacks the collective stays, so that the misuse is named.
template <class Tag, class T, class Op, class P>
KOHORT_INLINE auto policy_for(const P& given) {
  using Given = PolicyOf<P>;
  using A = typename Given::Algorithm;
  if constexpr (NeedsOneFold<T, BinaryOf<Op>> && !KeepsOrder<A> && serves<A, Tag>) {
    const Given policy = as_policy(given);
    return Policy<typename Given::Topology, algorithm::Direct, typename Given::Engine>{.topology = policy.topology,
                                                                                       .engine = policy.engine};
  } else {
    return as_policy(given);
  }
}

template <class Tag, class T, class Op, class P>
using PolicyFor = decltype(policy_for<Tag, T, Op>(std::declval<const P&>()));

template <class P>
using EngineOf = typename PolicyOf<P>::Engine;

}  // namespace detail

/// A `Policy`, or a bare algorithm or selector, which leaves the topology and the engine automatic.
template <class P>
concept AnyPolicy = detail::is_policy<std::remove_cvref_t<P>> || Algorithm<std::remove_cvref_t<P>>;

/// A built-in reduction, a Kokkos reducer, or a function of two elements that is associative and commutative
/// (or that is wrapped in `ordered`).
template <class Op>
concept Reduction = !Buffer<Op> && !AnyPolicy<Op> && !std::is_arithmetic_v<std::remove_cvref_t<Op>>;

template <class T>
concept Value = !Buffer<T> && !AnyPolicy<T>;

}  // namespace kohort
