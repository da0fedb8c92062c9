#pragma once

// Calls made by a team inside a kernel.

#include <kohort/call/access.hpp>
#include <kohort/execute/port.hpp>
#include <kohort/execute/short_messages.hpp>

namespace kohort::detail {

template <class Tag, class A>
struct TypedSchedule {
  const A& algorithm;
  const Query& query;
  KOKKOS_FUNCTION void operator()(const Call& call, Steps& steps) const {
    resolve<Tag>(algorithm, query, EmitSteps<Tag>{call, steps});
  }
};

template <class B>
KOHORT_INLINE constexpr void admit_to_kernel() {
  static_assert(!Range<B>, "kohort: a call in a kernel takes Views or values, not ranges");
}

template <Engine E>
KOHORT_INLINE constexpr void admit_engine_to_kernel() {
  static_assert(DefaultEngine<E>,
                "kohort: a call in a kernel cannot drive this engine; use engine::Shared or engine::Proxy");
}

template <Engine E>
KOHORT_INLINE ArgumentError check_port(const Channel& channel) {
  admit_engine_to_kernel<E>();
  if (channel.occupied) return {Cause::nested};
  if (channel.suspended) return {Cause::suspended};
  const bool relayed = channel.endpoint.proxy_queue != nullptr;
  if (std::same_as<E, engine::Shared> ? relayed : std::same_as<E, engine::Proxy> && !relayed)
    return {Cause::port_engine};
  return {};
}

/// For the leader. The first refusal is kept for `fence` to report.
KOHORT_OUTLINE ErrorCode refuse_in_kernel(Channel& channel, const Signature& signature, const ArgumentError& refusal) {
  const Fault fault = refuse(channel.endpoint, signature, refusal);
  if (channel.team.refusal.cause == Cause::none) channel.team.refusal = fault;
  count_up(channel.endpoint.history->refusals, 1);
  return code_of(refusal.cause);
}

KOHORT_INLINE ErrorCode outcome_of(const Channel& channel, bool succeeded) {
  return succeeded ? ErrorCode::none : code_of(channel.endpoint.rank_status->fault().cause);
}

/// A team with no channel of its own can only fail the communicator.
template <class Member>
KOHORT_OUTLINE Status stray_call(const TeamPort<Member>& port, const Signature& signature) {
  const Endpoint& endpoint = Access::channel(port).endpoint;
  Fault fault = endpoint.fault(Cause::bad_league, {0, signature}, endpoint.rank);
  fault.team = -1;
  fault.expected = Access::stray_of(port);
  fault.found = Access::team(port).league_rank();
  endpoint.fail(fault);
  return Status(ErrorCode::invalid_argument);
}

/// Shares the leader's verdict, and ends the call with a team barrier.
KOHORT_INLINE Status conclude_in_kernel(Channel& channel, const ThreadGroup& threads, ErrorCode code) {
  if (threads.leads()) channel.team.last = code;
  threads.sync();
  return Status(channel.team.last);
}

KOHORT_INLINE bool taken_by_leader(ThreadGroup& threads, Attempt attempt) {
  return threads.agree([&] { return Signal{attempt == Attempt::declined ? Outcome::blocked : Outcome::done}; })
             .outcome == Outcome::done;
}

/// The result is the leader's; others return none.
template <class A, class W = NoWork>
KOHORT_OUTLINE ErrorCode call_with_threads(Channel& channel, ThreadGroup& threads, const A& a,
                                           const typename A::Reducer& reducer, const Label& label = {},
                                           const W& work = {}) {
  threads.attach(channel.team.mailbox);
  Operation& op = channel.team.operation;
  ErrorCode code = ErrorCode::none;
  const Signal ready = threads.agree([&] {
    if (channel.endpoint.rank_status->failed()) {
      code = outcome_of(channel, false);
    } else if (channel.occupied) {  // its operation is in use
      code = refuse_in_kernel(channel, A::signature(), {Cause::nested});
    } else {
      prepare(op, channel, a, reducer, a.policy, channel.memory.tables);
      label.apply(op.signature);

      if (const ArgumentError refusal = check_port<typename A::Engine>(channel)) op.refusal = refusal;
      if (!op.refusal && KOHORT_DEVICE_PASS && op.tiers.has_tables() &&
          op.tiers.tier[0].starts != channel.settings.tiers->tier[0].starts)
        op.refusal = {Cause::foreign_placement};
      if (op.refusal) code = refuse_in_kernel(channel, op.signature, op.refusal);
    }
    return Signal{code == ErrorCode::none ? Outcome::done : Outcome::failed};
  });
  if (ready.outcome == Outcome::failed) return code;
#if KOHORT_DEVICE_PASS
  const auto hooks = typed_hooks(channel, op, reducer);
  const TypedSchedule<typename A::Tag, typename A::Algorithm> schedule{a.policy.algorithm, op.query};
  return outcome_of(channel, execute(channel, op, threads, hooks, schedule, work));
#else
  return outcome_of(channel, channel.execute(channel, op, threads, ErasedWork::of(work)));
#endif
}

/// The leader alone takes a short call: the others would cost more to synchronise than they could save.
template <class A>
KOHORT_INLINE ErrorCode call_in_kernel(Channel& channel, ThreadGroup& threads, const A& a) {
  const typename A::Reducer reducer = a.reducer();
#if defined(__CUDA_ARCH__)
  // Elsewhere nvcc is told to let host-only functors pass. This call is checked.
  if constexpr (A::form.reduces &&
                std::invocable<const typename A::Binary&, typename A::Element, typename A::Element> &&
                !BuiltIn<typename A::Binary>)
    if (channel.endpoint.size < 0) static_cast<void>(reducer.op(*data_of(a.in), *data_of(a.in)));
#endif
  if constexpr (MayBeShort<A> && !std::same_as<typename A::Engine, engine::Proxy>) {
    Attempt attempt = Attempt::declined;
    if (threads.leads()) attempt = try_short(channel, a, reducer, threads.size() == 1);
    if (taken_by_leader(threads, attempt)) return outcome_of(channel, attempt != Attempt::failed);
  }
  return call_with_threads(channel, threads, A(a), typename A::Reducer(reducer));
}

template <class Member, class A>
KOHORT_INLINE Status call_as_team(const TeamPort<Member>& port, const A& a) {
  admit_to_kernel<typename A::In>();
  admit_to_kernel<typename A::Out>();
  admit_to_kernel<typename A::Side>();
  if (Access::stray_of(port) > 0) [[unlikely]]
    return stray_call(port, A::signature());
  Channel& channel = Access::channel(port);
  ThreadGroup threads(Access::team(port), channel.team.mailbox);
  threads.sync();  // the team has written the input, and read the last call's status
  if constexpr (!is_one<std::remove_cv_t<typename A::In>> && !is_one<typename A::Out>) {
    return conclude_in_kernel(channel, threads, call_in_kernel(channel, threads, a));
  } else {
    // A value lives in one thread's private memory, so the leader works alone.
    ThreadGroup alone;
    return conclude_in_kernel(channel, threads, threads.leads() ? call_in_kernel(channel, alone, a) : ErrorCode::none);
  }
}

/// Gives the leader's value to the whole team.
template <class Member, class T>
KOHORT_INLINE void share_with_team(const TeamPort<Member>& port, T& value) {
  const ThreadGroup threads(Access::team(port), nullptr);
  if (threads.size() == 1 || Access::stray_of(port) > 0) return;
  const Endpoint& endpoint = Access::channel(port).endpoint;
  auto* bytes = reinterpret_cast<std::byte*>(&value);
  for (std::size_t done = 0; done < sizeof(T); done += endpoint.slot_bytes) {
    const std::size_t n = lesser(sizeof(T) - done, endpoint.slot_bytes);
    if (threads.leads()) copy_few_bytes(endpoint.temporary, bytes + done, n);
    threads.sync();
    if (!threads.leads()) copy_few_bytes(bytes + done, endpoint.temporary, n);
    threads.sync();
  }
}

/// False if the messages are left to the general path.
template <class Member>
KOHORT_INLINE bool try_short_as_team(const TeamPort<Member>& port, const ShortMessage* messages, int count,
                                     Status& status) {
  if (Access::stray_of(port) > 0) return false;
  Channel& channel = Access::channel(port);
  ThreadGroup threads(Access::team(port), channel.team.mailbox);
  threads.sync();
  const Attempt attempt =
      threads.leads() ? try_short_messages(channel.endpoint, messages, count, threads.size() == 1) : Attempt::declined;
  if (!taken_by_leader(threads, attempt)) return false;
  status = conclude_in_kernel(channel, threads, outcome_of(channel, attempt != Attempt::failed));
  return true;
}

/// The result is the leader's.
template <Engine E, class W = NoWork>
KOKKOS_FUNCTION ErrorCode deliver_with_threads(Channel& channel, ThreadGroup& threads, Message* messages, int count,
                                               const W& work = {}) {
  ErrorCode code = ErrorCode::none;
  threads.attach(channel.team.mailbox);
  ArgumentError refusal = check_port<E>(channel);
  if (!refusal) refusal = check_messages(messages, count, channel.endpoint.rank, channel.endpoint.size);
  const Signal ready = threads.agree([&] {
    if (channel.endpoint.rank_status->failed()) code = outcome_of(channel, false);
    else if (refusal) code = refuse_in_kernel(channel, signature_of(OpCode::message), refusal);
    return Signal{code == ErrorCode::none ? Outcome::done : Outcome::failed};
  });
  return ready.outcome == Outcome::done ? outcome_of(channel, deliver(channel, messages, count, threads, work)) : code;
}

template <Engine E, class Member>
KOHORT_OUTLINE Status deliver_as_team(const TeamPort<Member>& port, Message* messages, int count, bool leader_alone) {
  const Signature signature = signature_of(OpCode::message);
  if (Access::stray_of(port) > 0) return stray_call(port, signature);
  Channel& channel = Access::channel(port);
  ThreadGroup team(Access::team(port), channel.team.mailbox);
  ThreadGroup alone;
  ThreadGroup& threads = leader_alone ? alone : team;
  team.sync();
  const bool takes_part = team.leads() || !leader_alone;
  return conclude_in_kernel(channel, team,
                            takes_part ? deliver_with_threads<E>(channel, threads, messages, count) : ErrorCode::none);
}

}  // namespace kohort::detail
