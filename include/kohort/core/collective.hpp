#pragma once

#include <concepts>
#include <cstdint>
#include <kohort/platform/compiler.hpp>

namespace kohort {

enum class Collective : std::uint8_t {
  barrier,
  broadcast,
  reduce,
  all_reduce,
  reduce_scatter,
  gather,
  scatter,
  all_gather,
  all_to_all,
  inclusive_scan,
  exclusive_scan,
  reduce_scatter_v,
  gather_v,
  scatter_v,
  all_gather_v,
  all_to_all_v,
};

// Tags, on which an algorithm overloads `schedule`.
// clang-format off
struct Barrier       { static constexpr Collective id = Collective::barrier; };
struct Broadcast     { static constexpr Collective id = Collective::broadcast; };
struct Reduce        { static constexpr Collective id = Collective::reduce; };
struct AllReduce     { static constexpr Collective id = Collective::all_reduce; };
struct ReduceScatter { static constexpr Collective id = Collective::reduce_scatter; };
struct Gather        { static constexpr Collective id = Collective::gather; };
struct Scatter       { static constexpr Collective id = Collective::scatter; };
struct AllGather     { static constexpr Collective id = Collective::all_gather; };
struct AllToAll      { static constexpr Collective id = Collective::all_to_all; };
struct InclusiveScan { static constexpr Collective id = Collective::inclusive_scan; };
struct ExclusiveScan { static constexpr Collective id = Collective::exclusive_scan; };

// Every rank knows all the counts of these two, so the schedule of the even form serves them.
struct ReduceScatterV : ReduceScatter { static constexpr Collective id = Collective::reduce_scatter_v; };
struct AllGatherV : AllGather         { static constexpr Collective id = Collective::all_gather_v; };

// Here a rank knows only the counts that it sends and receives, so nothing can be forwarded.
struct GatherV   { static constexpr Collective id = Collective::gather_v; };
struct ScatterV  { static constexpr Collective id = Collective::scatter_v; };
struct AllToAllV { static constexpr Collective id = Collective::all_to_all_v; };
// clang-format on

template <class T>
concept CollectiveTag = std::same_as<decltype(T::id), const Collective>;

inline const char* name_of(Collective collective) {
  static constexpr const char* names[] = {"barrier",        "broadcast",      "reduce",         "all_reduce",
                                          "reduce_scatter", "gather",         "scatter",        "all_gather",
                                          "all_to_all",     "inclusive_scan", "exclusive_scan", "reduce_scatter_v",
                                          "gather_v",       "scatter_v",      "all_gather_v",   "all_to_all_v"};
  return names[static_cast<int>(collective)];
}

namespace detail {

template <class... Tags>
struct TagList {};
using AllTags = TagList<Barrier, Broadcast, Reduce, AllReduce, ReduceScatter, Gather, Scatter, AllGather, AllToAll,
                        InclusiveScan, ExclusiveScan, ReduceScatterV, GatherV, ScatterV, AllGatherV, AllToAllV>;
inline constexpr int collective_count = 16;

template <class T, class... Choices>
concept OneOf = (std::same_as<T, Choices> || ...);

/// What a collective does with its arguments.
struct Form {
  bool in_blocks = false;  ///< The input has a block for each rank.
  bool out_blocks = false;
  bool in_at_root = false;  ///< Only the root has an input.
  bool out_at_root = false;
  bool rooted = false;
  bool reduces = false;
  bool uneven = false;          ///< Blocks follow counts.
  bool private_counts = false;  ///< Ranks do not all know the same counts.
};

KOHORT_INLINE constexpr Form form_of(Collective c) {
  using C = Collective;
  const bool gathers = c == C::gather || c == C::gather_v;
  const bool scatters = c == C::scatter || c == C::scatter_v;
  const bool transposes = c == C::all_to_all || c == C::all_to_all_v;
  const bool splits_sum = c == C::reduce_scatter || c == C::reduce_scatter_v;
  return {
      .in_blocks = scatters || transposes || splits_sum,
      .out_blocks = gathers || transposes || c == C::all_gather || c == C::all_gather_v,
      .in_at_root = scatters,
      .out_at_root = gathers || c == C::reduce,
      .rooted = gathers || scatters || c == C::reduce || c == C::broadcast,
      .reduces = splits_sum || c == C::reduce || c == C::all_reduce || c == C::inclusive_scan || c == C::exclusive_scan,
      .uneven = c >= C::reduce_scatter_v,
      .private_counts = c == C::gather_v || c == C::scatter_v || c == C::all_to_all_v};
}

}  // namespace detail
}  // namespace kohort
