#pragma once

// Calls that set something up on a communicator end alike on all its ranks, even if one throws or dies.

#include <kohort/bootstrap/setup.hpp>
#include <kohort/host/host_call.hpp>
#include <kohort/observe/report.hpp>

namespace kohort::detail {

/// A rank that dies in the last exchange lets some ranks through and not others. So each marks in its status that it
/// got through, and succeeds only if all its local peers did. Marks outlive their writers, so all see the same.
KOHORT_LAZY
void commit(State& state, const Signature& signature) {
  RankStatus& own = *state.locals.rank_status;
  const Endpoint& endpoint = state.host->endpoint;
  const std::uint64_t mark = own.set_ups + 1;
  store_release(own.set_ups, mark);
  const auto is_missing = [&](const LocalPeer& peer) { return load_acquire(peer.rank_status->set_ups) < mark; };
  const Nanoseconds began = now();
  for (Nanoseconds next_look = millisecond;
       std::any_of(state.local_peers.begin(), state.local_peers.end(), is_missing);) {
    const Nanoseconds waited = now() - began;
    if (!state.idle(endpoint)) stand_aside(waited);
    if (waited < next_look) continue;
    next_look = waited + lesser(millisecond + waited / 8, 50 * millisecond);
    for (const LocalPeer& peer : state.local_peers) {
      if (!is_missing(peer)) continue;
      // In this order: once it is seen to be gone, its status is final.
      const bool dead = is_due_a_look(state.local_index_of_rank[peer.rank], state.locals, state.rank, waited) &&
                        !peer.process.alive();
      const Nanoseconds left_at = load_acquire(peer.rank_status->left);
      const bool failed = peer.rank_status->failed();
      if (!is_missing(peer)) continue;
      Fault fault = endpoint.fault(Cause::died, {endpoint.history->started(), signature}, peer.rank);
      if (failed) fault = peer.rank_status->fault();
      // One that left may have seen a death that does not show here yet, and that is the better cause to name.
      else if (left_at != 0 && now() > left_at + Diagnosis::overdue) fault.cause = Cause::left;
      else if (state.locals.timeout != 0 && waited >= state.locals.timeout) {
        fault.cause = Cause::timeout;
        fault.expected = state.locals.timeout;
      } else if (!dead || left_at != 0) continue;
      own.fail(fault);
      break;
    }
    if (own.failed()) state.throw_failure();
  }
}

/// Collective. Runs `body` as `Setup` does, over the host's channel. `detail` must match on all ranks.
template <std::invocable<const Exchange&> Body>
void set_up(State& state, OpCode op_code, std::uint64_t detail, const Body& body) {
  const Signature signature = signature_of(op_code).set(Signature::count(), detail);
  // Two references fit inside an Exchange, so this takes no memory.
  const Exchange exchange = [&state, &signature](const void* mine, void* all, std::size_t bytes) {
    all_gather_bytes(state, signature, mine, all, bytes);
  };
  Setup(op_code_name(signature), state.rank, state.votes, exchange).run(body);
  commit(state, signature);
}

/// Runs what a rank does alone before a `set_up` with these arguments. If memory runs out, the others hear of it there.
template <std::invocable Action>
auto before_set_up(State& state, OpCode op_code, std::uint64_t detail, const Action& action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    set_up(state, op_code, detail, [](const Exchange&) { throw std::bad_alloc(); });
    throw;
  }
}

}  // namespace kohort::detail
