#pragma once

#include <algorithm>
#include <kohort/schedule/check/matching.hpp>
#include <kohort/schedule/machine.hpp>
#include <vector>

namespace kohort::detail {

inline bool has_hosts(const Tiers& tiers) { return tiers.depth > 0 && !tiers.of_domains; }

/// Predicts when steps end. A message leaves when its sender starts the step, and queues for its two hosts'
/// network links. The receiver pays for reading shared memory and for folding.
class Timing {
 public:
  /// If `networked`, ranks with no tier around them are each on a host of their own.
  Timing(const MachineModel& machine, const Tiers& tiers, bool networked, std::size_t unit_bytes)
      : machine_(machine), unit_bytes_(unit_bytes), ranks_(tiers.ranks), links_(tiers.ranks) {
    for (int rank = 0; rank < tiers.ranks; ++rank) {
      const int position = tiers.position != nullptr ? static_cast<int>(tiers.position[rank]) : rank;
      ranks_[rank].host = has_hosts(tiers) ? tiers.tier[0].domain_of(position) : networked ? rank : 0;
    }
  }

  /// A round calls begin, message and end, each for all its steps before the next.
  void begin(const Position& p) {
    Rank& rank = ranks_[p.rank];
    if (std::exchange(rank.epoch, p.current().epoch) != rank.epoch)
      rank.lane[0].time = rank.lane[1].time = std::max(rank.lane[0].time, rank.lane[1].time);
    Lane& lane = rank.lane[p.lane];
    lane = {lane.time, lane.time, 0, 0, lane.steps + (p.to.empty() && p.from.empty() ? 0 : 1)};
  }

  void message(int from, int to, int lane_index, std::size_t length, bool folded) {
    const auto bytes = static_cast<double>(length * unit_bytes_);
    Lane& sender = ranks_[from].lane[lane_index];
    Lane& receiver = ranks_[to].lane[lane_index];
    ranks_[from].sent += length * unit_bytes_;
    const bool remote = ranks_[from].host != ranks_[to].host;
    const LinkModel& link = remote ? machine_.network : machine_.shared;
    sender.sending += link.overhead;
    double arrival = sender.time + sender.sending;
    if (remote) {
      double& out = links_[ranks_[from].host].out;
      double& in = links_[ranks_[to].host].in;
      out = std::max(out, arrival) + bytes / link.bandwidth;
      in = std::max(in, arrival) + bytes / link.bandwidth;
      sender.ready = std::max(sender.ready, out);
      arrival = std::max(out, in);
    }
    receiver.ready = std::max(receiver.ready, arrival + link.latency);
    receiver.working += (remote ? 0 : bytes / link.bandwidth) + (folded ? bytes / machine_.fold_bandwidth : 0);
  }

  void end(const Position& p) {
    Lane& lane = ranks_[p.rank].lane[p.lane];
    lane.time = std::max(lane.ready, lane.time + lane.sending) + lane.working;
  }

  void summarise(CheckReport& report) const {
    for (const Rank& rank : ranks_) {
      report.bytes_sent = std::max(report.bytes_sent, rank.sent);
      for (const Lane& lane : rank.lane) {
        report.steps = std::max(report.steps, lane.steps);
        report.seconds = std::max(report.seconds, lane.time);
      }
    }
  }

 private:
  struct Lane {
    double time = 0;
    double ready = 0;
    double sending = 0;
    double working = 0;
    int steps = 0;
  };
  struct Rank {
    int host = 0;
    int epoch = 0;
    std::size_t sent = 0;
    Lane lane[schedule_lanes];
  };
  /// When a host's link is next free.
  struct HostLink {
    double out = 0;
    double in = 0;
  };

  MachineModel machine_;
  std::size_t unit_bytes_;
  std::vector<Rank> ranks_;
  std::vector<HostLink> links_;
};

}  // namespace kohort::detail
