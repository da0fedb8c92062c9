#pragma once

// A host collective as a kernel.

#include <kohort/host/launch.hpp>

namespace kohort::detail {

/// An operation that the host has prepared. Each team takes a stretch of the columns.
struct SharedOperation {
  Operation op;
  const std::size_t* tables;  ///< The host's, of which each channel has a copy.
  int teams;                  ///< Those that have a part.

  /// The whole thread group gets the channel's own copy, or null if it has nothing to do.
  KOHORT_OUTLINE const Operation* adopt(Channel& channel, const ThreadGroup& threads, int team) const {
    if (team >= teams) {
      if (threads.leads()) channel.endpoint.history->pass(1, op.signature);
      return nullptr;
    }
    Operation& own = channel.team.operation;
    if (threads.leads()) {
      own = op;
      own.call.group.mapping.tiers = &own.tiers;
      rebase(own.call.in.cut, channel);
      rebase(own.call.out.cut, channel);
      if (op.collective == Collective::all_to_all_v) {
        narrow(own.call.in.cut, team);
        narrow(own.call.out.cut, team);
      } else if (teams > 1) {
        const std::size_t each = stretch(op, teams);
        own.first_column = each * team;
        own.end_column = lesser(op.end_column, each * (team + 1));
      }
    }
    threads.sync();
    return &own;
  }

  KOKKOS_FUNCTION static std::size_t stretch(const Operation& op, int teams) {
    return round_up(divide_up<std::size_t>(op.call.width(), teams), op.call.context.granule);
  }

  /// The same on all ranks. Each team is to have at least `least` bytes of a chunk.
  static int teams_for(const Operation& op, int most, std::size_t least) {
    if (form_of(op.collective).private_counts) return op.collective == Collective::all_to_all_v ? most : 1;
    const int wanted = static_cast<int>(lesser<std::size_t>(op.call.bytes() / least, most));
    return wanted <= 1 ? 1 : static_cast<int>(divide_up(op.call.width(), stretch(op, wanted)));
  }

 private:
  KOKKOS_FUNCTION void rebase(Cut& cut, const Channel& channel) const {
    if (cut.counts == nullptr) return;
    cut.starts = channel.memory.tables + (cut.starts - tables);
    cut.counts = channel.memory.tables + (cut.counts - tables);
  }

  /// Only the two ends of a block know its length, so each block is divided on its own.
  KOKKOS_FUNCTION void narrow(const Cut& cut, int team) const {
    for (int rank = 0; rank < op.call.group.size; ++rank) {
      auto& count = const_cast<std::size_t&>(cut.counts[rank]);
      const std::size_t each = round_up<std::size_t>(divide_up<std::size_t>(count, teams), sizeof(Quad));
      const std::size_t skipped = lesser(count, each * team);
      const_cast<std::size_t&>(cut.starts[rank]) += skipped;
      count = lesser(each, count - skipped);
    }
  }
};

struct ErasedCollective {
  SharedOperation shared;

  KOKKOS_FUNCTION void operator()(Channel& channel, ThreadGroup& threads, Part part) const {
    if (const Operation* op = shared.adopt(channel, threads, part.index)) channel.execute(channel, *op, threads, {});
  }
};

template <class Tag, class R, class A>
struct TypedCollective {
  SharedOperation shared;
  R reducer;
  A algorithm;

  KOKKOS_FUNCTION void operator()(Channel& channel, ThreadGroup& threads, Part part) const {
    if (const Operation* op = shared.adopt(channel, threads, part.index))
      execute(channel, *op, threads, typed_hooks(channel, *op, reducer), TypedSchedule<Tag, A>{algorithm, op->query},
              NoWork{});
  }
};

/// `typed` is what the kernel needs beyond the operation.
template <class Space, class Kernel, class... Typed>
void launch_operation(State& state, const Operation& op, const Typed&... typed) {
  const LaunchTicket launch_ticket = state.depart(op.signature, state.own_teams());
  SharedOperation shared{op, op.tables, SharedOperation::teams_for(op, launch_ticket.teams, state.least_share)};
  if (state.device_tables && op.tiers.fingerprint == state.tiers.fingerprint)
    shared.op.tiers = state.device_tables->tiers();
  if (state.device_tables)
    shared.op.query.machine = shared.op.call.context.conditions.machine = state.device_tables->machine();
  if (op.tables != nullptr)
    upload<Space>(state, shared.teams, Destination::tables,
                  std::as_bytes(std::span(op.tables, 4 * static_cast<std::size_t>(state.size))));
  launch<Space>(state, "kohort::collective", launch_ticket, Kernel{shared, typed...});
}

/// What the automatic selector picks nearly always on one host. Its kernel is far smaller than the one with all.
struct ChosenDirect {
  using Candidates = algorithm::Direct::Candidates;
  int choice;

  [[nodiscard]] KOKKOS_FUNCTION int select(const Query&) const { return choice; }
};

template <class Space, class Tag, class R, class Plain, class A>
void launch_typed(State& state, const Operation& op) {
  const auto& reducer = static_cast<const R&>(*static_cast<const Plain*>(op.reducer));
  const A& chooser = *static_cast<const A*>(op.algorithm);
  if constexpr (std::same_as<A, algorithm::Automatic>)
    if (const int choice = chooser.select(op.query); choice < ChosenDirect::Candidates::size)
      return launch_operation<Space, TypedCollective<Tag, R, ChosenDirect>>(state, op, reducer, ChosenDirect{choice});
  launch_operation<Space, TypedCollective<Tag, R, A>>(state, op, reducer, chooser);
}

inline ArgumentError check_launch(const State& state, const Operation& op) {
  const bool foreign = op.launch != nullptr && op.tiers.has_tables() && op.tiers.fingerprint != state.tiers.fingerprint;
  return foreign ? ArgumentError{Cause::foreign_placement} : ArgumentError{};
}

/// The execution space of the first argument that the host cannot reach.
template <class... Bs>
struct DeviceOf {
  using Type = void;
};
template <class B, class... Rest>
struct DeviceOf<B, Rest...> : DeviceOf<Rest...> {};
template <View B, class... Rest>
  requires(!on_host<B>)
struct DeviceOf<B, Rest...> {
  using Type = typename B::execution_space;
};

/// Notes where a prepared host call's buffers are.
template <class A>
void locate([[maybe_unused]] Operation& op, [[maybe_unused]] const std::size_t* tables) {
  using Space = typename DeviceOf<std::remove_cv_t<typename A::Out>, std::remove_cv_t<typename A::In>>::Type;
  if constexpr (A::form.uneven) op.tables = tables;
  if constexpr (!std::is_void_v<Space>) {
    static_assert(A::counts_on_host, "kohort: a host call reads its counts on the host");
    static_assert(OneOf<typename A::Engine, engine::Automatic, engine::Shared>,
                  "kohort: a host call on device Views takes no other engine than Shared");
    op.launch =
        &launch_typed<Space, typename A::Tag, typename A::Reducer, typename A::PlainReducer, typename A::Algorithm>;
  }
}

}  // namespace kohort::detail
