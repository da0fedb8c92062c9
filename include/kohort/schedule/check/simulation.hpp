#pragma once

#include <kohort/schedule/check/line_counter.hpp>
#include <kohort/schedule/check/symbolic_rank.hpp>
#include <kohort/schedule/check/timing.hpp>

namespace kohort::detail {

/// Runs a schedule on all ranks. A flaw is thrown as a Finding.
class Simulation {
 public:
  /// Without `symbolic` it follows only sizes and times, which is quicker.
  Simulation(Scenario& scenario, const EmitFunction& emit, Timing& timing, LineCounter& lines, bool symbolic)
      : scenario_(scenario),
        matching_(scenario, emit),
        timing_(timing),
        lines_(lines),
        symbolic_(symbolic),
        expressions_(scenario.ranks()),
        outboxes_(std::size_t{schedule_lanes} * scenario.ranks()) {
    for (int rank = 0; rank < scenario.ranks(); ++rank) ranks_.emplace_back(scenario, rank, expressions_, symbolic);
    if (symbolic && scenario.collective() == Collective::barrier) {
      heard_.assign(scenario.ranks(), std::vector<std::uint64_t>(scenario.ranks() / 64 + 1));
      for (int rank = 0; rank < scenario.ranks(); ++rank) heard_[rank][rank / 64] = 1ULL << (rank % 64);
    }
  }

  void run(bool in_order) {
    for (;;) {
      const std::vector<Position*>& round = matching_.runnable();
      if (round.empty()) break;
      const auto heard_before = heard_;
      for (const Position* p : round) timing_.begin(*p);
      for (const Position* p : round) send(*p);
      for (const Position* p : round) receive(*p, heard_before);
      for (Position* p : round) {
        timing_.end(*p);
        matching_.complete(*p);
      }
    }
    if (symbolic_) verify(in_order);
  }

 private:
  using Data = SymbolicRank::Data;

  SymbolicRank& enter(const Position& p) {
    const bool forked = p.current().epoch % 2 == 1;
    ranks_[p.rank].enter(p.next, p.lane, forked ? p.current().epoch : -1);
    return ranks_[p.rank];
  }

  std::vector<Data>& outbox(int rank, int lane) {
    return outboxes_[static_cast<std::size_t>(rank) * schedule_lanes + lane];
  }

  void send(const Position& p) {
    if (!symbolic_) return;
    const Step& step = p.current().step;
    SymbolicRank& rank = enter(p);
    rank.check_overlaps(step);
    std::vector<Data>& messages = outbox(p.rank, p.lane);
    messages.resize(step.send.per_peer ? p.to.size() : std::min<std::size_t>(p.to.size(), 1));
    for (std::size_t i = 0; i < messages.size(); ++i) messages[i] = rank.read(step.send, p.to[i].member);
  }

  void receive(const Position& p, const std::vector<std::vector<std::uint64_t>>& heard_before) {
    const Step& step = p.current().step;
    const Group& g = step.from.group;
    SymbolicRank& rank = enter(p);
    const bool folds = !step.into.per_peer && p.from.size() + (step.with ? 1 : 0) > 1;
    const auto expect = [&](int member, std::size_t length, const auto& giver) {
      if (const std::size_t room = Payload(step.into, member).length(); room != length)
        rank.fail(Flaw::wrong_size, step.into.index(step.into.per_peer ? member : 0),
                  fmt::format("{} has {} elements, and there is room for {}", giver(), length, room));
    };
    if (step.with) expect(g.rank, Payload(step.with, 0).length(), [] { return std::string("`with`"); });
    if (folds && !form_of(scenario_.collective()).reduces && Payload(step.into, 0).length() > 0)
      rank.fail(Flaw::bad_step, step.into.first, "it folds, in a collective that has no reduction");

    const Data own = symbolic_ && step.with ? rank.read(step.with, 0) : Data();
    Data total;
    bool first = true;
    const auto take = [&](int member, const Data& data) {
      if (step.into.per_peer) rank.write(step.into, member, data);
      else total = std::exchange(first, false) ? data : rank.fold(total, data, step.into.first);
    };
    bool own_taken = !step.with || !symbolic_;
    for (int i = 0; i < step.from.count; ++i) {
      const int member = step.from[i];
      if (member >= g.rank && !std::exchange(own_taken, true)) take(g.rank, own);
      if (member == g.rank) continue;
      const Position& sender = matching_.at(g.global(member), p.lane);
      const Position::Peer* us = Position::find(sender.to, p.rank);
      const Chunks& sent = sender.current().step.send;
      const std::size_t length = Payload(sent, us->member).length();
      expect(member, length,
             [&] { return fmt::format("the message from step {} of rank {}", sender.next, sender.rank); });
      timing_.message(sender.rank, p.rank, p.lane, length, folds);
      lines_.message(sender.rank, p.rank, length);
      if (symbolic_) take(member, outbox(sender.rank, p.lane)[sent.per_peer ? us - sender.to.data() : 0]);
      for (std::size_t word = 0; !heard_.empty() && word < heard_[p.rank].size(); ++word)
        heard_[p.rank][word] |= heard_before[sender.rank][word];
    }
    if (!own_taken) take(g.rank, own);
    if (!first) rank.write(step.into, 0, total);
  }

  void verify(bool in_order) {
    const int ranks = scenario_.ranks();
    std::vector<Symbol> prefixes{Expressions::input_of(0)};
    for (int rank = 1; rank < ranks; ++rank)
      prefixes.push_back(expressions_.fold(prefixes.back(), Expressions::input_of(rank)));
    Data reference;
    for (int rank = 0; rank < ranks; ++rank) {
      for (int other = 0; !heard_.empty() && other < ranks; ++other)
        if (((heard_[rank][other / 64] >> (other % 64)) & 1U) == 0)
          throw Finding{Flaw::missing_contribution, rank, -1, -1,
                        fmt::format("it can leave the barrier before rank {} has come", other)};
      const Data output = ranks_[rank].verify_output(prefixes, in_order);
      if (rank == 0) reference = output;
      if (scenario_.collective() == Collective::all_reduce) compare_orders(reference, output, rank);
    }
  }

  /// Equal bits on all ranks need equal expressions.
  static void compare_orders(const Data& a, const Data& b, int rank) {
    for (std::size_t i = 0, j = 0; i < a.size() && j < b.size();) {
      if (a[i].symbol.order != b[j].symbol.order)
        throw Finding{
            Flaw::fold_order, rank, b[j].step, 0,
            fmt::format("element {} is folded in another order than on rank 0", std::max(a[i].source, b[j].source))};
      const std::size_t a_end = a[i].source + a[i].length;
      const std::size_t b_end = b[j].source + b[j].length;
      i += a_end <= b_end ? 1 : 0;
      j += b_end <= a_end ? 1 : 0;
    }
  }

  Scenario& scenario_;
  Matching matching_;
  Timing& timing_;
  LineCounter& lines_;
  bool symbolic_;
  Expressions expressions_;
  std::vector<SymbolicRank> ranks_;
  std::vector<std::vector<Data>> outboxes_;
  std::vector<std::vector<std::uint64_t>> heard_;  ///< In a barrier, whose arrival each rank knows of.
};

}  // namespace kohort::detail
