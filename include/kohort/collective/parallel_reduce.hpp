#pragma once

#include <kohort/collective/all_gather.hpp>
#include <kohort/collective/all_reduce.hpp>
#include <kohort/core/reduce_hooks.hpp>
#include <memory>
#include <span>
#include <string>

namespace kohort {
namespace detail {

/// A functor's loop, with the `init` and `join` of `Hooks` and no `final`, which must wait for the other ranks.
template <class Functor, class Hooks>
struct UnfinishedLoop {
  using value_type = typename Hooks::Value;
#if KOKKOS_VERSION >= 50000
  // Kokkos 5.2 skips a functor's tagged `init`. It calls a reducer's plain one under any tag.
  using reducer = UnfinishedLoop;
#endif
  using To = typename Hooks::To;
  using From = typename Hooks::From;
  using Tag = std::conditional_t<std::is_void_v<typename Hooks::LoopTag>, Hooks, typename Hooks::LoopTag>;

  Functor functor;
  Hooks hooks;
  unsigned value_count;

  template <class... Args>
  KOKKOS_FUNCTION void operator()(Args&&... args) const {
    functor(static_cast<Args&&>(args)...);
  }

  KOKKOS_FUNCTION void init(To value) const { hooks.init(value); }
  KOKKOS_FUNCTION void init(const Tag& /*tag*/, To value) const { hooks.init(value); }
#if KOKKOS_VERSION >= 30700
  KOKKOS_FUNCTION void join(To a, From b) const { hooks.join(a, b); }
  KOKKOS_FUNCTION void join(const Tag& /*tag*/, To a, From b) const { hooks.join(a, b); }
#else
  using VolatileTo = typename Hooks::template Passed<volatile typename Hooks::Element>;
  using VolatileFrom = typename Hooks::template Passed<const volatile typename Hooks::Element>;
  KOKKOS_FUNCTION void join(VolatileTo a, VolatileFrom b) const { hooks.join(const_cast<To>(a), const_cast<From>(b)); }
  KOKKOS_FUNCTION void join(const Tag& /*tag*/, VolatileTo a, VolatileFrom b) const { join(a, b); }
#endif

  [[nodiscard]] std::size_t team_shmem_size([[maybe_unused]] int team_size) const {
    if constexpr (requires { functor.team_shmem_size(team_size); }) return functor.team_shmem_size(team_size);
    else if constexpr (requires { functor.shmem_size(team_size); }) return functor.shmem_size(team_size);
    else return 0;
  }
};

/// Where the elements of a result on the host begin.
template <class Result>
auto* first_element(Result& result) {
  if constexpr (View<Result>) return result.data();
  else if constexpr (std::is_array_v<Result> || std::is_pointer_v<Result>) return +result;
  else return &result;
}

/// Kokkos's name for what a loop reduces: T, or T[] for an array of `value_count` elements.
template <class Functor, class Result>
struct LoopValue {
  using Type = std::remove_pointer_t<decltype(first_element(std::declval<Result&>()))>;
};
template <class Functor, class Result>
  requires std::is_unbounded_array_v<typename Functor::value_type>
struct LoopValue<Functor, Result> {
  using Type = typename Functor::value_type;
};

/// Reduces a result that needs no member of the functor over the ranks.
template <class Space, class Result>
void reduce_result(Communicator<Space>& comm, Result& result) {
  if constexpr (KokkosReducer<std::remove_cv_t<Result>>) all_reduce(comm, result.view(), result);
  else if constexpr (View<Result> || std::is_array_v<Result>) all_reduce(comm, result, sum);
  else if constexpr (ReducesElements<Sum, Result>) result = all_reduce(comm, result, sum);
  else all_reduce(comm, std::span(first_element(result), 1), sum);
}

/// An array's length is not part of its type, so it cannot be an element. Each rank joins all ranks' arrays, in order.
template <class Space, class Hooks, class T>
void join_arrays(Communicator<Space>& comm, const Hooks& hooks, std::span<T> mine) {
  const std::size_t size = mine.size() * comm.size();
  const auto all = std::allocate_shared<T[]>(std::pmr::polymorphic_allocator<T>(pool()), size);
  all_gather(comm, mine, std::span(all.get(), size));
  std::copy_n(all.get(), mine.size(), mine.data());
  for (std::size_t first = mine.size(); first < size; first += mine.size()) hooks.join(mine.data(), all.get() + first);
}

template <class ExecutionPolicy, class Functor, class... Results>
void reduce_locally(const std::string& label, const ExecutionPolicy& policy, const Functor& functor,
                    Results&... results) {
  Kokkos::parallel_reduce(label, policy, functor, results...);
  if constexpr (!synchronous<typename ExecutionPolicy::execution_space>) policy.space().fence();
}

template <class Space, class ExecutionPolicy, class Functor, class Hooks, class Result>
void reduce_with_hooks(Communicator<Space>& comm, const std::string& label, const ExecutionPolicy& policy,
                       const Functor& functor, const Hooks& hooks, Result& result) {
  constexpr bool works_on_host = Hooks::has_final || (Hooks::is_array && Hooks::has_join);
  static_assert(!works_on_host || on_host<Result>,
                "kohort: with a final(), or a join() of arrays, parallel_reduce's result must be in host memory");
  const auto count = static_cast<unsigned>(hooks.count());
  reduce_locally(label, policy, UnfinishedLoop<Functor, Hooks>{functor, hooks, count}, result);
  const std::span elements(first_element(result), count);
  const auto across_ranks = [&](auto op) {
    if constexpr (View<Result>) all_reduce(comm, result, op);
    else all_reduce(comm, elements, op);
  };
  if constexpr (Hooks::is_array && Hooks::has_join) join_arrays(comm, hooks, elements);
  else if constexpr (Hooks::has_join) across_ranks(Joined<const Hooks&>{hooks});
  else if constexpr (Hooks::is_array) across_ranks(sum);
  else reduce_result(comm, result);
  if constexpr (Hooks::has_final) hooks.finish(elements.data());
}

/// As in Kokkos, a lone result has the `init`, `join` and `final` of its reducer, or else of the functor.
template <class Space, class ExecutionPolicy, class Functor, class Result>
void reduce_one(Communicator<Space>& comm, const std::string& label, const ExecutionPolicy& policy,
                const Functor& functor, Result& result) {
  using LoopTag = typename ExecutionPolicy::work_tag;
  if constexpr (KokkosReducer<std::remove_cv_t<Result>>) {
    using Hooks = ReduceHooks<std::remove_cv_t<Result>, void, typename Result::value_type, LoopTag>;
    if constexpr (Hooks::has_final) {
      const auto view = result.view();
      reduce_with_hooks(comm, label, policy, functor, Hooks{result}, view);
    } else {
      reduce_locally(label, policy, functor, result);
      reduce_result(comm, result);
    }
  } else {
    using Hooks = ReduceHooks<Functor, LoopTag, typename LoopValue<Functor, Result>::Type>;
    if constexpr (!View<Result> && Hooks::is_array) {
      using Array = Kokkos::View<typename Hooks::Element*, Kokkos::HostSpace, Kokkos::MemoryTraits<Kokkos::Unmanaged>>;
      const Hooks hooks{functor};
      const Array view(result, hooks.count());
      reduce_with_hooks(comm, label, policy, functor, hooks, view);
    } else if constexpr (Hooks::has_any) {
      reduce_with_hooks(comm, label, policy, functor, Hooks{functor}, result);
    } else {
      reduce_locally(label, policy, functor, result);
      reduce_result(comm, result);
    }
  }
}

}  // namespace detail

/// Kokkos::parallel_reduce, with each result then reduced over all ranks. A result is a variable, an array, a host View
/// or a reducer. A `final` is applied once, to the total of all ranks. It blocks.
template <class Space, class ExecutionPolicy, class Functor, class... Results>
  requires(sizeof...(Results) > 0)
void parallel_reduce(Communicator<Space>& comm, const std::string& label, const ExecutionPolicy& policy,
                     const Functor& functor, Results&&... results) {
  if constexpr (std::integral<ExecutionPolicy>) {
    parallel_reduce(comm, label, Kokkos::RangePolicy<Space>(comm.space(), 0, policy), functor, results...);
  } else if constexpr (sizeof...(Results) == 1) {
    detail::reduce_one(comm, label, policy, functor, results...);
  } else {
    detail::reduce_locally(label, policy, functor, results...);
    (detail::reduce_result(comm, results), ...);
  }
}

template <class Space, class ExecutionPolicy, class Functor, class... Results>
  requires(sizeof...(Results) > 0 && !std::convertible_to<const ExecutionPolicy&, std::string>)
void parallel_reduce(Communicator<Space>& comm, const ExecutionPolicy& policy, const Functor& functor,
                     Results&&... results) {
  parallel_reduce(comm, std::string("kohort::reduce"), policy, functor, results...);
}

}  // namespace kohort
