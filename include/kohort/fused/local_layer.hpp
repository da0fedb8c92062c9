#pragma once

// A layer with no communication, on an instance, a team or a league.

#include <kohort/fused/deferred_op.hpp>
#include <kohort/fused/device_layers.hpp>

namespace kohort::detail {

/// A tile of sums that stays near the threads that made it.
struct LocalSums {
  static constexpr std::size_t area = KOHORT_DEVICE_PASS ? 1024 : std::size_t{1} << 18;
  float sums[area];
  std::int32_t integers[KOHORT_DEVICE_PASS ? 1 : area];
};

/// All rows have the layer's own weight.
struct OneGroup {
  [[nodiscard]] KOHORT_INLINE static std::size_t count() { return 1; }
  template <class L>
  [[nodiscard]] KOHORT_INLINE static ArgumentError check(const L& layer, bool /*sees_memory*/) {
    return layer.check(layer.x.values.rows);
  }
  template <class L>
  [[nodiscard]] KOHORT_INLINE static Share rows(const L& layer, std::size_t /*first*/, std::size_t /*end*/) {
    return {0, layer.x.values.rows};
  }
  template <class L>
  [[nodiscard]] KOHORT_INLINE static L narrow(const L& layer, std::size_t /*group*/) {
    return layer;
  }
};

template <class L, class Groups = OneGroup>
struct LocalLayer {
  using Engine = engine::Automatic;
  static constexpr OpCode op_code = OpCode::linear;
  static constexpr bool queues_tiles = true;
  static constexpr const char* name = std::same_as<Groups, OneGroup> ? "linear" : "grouped_linear";

  L layer;
  Groups groups{};

  /// Computes one of `part.count` blocks of each group's results. A lone one ends its rows too.
  KOHORT_ANY_CALLEE
  KOHORT_OUTLINE void multiply(const Workers& workers, Part part, bool ordered = false) const {
#if KOHORT_DEVICE_PASS
    __shared__ LocalSums shared;
    LocalSums* const scratch = &shared;
#else
    const ThreadScratch<LocalSums> scratch;
#endif
    const typename L::Multiply product{workers, layer.product, ordered, false, scratch->integers};
    for (std::size_t group = 0; group < groups.count(); ++group) {
      const Share all = groups.rows(layer, group, group + 1);
      // Groups of few rows and columns fall to different workers.
      const auto [rows, columns] =
          BlockOfResult(all.count, layer.columns(), static_cast<int>((part.index + group) % part.count), part.count);
      if (rows.count > 0)
        groups.narrow(layer, group)
            .apply(product, layer.x.part({all.first + rows.first, rows.count}), all.first + rows.first, columns,
                   scratch->sums, LocalSums::area, {}, part.count == 1);
    }
  }

  /// After all blocks have been computed.
  KOHORT_ANY_CALLEE
  KOKKOS_FUNCTION void end_rows(std::size_t thread, std::size_t threads) const {
    const Share all = groups.rows(layer, 0, groups.count());
    for (std::size_t i = thread; L::Finish::ends_rows && i < all.count; i += threads)
      layer.finish.end_row(all.first + i);
  }

  void require(bool sees_memory) const {
    if (const ArgumentError wrong = groups.check(layer, sees_memory))
      throw Error(ErrorCode::invalid_argument, fmt::format("{}: {}", name, describe_refusal(wrong)));
  }

  /// By all of `teams`, of which this is one. `barrier()` is over all of them.
  KOHORT_ANY_CALLEE
  template <std::invocable Barrier>
  [[nodiscard]] KOKKOS_FUNCTION Status run_in_kernel(const ThreadGroup& threads, Part teams,
                                                     const Barrier& barrier) const {
    if (const Status status = barrier(); !status) return status;
    if (groups.check(layer, true)) return Status(ErrorCode::invalid_argument);
    const Part each{teams.index * threads.size() + threads.rank(), teams.count * threads.size()};
    const Part part = KOHORT_DEVICE_PASS ? teams : each;
    multiply({KOHORT_DEVICE_PASS ? threads : ThreadGroup()}, part);
    if (L::Finish::ends_rows && part.count > 1) {
      if (const Status status = barrier(); !status) return status;
      end_rows(each.index, each.count);
    }
    return barrier();
  }

  template <ExecutionSpace Space>
  void run_on(const Space& space, bool ordered = false) const;

  // As a step of a plan or a request.
  void operator()(CallContext& context) const {
    require(false);
    if (!context.accept({})) return;
    require(true);
    context.aside([&] { multiply(context.workers(), {}, context.orders_all()); });
  }
  template <GpuSpace Space>
  void queue(State& state) const {
    run_on(static_cast<const InstanceOf<Space>*>(state.instance.get())->running(),
           state.host->settings.conditions.ordered);
  }
  template <class Visit>
  void for_each_rows(const Visit& visit) {
    layer.for_each_rows(visit);
  }
};

/// Only the device knows the groups, so each block takes a part of each.
template <class Local>
struct GroupedBlocks {
  Local local;
  int blocks;
  bool ends;  ///< The second kernel, for the rows' ends.

  KOKKOS_FUNCTION void operator()(int block) const {
    const ThreadGroup threads = ThreadGroup::of_block();
    if (local.groups.check_starts(local.layer.x.values.rows))
      Kokkos::abort("kohort: grouped_linear: the groups' starts fall, or pass the last row");
    if (ends)
      local.end_rows(static_cast<std::size_t>(block) * threads.size() + threads.rank(),
                     static_cast<std::size_t>(blocks) * threads.size());
    else local.multiply({threads}, {block, blocks});
  }
};

template <class L, class Groups>
template <ExecutionSpace Space>
void LocalLayer<L, Groups>::run_on(const Space& space, bool ordered) const {
  require(!GpuSpace<Space>);
  if constexpr (!GpuSpace<Space>) {
    if constexpr (!synchronous<Space>) space.fence();
    InstanceOf<Space> instance(space);
    multiply({{}, !in_parallel_region(), &instance}, {}, ordered);
  } else if constexpr (std::same_as<Groups, OneGroup>) {
    DeviceLayer<Space, L>(space, layer, ordered).queue_local();
  } else {
    const auto blocks =
        static_cast<int>(std::clamp<std::size_t>(layer.x.values.rows * layer.columns() / 1024, 2, 1024));
    for (const bool ends : {false, true})
      if (!ends || L::Finish::ends_rows)
        launch_blocks<device_team_size>(space, "kohort::grouped_linear", blocks, device_team_size,
                                        GroupedBlocks<LocalLayer>{*this, blocks, ends});
  }
}

/// Where a layer with no communication can run.
template <class C>
concept LocalCaller = ExecutionSpace<std::remove_cvref_t<C>> || TeamMember<std::remove_cvref_t<C>> ||
                      Is<C, LeaguePort> || DeferringCaller<C>;

template <class C>
using LocalResultOf = std::conditional_t<TeamMember<std::remove_cvref_t<C>>, Status, ResultOf<C>>;

KOHORT_ANY_CALLEE
template <LocalCaller C, class Local, class... Arguments>
KOHORT_INLINE LocalResultOf<C> run_local(C& where, const Local& local, [[maybe_unused]] const Arguments&... arguments) {
  using Where = std::remove_cv_t<C>;
  if constexpr (ExecutionSpace<Where>) {
    static_assert((reach_of_all<Arguments...> & (GpuSpace<Where> ? device_bit : host_bit)) != 0,
                  "kohort: a layer's Views must all be in memory that its execution space can reach");
    local.run_on(where);
  } else if constexpr (DeferringCaller<C>) {
    return defer_fused(where, local, arguments...);
  } else if constexpr (Is<C, LeaguePort>) {
    (admit_to_kernel<Arguments>(), ...);
    const auto& team = Access::team(where);
    return local.run_in_kernel(ThreadGroup(team, nullptr), {team.league_rank(), team.league_size()},
                               [&] { return where.sync(); });
  } else {
    (admit_to_kernel<Arguments>(), ...);
    const ThreadGroup threads(where, nullptr);
    return local.run_in_kernel(threads, {}, [&] { return threads.sync(), Status(); });
  }
}

}  // namespace kohort::detail
