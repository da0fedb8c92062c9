#pragma once

#include <kohort/engine/diagnosis.hpp>

namespace kohort::detail {

/// Bounds a wait. It spins at first; only then does it read the clock, give the core away and look for
/// trouble, so none of that is on the path of a prompt call.
class Waiter {
 public:
  /// Call after each fruitless poll. False once the communicator has failed.
  KOHORT_INLINE bool pause(const Endpoint& endpoint, CallId call_id, int peer) {
    if (spins_ >= endpoint.spins) return linger(endpoint, call_id, peer);
    if (++spins_ > eager_spins) relax();
    return true;
  }

  /// The same for a caller that must not block.
  KOHORT_OUTLINE bool watch(const Endpoint& endpoint, CallId call_id, int peer) {
    const Nanoseconds time = now();
    // Time in which nobody polled, as between two tests of a request, was not spent waiting.
    if (const Nanoseconds gap = time - polled_; began_ != 0 && gap > longest_gap) {
      began_ += gap - longest_gap;
      accounted_ += gap - longest_gap;
    }
    polled_ = time;
    if (began_ != 0 && peer != peer_) account(endpoint, time);
    if (began_ == 0) {
      began_ = accounted_ = time;
      next_look_ = time + millisecond;
    }
    if (peer != peer_) suspicious_ = false;
    peer_ = peer;
    if (time >= next_look_) look(endpoint, call_id, time);
    if (!endpoint.rank_status->failed()) return true;
    account(endpoint, time);
    return false;
  }

  /// Call when something has moved.
  KOHORT_INLINE void reset(const Endpoint& endpoint) {
    if (began_ != 0) [[unlikely]]
      account(endpoint, now());
    *this = Waiter();
  }

  [[nodiscard]] bool is_spinning(const Endpoint& endpoint) const { return spins_ < endpoint.spins; }
  [[nodiscard]] KOKKOS_FUNCTION Nanoseconds waited() const { return began_ != 0 ? now() - began_ : 0; }

 private:
  // A pause instruction takes up to 140 cycles, which is half the time that a prompt message needs.
  static constexpr unsigned eager_spins = 256;
  static constexpr Nanoseconds longest_gap = 50 * millisecond;

  KOHORT_INLINE_ON_DEVICE bool linger(const Endpoint& endpoint, CallId call_id, int peer) {
    if (!watch(endpoint, call_id, peer)) return false;
#if !KOHORT_DEVICE_PASS
    if (endpoint.locals->services->idle(endpoint)) return true;
#endif
    stand_aside(waited());
    return true;
  }

  KOHORT_INLINE void look(const Endpoint& endpoint, CallId call_id, Nanoseconds time) {
    const Nanoseconds waited = time - began_;
    next_look_ = time + lesser(millisecond + waited / 8, 50 * millisecond);
    std::conditional_t<KOHORT_DEVICE_PASS, Incident, Fault> fault = endpoint.fault(Cause::timeout, call_id, peer_);
    fault.expected = endpoint.locals->timeout;
#if KOHORT_DEVICE_PASS
    KOHORT_ROLLED_ON_DEVICE
    for (int n = 0; endpoint.history_copies != nullptr && n < endpoint.locals->local_peer_count; ++n)
      endpoint.history_copies[n].copy_from(*endpoint.local_histories[n]);
    endpoint.report->show_wait({began_, waited, call_id.call, peer_});
    const bool found = fault.expected != 0 && waited >= fault.expected + 2 * second;  // in case the watchdog is gone
#else
    const bool found = endpoint.locals->services->diagnose(endpoint, call_id, peer_, waited, fault);
#endif
    // A verdict counts the second time, with a poll in between.
    if (found && suspicious_ && fault.cause == suspected_) endpoint.fail(fault);
    else if (found) next_look_ = time;
    suspicious_ = found;
    suspected_ = fault.cause;
  }

  KOKKOS_FUNCTION void account(const Endpoint& endpoint, Nanoseconds time) {
    count_up(endpoint.waited[peer_], time - accounted_);
    accounted_ = time;
  }

  unsigned spins_ = 0;
  int peer_ = 0;
  Nanoseconds began_ = 0;
  Nanoseconds polled_ = 0;
  Nanoseconds accounted_ = 0;
  Nanoseconds next_look_ = 0;
  bool suspicious_ = false;
  Cause suspected_ = Cause::none;
};

}  // namespace kohort::detail
