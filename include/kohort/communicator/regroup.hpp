#pragma once

// Communicators made from other communicators.

#include <algorithm>
#include <kohort/communicator/bootstrap.hpp>
#include <kohort/host/host_call.hpp>

namespace kohort::detail {

/// The parent's settings and placement, for some of its ranks.
KOHORT_LAZY
Options inherited_options(const State& parent, std::span<const int> members, const char* suffix) {
  Options options = parent.settings.options;
  if (!options.name.empty()) options.name += suffix;
  options.hosts.clear();
  options.pods.clear();
  for (const int rank : members) {
    options.hosts.push_back(parent.placement->host_of(rank));
    options.pods.push_back(parent.placement->pod_of(rank));
  }
  return options;
}

KOHORT_LAZY
int index_in(std::span<const int> members, int rank) {
  return static_cast<int>(std::find(members.begin(), members.end(), rank) - members.begin());
}

/// Null for a negative colour.
KOHORT_LAZY
std::unique_ptr<State> split(State& parent, int colour, int key) {
  const Exchange everyone = exchange_over(parent, OpCode::split);
  struct Choice {
    int colour;
    int key;
  };
  const auto choices = exchange_all(everyone, parent.size, Choice{colour, key});
  std::vector<int> members;
  for (int rank = 0; rank < parent.size; ++rank)
    if (colour >= 0 ? choices[rank].colour == colour : rank == parent.rank) members.push_back(rank);
  std::sort(members.begin(), members.end(),
            [&](int a, int b) { return std::pair(choices[a].key, a) < std::pair(choices[b].key, b); });

  // All the parts, and the ranks left out, connect in step through the parent.
  const Exchange part = [&](const void* mine, void* theirs, std::size_t bytes) {
    std::vector<std::byte> all(bytes * parent.size);
    everyone(mine, all.data(), bytes);
    for (std::size_t i = 0; i < members.size(); ++i)
      std::memcpy(static_cast<std::byte*>(theirs) + i * bytes, &all[members[i] * bytes], bytes);
  };
  const int rank = index_in(members, parent.rank);
  auto network = parent.network ? parent.network->split(members.front(), rank) : nullptr;
  auto state = Bootstrap(rank, static_cast<int>(members.size()), part, std::move(network), &parent)
                   .run(inherited_options(parent, members, "/split"));
  state->instance = parent.instance;
  return colour >= 0 ? std::move(state) : nullptr;
}

/// The survivors' exchange, through their rank statuses.
KOHORT_LAZY
class ShrinkBootstrap {
 public:
  explicit ShrinkBootstrap(State& state) : state_(state) {}

  /// A rank belongs if it posted its first note before it was lost. Notes outlive their writers, so all agree.
  std::vector<int> convene() {
    post(nullptr, 0);
    for (const LocalPeer& local_peer : state_.local_peers)
      if (await(local_peer)) members_.push_back(local_peer.rank);
    return members_;
  }

  void exchange(const void* mine, void* all, std::size_t bytes) {
    post(mine, bytes);
    for (std::size_t i = 0; i < members_.size(); ++i) {
      const LocalPeer& local_peer = state_.local_peers[members_[i]];
      if (!await(local_peer))
        throw Error(ErrorCode::peer_lost,
                    fmt::format("shrink: rank {} was lost while the survivors met", local_peer.rank));
      std::memcpy(static_cast<std::byte*>(all) + i * bytes, local_peer.rank_status->shrink_notes[round_ - 1], bytes);
    }
  }

 private:
  static_assert(sizeof(PeerInfo) <= RankStatus::shrink_bytes);

  void post(const void* note, std::size_t bytes) {
    RankStatus& rank_status = *state_.locals.rank_status;
    if (bytes != 0) std::memcpy(rank_status.shrink_notes[round_], note, bytes);
    store_release(rank_status.shrink_round, ++round_);
  }

  [[nodiscard]] bool await(const LocalPeer& local_peer) const {
    for (const Nanoseconds began = now();; stand_aside(now() - began)) {
      const bool lost = load_acquire(local_peer.rank_status->left) != 0 || !local_peer.process.alive();
      if (load_acquire(local_peer.rank_status->shrink_round) >= round_) return true;
      if (lost) return false;
      if (state_.locals.timeout != 0 && now() - began > state_.locals.timeout)
        throw Error(ErrorCode::timeout, fmt::format("shrink: rank {} is alive and has not called it", local_peer.rank));
    }
  }

  State& state_;
  std::vector<int> members_;
  std::uint32_t round_ = 0;
};

KOHORT_LAZY
std::unique_ptr<State> shrink(State& parent) {
  if (!parent.remote_peers.empty())
    throw Error(ErrorCode::unavailable, "shrink needs all ranks to share memory on one host");
  if (parent.locals.rank_status->shrink_round != 0)
    throw Error(ErrorCode::invalid_state, "shrink has already been called on this communicator");
  parent.abort();  // releases any survivor that still waits for this rank
  ShrinkBootstrap shrink_bootstrap(parent);
  const std::vector<int> members = shrink_bootstrap.convene();
  const Exchange exchange = [&](const void* mine, void* all, std::size_t bytes) {
    shrink_bootstrap.exchange(mine, all, bytes);
  };
  auto state = Bootstrap(index_in(members, parent.rank), static_cast<int>(members.size()), exchange, nullptr, &parent)
                   .run(inherited_options(parent, members, "/shrunk"));
  state->instance = parent.instance;
  return state;
}

}  // namespace kohort::detail
