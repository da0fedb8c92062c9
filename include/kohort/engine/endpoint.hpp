#pragma once

#include <cstddef>
#include <cstdint>
#include <kohort/engine/rank_status.hpp>
#include <kohort/engine/relay/queue.hpp>
#include <kohort/engine/shared/registered_buffers.hpp>
#include <kohort/engine/shared/spillway.hpp>
#include <kohort/platform/clock.hpp>
#include <kohort/platform/process.hpp>
#include <kohort/schedule/step.hpp>

namespace kohort::detail {

/// Point-to-point messages have links of their own, after those of the schedule's lanes.
inline constexpr int message_lane = schedule_lanes;
inline constexpr int lanes = schedule_lanes + 1;

/// Messages up to this size always travel in a slot of their own, which the inline path relies on.
inline constexpr std::size_t short_message_bytes = 4096;

struct Endpoint;

/// What a waiting rank asks of its communicator. Host code only.
class Services {
 public:
  virtual ~Services() = default;
  /// Drives whatever else a peer may be waiting for. True if anything moved.
  virtual bool idle(const Endpoint& endpoint) = 0;
  /// Looks for a reason why `peer` keeps this call waiting.
  virtual bool diagnose(const Endpoint& endpoint, const CallId& call_id, int peer, Nanoseconds waited,
                        Fault& fault) = 0;
  /// Records a finished call, for the log and the trace.
  virtual void observe(const Endpoint& endpoint, const CallId& call_id, const char* algorithm, Nanoseconds began) = 0;
};

/// A rank whose memory we can map. Each rank is its own local peer.
struct LocalPeer {
  int rank = 0;
  Process process;
  RankStatus* rank_status = nullptr;
};

/// What all the channels of a communicator share.
struct LocalPeers {
  RankStatus* rank_status = nullptr;
  const LocalPeer* local_peers = nullptr;
  int local_peer_count = 0;
  const int* local_index_of_rank = nullptr;  ///< -1 for other ranks.
  RegisteredBuffers registered;
  Nanoseconds timeout = 0;  ///< 0 for never.
  Services* services = nullptr;
  std::uint32_t* failure_claim = nullptr;  ///< On a GPU, for RankStatus::fail_in_kernel.
};

/// One rank's end of a channel: its connections to the others, and what it shows them.
struct Endpoint {
  int rank = 0;
  int size = 1;
  int team = -1;
  std::uint64_t port = 0;        ///< The host call that opened it.
  unsigned spins = 0;            ///< Polls before a wait gives the core away.
  std::size_t inline_below = 0;  ///< Calls of fewer bytes may take the inline path.
  std::size_t pair_below = 0;    ///< While that is open, steps of fewer bytes may use a PairTransfer.
  std::size_t slot_bytes = 0;
  bool launched = false;   ///< It serves host calls, which are counted and logged on the host's channel.
  bool as_device = false;  ///< It sends packets, and a Watchdog looks into its long waits.
  Connection* connections =
      nullptr;  ///< By lane, then rank. The ring of a rank's link to itself holds multicast slots.
  LocalPeers* locals = nullptr;
  RankStatus* rank_status = nullptr;
  History* history = nullptr;
  const History* const* local_histories = nullptr;
  const std::byte** sources = nullptr;  ///< By lane, room for a pointer to each peer's piece.
  std::uint64_t* holds = nullptr;       ///< By lane, multicast slot and local peer: the piece that refers to it.
  std::byte* temporary = nullptr;       ///< One slot, for data that passes through hooks.
  Spillway* spillway = nullptr;         ///< Null if there is none.
  ProxyQueue* proxy_queue = nullptr;    ///< Null if no link is relayed.
  Relay* relay = nullptr;               ///< Set if the calling thread drives it, and not a proxy.
  int first_tag = 0;

  // Counters. Other threads may read them.
  std::uint64_t bytes = 0;
  std::uint64_t messages = 0;
  Nanoseconds* waited = nullptr;  ///< By rank.

  [[nodiscard]] KOHORT_INLINE Connection& connection(int lane, int peer) const {
    return connections[static_cast<std::size_t>(lane) * size + peer];
  }

  /// As Link::room, but a piece that flows one way goes to the spillway.
  KOHORT_INLINE std::byte* room(Connection& to, std::size_t piece_bytes, bool may_offer = true) const {
    std::byte* const own = to.room(piece_bytes, may_offer);
#if !KOHORT_DEVICE_PASS
    if (spillway != nullptr && to.flows_one_way(piece_bytes, may_offer))
      if (std::byte* const place = spillway->take(to, piece_bytes)) return to.divert(place);
#endif
    return own;
  }

  [[nodiscard]] KOHORT_INLINE Fault fault(Cause cause, const CallId& call_id, int peer) const {
    return {.cause = cause,
            .rank = rank,
            .peer = peer,
            .team = team,
            .port = port,
            .call = call_id.call,
            .mine = call_id.signature};
  }

  /// Fails the communicator, from the host or from a kernel.
  KOHORT_INLINE void fail(const Fault& cause) const {
#if KOHORT_DEVICE_PASS
    rank_status->fail_in_kernel(cause, *locals->failure_claim);
#else
    rank_status->fail(cause);
#endif
  }
};

KOHORT_INLINE void count_up(std::uint64_t& counter, std::uint64_t amount) { store_release(counter, counter + amount); }

}  // namespace kohort::detail
