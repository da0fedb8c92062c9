#pragma once

#include <fmt/format.h>

#include <kohort/schedule/check/report.hpp>
#include <kohort/schedule/check/scenario.hpp>
#include <kohort/schedule/step.hpp>
#include <span>

namespace kohort::detail {

/// One rank's memory under the checker. A flaw is thrown as a Finding.
class SymbolicRank {
 public:
  using Data = std::vector<Stretch>;

  /// Without `symbolic` it holds no data.
  SymbolicRank(Scenario& scenario, int rank, Expressions& expressions, bool symbolic)
      : scenario_(&scenario),
        buffers_(&scenario.buffers(rank)),
        expressions_(&expressions),
        rank_(rank),
        size_(symbolic ? base(Store::scratch) + buffers_->size[static_cast<int>(Store::scratch)] : 0),
        memory_(size_) {
    if (symbolic && scenario.has_input(rank))
      memory_.write(base(Store::in), {buffers_->size[static_cast<int>(Store::in)], Expressions::input_of(rank), 0});
  }

  /// Says which step the calls that follow belong to. `epoch` is -1 if nothing runs beside it.
  void enter(int step, int lane, int epoch) {
    step_ = step;
    lane_ = lane;
    if (epoch != epoch_) uses_.assign(size_, 0);
    epoch_ = epoch;
  }

  [[noreturn]] void fail(Flaw flaw, int chunk, std::string detail) const {
    throw Finding{flaw, rank_, step_, chunk, std::move(detail)};
  }

  [[nodiscard]] Data read(const Chunks& chunks, int member) {
    Data data;
    visit(chunks, member, [&](std::size_t address, std::size_t length, std::size_t /*position*/, int chunk) {
      const std::size_t known = data.size();
      memory_.read(address, length, data);
      touch(address, length, chunk, false);
      for (std::size_t i = known; i < data.size(); address += data[i++].length) {
        if (data[i].symbol.node < 0)
          fail(Flaw::unwritten_read, chunk,
               fmt::format("nothing has been stored in that part of {}", name(chunks.store)));
        if (chunks.store == Store::in && (data[i].symbol.node != rank_ || data[i].source != address - base(Store::in)))
          fail(Flaw::in_place_hazard, chunk,
               fmt::format("it reads input that step {} has overwritten through the output", data[i].step));
      }
    });
    return data;
  }

  void write(const Chunks& chunks, int member, const Data& data) {
    if (chunks.store == Store::in) fail(Flaw::bad_step, chunks.first, "it stores into the input");
    std::size_t index = 0;
    std::size_t used = 0;
    visit(chunks, member, [&](std::size_t address, std::size_t length, std::size_t /*position*/, int chunk) {
      touch(address, length, chunk, true);
      while (length > 0) {
        Stretch part = data[index].slice(used, std::min(length, data[index].length - used));
        part.step = step_;
        memory_.write(address, part);
        address += part.length;
        length -= part.length;
        if ((used += part.length) == data[index].length) used = 0, ++index;
      }
    });
  }

  /// Both have the same length.
  [[nodiscard]] Data fold(const Data& a, const Data& b, int chunk) const {
    Data result;
    for (std::size_t i = 0, j = 0, a_used = 0, b_used = 0; i < a.size();) {
      const std::size_t n = std::min(a[i].length - a_used, b[j].length - b_used);
      if (a[i].source + a_used != b[j].source + b_used)
        fail(Flaw::wrong_data, chunk,
             fmt::format("it folds element {} with element {}", a[i].source + a_used, b[j].source + b_used));
      result.push_back({n, expressions_->fold(a[i].symbol, b[j].symbol), a[i].source + a_used});
      if ((a_used += n) == a[i].length) a_used = 0, ++i;
      if ((b_used += n) == b[j].length) b_used = 0, ++j;
    }
    return result;
  }

  /// What a step reads and what it stores may coincide only position for position.
  void check_overlaps(const Step& step) const {
    struct Span {
      std::size_t begin, end, position;
    };
    std::vector<Span> stored;
    each_message(step.into, step.from, static_cast<bool>(step.with),
                 [&](std::size_t address, std::size_t length, std::size_t position, int) {
                   stored.push_back({address, address + length, position});
                 });
    if (stored.empty()) return;
    std::sort(stored.begin(), stored.end(), [](const Span& a, const Span& b) { return a.begin < b.begin; });
    for (std::size_t i = 1; i < stored.size(); ++i)
      if (stored[i].begin < stored[i - 1].end)
        fail(Flaw::in_place_hazard, step.into.first, "it stores into the same memory twice");
    const auto compare = [&](std::size_t address, std::size_t length, std::size_t position, int chunk) {
      auto span = std::partition_point(stored.begin(), stored.end(), [&](const Span& s) { return s.end <= address; });
      for (; span != stored.end() && span->begin < address + length; ++span)
        if (span->begin - span->position != address - position)
          fail(Flaw::in_place_hazard, chunk, "it overwrites data that it has yet to read");
    };
    if (step.to.count > 0) each_message(step.send, step.to, false, compare);
    visit(step.with, 0, compare);
  }

  /// Checks the output against the definition, and returns it.
  [[nodiscard]] Data verify_output(const std::vector<Symbol>& prefix_folds, bool in_order) {
    Data output;
    for (const Scenario::Expectation& e : scenario_->expectations(rank_)) {
      std::size_t i = output.size();
      memory_.read(base(Store::out) + e.begin, e.length, output);
      const Symbol wanted = e.last - e.first == 1 ? Expressions::input_of(e.first) : prefix_folds[e.last - 1];
      for (std::size_t done = 0; i < output.size(); done += output[i++].length) {
        const Stretch& found = output[i];
        step_ = found.step;
        const auto where = [&] { return fmt::format("element {} of the output", e.begin + done); };
        if (found.symbol.node < 0) fail(Flaw::wrong_data, e.chunk, where() + " is never stored");
        if (found.symbol.members != wanted.members) blame(found.symbol, e, where());
        if (found.source != e.source + done)
          fail(Flaw::wrong_data, e.chunk,
               fmt::format("{} comes from element {}, not {}", where(), found.source, e.source + done));
        if (in_order && found.symbol.order != wanted.order)
          fail(Flaw::fold_order, e.chunk, where() + " is not folded from left to right, as the algorithm declares");
      }
    }
    return output;
  }

 private:
  [[nodiscard]] std::size_t base(Store store) const { return buffers_->base[static_cast<int>(store)]; }
  static const char* name(Store store) {
    return store == Store::in ? "the input" : store == Store::out ? "the output" : "scratch";
  }

  /// Calls `f(address, length, position in the message, chunk)` for each chunk that has elements.
  template <class F>
  void visit(const Chunks& chunks, int member, F&& f) const {
    const Payload message(chunks, member);
    std::size_t position = 0;
    for (int i = 0; i < message.count(); ++i) {
      const Extent extent = message[i];
      if (extent.length == 0) continue;
      const int chunk = chunks.index((chunks.per_peer ? member : 0) + i);
      const std::size_t size = buffers_->size[static_cast<int>(chunks.store)];
      if (extent.begin > size || extent.length > size - extent.begin)
        fail(Flaw::bad_step, chunk,
             chunks.store == Store::scratch ? "it uses more scratch than `needs` declares"
                                            : fmt::format("this rank has no such part of {}", name(chunks.store)));
      f(base(chunks.store) + extent.begin, extent.length, position, chunk);
      position += extent.length;
    }
  }

  template <class F>
  void each_message(const Chunks& chunks, const Peers& peers, bool own_too, F&& f) const {
    if (!chunks.per_peer) return visit(chunks, 0, f);
    for (int i = 0; i < peers.count; ++i)
      if (peers[i] != peers.group.rank) visit(chunks, peers[i], f);
    if (own_too) visit(chunks, peers.group.rank, f);
  }

  void touch(std::size_t address, std::size_t length, int chunk, bool writing) {
    if (epoch_ < 0) return;
    // Two bits a lane: read, and written.
    const unsigned mine = (writing ? 2U : 1U) << (2 * lane_);
    const unsigned clashing = (writing ? 3U : 2U) << (2 * (1 - lane_));
    for (std::uint8_t& use : std::span(uses_).subspan(address, length)) {
      if ((use & clashing) != 0)
        fail(Flaw::race, chunk, "one side of `together` stores into memory that the other uses");
      use |= mine;
    }
  }

  [[noreturn]] void blame(const Symbol& symbol, const Scenario::Expectation& e, const std::string& where) const {
    const std::vector<int> uses = expressions_->multiplicities(symbol);
    for (int r = 0; r < scenario_->ranks(); ++r) {
      if (uses[r] > 0 && (r < e.first || r >= e.last))
        fail(Flaw::wrong_data, e.chunk, fmt::format("{} holds data of rank {}", where, r));
      if (uses[r] > 1)
        fail(Flaw::doubled_contribution, e.chunk, fmt::format("{} counts rank {} more than once", where, r));
    }
    const auto missing = std::find(uses.begin() + e.first, uses.end(), 0) - uses.begin();
    fail(Flaw::missing_contribution, e.chunk, fmt::format("{} lacks rank {}", where, missing));
  }

  Scenario* scenario_;
  const Scenario::Buffers* buffers_;
  Expressions* expressions_;
  int rank_;
  std::size_t size_;
  SymbolicMemory memory_;
  int step_ = -1;
  int lane_ = 0;
  int epoch_ = -1;
  std::vector<std::uint8_t> uses_;  ///< Of each element, in this epoch.
};

}  // namespace kohort::detail
