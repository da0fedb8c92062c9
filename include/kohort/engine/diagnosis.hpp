#pragma once

// Finds out why a message is wrong, or why none comes.

#include <kohort/engine/endpoint.hpp>
#include <kohort/engine/network.hpp>
#include <span>

namespace kohort::detail {

/// Fails the communicator over an envelope that does not match the call. It takes values, so that its callers keep
/// nothing in memory for it.
KOHORT_COLD void reject(const Endpoint& endpoint, std::uint64_t call, int peer, Envelope expected, Envelope found) {
  // The low bits of the peer's call say how far ahead or behind it is.
  constexpr int unused = 64 - Envelope::call_bits;
  const std::int64_t lead = static_cast<std::int64_t>((found.head - call) << unused) >> unused;
  const CallId call_id{call, expected.signature};
  Incident fault = endpoint.fault(Cause::signature, call_id, peer);
  fault.theirs = found.signature;
  if (lead < 0) {  // left over from a call that we thought had ended well
    fault.call += lead;
    if (!endpoint.history->recall(fault.call, fault.mine) || fault.mine == fault.theirs) {
      fault = endpoint.fault(Cause::stale, call_id, peer);
      fault.theirs = found.signature;
      fault.found = call + lead;
    }
  } else if (lead > 0) {
    const int local_peer = endpoint.locals->local_index_of_rank[peer];
    if (local_peer < 0 || !endpoint.local_histories[local_peer]->recall(call, fault.theirs) ||
        fault.mine == fault.theirs)
      fault.cause = Cause::skipped;
  } else if (fault.mine == fault.theirs) {
    fault.cause = Cause::length;
    fault.expected = expected.head >> Envelope::length_shift;
    fault.found = found.head >> Envelope::length_shift;
  }
  endpoint.fail(fault);
}

KOHORT_OUTLINE void fail_step(const Endpoint& endpoint, CallId call_id) {
  endpoint.fail(endpoint.fault(Cause::bad_step, call_id, 0));
}

/// A launched call also takes a turn on the host's channel. This finds a rank that did something else in one of the
/// last turns: it refused the call, or ran it on the host.
inline bool disagrees_on_host(const Endpoint& host, std::span<const Fault> notices, Fault& fault) {
  const std::uint64_t last = host.history->started();
  for (std::uint64_t call = last - lesser<std::uint64_t>(last, 14) + 1; call <= last; ++call) {
    Fault found = host.fault(Cause::signature, {call, {}}, 0);
    if (!host.history->recall(call, found.mine) ||
        found.mine.get(Signature::engine()) != static_cast<unsigned>(EngineKind::teams))
      continue;
    const auto blame = [&](int rank) {
      fault = found;
      fault.peer = rank;
      return true;
    };
    for (int n = 0; n < host.locals->local_peer_count; ++n)
      if (host.local_histories[n]->recall(call, found.theirs) && !(found.theirs == found.mine))
        return blame(host.locals->local_peers[n].rank);
    for (const Fault& notice : notices) {
      found.theirs = notice.mine;
      if (is_refusal(notice) && notice.team < 0 && notice.call == call) return blame(notice.rank);
    }
  }
  return false;
}

/// Asking whether a process lives takes system calls, so a wait asks after only a few local peers at a time. Each rank
/// starts with those that follow it, so several that wait see a death as soon as one would that asked after all.
inline bool is_due_a_look(int local_peer, const LocalPeers& locals, int rank, Nanoseconds waited) {
  constexpr std::uint64_t at_a_time = 8;
  const auto count = static_cast<std::uint64_t>(locals.local_peer_count);
  const std::uint64_t first = (locals.local_index_of_rank[rank] + waited / (100 * millisecond) * at_a_time) % count;
  return (local_peer + count - first) % count < at_a_time;
}

/// Reads the status of a rank's local peers on its behalf. A verdict stands only if the awaited message is
/// still missing afterwards, because a peer may have sent it and then moved on.
class Diagnosis {
 public:
  /// After this long, any local peer's trouble counts. Before, only the awaited one's does, which lets a call
  /// end well although a faster rank has failed in a later one.
  static constexpr Nanoseconds overdue = 250 * millisecond;

  Diagnosis(const Endpoint& endpoint, const CallId& call_id, int peer, Nanoseconds waited)
      : endpoint_(endpoint), locals_(*endpoint.locals), call_id_(call_id), peer_(peer), waited_(waited) {}

  /// `notices` are what ranks on other hosts have reported.
  bool finds(std::span<const Fault> notices, Fault& fault) const {
    const int awaited = locals_.local_index_of_rank[peer_];
    if (awaited >= 0 && peer_ != endpoint_.rank && blames(awaited, true, fault)) return true;
    for (int n = 0; waited_ >= overdue && n < locals_.local_peer_count; ++n)
      if (n != awaited && locals_.local_peers[n].rank != endpoint_.rank && blames(n, false, fault)) return true;
    for (const Fault& notice : notices)
      if (concerns_us(notice, fault)) return true;
    return locals_.timeout != 0 && waited_ >= locals_.timeout && time_out(fault);
  }

 private:
  bool blames(int n, bool awaited, Fault& fault) const {
    const LocalPeer& local_peer = locals_.local_peers[n];
    const History& history = *endpoint_.local_histories[n];
    // In this order: once it is seen to be gone, its status and history are final.
    const bool dead = (awaited || is_due_a_look(n, locals_, endpoint_.rank, waited_)) && !local_peer.process.alive();
    const Nanoseconds left_at = load_acquire(local_peer.rank_status->left);
    const bool left = left_at != 0;
    const bool failed = local_peer.rank_status->failed();
    const bool finished = call_id_.call != 0 && history.finished() >= call_id_.call;

    fault = endpoint_.fault(Cause::signature, call_id_, local_peer.rank);
    if (history.recall(call_id_.call, fault.theirs) && !(fault.theirs == call_id_.signature)) return true;

    const bool relayed = endpoint_.is_relayed(local_peer.rank);
    if (finished && (!awaited || relayed)) return false;  // it owes us nothing, or that is on its way
    if (failed) {
      fault = local_peer.rank_status->fault();
      return true;
    }
    if (left && relayed && now() < left_at + 2 * overdue) return false;  // its last message may be on its way
    if (left && call_id_.call == 0 && !awaited) return false;
    fault.cause = left ? Cause::left : dead ? Cause::died : Cause::skipped;
    return left || dead || finished;
  }

  bool concerns_us(const Fault& notice, Fault& fault) const {
    const bool same_call =
        notice.port == endpoint_.port && notice.team == endpoint_.team && notice.call == call_id_.call;
    if (is_refusal(notice)) {
      fault = endpoint_.fault(Cause::signature, call_id_, notice.rank);
      fault.theirs = notice.mine;
      return same_call;
    }
    if (is_farewell(notice)) {
      fault = endpoint_.fault(Cause::left, call_id_, notice.rank);
      if (endpoint_.team < 0 && call_id_.call != 0) return waited_ >= overdue && call_id_.call >= notice.call;
      // It does not say which messages and kernels' calls the rank had done, and its last may be on its way.
      const Nanoseconds heard_at = notice.found;
      return notice.rank == peer_ && waited_ >= overdue && now() >= heard_at + 2 * overdue;
    }
    fault = notice;
    return same_call || waited_ >= overdue;
  }

  bool time_out(Fault& fault) const {
    // A pause has no time limit.
    if (op_code_in(call_id_.signature) == OpCode::resume) return false;
    fault = endpoint_.fault(Cause::timeout, call_id_, peer_);
    fault.expected = locals_.timeout;
    for (int n = 0; n < locals_.local_peer_count; ++n) {
      const int rank = locals_.local_peers[n].rank;
      const std::uint64_t last = endpoint_.local_histories[n]->started();
      if (call_id_.call == 0 ? rank != peer_ : last >= call_id_.call) continue;
      if (call_id_.call == 0)
        fault.theirs.set(Signature::refused(), load_acquire(locals_.local_peers[n].rank_status->refused_message));
      if (fault.absent_count++ >= Fault::max_absent) continue;
      Fault::Absent& absent = fault.absent[fault.absent_count - 1];
      absent = {.rank = rank, .last_call = last};
      endpoint_.local_histories[n]->recall(last, absent.last);
    }
    return true;
  }

  const Endpoint& endpoint_;
  const LocalPeers& locals_;
  CallId call_id_;
  int peer_;
  Nanoseconds waited_;
};

}  // namespace kohort::detail
