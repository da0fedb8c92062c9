#pragma once

#include <kohort/collective/all_reduce.hpp>
#include <string>

namespace kohort {
namespace detail {

template <class Functor, class T>
concept JoinsItself = requires(const Functor& functor, T& a, const T& b) { functor.join(a, b); };

/// Reduces one of Kokkos's results over the ranks, as Kokkos reduced it over the threads.
template <class Space, class Functor, class Result>
void reduce_result(Communicator<Space>& comm, [[maybe_unused]] const Functor& functor, Result& result) {
  if constexpr (KokkosReducer<std::remove_cv_t<Result>>) {
    all_reduce(comm, result.view(), result);
  } else if constexpr (View<Result> || std::is_array_v<Result>) {
    if constexpr (JoinsItself<Functor, ElementOf<Result>>) {
      all_reduce(comm, result, Joined<const Functor&>{functor});
    } else {
      static_assert(!JoinsItself<Functor, ElementOf<Result>*>,
                    "kohort: parallel_reduce cannot join arrays with a functor; use a struct as the value");
      all_reduce(comm, result, sum);
    }
  } else if constexpr (ReducesElements<Sum, Result> && !JoinsItself<Functor, Result>) {
    result = all_reduce(comm, result, sum);
  } else {
    std::span<Result> one(&result, 1);
    if constexpr (JoinsItself<Functor, Result>) all_reduce(comm, one, Joined<const Functor&>{functor});
    else all_reduce(comm, one, sum);
  }
}

}  // namespace detail

/// Kokkos::parallel_reduce, with each result then reduced over all ranks. A result is a variable, a host View or
/// a reducer. It blocks.
template <class Space, class ExecutionPolicy, class Functor, class... Results>
  requires(sizeof...(Results) > 0)
void parallel_reduce(Communicator<Space>& comm, const std::string& label, const ExecutionPolicy& policy,
                     const Functor& functor, Results&&... results) {
  static_assert(
      !requires { &Functor::final; },
      "kohort: parallel_reduce cannot apply a functor's final() after the ranks are joined; apply it to the result");
  if constexpr (std::integral<ExecutionPolicy>) {
    parallel_reduce(comm, label, Kokkos::RangePolicy<Space>(comm.space(), 0, policy), functor, results...);
  } else {
    Kokkos::parallel_reduce(label, policy, functor, results...);
    if constexpr (!detail::synchronous<typename ExecutionPolicy::execution_space>) policy.space().fence();
    (detail::reduce_result(comm, functor, results), ...);
  }
}

template <class Space, class ExecutionPolicy, class Functor, class... Results>
  requires(sizeof...(Results) > 0 && !std::convertible_to<const ExecutionPolicy&, std::string>)
void parallel_reduce(Communicator<Space>& comm, const ExecutionPolicy& policy, const Functor& functor,
                     Results&&... results) {
  parallel_reduce(comm, std::string("kohort::reduce"), policy, functor, results...);
}

}  // namespace kohort
