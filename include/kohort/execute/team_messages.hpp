#pragma once

// Sends and receives that a team makes inside a kernel.

#include <kohort/execute/flat_messages.hpp>
#include <kohort/execute/team_call.hpp>

namespace kohort::detail {

/// False if the messages are left to the resumable executor.
template <class Member>
KOHORT_INLINE bool try_flat_as_team(const TeamPort<Member>& port, const FlatMessage* messages, int count,
                                    Status& status) {
  if (Access::stray_of(port) > 0) return false;
  Channel& channel = Access::channel(port);
  ThreadGroup threads(Access::team(port), channel.team.mailbox);
  threads.sync();
  const Attempt attempt =
      threads.leads() ? try_flat_messages(channel, messages, count, threads.size() == 1) : Attempt::declined;
  if (!threads.vote(attempt != Attempt::declined)) return false;
  status = conclude_in_kernel(channel, threads, outcome_of(channel, attempt != Attempt::failed));
  return true;
}

/// The result is the leader's.
template <Engine E, class W = NoWork>
KOKKOS_FUNCTION ErrorCode deliver_with_threads(Channel& channel, ThreadGroup& threads, Message* messages, int count,
                                               const W& work = {}) {
  admit_engine_to_kernel<E>();
  ErrorCode code = ErrorCode::none;
  threads.attach(channel.team.mailbox);
  const ArgumentError refusal = check_messages(messages, count, channel.endpoint.rank, channel.endpoint.size);
  const Signal ready = threads.agree([&] {
    const bool closed = channel.endpoint.rank_status->failed() || check_port<E>(channel);
    if (closed || refusal) code = turn_away<E>(channel, signature_of(OpCode::message), refusal);
    return Signal{closed || (refusal && !channel.settings.refusals_take_turns) ? Outcome::failed : Outcome::done};
  });
  if (ready.outcome != Outcome::done) return code;
  if (refusal) mark_refused(messages, count, channel.endpoint.rank, channel.endpoint.size);
  const bool succeeded =
      refusal ? deliver(channel, messages, count, threads, NoWork{}) : deliver(channel, messages, count, threads, work);
  if (!threads.leads()) return ErrorCode::none;
  const ErrorCode outcome = outcome_of(channel, succeeded);
  return refusal ? code : outcome;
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
