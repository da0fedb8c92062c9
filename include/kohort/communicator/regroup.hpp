#pragma once

// Communicators made from other communicators.

#include <algorithm>
#include <kohort/communicator/bootstrap.hpp>
#include <kohort/communicator/set_up_call.hpp>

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

/// Connects `members`, which are ranks of the parent.
KOHORT_LAZY
std::unique_ptr<State> connect_child(const State& parent, std::span<const int> members, const Exchange& exchange,
                                     std::shared_ptr<Network> network, const char* suffix) {
  const bool renumbered = std::ssize(members) != parent.size || !std::is_sorted(members.begin(), members.end());
  auto state =
      Bootstrap(index_in(members, parent.rank), static_cast<int>(members.size()), exchange, std::move(network), &parent)
          .run(inherited_options(parent, members, suffix), renumbered);
  state->instance = parent.instance;
  if (parent.remote_peers.empty()) state->ancestry = Ancestry(parent.ancestry, parent.channel_set->window(), members);
  return state;
}

/// Takes a new communicator and finishes connecting it, which is collective over its ranks. The call that made it may
/// still throw afterwards, or make another in its place.
using Adopt = std::function<void(std::unique_ptr<State>)>;

/// Null for a negative colour.
KOHORT_LAZY
std::unique_ptr<State> connect_part(State& parent, const Exchange& everyone, int colour, int key) {
  struct Choice {
    int colour;
    int key;
    int first_tag;  ///< Not negative if the parts can borrow the parent's network.
  };
  const int first_tag = parent.network && parent.remote_peers.empty() ? parent.network->reserve_tags() : -1;
  const auto choices = exchange_all(everyone, parent.size, Choice{colour, key, first_tag});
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
  std::shared_ptr<Network> network;
  if (std::ranges::all_of(choices, [](const Choice& choice) { return choice.first_tag >= 0; }))
    network = parent.network->borrow(members, choices[members.front()].first_tag);
  else if (parent.network) network = parent.network->split(members, rank, [&] { everyone(nullptr, nullptr, 0); });
  auto state = connect_child(parent, members, part, std::move(network), "/split");
  return colour >= 0 ? std::move(state) : nullptr;
}

KOHORT_LAZY
void split(State& parent, int colour, int key, const Adopt& adopt) {
  set_up(parent, OpCode::split, 0, [&](const Exchange& everyone) {
    auto state = connect_part(parent, everyone, colour, key);
    everyone(nullptr, nullptr, 0);  // nobody waits on the new communicator for a rank that has none
    adopt(std::move(state));
  });
}

/// The survivors' exchange, through their rank statuses. A rank is lost in a round if it ended without posting its
/// note. Notes outlive their writers, so all survivors lose the same ranks in the same round.
KOHORT_LAZY
class Survivors {
 public:
  /// What an exchange throws after it has dropped the lost ranks.
  struct Fewer {};

  explicit Survivors(State& state) : state_(state), own_(*state.locals.rank_status), members_(state.size) {
    std::iota(members_.begin(), members_.end(), 0);
  }

  [[nodiscard]] std::span<const int> members() const { return members_; }

  /// After a timeout here the note stands, and another call goes on waiting.
  void convene() {
    if (std::exchange(own_.shrinking, RankStatus::Shrinking::convening) == RankStatus::Shrinking::no) post(nullptr, 0);
    drop_lost();
    own_.shrinking = RankStatus::Shrinking::begun;
  }

  void exchange(const void* mine, void* all, std::size_t bytes) {
    post(mine, bytes);
    if (drop_lost()) throw Fewer();
    for (std::size_t i = 0; i < members_.size(); ++i)
      std::memcpy(static_cast<std::byte*>(all) + i * bytes,
                  state_.local_peers[members_[i]].rank_status->shrink_notes[own_.shrink_round % 2], bytes);
  }

 private:
  static_assert(sizeof(PeerInfo) <= RankStatus::shrink_bytes);

  void post(const void* note, std::size_t bytes) {
    const std::uint32_t round = own_.shrink_round + 1;
    if (bytes != 0) std::memcpy(own_.shrink_notes[round % 2], note, bytes);
    store_release(own_.shrink_round, round);
  }

  bool drop_lost() {
    return std::erase_if(members_, [&](int rank) { return !await(state_.local_peers[rank]); }) != 0;
  }

  [[nodiscard]] bool await(const LocalPeer& local_peer) const {
    const auto has_posted = [&] { return load_acquire(local_peer.rank_status->shrink_round) >= own_.shrink_round; };
    for (const Nanoseconds began = now(); !has_posted(); stand_aside(now() - began)) {
      if (load_acquire(local_peer.rank_status->left) != 0 || !local_peer.process.alive()) return has_posted();
      if (state_.locals.timeout != 0 && now() - began > state_.locals.timeout)
        throw Error(ErrorCode::timeout, fmt::format("shrink: rank {} is alive and has not called it", local_peer.rank));
    }
    return true;
  }

  State& state_;
  RankStatus& own_;
  std::vector<int> members_;
};

/// Releases any survivor that still waits for this rank. If a rank has died, that is the cause they hear.
KOHORT_LAZY
void fail_for_shrink(State& state) {
  for (const LocalPeer& peer : state.local_peers)
    if (!state.locals.rank_status->failed() && !peer.process.alive() && load_acquire(peer.rank_status->left) == 0)
      state.locals.rank_status->fail(state.host->endpoint.fault(Cause::died, {}, peer.rank));
  state.abort();
}

KOHORT_LAZY
void shrink(State& parent, const Adopt& adopt) {
  if (!parent.remote_peers.empty())
    throw Error(ErrorCode::unavailable, "shrink needs all ranks to share memory on one host");
  RankStatus::Shrinking& shrinking = parent.locals.rank_status->shrinking;
  if (shrinking == RankStatus::Shrinking::begun)
    throw Error(ErrorCode::invalid_state, "shrink has already been called on this communicator");
  fail_for_shrink(parent);
  Survivors survivors(parent);
  survivors.convene();
  const Exchange exchange = [&](const void* mine, void* all, std::size_t bytes) {
    survivors.exchange(mine, all, bytes);
  };
  for (;;) {
    const std::span<const int> members = survivors.members();
    const int rank = index_in(members, parent.rank);
    try {
      Setup("shrink", rank, std::span(parent.votes).first(members.size()), exchange).run([&](const Exchange& everyone) {
        auto state = connect_child(parent, members, everyone, nullptr, "/shrunk");
        everyone(nullptr, nullptr, 0);  // nobody waits on the new communicator for a rank that has none
        adopt(std::move(state));
      });
      return;
    } catch (const Survivors<>::Fewer&) {
      adopt(nullptr);
    } catch (const Error& error) {
      // All have stopped in the same round, so they can meet again.
      if (error.code() == ErrorCode::unavailable) shrinking = RankStatus::Shrinking::no;
      throw;
    }
  }
}

}  // namespace kohort::detail
