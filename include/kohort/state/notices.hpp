#pragma once

// How ranks that cannot read each other's status hear of refusals, failures and farewells.

#include <algorithm>
#include <kohort/engine/endpoint.hpp>
#include <kohort/engine/network.hpp>
#include <mutex>
#include <vector>

namespace kohort::detail {

/// In a small job a rank tells every remote peer. In a large one it tells those at a distance of a power of two, and
/// each passes on what it has not told yet. That is a binomial tree from every rank at once, so a notice gets round
/// ranks that are not listening, and all the ranks together send P log P however many of them have the same to say.
KOHORT_LAZY
class Notices {
 public:
  static constexpr int most_ranks_told_directly = 64;

  /// `network` may be null if there are no `remote_peers`.
  void open(Network* network, int rank, int size, std::span<const int> remote_peers) {
    network_ = network;
    rank_ = rank;
    passes_on_ = size > most_ranks_told_directly && !remote_peers.empty();
    if (!passes_on_) return audience_.assign(remote_peers.begin(), remote_peers.end());
    for (int distance = 1; distance < size; distance *= 2)
      for (const int other : {(rank + distance) % size, (rank + size - distance) % size})
        if (!is_in_audience(other)) audience_.push_back(other);
  }

  void tell_refusal(const Fault& refusal) {
    if (!passes_on_ || is_new_refusal(refusal)) tell(refusal);
  }

  /// Only the first is told.
  void tell_failure(const Fault& failure) {
    if ((passes_on_ || failure.rank == rank_) && compare_and_set(failure_told_, 0U, 1U)) tell(failure);
  }

  /// Every rank does this, so it is passed on only if it is `unexpected`. Any rank that hears it and waits in a
  /// collective fails, and that is passed on. Those that have had messages from this rank may wait for another.
  void tell_farewell(Fault farewell, bool unexpected, std::span<const MessageTickets> tickets) {
    farewell.expected = unexpected ? 0 : 1;
    tell(farewell);
    for (int peer = 0; passes_on_ && peer < std::ssize(tickets); ++peer)
      if ((tickets[peer].issued[0] | tickets[peer].issued[1]) != 0 && !is_in_audience(peer))
        network_->notify({&peer, 1}, farewell);
  }

  /// Gives MPI a turn. True if a notice came. `host_call` is the number of the host's present call.
  bool listen(bool in_kernel, std::uint64_t host_call) {
    Fault notice;
    if (network_ == nullptr || !network_->poll(in_kernel, notice)) return false;
    if (passes_on_) pass_on(notice);
    const std::lock_guard lock(mutex_);
    // A refusal matters only while its call does.
    std::erase_if(heard_, [&](const Fault& f) { return is_refusal(f) && f.team < 0 && f.call < host_call; });
    if (is_farewell(notice)) notice.found = now();
    heard_.push_back(notice);
    return true;
  }

  template <std::invocable<std::span<const Fault>> Read>
  auto read(const Read& reader) {
    const std::lock_guard lock(mutex_);
    return reader(heard_);
  }

 private:
  /// The last refusal that was told of one channel's calls.
  struct Told {
    std::uint64_t port;
    int team;
    std::uint64_t call;
  };

  [[nodiscard]] bool is_in_audience(int rank) const { return std::ranges::find(audience_, rank) != audience_.end(); }

  void tell(const Fault& notice) const {
    if (!audience_.empty()) network_->notify(audience_, notice);
  }

  void pass_on(const Fault& notice) {
    if (is_refusal(notice)) tell_refusal(notice);
    else if (!is_farewell(notice)) tell_failure(notice);
    else if (notice.expected == 0 && compare_and_set(farewell_passed_on_, 0U, 1U)) tell(notice);
  }

  bool is_new_refusal(const Fault& refusal) {
    const std::lock_guard lock(mutex_);
    for (Told& told : told_) {
      if (told.port != refusal.port || told.team != refusal.team) continue;
      return std::exchange(told.call, greater(told.call, refusal.call)) < refusal.call;
    }
    told_.push_back({refusal.port, refusal.team, refusal.call});
    return true;
  }

  Network* network_ = nullptr;
  int rank_ = 0;
  bool passes_on_ = false;
  std::vector<int> audience_;
  std::uint32_t failure_told_ = 0;
  std::uint32_t farewell_passed_on_ = 0;
  std::mutex mutex_;
  std::vector<Told> told_;
  std::vector<Fault> heard_;
};

}  // namespace kohort::detail
