#pragma once

#include <concepts>
#include <cstddef>
#include <kohort/core/signature.hpp>
#include <kohort/schedule/call.hpp>
#include <kohort/schedule/step.hpp>
#include <type_traits>

namespace kohort {

/// What an algorithm asks of the executor, through an optional `needs(Tag, const Query&)`. All ranks must
/// answer alike. The executor runs the schedule on as many columns at a time as these allow.
struct Needs {
  int scratch = 0;             ///< In chunks as wide as the call's.
  std::size_t tile_bytes = 0;  ///< The most to take of a chunk at a time; 0 for no limit.
};

/// The closed list from which a selector chooses.
template <class... Algorithms>
struct Candidates {
  static constexpr int size = sizeof...(Algorithms);

  template <detail::OneOf<Algorithms...> A>
  static constexpr int index = [] {
    int i = 0;
    static_cast<void>(((std::same_as<A, Algorithms> ? false : (++i, true)) && ...));
    return i;
  }();
};

/// Picks one of its candidates, by index, for each call. It can stand wherever an algorithm can.
template <class S>
concept Selector = requires(const S& selector, const Query& query) {
  S::Candidates::size;
  { selector.select(query) } -> std::same_as<int>;
};

namespace detail {

template <class A, class Tag>
concept Schedules =
    requires(const A& algorithm, const Call& call, Steps& steps) { algorithm.schedule(Tag{}, call, steps); };

template <class A, class... Tags>
constexpr bool schedules_any(TagList<Tags...>) {
  return (Schedules<A, Tags> || ...);
}

template <class A>
concept Named = requires {
  { A::name } -> std::convertible_to<const char*>;
};

}  // namespace detail

/// Has a `name`, and `schedule(Tag, Call, Steps&)` for at least one collective; or is a selector. One that
/// folds all ranks' data in a single step may declare `static constexpr bool ordered = true`.
template <class A>
concept Algorithm =
    (Selector<A> || (detail::Named<A> && detail::schedules_any<A>(detail::AllTags{}))) && std::copyable<A>;

namespace detail {

template <class A>
concept KeepsOrder = A::ordered;

template <class A>
concept ByLevels = A::by_levels;

/// Whether an algorithm, or any candidate of a selector, can run a collective.
template <class A, class Tag, bool InOrder = false>
inline constexpr bool serves = Schedules<A, Tag> && (!InOrder || KeepsOrder<A>);
template <class... As, class Tag, bool InOrder>
inline constexpr bool serves<Candidates<As...>, Tag, InOrder> = (serves<As, Tag, InOrder> || ...);
template <Selector S, class Tag, bool InOrder>
inline constexpr bool serves<S, Tag, InOrder> = serves<typename S::Candidates, Tag, InOrder>;

/// Whether the inline executor can run whatever an algorithm or a selector would for a collective.
template <class A, class Tag>
inline constexpr bool inlines =
    !Schedules<A, Tag> ||
    requires(const A& algorithm, const Call& call, AnyExecutor& step) { algorithm.schedule(Tag{}, call, step); };
template <class... As, class Tag>
inline constexpr bool inlines<Candidates<As...>, Tag> = (inlines<As, Tag> && ...);
template <Selector S, class Tag>
inline constexpr bool inlines<S, Tag> = inlines<typename S::Candidates, Tag>;

/// Whether an algorithm has no parameter, and is known to stay within its group and its buffers.
template <class A>
inline constexpr bool is_trusted = false;

template <class A>
inline constexpr std::uint32_t name_hash = hash_of(A::name);

/// Tells apart compositions that have one name and different parts.
template <class A>
inline constexpr std::uint32_t parts_hash = [] {
  std::uint32_t hash = 0;
  if constexpr (Named<A>) hash = name_hash<A>;
  if constexpr (requires { A::parts; }) hash = mix(hash, A::parts);
  return hash;
}();

template <class Tag, class A, class Visitor>
KOHORT_INLINE constexpr bool resolve(const A& algorithm, const Query& query, Visitor&& visit);

template <class Tag, class... As, class Visitor>
KOHORT_INLINE constexpr bool resolve_among(Candidates<As...>, int choice, const Query& query, Visitor& visit) {
  int i = 0;
  return ((i++ == choice && resolve<Tag>(As{}, query, visit)) || ...);
}

/// Visits the algorithm that runs a call, after any selectors. False if that one lacks the collective.
KOHORT_ANY_CALLEE
template <class Tag, class A, class Visitor>
KOHORT_INLINE constexpr bool resolve([[maybe_unused]] const A& algorithm, [[maybe_unused]] const Query& query,
                                     [[maybe_unused]] Visitor&& visit) {
  if constexpr (Selector<A>) {
    return resolve_among<Tag>(typename A::Candidates{}, algorithm.select(query), query, visit);
  } else if constexpr (Schedules<A, Tag>) {
    visit(algorithm);
    return true;
  } else {
    return false;
  }
}

KOHORT_ANY_CALLEE
template <class Tag, class A>
KOKKOS_FUNCTION constexpr Needs needs_of([[maybe_unused]] const A& algorithm, [[maybe_unused]] const Query& query) {
  if constexpr (requires { algorithm.needs(Tag{}, query); }) return algorithm.needs(Tag{}, query);
  else return {};
}

template <class Tag, class A>
KOKKOS_FUNCTION constexpr int scratch_bound(const A& algorithm, const Query& query);

template <class Tag, class... As>
KOKKOS_FUNCTION constexpr int scratch_bound_among(Candidates<As...>, const Query& query) {
  int bound = 0;
  ((bound = greater(bound, scratch_bound<Tag>(As{}, query))), ...);
  return bound;
}

/// The most scratch that a part of a composition can need, whatever a selector picks on any rank.
template <class Tag, class A>
KOKKOS_FUNCTION constexpr int scratch_bound([[maybe_unused]] const A& algorithm, const Query& query) {
  if constexpr (Selector<A>) return scratch_bound_among<Tag>(typename A::Candidates{}, query);
  else return needs_of<Tag>(algorithm, query).scratch;
}

template <class Tag, class S = Steps>
struct EmitSteps {
  const Call& call;
  S& steps;
  template <class A>
  KOHORT_INLINE void operator()(const A& algorithm) const {
    algorithm.schedule(Tag{}, call, steps);
  }
};

/// Out of line, so that each algorithm is compiled once for all the compositions that use it.
template <class Tag>
struct EmitSteps<Tag, Steps> {
  const Call& call;
  Steps& steps;
  template <class A>
  KOHORT_OUTLINE void operator()(const A& algorithm) const {
    algorithm.schedule(Tag{}, call, steps);
  }
};

template <class Tag, class A, class S>
KOHORT_INLINE void emit_resolved(const A& algorithm, const Call& call, S& steps) {
  if constexpr (Selector<A>) {
    const Query query = query_of(Tag::id, call.bytes(), call.group, call.context.conditions);
    // A peer outside the group makes the executor and the checker report the schedule.
    if (!resolve<Tag>(algorithm, query, EmitSteps<Tag, S>{call, steps})) steps({.to = call.group.peer(-1)});
  } else {
    EmitSteps<Tag, S>{call, steps}(algorithm);
  }
}

}  // namespace detail

/// Emits the steps of an algorithm, or of a selector's choice, as part of a larger schedule.
template <CollectiveTag Tag, Algorithm A>
  requires detail::serves<A, Tag>
KOHORT_OUTLINE void emit(Tag, const A& algorithm, const Call& call, Steps& steps) {
  detail::emit_resolved<Tag>(algorithm, call, steps);
}

template <CollectiveTag Tag, Algorithm A, StepConsumer S>
  requires detail::serves<A, Tag>
KOHORT_INLINE void emit(Tag, const A& algorithm, const Call& call, S& steps) {
  constexpr bool inlines = detail::inlines<A, Tag>;
  static_assert(inlines, "kohort: a schedule that emits an algorithm which names `Steps&` must name it too");
  if constexpr (inlines) detail::emit_resolved<Tag>(algorithm, call, steps);
}

}  // namespace kohort
