#pragma once

#include <kohort/algorithm/overlapped_levels.hpp>
#include <kohort/schedule/machine.hpp>
#include <kohort/select/work.hpp>

namespace kohort::detail {

/// The cost of an algorithm that cannot run a call.
inline constexpr double infinite_cost = 1e300;

template <class A, bool InOrder, class... Tags>
constexpr std::uint32_t served_set(TagList<Tags...>) {
  return ((serves<A, Tags, InOrder> ? 1U << static_cast<int>(Tags::id) : 0U) | ...);
}
template <class A, bool InOrder = false>
inline constexpr std::uint32_t served = served_set<A, InOrder>(AllTags{});

template <class A>
KOHORT_INLINE constexpr bool can_run(const Query& query) {
  return (((query.ordered ? served<A, true> : served<A>) >> static_cast<int>(query.collective)) & 1U) != 0;
}

/// Prices one query. `sharing` is how many ranks use a host's network link at once.
class Estimate {
 public:
  KOKKOS_FUNCTION constexpr Estimate(const Query& query, int sharing)
      : query_(query), sharing_(sharing), problem_(Problem::of(query)) {
    if (query.machine != nullptr) take_prices(*query.machine);
    else take_prices(MachineModel{});
  }
  KOKKOS_FUNCTION constexpr explicit Estimate(const Query& query) : Estimate(query, greater(query.largest_group, 1)) {}

  /// Seconds, under the query's machine model.
  template <class A>
  [[nodiscard]] KOHORT_OUTLINE constexpr double of(const A& algorithm) const {
    return can_run<A>(query_) ? price(work(algorithm, problem_), scratch_of(algorithm)) : infinite_cost;
  }

  /// A selector's choice, or a composition's.
  template <class A>
    requires requires(const A& a, const Query& query) { a.cost(query, 1); }
  [[nodiscard]] KOKKOS_FUNCTION constexpr double of(const A& selector) const {
    return selector.cost(query_, sharing_);
  }

  template <class Inner, class Outer>
  [[nodiscard]] KOKKOS_FUNCTION constexpr double of(const algorithm::LevelByLevel<Inner, Outer>& a) const {
    if (query_.groups == 1 || query_.ordered) return query_.ordered ? infinite_cost : of(a.inner);
    const Phases p = phases(a, query_.bytes);
    return p.within + p.across;
  }

  template <class Inner, class Outer>
  [[nodiscard]] KOKKOS_FUNCTION constexpr double of(const algorithm::Pipelined<Inner, Outer>& a) const {
    const std::size_t segments = lesser<std::size_t>(query_.bytes / a.segment_bytes, 64);
    if (!divided_all_reduce() || segments < 2) return infinite_cost;
    const Phases p = phases(a, query_.bytes / segments);
    return static_cast<double>(segments) * greater(p.within, p.across) + lesser(p.within, p.across);
  }

  /// It pays only where the two axes have separate links of like speed, so never between hosts' ranks.
  template <class Inner, class Outer>
  [[nodiscard]] KOKKOS_FUNCTION constexpr double of(const algorithm::TwoAxis<Inner, Outer>& a) const {
    if (!divided_all_reduce() || query_.smallest_group != query_.largest_group) return infinite_cost;
    const Phases p = phases(a, query_.bytes / 2);
    const double other_way = across(a.outer, Collective::all_reduce, query_.bytes / 2, query_.largest_group) +
                             within(a.inner, Collective::all_reduce, query_.bytes / 2 / query_.groups);
    return p.within + p.across + other_way;
  }

 private:
  struct Phases {
    double within;
    double across;
  };

  /// Division is slow enough to show in a short call, so it is done once for all candidates.
  KOHORT_INLINE constexpr void take_prices(const MachineModel& machine) {
    per_step_ = query_.networked ? machine.network.latency : machine.shared.latency;
    per_message_ = query_.networked ? machine.network.overhead : machine.shared.overhead;
    per_byte_ = query_.networked ? sharing_ * (1 / machine.network.bandwidth) : 1 / machine.shared.bandwidth;
    per_folded_byte_ = 1 / machine.fold_bandwidth;
  }

  [[nodiscard]] KOKKOS_FUNCTION constexpr bool divided_all_reduce() const {
    return query_.collective == Collective::all_reduce && query_.groups > 1 && !query_.ordered;
  }

  template <class A>
  [[nodiscard]] KOKKOS_FUNCTION constexpr int scratch_of(const A& a) const {
    const Form form = form_of(query_.collective);
    if (form.in_blocks && form.reduces) return needs_of<ReduceScatter>(a, query_).scratch;
    if (form.in_blocks && form.out_blocks) return needs_of<AllToAll>(a, query_).scratch;
    return form.rooted && form.in_blocks != form.out_blocks ? needs_of<Gather>(a, query_).scratch : 0;
  }

  [[nodiscard]] KOHORT_OUTLINE constexpr double price(const Work& w, int scratch) const {
    constexpr double usual_scratch_bytes = 1 << 20;
    const double tiles = greater(1.0, problem_.n * scratch / usual_scratch_bytes);
    return tiles * (w.steps * per_step_ + w.messages * per_message_) + w.bytes * per_byte_ +
           w.folded * per_folded_byte_;
  }

  template <class A>
  [[nodiscard]] KOHORT_OUTLINE constexpr double within(const A& a, Collective collective, std::size_t bytes) const {
    const Query part{.collective = collective,
                     .bytes = bytes,
                     .ranks = query_.largest_group,
                     .networked = query_.groups_networked,
                     .on_devices = query_.on_devices,
                     .machine = query_.machine};
    return Estimate(part, sharing_).of(a);
  }

  template <class A>
  [[nodiscard]] KOHORT_OUTLINE constexpr double across(const A& a, Collective collective, std::size_t bytes,
                                                       int rails) const {
    const int per_pod = query_.pods > 1 ? divide_up(query_.groups, query_.pods) : 0;
    const Query part{.collective = collective,
                     .bytes = bytes,
                     .ranks = query_.groups,
                     .groups = query_.pods,
                     .smallest_group = per_pod,
                     .largest_group = per_pod,
                     .networked = query_.networked,
                     .groups_networked = query_.networked,
                     .across_domains = query_.across_domains,
                     .on_devices = query_.on_devices,
                     .machine = query_.machine};
    return Estimate(part, rails).of(a);
  }

  template <class Inner, class Outer>
  [[nodiscard]] KOHORT_OUTLINE constexpr Phases phases(const algorithm::LevelByLevel<Inner, Outer>& a,
                                                       std::size_t n) const {
    using C = Collective;
    const C c = query_.collective;
    if (ChoosesFreely<Inner> &&
        (c == C::barrier || (c == C::all_reduce && is_too_short_to_share(n, query_.largest_group))))
      return {within(Fan{}, C::reduce, n) + within(Fan{}, C::broadcast, n), across(a.outer, c, n, 1)};
    if (c == C::all_reduce) {
      const std::size_t share = n / query_.smallest_group;
      return {within(a.inner, C::reduce_scatter, share) + within(a.inner, C::all_gather, share),
              across(a.outer, c, share, query_.smallest_group)};
    }
    if (c == C::all_gather || c == C::reduce_scatter)
      return {within(a.inner, C::gather, n) +
                  within(a.inner, c == C::all_gather ? C::broadcast : C::reduce, n * query_.ranks),
              across(a.outer, c, n * query_.largest_group, 1)};
    if (c == C::broadcast || c == C::reduce || c == C::barrier)
      return {within(a.inner, c, n) * (c == C::barrier ? 2 : 1), across(a.outer, c, n, 1)};
    return {infinite_cost, 0};
  }

  Query query_;
  int sharing_;
  Problem problem_;
  // In seconds.
  double per_step_ = 0;
  double per_message_ = 0;
  double per_byte_ = 0;
  double per_folded_byte_ = 0;
};

}  // namespace kohort::detail
