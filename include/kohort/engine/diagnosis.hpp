#pragma once

// Finds out why a message is wrong, or why none comes.

#include <kohort/engine/channel.hpp>
#include <span>

namespace kohort::detail {

/// Fails the communicator over a header that does not match the call.
KOHORT_OUTLINE void reject(const Channel& channel, Stamp stamp, int peer, const Header& header, std::size_t length) {
  // The low bits of the peer's call say how far ahead or behind it is.
  constexpr int unused = 64 - Header::call_bits;
  const std::int64_t lead = static_cast<std::int64_t>((header.envelope - stamp.call) << unused) >> unused;
  Fault fault = channel.fault(Cause::signature, stamp, peer);
  fault.theirs = header.signature;
  if (lead < 0) {  // left over from a call that we thought had ended well
    fault.call += lead;
    if (!channel.history->recall(fault.call, fault.mine) || fault.mine == fault.theirs) {
      fault = channel.fault(Cause::stale, stamp, peer);
      fault.theirs = header.signature;
      fault.found = stamp.call + lead;
    }
  } else if (lead > 0) {
    const int neighbour = channel.roster->neighbour_of_rank[peer];
    if (neighbour < 0 || !channel.neighbour_history[neighbour]->recall(stamp.call, fault.theirs) ||
        fault.mine == fault.theirs)
      fault.cause = Cause::skipped;
  } else if (fault.mine == fault.theirs) {
    fault.cause = Cause::length;
    fault.expected = length;
    fault.found = header.envelope >> Header::length_shift;
  }
  channel.fail(fault);
}

/// A launched call also takes a turn on the host's channel. This finds a rank that did something else in one of the
/// last turns: it refused the call, or ran it on the host.
inline bool disagrees_on_host(const Channel& host, std::span<const Fault> notices, Fault& fault) {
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
    for (int n = 0; n < host.roster->neighbour_count; ++n)
      if (host.neighbour_history[n]->recall(call, found.theirs) && !(found.theirs == found.mine))
        return blame(host.roster->neighbours[n].rank);
    for (const Fault& notice : notices) {
      found.theirs = notice.mine;
      if (is_refusal(notice) && notice.team < 0 && notice.call == call) return blame(notice.rank);
    }
  }
  return false;
}

/// Reads the boards of a rank's neighbours on its behalf. A verdict stands only if the awaited message is
/// still missing afterwards, because a peer may have sent it and then moved on.
class Diagnosis {
 public:
  /// After this long, any neighbour's trouble counts. Before, only the awaited one's does, which lets a call
  /// end well although a faster rank has failed in a later one.
  static constexpr Nanoseconds overdue = 250 * millisecond;

  Diagnosis(const Channel& channel, const Stamp& stamp, int peer, Nanoseconds waited)
      : channel_(channel), roster_(*channel.roster), stamp_(stamp), peer_(peer), waited_(waited) {}

  /// `notices` are what ranks on other hosts have reported.
  bool finds(std::span<const Fault> notices, Fault& fault) const {
    const int awaited = roster_.neighbour_of_rank[peer_];
    if (awaited >= 0 && peer_ != channel_.rank && blames(awaited, true, fault)) return true;
    for (int n = 0; waited_ >= overdue && n < roster_.neighbour_count; ++n)
      if (n != awaited && roster_.neighbours[n].rank != channel_.rank && blames(n, false, fault)) return true;
    for (const Fault& notice : notices)
      if (concerns_us(notice, fault)) return true;
    return roster_.timeout != 0 && waited_ >= roster_.timeout && time_out(fault);
  }

 private:
  bool blames(int n, bool awaited, Fault& fault) const {
    const Neighbour& neighbour = roster_.neighbours[n];
    const History& history = *channel_.neighbour_history[n];
    // In this order: once it is seen to be gone, its board and history are final.
    const bool dead = !neighbour.process.alive();
    const Nanoseconds left_at = load_acquire(neighbour.board->left);
    const bool left = left_at != 0;
    const bool failed = neighbour.board->failed();
    const bool finished = stamp_.call != 0 && history.finished() >= stamp_.call;

    fault = channel_.fault(Cause::signature, stamp_, neighbour.rank);
    if (history.recall(stamp_.call, fault.theirs) && !(fault.theirs == stamp_.signature)) return true;

    const bool relayed = channel_.link(0, neighbour.rank).relayed;
    if (finished && (!awaited || relayed)) return false;  // it owes us nothing, or that is on its way
    if (failed) {
      fault = neighbour.board->fault();
      return true;
    }
    if (left && relayed && now() < left_at + 2 * overdue) return false;  // its last message may be on its way
    if (left && stamp_.call == 0 && !awaited) return false;
    fault.cause = left ? Cause::left : dead ? Cause::died : Cause::skipped;
    return left || dead || finished;
  }

  bool concerns_us(const Fault& notice, Fault& fault) const {
    const bool same_call = notice.port == channel_.port && notice.team == channel_.team && notice.call == stamp_.call;
    if (is_refusal(notice)) {
      fault = channel_.fault(Cause::signature, stamp_, notice.rank);
      fault.theirs = notice.mine;
      return same_call;
    }
    if (notice.cause == Cause::left && notice.peer == notice.rank) {
      fault = channel_.fault(Cause::left, stamp_, notice.rank);
      return waited_ >= overdue && (channel_.team >= 0 || stamp_.call == 0 || stamp_.call >= notice.call);
    }
    fault = notice;
    return same_call || waited_ >= overdue;
  }

  bool time_out(Fault& fault) const {
    // A pause has no time limit.
    if (verb_in(stamp_.signature) == Verb::resume) return false;
    fault = channel_.fault(Cause::timeout, stamp_, peer_);
    fault.expected = roster_.timeout;
    for (int n = 0; n < roster_.neighbour_count; ++n) {
      const int rank = roster_.neighbours[n].rank;
      const std::uint64_t last = channel_.neighbour_history[n]->started();
      if (stamp_.call == 0 ? rank != peer_ : last >= stamp_.call) continue;
      if (fault.absent_count++ >= Fault::max_absent) continue;
      Fault::Absent& absent = fault.absent[fault.absent_count - 1];
      absent = {.rank = rank, .last_call = last};
      channel_.neighbour_history[n]->recall(last, absent.last);
    }
    return true;
  }

  const Channel& channel_;
  const Roster& roster_;
  Stamp stamp_;
  int peer_;
  Nanoseconds waited_;
};

}  // namespace kohort::detail
