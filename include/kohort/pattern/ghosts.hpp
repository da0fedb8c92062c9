#pragma once

// The calls on a halo. They are collective, but a rank hears only from its neighbours.

#include <kohort/pattern/halo_pattern.hpp>
#include <kohort/pattern/pattern_call.hpp>

namespace kohort {
namespace detail {

KOHORT_ANY_CALLEE
template <class C, int D, bool Listed, class R, class Pol, class... Fields>
KOHORT_INLINE ResultOf<C> call_on_halo(C& caller, const Halo<D, Listed>& halo, const R& reducer, const Pol& policy,
                                       Fields&... fields) {
  static_assert(((axes_of<std::remove_cv_t<Fields>> >= D) && ...),
                "kohort: a field needs an axis for each of the grid's");
  static_assert((!std::is_const_v<AccessOf<Fields>> && ...), "kohort: the output must not be const");
  constexpr bool in_kernel = KernelCaller<CallerOf<C>> || !(on_host<Fields> && ...);
  const auto& contents = Access::contents(halo);
  const HaloPattern<D, Listed, R, FieldOf<Fields>...> pattern{in_kernel ? contents.in_kernels : contents.on_host,
                                                              tuple_of(field_of(fields)...), reducer};
  return run_pattern<std::remove_cv_t<Fields>...>(caller, pattern, policy, halo, fields...);
}

/// Moves the last argument, which may be a policy, to the front.
KOHORT_ANY_CALLEE
template <class C, class H, std::size_t... Is, class... Args>
KOHORT_INLINE ResultOf<C> update_with_policy(C& caller, const H& halo, std::index_sequence<Is...>, Args&... args) {
  const auto all = tuple_of(&args...);
  return call_on_halo(caller, halo, Reducer<std::byte, NoReduction>{}, as_policy(*member<sizeof...(Is)>(all)),
                      *member<Is>(all)...);
}

template <class H>
concept AnyHalo = is_halo<H>;

}  // namespace detail

/// Copies each owner to its ghosts, in all the fields. A neighbour gets one message. The last argument may be a policy.
KOHORT_ANY_CALLEE
template <Caller C, detail::AnyHalo H, detail::FieldBuffer First, class... More>
  requires((detail::FieldBuffer<More> || AnyPolicy<More>) && ...)
KOHORT_INLINE detail::ResultOf<C> update_ghosts(C&& caller, const H& halo, First&& field, More&&... more) {
  using namespace detail;
  if constexpr ((AnyPolicy<More> || ...))
    return update_with_policy(caller, halo, std::make_index_sequence<sizeof...(More)>(), field, more...);
  else return call_on_halo(caller, halo, Reducer<std::byte, NoReduction>{}, Policy<>{}, field, more...);
}

/// Folds each ghost into its owner, and leaves the ghost as it is. An owner on rank r takes the ghosts of that rank
/// first, and then those of r - 1, r - 2 and so on round the ranks, so every run gives the same bits.
KOHORT_ANY_CALLEE
template <Caller C, detail::AnyHalo H, detail::FieldBuffer F, Reduction Op, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> reduce_ghosts(C&& caller, const H& halo, F&& field, Op op, P policy = {}) {
  using namespace detail;
  using Binary = BinaryOf<Op>;
  static_assert(Reduces<Binary, ElementOf<F>>, "kohort: the reduction cannot combine two elements of this type");
  static_assert(!std::same_as<Binary, Average>, "kohort: ghosts have no average; sum them and a field of ones");
  return call_on_halo(caller, halo, Reducer<ElementOf<F>, Binary>{binary_of(op)}, as_policy(policy), field);
}

}  // namespace kohort
