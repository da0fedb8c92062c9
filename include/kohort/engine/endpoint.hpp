#pragma once

#include <cstddef>
#include <cstdint>
#include <kohort/engine/rank_status.hpp>
#include <kohort/engine/relay/relay_slots.hpp>
#include <kohort/engine/shared/registered_buffers.hpp>
#include <kohort/engine/shared/slot_pool.hpp>
#include <kohort/engine/shared/spillway.hpp>
#include <kohort/platform/clock.hpp>
#include <kohort/platform/process.hpp>
#include <kohort/schedule/step.hpp>

namespace kohort::detail {

/// Point-to-point messages have links of their own, after those of the schedule's lanes.
inline constexpr int message_lane = schedule_lanes;
inline constexpr int lanes = schedule_lanes + 1;

struct Endpoint;
class NetworkCollectives;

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

/// Orders the point-to-point messages that are in progress with one peer: sends, and then receives.
struct MessageTickets {
  std::uint32_t issued[2] = {};
  std::uint32_t served[2] = {};
};

/// One rank's end of a channel: its connections to the others, and what it shows them.
struct Endpoint {
  int rank = 0;
  int size = 1;
  int team = -1;
  std::uint64_t port = 0;  ///< The host call that opened it.
  unsigned spins = 0;      ///< Polls before a wait gives the core away.
  std::size_t slot_bytes = 0;
  std::uint32_t packet_pitch = 0;  ///< Between GPUs, from one slot's packets to the next's.
  bool launched = false;           ///< It serves host calls, which are counted and logged on the host's channel.
  /// By lane, then near peer. The ring of a rank's link to itself holds multicast slots.
  Connection* connections = nullptr;
  int near_peers = 1;                 ///< The ranks whose memory carries its data, with this one.
  const int* near_index = nullptr;    ///< By rank, and -1 for those that a relay reaches. Null if there are none.
  MessageTickets* tickets = nullptr;  ///< By rank.
  const LocalPeers* locals = nullptr;
  RankStatus* rank_status = nullptr;
  History* history = nullptr;
  const History* const* local_histories = nullptr;
  History* history_copies =
      nullptr;                     ///< Where a kernel copies `local_histories` for the host, if that cannot read them.
  KernelReport* report = nullptr;  ///< Null for the host's channel.
  Slot* slots = nullptr;           ///< Room for one for each peer, twice: to send, and that have arrived.
  const std::byte** sources = nullptr;  ///< By lane, room for a pointer to each peer's piece.
  std::uint64_t* holds = nullptr;       ///< By lane, multicast slot and local peer: the piece that refers to it.
  std::byte* temporary = nullptr;       ///< One slot, for data that passes through hooks.
  Spillway* spillway = nullptr;         ///< Null if there is none.
  SlotPool* pool = nullptr;             ///< Null if each ring has buffers of its own.

  // These are null if no link is relayed.
  ProxyQueue* proxy_queue = nullptr;
  RemoteConnection* remote_connections = nullptr;  ///< By lane, then rank.
  std::uint32_t* carried = nullptr;                ///< For each of those, the relay's counts of sends and receives.
  RelaySlots* relay_slots = nullptr;
  Relay* relay = nullptr;                     ///< Set if the calling thread drives it, and not a proxy.
  LongMessages* long_messages = nullptr;      ///< That relay's, if it has them.
  NetworkCollectives* collectives = nullptr;  ///< Set on the host's channel, if the settings may ask for them.
  int first_tag = 0;

  // Counters. Other threads may read them.
  std::uint64_t bytes = 0;
  std::uint64_t messages = 0;
  Nanoseconds* waited = nullptr;  ///< By rank.

  [[nodiscard]] KOHORT_INLINE Connection& connection(int lane, int peer) const {
    return connections[static_cast<unsigned>(lane * near_peers + (near_index != nullptr ? near_index[peer] : peer))];
  }
  [[nodiscard]] KOHORT_INLINE RemoteConnection& remote_connection(int lane, int peer) const {
    return remote_connections[static_cast<unsigned>(lane * size + peer)];
  }
  [[nodiscard]] KOHORT_INLINE bool is_relayed(int peer) const { return near_index != nullptr && near_index[peer] < 0; }

  [[nodiscard]] KOHORT_INLINE Incident fault(Cause cause, const CallId& call_id, int peer) const {
    return {.cause = cause,
            .rank = rank,
            .peer = peer,
            .team = team,
            .port = port,
            .call = call_id.call,
            .mine = call_id.signature};
  }

  /// Fails the communicator, from the host or from a kernel.
  template <std::derived_from<Incident> F>
  KOHORT_INLINE void fail(const F& cause) const {
#if KOHORT_DEVICE_PASS
    rank_status->fail_in_kernel(cause, *locals->failure_claim);
#else
    rank_status->fail(cause);
#endif
  }
};

KOHORT_INLINE void count_up(std::uint64_t& counter, std::uint64_t amount) {
  store_diagnostic(counter, counter + amount);
}

}  // namespace kohort::detail
