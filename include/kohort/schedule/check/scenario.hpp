#pragma once

// The buffers of a symbolic call, and what each must hold at the end. This is written from the collectives'
// definitions, and shares nothing with any algorithm.

#include <algorithm>
#include <kohort/schedule/call.hpp>
#include <kohort/schedule/check/symbols.hpp>
#include <numeric>
#include <vector>

namespace kohort::detail {

class Scenario {
 public:
  /// Elements [begin, begin + length) of an output are the fold of ranks [first, last), from `source` on.
  struct Expectation {
    int chunk;
    std::size_t begin;
    std::size_t length;
    int first;
    int last;
    std::size_t source;
  };

  /// One rank's buffers. All lie in one address space, where they overlap if the call is in place.
  struct Buffers {
    Call call;
    std::size_t base[4] = {};  ///< By Store.
    std::size_t size[4] = {};
    std::vector<std::size_t> tables;
  };

  Scenario(Collective collective, const Tiers& tiers, int root, std::size_t count, bool in_place)
      : collective_(collective),
        form_(form_of(collective)),
        tiers_(tiers),
        ranks_(tiers.ranks),
        root_(root),
        count_(count),
        in_place_(in_place || collective == Collective::broadcast),
        buffers_(ranks_) {
    for (int rank = 0; rank < ranks_; ++rank) lay_out(rank, buffers_[rank]);
  }

  [[nodiscard]] Collective collective() const { return collective_; }
  [[nodiscard]] int ranks() const { return ranks_; }
  [[nodiscard]] Buffers& buffers(int rank) { return buffers_[rank]; }
  [[nodiscard]] bool has_input(int rank) const {
    return (!form_.in_at_root && collective_ != Collective::broadcast) || rank == root_;
  }

  [[nodiscard]] std::vector<Expectation> expectations(int rank) const {
    const Buffers& mine = buffers_[rank];
    std::vector<Expectation> all;
    if (form_.out_at_root && rank != root_) return all;
    for (int chunk = 0; chunk < mine.call.out.count; ++chunk) {
      int first = form_.out_blocks ? chunk : form_.reduces ? 0 : root_;
      int last = form_.reduces ? ranks_ : first + 1;
      if (collective_ == Collective::inclusive_scan) last = rank + 1;
      if (collective_ == Collective::exclusive_scan) last = rank;
      const Extent extent = mine.call.out.extent(chunk);
      const std::size_t source = form_.in_blocks ? buffers_[first].call.in.extent(rank).begin : 0;
      if (first < last) all.push_back({chunk, extent.begin, extent.length, first, last, source});
    }
    return all;
  }

 private:
  /// Uneven blocks include empty ones. In place, two ranks must swap equal blocks.
  [[nodiscard]] std::size_t uneven_count(int from, int to) const {
    const int key = !form_.out_blocks ? to : !form_.in_blocks ? from : in_place_ ? from + to : from + 2 * to;
    return count_ * static_cast<std::size_t>((key * 7 + 2) % 5) / 3;
  }

  Chunks uneven(Store store, bool blocked, int rank, std::size_t* table) const {
    const std::size_t widest = count_ * 4 / 3;
    if (!blocked) {
      Chunks own = blocks(store, 1, uneven_count(rank, rank));
      own.cut.width = widest;
      return own;
    }
    for (int peer = 0; peer < ranks_; ++peer)
      table[peer] = store == Store::in ? uneven_count(rank, peer) : uneven_count(peer, rank);
    std::exclusive_scan(table, table + ranks_, table + ranks_, std::size_t{0});
    return uneven_blocks(store, ranks_, table + ranks_, table, 1, widest);
  }

  void lay_out(int rank, Buffers& b) const {
    b.call = even_call(collective_, Group{rank, ranks_, {.tiers = &tiers_, .ring = tiers_.ring}}, count_, root_);
    if (form_.uneven) {
      b.tables.resize(4 * static_cast<std::size_t>(ranks_));
      b.call.in = uneven(Store::in, form_.in_blocks, rank, b.tables.data());
      b.call.out = uneven(Store::out, form_.out_blocks, rank, b.tables.data() + b.tables.size() / 2);
    }
    const auto end_of = [](const Chunks& chunks) {
      return chunks.extent(chunks.count - 1).begin + chunks.extent(chunks.count - 1).length;
    };
    constexpr auto in = static_cast<int>(Store::in), out = static_cast<int>(Store::out);
    b.size[in] = !form_.in_at_root || rank == root_ ? end_of(b.call.in) : 0;
    b.size[out] = !form_.out_at_root || rank == root_ ? end_of(b.call.out) : 0;
    if (!in_place_) b.base[out] = b.size[in];
    else if (form_.in_blocks && !form_.out_blocks) b.base[out] = b.call.in.extent(rank).begin;
    else if (form_.out_blocks && !form_.in_blocks) b.base[in] = b.call.out.extent(rank).begin;
    b.base[static_cast<int>(Store::scratch)] = std::max(b.base[in] + b.size[in], b.base[out] + b.size[out]);
  }

  Collective collective_;
  Form form_;
  const Tiers& tiers_;
  int ranks_;
  int root_;
  std::size_t count_;
  bool in_place_;
  std::vector<Buffers> buffers_;
};

}  // namespace kohort::detail
