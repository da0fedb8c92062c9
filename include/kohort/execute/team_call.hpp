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
KOHORT_INLINE ArgumentError check_port(const Station& station) {
  admit_engine_to_kernel<E>();
  if (station.occupied) return {Cause::nested};
  if (station.suspended) return {Cause::suspended};
  const bool relayed = station.channel.proxy_queue != nullptr;
  if (std::same_as<E, engine::Shared> ? relayed : std::same_as<E, engine::Proxy> && !relayed)
    return {Cause::port_engine};
  return {};
}

/// For the leader. The first refusal is kept for `fence` to report.
KOHORT_OUTLINE ErrorCode refuse_in_kernel(Station& station, const Signature& signature, const ArgumentError& refusal) {
  const Fault fault = refuse(station.channel, signature, refusal);
  if (station.refusal.cause == Cause::none) station.refusal = fault;
  count_up(station.channel.history->refusals, 1);
  return code_of(refusal.cause);
}

KOHORT_INLINE ErrorCode outcome_of(const Station& station, bool succeeded) {
  return succeeded ? ErrorCode::none : code_of(station.channel.rank_status->fault().cause);
}

/// A team with no station of its own can only fail the communicator.
template <class Member>
KOHORT_OUTLINE Status stray_call(const TeamPort<Member>& port, const Signature& signature) {
  const Channel& channel = Access::station(port).channel;
  Fault fault = channel.fault(Cause::bad_league, {0, signature}, channel.rank);
  fault.team = -1;
  fault.expected = Access::stray_of(port);
  fault.found = Access::team(port).league_rank();
  channel.fail(fault);
  return Status(ErrorCode::invalid_argument);
}

/// Shares the leader's verdict, and ends the call with a team barrier.
KOHORT_INLINE Status conclude_in_kernel(Station& station, const ThreadGroup& threads, ErrorCode code) {
  if (threads.leads()) station.last = code;
  threads.sync();
  return Status(station.last);
}

KOHORT_INLINE bool taken_by_leader(ThreadGroup& threads, Attempt attempt) {
  return threads.agree([&] { return Signal{attempt == Attempt::declined ? Outcome::blocked : Outcome::done}; })
             .outcome == Outcome::done;
}

/// The result is the leader's; others return none.
template <class A, class W = NoWork>
KOHORT_OUTLINE ErrorCode call_with_threads(Station& station, ThreadGroup& threads, const A& a,
                                           const typename A::Reducer& reducer, const Label& label = {},
                                           const W& work = {}) {
  threads.attach(station.mailbox);
  Operation& op = station.operation;
  ErrorCode code = ErrorCode::none;
  const Signal ready = threads.agree([&] {
    if (station.channel.rank_status->failed()) {
      code = outcome_of(station, false);
    } else if (station.occupied) {  // its operation is in use
      code = refuse_in_kernel(station, A::signature(), {Cause::nested});
    } else {
      prepare(op, station, a, reducer, a.policy, station.tables);
      label.apply(op.signature);

      if (const ArgumentError refusal = check_port<typename A::Engine>(station)) op.refusal = refusal;
      if (!op.refusal && KOHORT_DEVICE_PASS && op.tiers.has_tables() &&
          op.tiers.tier[0].starts != station.tiers->tier[0].starts)
        op.refusal = {Cause::foreign_placement};
      if (op.refusal) code = refuse_in_kernel(station, op.signature, op.refusal);
    }
    return Signal{code == ErrorCode::none ? Outcome::done : Outcome::failed};
  });
  if (ready.outcome == Outcome::failed) return code;
#if KOHORT_DEVICE_PASS
  const auto hooks = typed_hooks(station, op, reducer);
  const TypedSchedule<typename A::Tag, typename A::Algorithm> schedule{a.policy.algorithm, op.query};
  return outcome_of(station, execute(station, op, threads, hooks, schedule, work));
#else
  return outcome_of(station, station.execute(station, op, threads, ErasedWork::of(work)));
#endif
}

/// The leader alone takes a short call: the others would cost more to synchronise than they could save.
template <class A>
KOHORT_INLINE ErrorCode call_in_kernel(Station& station, ThreadGroup& threads, const A& a) {
  const typename A::Reducer reducer = a.reducer();
#if defined(__CUDA_ARCH__)
  // Elsewhere nvcc is told to let host-only functors pass. This call is checked.
  if constexpr (A::form.reduces &&
                std::invocable<const typename A::Binary&, typename A::Element, typename A::Element> &&
                !BuiltIn<typename A::Binary>)
    if (station.channel.size < 0) static_cast<void>(reducer.op(*data_of(a.in), *data_of(a.in)));
#endif
  if constexpr (MayBeShort<A> && !std::same_as<typename A::Engine, engine::Proxy>) {
    Attempt attempt = Attempt::declined;
    if (threads.leads()) attempt = try_short(station, a, reducer, threads.size() == 1);
    if (taken_by_leader(threads, attempt)) return outcome_of(station, attempt != Attempt::failed);
  }
  return call_with_threads(station, threads, A(a), typename A::Reducer(reducer));
}

template <class Member, class A>
KOHORT_INLINE Status call_as_team(const TeamPort<Member>& port, const A& a) {
  admit_to_kernel<typename A::In>();
  admit_to_kernel<typename A::Out>();
  admit_to_kernel<typename A::Side>();
  if (Access::stray_of(port) > 0) [[unlikely]]
    return stray_call(port, A::signature());
  Station& station = Access::station(port);
  ThreadGroup threads(Access::team(port), station.mailbox);
  threads.sync();  // the team has written the input, and read the last call's status
  if constexpr (!is_one<std::remove_cv_t<typename A::In>> && !is_one<typename A::Out>) {
    return conclude_in_kernel(station, threads, call_in_kernel(station, threads, a));
  } else {
    // A value lives in one thread's private memory, so the leader works alone.
    ThreadGroup alone;
    return conclude_in_kernel(station, threads, threads.leads() ? call_in_kernel(station, alone, a) : ErrorCode::none);
  }
}

/// Gives the leader's value to the whole team.
template <class Member, class T>
KOHORT_INLINE void share_with_team(const TeamPort<Member>& port, T& value) {
  const ThreadGroup threads(Access::team(port), nullptr);
  if (threads.size() == 1 || Access::stray_of(port) > 0) return;
  const Channel& channel = Access::station(port).channel;
  auto* bytes = reinterpret_cast<std::byte*>(&value);
  for (std::size_t done = 0; done < sizeof(T); done += channel.slot_bytes) {
    const std::size_t n = lesser(sizeof(T) - done, channel.slot_bytes);
    if (threads.leads()) copy_few_bytes(channel.temporary, bytes + done, n);
    threads.sync();
    if (!threads.leads()) copy_few_bytes(bytes + done, channel.temporary, n);
    threads.sync();
  }
}

/// False if the messages are left to the general path.
template <class Member>
KOHORT_INLINE bool try_short_as_team(const TeamPort<Member>& port, const ShortMessage* messages, int count,
                                     Status& status) {
  if (Access::stray_of(port) > 0) return false;
  Station& station = Access::station(port);
  ThreadGroup threads(Access::team(port), station.mailbox);
  threads.sync();
  const Attempt attempt =
      threads.leads() ? try_short_messages(station.channel, messages, count, threads.size() == 1) : Attempt::declined;
  if (!taken_by_leader(threads, attempt)) return false;
  status = conclude_in_kernel(station, threads, outcome_of(station, attempt != Attempt::failed));
  return true;
}

/// The result is the leader's.
template <Engine E, class W = NoWork>
KOKKOS_FUNCTION ErrorCode deliver_with_threads(Station& station, ThreadGroup& threads, Message* messages, int count,
                                               const W& work = {}) {
  ErrorCode code = ErrorCode::none;
  threads.attach(station.mailbox);
  ArgumentError refusal = check_port<E>(station);
  if (!refusal) refusal = check_messages(messages, count, station.channel.rank, station.channel.size);
  const Signal ready = threads.agree([&] {
    if (station.channel.rank_status->failed()) code = outcome_of(station, false);
    else if (refusal) code = refuse_in_kernel(station, signature_of(OpCode::message), refusal);
    return Signal{code == ErrorCode::none ? Outcome::done : Outcome::failed};
  });
  return ready.outcome == Outcome::done ? outcome_of(station, deliver(station, messages, count, threads, work)) : code;
}

template <Engine E, class Member>
KOHORT_OUTLINE Status deliver_as_team(const TeamPort<Member>& port, Message* messages, int count, bool leader_alone) {
  const Signature signature = signature_of(OpCode::message);
  if (Access::stray_of(port) > 0) return stray_call(port, signature);
  Station& station = Access::station(port);
  ThreadGroup team(Access::team(port), station.mailbox);
  ThreadGroup alone;
  ThreadGroup& threads = leader_alone ? alone : team;
  team.sync();
  const bool takes_part = team.leads() || !leader_alone;
  return conclude_in_kernel(station, team,
                            takes_part ? deliver_with_threads<E>(station, threads, messages, count) : ErrorCode::none);
}

}  // namespace kohort::detail
