#pragma once

// A fused operation is a call that is made of other calls. It has an `Engine` and an `op_code`, and takes one
// CallContext or two.

#include <kohort/collective/caller.hpp>

namespace kohort::detail {

/// Requests that have not ended may be using it.
inline void claim_workspace(State& state, OpCode op_code) {
  if (state.progress_queue->has_collectives() && !state.host->occupied)
    state.run_in_turn(signature_of(op_code), ErasedWork::of([](Progress) {}));
}

/// Runs a fused operation where its caller is. `Arguments` are those that may hold Views.
KOHORT_ANY_CALLEE
template <class... Arguments, class C, class FusedOp>
KOHORT_INLINE ResultOf<C> run_here(C& caller, const FusedOp& fused_op) {
  if constexpr (Is<C, Communicator>) {
    static_assert(
        (on_host<Arguments> && ...),
        "kohort: a tiled call from the host has its tiles on the host; for device Views, make it in a kernel");
#if !KOHORT_DEVICE_PASS
    Access::attach_if_running(caller);
    claim_workspace(Access::state(caller), FusedOp::op_code);
#endif
  }
  if constexpr (Is<C, LeaguePort>) {
    // Its functions are written for one team.
    const LeagueCall call(caller, FusedOp::op_code);
    const auto port = call.port();
    return call.run(1, [&] { return run_here<Arguments...>(port, fused_op); });
  } else {
    return in_context<typename FusedOp::Engine, Arguments...>(caller, FusedOp::op_code, fused_op);
  }
}

/// The same with a second caller.
KOHORT_ANY_CALLEE
template <class... Arguments, class C, class FusedOp, class D>
KOHORT_INLINE ResultOf<C> run_here(C& caller, const FusedOp& fused_op, D& other) {
  Status inner;
  const auto nested = [&](CallContext& first) {
    const auto both = [&](CallContext& next) {
      if (next.shares_channel_with(first)) static_cast<void>(next.accept({Cause::nested}));
      else fused_op(first, next);
    };
    if constexpr (Is<C, TeamPort>) inner = in_context<typename FusedOp::Engine>(other, FusedOp::op_code, both);
    else in_context<typename FusedOp::Engine>(other, FusedOp::op_code, both);
  };
  if constexpr (Is<C, TeamPort>) {
    const Status outer = in_context<typename FusedOp::Engine, Arguments...>(caller, FusedOp::op_code, nested);
    return outer ? inner : outer;
  } else {
#if !KOHORT_DEVICE_PASS
    for (auto* comm : {&caller, &other}) {
      Access::attach_if_running(*comm);
      claim_workspace(Access::state(*comm), FusedOp::op_code);
    }
#endif
    in_context<typename FusedOp::Engine, Arguments...>(caller, FusedOp::op_code, nested);
  }
}

template <class FusedOp>
struct LaunchedOp {
  FusedOp fused_op;

  KOKKOS_FUNCTION void operator()(Channel& channel, ThreadGroup& threads, Part part) const {
    CallContext context(channel, threads, part);
    fused_op(context);
  }
};

template <class FusedOp>
struct LaunchedOpOfTwo {
  FusedOp fused_op;
  LaunchTicket other;

  KOKKOS_FUNCTION void operator()(Channel& channel, ThreadGroup& threads, Part part) const {
    ThreadGroup again = threads;
    Channel& next = other.enter(part.index, again);
    again.attach(next.team.mailbox);
    CallContext first(channel, threads, part);
    CallContext context(next, again, part);
    fused_op(first, context);
    other.leave(next, again);
  }
};

template <class Space, class FusedOp>
void queue_as_kernel(const FusedOp& fused_op, State& state) {
  launch<Space>(state, "kohort::fused", state.depart(signature_of(FusedOp::op_code), state.own_teams(), false),
                LaunchedOp<FusedOp>{fused_op});
}

/// An operation may queue kernels of its own choice. The host's turn must have come.
template <class Space, class FusedOp>
void queue_fused(const FusedOp& fused_op, State& state) {
  if constexpr (GpuSpace<Space> && requires { requires FusedOp::queues_tiles; }) fused_op.template queue<Space>(state);
  else queue_as_kernel<Space>(fused_op, state);
}

template <class Space, class FusedOp>
void launch_fused(const FusedOp& fused_op, State& state) {
  state.provide_launch_workspace(state.own_teams());
  state.launch_alone(signature_of(FusedOp::op_code), [&] { queue_fused<Space>(fused_op, state); });
}

/// The kernel is on the first communicator's instance.
template <class Space, class FusedOp>
void launch_fused(const FusedOp& fused_op, State& state, State& other) {
  const Signature signature = signature_of(FusedOp::op_code);
  if (&state == &other) throw state.rejection(signature, {Cause::nested});
  for (State* each : {&state, &other}) each->provide_launch_workspace(each->own_teams());
  // An error of one communicator must not pass through the other's call, which it would abort.
  std::exception_ptr problem;
  other.launch_alone(signature, [&] {
    try {
      state.launch_alone(signature, [&] {
        const int teams = lesser(state.own_teams(), other.own_teams());
        launch<Space>(state, "kohort::fused", state.depart(signature, teams, false),
                      LaunchedOpOfTwo<FusedOp>{fused_op, other.depart(signature, teams, false)});
      });
    } catch (const Error&) {
      problem = std::current_exception();
    }
  });
  if (problem) std::rethrow_exception(problem);
}

template <class... Arguments, class Space, class FusedOp, class... D>
void run_from_host(Communicator<Space>& comm, const FusedOp& fused_op, D&... other) {
  if constexpr ((on_host<Arguments> && ...)) {
    run_here<Arguments...>(comm, fused_op, other...);
  } else {
    admit_engine_to_kernel<typename FusedOp::Engine>();
    // One kernel uses both communicators' channels. Unless they share a queue, the host must keep the order.
    const bool apart = (!is_same_instance(comm.space(), other.space()) || ...);
    if (apart) (order_after_kernels(other), ...);
    launch_fused<Space>(fused_op, enter<Arguments...>(comm), Access::state(other)...);
    if (apart) order_after_kernels(comm);
  }
}

/// An operation for one of the teams that share it.
template <class FusedOp>
struct SharedOp {
  using Engine = typename FusedOp::Engine;
  static constexpr OpCode op_code = FusedOp::op_code;

  const FusedOp& fused_op;
  Part part;

  template <std::same_as<CallContext>... Contexts>
  KOKKOS_FUNCTION void operator()(Contexts&... contexts) const {
    (contexts.take_part(part), ...);
    fused_op(contexts...);
  }
};

template <class... Arguments, class Member, class FusedOp, class... D>
KOHORT_INLINE Status run_as_league(const LeaguePort<Member>& all, const FusedOp& fused_op, const D&... other) {
  static_assert((Is<D, LeaguePort> && ...), "kohort: if one caller is a league, both must be");
  const LeagueCall call(all, FusedOp::op_code);
  int sharers = call.sharers();
  ((sharers = lesser(sharers, LeagueCall(other, FusedOp::op_code).sharers())), ...);
  const auto on = [&](const auto&... ports) {
    const TeamPort<Member> port = call.port();
    return run_here<Arguments...>(port, SharedOp<FusedOp>{fused_op, {call.team(), sharers}}, ports...);
  };
  return call.run(sharers, [&] { return on(LeagueCall(other, FusedOp::op_code).port()...); });
}

/// A host call on device Views becomes a kernel whose teams share the operation.
KOHORT_ANY_CALLEE
template <class... Arguments, class C, class FusedOp, class... D>
KOHORT_INLINE ResultOf<C> run_fused(C& caller, const FusedOp& fused_op, D&... other) {
  if constexpr (Is<C, TeamPort>) return run_here<Arguments...>(caller, fused_op, other...);
  else if constexpr (Is<C, LeaguePort>) return run_as_league<Arguments...>(caller, fused_op, other...);
  else run_from_host<Arguments...>(caller, fused_op, other...);
}

}  // namespace kohort::detail
