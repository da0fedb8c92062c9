#pragma once

// Runs a pattern for each kind of caller. Beyond what the executor needs, a pattern has an `op_code`, a `check` of its
// own arguments, and `teams_share`. One that needs memory to work in has `room_bytes` and `use_room`, and
// keeps its verdict in a `Shared` at the start of that memory.

#include <kohort/collective/caller.hpp>
#include <kohort/execute/neighbour_exchange.hpp>

namespace kohort::detail {

template <class P>
concept NeedsRoom = requires(const P& pattern) { pattern.room_bytes(0); };

/// Gives a pattern of the host its memory, once it is the call's turn.
template <Pattern P>
void provide_room([[maybe_unused]] State& state, [[maybe_unused]] P& pattern) {
  if constexpr (NeedsRoom<P>) {
    const std::size_t words = divide_up(pattern.room_bytes(state.size), sizeof(std::uint64_t));
    if (state.pattern_room.size() < words) state.pattern_room.resize(words);
    pattern.use_room(state.host->endpoint, std::as_writable_bytes(std::span(state.pattern_room)).data(),
                     state.pattern_room.size() * sizeof(std::uint64_t));
  }
}

/// A team's call. `work` has no other call on this channel.
template <Engine E, Pattern P, Link L, class W>
KOHORT_INLINE Status exchange_as_team(Channel& channel, ThreadGroup& threads, const L& link, P pattern,
                                      [[maybe_unused]] const W& work) {
  ArgumentError refusal = pattern.check(channel.endpoint);
  if (!refusal && P::unit > link.capacity()) refusal = {Cause::element_too_large, link.capacity(), P::unit};
  threads.sync();  // the team has written the input, and read the last call's status
  ExchangeResult result{};
  if (threads.vote(!refusal && is_open<E>(channel) && !has_failed(channel))) [[likely]] {
    if constexpr (NeedsRoom<P>) pattern.use_room(channel.endpoint, channel.memory.workspace, team_workspace_bytes);
    if constexpr (std::same_as<W, NoWork>) {
      result = exchange_blocking(channel, threads, link, pattern, work);
    } else {
      CallContext context(channel, threads);
      result = exchange_blocking(channel, threads, link, pattern,
                                 [&](Progress progress) { context.aside([&] { work(progress); }); });
    }
  }
  ErrorCode code = ErrorCode::none;
  if (threads.leads() && !result.succeeded) code = turn_away<E>(channel, signature_of(P::op_code), refusal);
  else if (threads.leads() && result.verdict) code = report_verdict(channel, signature_of(P::op_code), result.verdict);
  return conclude_in_kernel(channel, threads, code);
}

template <class Member, Pattern P, class Pol, class W>
KOHORT_INLINE Status exchange_on_port(const TeamPort<Member>& port, const P& pattern, const Pol& policy,
                                      const W& work) {
  if (Access::stray_of(port) > 0) return stray_call(port, signature_of(P::op_code));
  if (!is_whole_team(port, signature_of(P::op_code))) return Status(ErrorCode::invalid_argument);
  Channel& channel = Access::channel(port);
  ThreadGroup threads(Access::team(port), channel.team.mailbox);
  return exchange_as_team<typename Pol::Engine>(channel, threads, link_for(channel.endpoint, policy), pattern, work);
}

/// The teams that have a channel share the messages, and all teams share the local copies.
template <class Member, Pattern P, class Pol, class W>
KOHORT_INLINE Status exchange_as_league(const LeaguePort<Member>& all, P pattern, const Pol& policy, const W& work) {
  const LeagueCall call(all, P::op_code);
  const TeamPort<Member> port = call.port();
  // A user's link has no channels to share out.
  const int sharers = P::teams_share && !Link<typename Pol::Engine> ? call.sharers() : 1;
  if constexpr (P::teams_share) {
    pattern.sharer = {call.team(), sharers};
    pattern.worker = {call.team(), call.teams()};
  }
  const auto body = [&](const auto& task) {
    if (call.team() < sharers) return exchange_on_port(port, pattern, policy, task);
    const Channel& channel = Access::channel(port);
    if (!pattern.check(channel.endpoint) && suits<typename Pol::Engine>(channel) && !channel.suspended &&
        call.depth() < 2)
      pattern.move_locally(ThreadGroup(Access::team(port), nullptr));
    return Status();
  };
  return call.run(P::teams_share ? call.teams() : 1, body, work);
}

/// A host call on device Views.
template <Pattern P>
struct LaunchedPattern {
  P pattern;

  KOHORT_INLINE void operator()(Channel& channel, ThreadGroup& threads, Part part) const {
    P own = pattern;
    if constexpr (P::teams_share) {
      own.sharer = own.worker = part;
    } else if (part.index != 0) {
      if (threads.leads()) channel.endpoint.history->pass(1, pattern.signature());
      return;
    }
    static_cast<void>(
        exchange_as_team<engine::Automatic>(channel, threads, NativeLink(channel.endpoint, 0), own, NoWork{}));
  }
};

/// Queues the kernel, and returns its ticket.
template <class Space, Pattern P>
std::uint64_t launch_pattern(State& state, const P& pattern, bool awaited) {
  const int teams = state.own_teams();
  if constexpr (NeedsRoom<P>) state.provide_launch_workspace(1);
  const LaunchTicket ticket = state.depart(pattern.signature(), teams, awaited);
  launch<Space>(state, "kohort::exchange", ticket, LaunchedPattern<P>{pattern});
  return ticket.ticket;
}

/// What a pattern that was launched has left at the start of its room.
template <class Shared>
Shared launched_state(State& state) {
  Shared found{};
  state.platform->copy(&found, state.own_port->front().memory.workspace, sizeof found);
  return found;
}

/// A blocking call from the host. `Space` is void unless the buffers are on a device.
template <class Space, Pattern P>
void exchange_from_host(State& state, Channel& channel, P pattern, ArgumentError refusal, ErasedWork work) {
  const Signature signature = signature_of(P::op_code);
  if (!refusal) refusal = pattern.check(channel.endpoint);
  if (refusal) state.throw_refusal(signature, refusal);
  if constexpr (!std::is_void_v<Space>) {
    state.launch_alone(signature, [&] { launch_pattern<Space>(state, pattern, false); });
    if (has_work(work)) work({});
  } else {
    ExchangeResult result{};
    const auto run = [&](Progress) {
      provide_room(state, pattern);
      ThreadGroup alone;
      result = exchange_blocking(channel, alone, NativeLink(channel.endpoint, 0), pattern, work);
    };
    state.run_in_turn(signature, ErasedWork::of(run));
    if (!result.succeeded) state.throw_failure();
    if (result.verdict) throw state.rejection(signature, result.verdict);
  }
}

template <class Space, Pattern P>
class DeferredPattern final : public DeferredCall {
 public:
  DeferredPattern(State& state, Channel& channel, const P& pattern, std::shared_ptr<void> kept)
      : DeferredCall(state, channel, true), pattern_(pattern), kept_(std::move(kept)) {}

  [[nodiscard]] bool uses(const Replacement& replacement) const override {
    bool found = false;
    P(pattern_).for_each_field([&](const auto& field) { found = found || replacement.names(memory_of(field)); });
    return found;
  }

  void run(Replacements replacements) override {
    P pattern = pattern_;
    ArgumentError refusal;
    if (!replacements.empty())
      pattern.for_each_field([&](auto& field) {
        Memory memory = memory_of(field);
        if (!refusal) refusal = substitute(memory, replacements, Cause::input_size);
        if (!refusal && !memory.contiguous() && memory.axes != field.axes)
          refusal = {Cause::axes, static_cast<std::uint64_t>(field.axes), static_cast<std::uint64_t>(memory.axes)};
        if (!refusal) field.move_to(memory);
      });
    exchange_from_host<Space>(state_, channel_, pattern, refusal, {});
  }

  /// Nothing may be queued behind a call with a verdict until that has been read.
  [[nodiscard]] bool queues() const override { return !std::is_void_v<Space> && !NeedsRoom<P>; }

  void begin() override {
    if constexpr (!std::is_void_v<Space>) {
      await_kernel(launch_pattern<Space>(state_, pattern_, true));
    } else {
      provide_room(state_, pattern_);
      exchange_.emplace(channel_, NativeLink(channel_.endpoint, 0), pattern_, alone_);
    }
  }

  Signal advance() override {
    if constexpr (!std::is_void_v<Space>) return landing(state_.own_teams());
    else return exchange_->advance(alone_);
  }

  void conclude([[maybe_unused]] bool succeeded) override {
    if constexpr (std::is_void_v<Space>) {
      exchange_->conclude(succeeded);
      if (succeeded && exchange_->verdict()) throw state_.rejection(signature_of(P::op_code), exchange_->verdict());
    } else if constexpr (NeedsRoom<P>) {
      if (succeeded && !state_.is_capturing() && launched_state<typename P::Shared>(state_).is_refused())
        state_.report_kernels(true);
    }
  }

  [[nodiscard]] const CallId& call_id() const override { return exchange_->call_id(); }

 private:
  template <class F>
  static Memory memory_of(const F& field) {
    Memory memory;
    memory.assign(field.memory());
    return memory;
  }

  P pattern_;
  std::shared_ptr<void> kept_;
  std::optional<NeighbourExchange<P, NativeLink>> exchange_;
};

/// `Buffers` are the types of the pattern's arrays. `keep()` gives what a request or a plan must keep alive.
template <Engine E, class... Buffers, class C, Pattern P, class Keep>
ResultOf<C> exchange_on_host(C& caller, const P& pattern, [[maybe_unused]] const Keep& keep) {
  using Space = typename DeviceOf<Buffers...>::Type;
  static_assert(std::is_void_v<Space> || OneOf<E, engine::Automatic, engine::Shared>,
                "kohort: a host call on device Views takes no other engine than Shared");
  constexpr bool blocks = Is<CallerOf<C>, Communicator>;
  State& state = enter<Buffers...>([&]() -> auto& {
    if constexpr (blocks) return caller_of(caller);
    else return Access::communicator(caller);
  }());
  ArgumentError refusal;
  Channel& channel = channel_for<E>(state, refusal);
  if constexpr (Is<C, Communicator>) {
    exchange_from_host<Space>(state, channel, pattern, refusal, {});
  } else if constexpr (blocks) {
    const auto work = [&](Progress progress) { CallContext(state).aside([&] { caller.task()(progress); }); };
    exchange_from_host<Space>(state, channel, pattern, refusal, Enclosed{ErasedWork::of(work)}.erased());
  } else {
    if (!refusal) refusal = pattern.check(channel.endpoint);
    return defer<Buffers...>(caller, state, make_pooled<DeferredPattern<Space, P>>(state, channel, pattern, keep()),
                             signature_of(P::op_code), refusal);
  }
}

/// `Held` are what a request or a plan keeps alive, beside the Views among them.
template <Engine E, class... Buffers, class C, Pattern P, class... Held>
ResultOf<C> exchange_keeping(C& caller, const P& pattern, const Held&... held) {
  const auto copy = []<class H>(const H& one) {
    if constexpr (Range<const H>) return nullptr;
    else return one;
  };
  return exchange_on_host<E, Buffers...>(
      caller, pattern, [&] { return make_pooled<std::tuple<decltype(copy(held))...>>(copy(held)...); });
}

KOHORT_ANY_CALLEE
template <class... Buffers, Caller C, Pattern P, class Pol, class... Held>
KOHORT_INLINE ResultOf<C> run_pattern(C& caller, const P& pattern, [[maybe_unused]] const Pol& policy,
                                      [[maybe_unused]] const Held&... held) {
  static_assert(std::same_as<typename Pol::Algorithm, algorithm::Automatic>,
                "kohort: halos and migration have no algorithm; their policy names only an engine");
  if constexpr (KernelCaller<CallerOf<C>>) {
    (admit_to_kernel<Buffers>(), ...);
    if constexpr (Is<CallerOf<C>, TeamPort>)
      return exchange_on_port(caller_of(caller), pattern, policy, work_of(caller));
    else return exchange_as_league(caller_of(caller), pattern, policy, work_of(caller));
  } else {
    return exchange_keeping<typename Pol::Engine, Buffers...>(caller, pattern, held...);
  }
}

}  // namespace kohort::detail
