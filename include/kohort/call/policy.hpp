#pragma once

#include <kohort/core/buffer.hpp>
#include <kohort/engine/engine.hpp>
#include <kohort/select/automatic.hpp>
#include <kohort/topology/topology.hpp>

namespace kohort {

/// How a call runs: the last argument of any call. Each axis defaults to automatic.
template <Topology T = topology::Automatic, Algorithm A = algorithm::Automatic, Engine E = engine::Automatic>
struct Policy {
  using Topology = T;
  using Algorithm = A;
  using Engine = E;

  T topology{};
  A algorithm{};
};

namespace detail {

template <class P>
inline constexpr bool is_policy = false;
template <class T, class A, class E>
inline constexpr bool is_policy<Policy<T, A, E>> = true;

/// The engines that use a communicator's own links.
template <class E>
concept DefaultEngine = OneOf<E, engine::Automatic, engine::Shared, engine::Proxy>;

}  // namespace detail

template <class P>
concept AnyPolicy = detail::is_policy<std::remove_cvref_t<P>>;

/// A built-in reduction, a Kokkos reducer, or a function of two elements that is associative and commutative
/// (or that is wrapped in `ordered`).
template <class Op>
concept Reduction = !Buffer<Op> && !AnyPolicy<Op> && !std::is_arithmetic_v<std::remove_cvref_t<Op>>;

template <class T>
concept Value = !Buffer<T> && !AnyPolicy<T>;

}  // namespace kohort
