#pragma once

// Decides which steps can run, with no buffering: a step ends only together with all its peers' steps.

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <kohort/schedule/check/report.hpp>
#include <kohort/schedule/check/scenario.hpp>
#include <kohort/schedule/step.hpp>
#include <vector>

namespace kohort::detail {

using EmitFunction = std::function<void(const Call&, Steps&)>;

/// Where one lane of one rank stands.
struct Position {
  struct Peer {
    int rank;
    int member;
  };

  int rank = 0;
  int lane = 0;
  int next = 0;
  int total = 0;
  bool active = false;
  bool stuck = false;
  std::vector<RecordedStep> window;
  std::vector<Peer> to;  ///< Of the current step, by rank.
  std::vector<Peer> from;

  [[nodiscard]] bool finished() const { return next == total; }
  [[nodiscard]] const RecordedStep& current() const { return window[next % window.size()]; }

  static const Peer* find(const std::vector<Peer>& peers, int rank) {
    const auto found = std::partition_point(peers.begin(), peers.end(), [&](const Peer& p) { return p.rank < rank; });
    return found != peers.end() && found->rank == rank ? &*found : nullptr;
  }
};

class Matching {
 public:
  Matching(Scenario& scenario, const EmitFunction& emit)
      : scenario_(scenario), emit_(emit), positions_(std::size_t{schedule_lanes} * scenario.ranks()) {
    for (int rank = 0; rank < scenario.ranks(); ++rank) {
      StepWindow counters[schedule_lanes];
      Steps steps(counters);
      emit(scenario.buffers(rank).call, steps);
      for (int lane = 0; lane < schedule_lanes; ++lane) {
        Position& p = at(rank, lane);
        p.rank = rank;
        p.lane = lane;
        p.total = counters[lane].seen;
        p.window.resize(std::min(p.total, 256));
        if (p.total > 0) record(p);
      }
    }
  }

  [[nodiscard]] Position& at(int rank, int lane) {
    return positions_[static_cast<std::size_t>(rank) * schedule_lanes + lane];
  }

  /// The steps that can run now. It is empty at the end, and throws if all are stuck before that.
  const std::vector<Position*>& runnable() {
    std::vector<Position*> stuck;
    runnable_.clear();
    for (Position& p : positions_)
      if (!p.active && !p.finished()) activate(p);
    for (Position& p : positions_)
      if (p.active && (p.stuck = absent_peer(p) >= 0)) stuck.push_back(&p);
    const Position* first_stuck = stuck.empty() ? nullptr : stuck.front();
    while (!stuck.empty()) {
      const Position& p = *stuck.back();
      stuck.pop_back();
      for (const bool sending : {true, false})
        for (const Position::Peer& peer : sending ? p.to : p.from)
          if (Position& q = at(peer.rank, p.lane); !q.stuck && answers(q, p.rank, sending)) {
            q.stuck = true;
            stuck.push_back(&q);
          }
    }
    for (Position& p : positions_)
      if (p.active && !p.stuck) runnable_.push_back(&p);
    if (runnable_.empty() && first_stuck != nullptr) explain_standstill(*first_stuck);
    return runnable_;
  }

  void complete(Position& p) {
    p.active = false;
    if (++p.next < p.total && p.next % p.window.size() == 0) record(p);
  }

 private:
  void record(Position& p) {
    StepWindow windows[schedule_lanes];
    windows[p.lane] = {p.window.data(), static_cast<int>(p.window.size()), p.next};
    Steps steps(windows);
    emit_(scenario_.buffers(p.rank).call, steps);
  }

  void activate(Position& p) {
    const Position& other = at(p.rank, 1 - p.lane);
    if (!other.finished() && other.current().epoch < p.current().epoch) return;
    list(p, p.current().step.to, p.to);
    list(p, p.current().step.from, p.from);
    p.active = true;
  }

  static void list(const Position& p, const Peers& peers, std::vector<Position::Peer>& result) {
    result.clear();
    if (peers.count < 0 || peers.stride < 1)
      throw Finding{Flaw::bad_step, p.rank, p.next, -1, "its peers are not distinct members in ascending order"};
    for (int i = 0; i < peers.count; ++i) {
      if (peers[i] < 0 || peers[i] >= peers.group.size)
        throw Finding{Flaw::bad_step, p.rank, p.next, -1,
                      fmt::format("there is no peer {} in a group of {}", peers[i], peers.group.size)};
      if (peers[i] != peers.group.rank) result.push_back({peers.group.global(peers[i]), peers[i]});
    }
    if (peers.group.mapping.sorted)
      std::sort(result.begin(), result.end(), [](const auto& a, const auto& b) { return a.rank < b.rank; });
  }

  static bool answers(const Position& peer, int rank, bool we_send) {
    return peer.active && Position::find(we_send ? peer.from : peer.to, rank) != nullptr;
  }

  /// A peer that is not in a matching step, or -1. With `ended`, only one that has no steps left.
  int absent_peer(const Position& p, bool ended = false) {
    for (const bool sending : {true, false})
      for (const Position::Peer& peer : sending ? p.to : p.from)
        if (const Position& q = at(peer.rank, p.lane); ended ? q.finished() : !answers(q, p.rank, sending))
          return peer.rank;
    return -1;
  }

  [[noreturn]] void explain_standstill(const Position& first) {
    const auto finding = [&](Flaw flaw, const Position& p, int peer, const std::string& rest) {
      const Position::Peer* receiver = answers(at(peer, p.lane), p.rank, true) ? nullptr : Position::find(p.to, peer);
      const Chunks& chunks = receiver != nullptr ? p.current().step.send : p.current().step.into;
      const int member = (receiver != nullptr ? receiver : Position::find(p.from, peer))->member;
      return Finding{flaw, p.rank, p.next, chunks ? chunks.index(chunks.per_peer ? member : 0) : -1,
                     fmt::format("it {} rank {}, {}", receiver != nullptr ? "sends to" : "receives from", peer, rest)};
    };
    for (const Position& p : positions_)
      if (const int peer = p.active ? absent_peer(p, true) : -1; peer >= 0)
        throw finding(Flaw::unmatched, p, peer, "which has no step left for that");
    const int peer = absent_peer(first);
    throw finding(Flaw::deadlock, first, peer,
                  fmt::format("which is itself waiting in step {}", at(peer, first.lane).next));
  }

  Scenario& scenario_;
  const EmitFunction& emit_;
  std::vector<Position> positions_;
  std::vector<Position*> runnable_;
};

}  // namespace kohort::detail
