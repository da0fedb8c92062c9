#pragma once

// Memory that holds expressions over the ranks' inputs, a stretch at a time.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace kohort::detail {

/// A fold of ranks' inputs. The hashes make comparison quick; the tree is for naming what is wrong.
struct Symbol {
  int node = -1;  ///< -1 if unwritten.
  std::uint64_t members = 0;
  std::uint64_t order = 0;
};

class Expressions {
 public:
  explicit Expressions(int ranks) : ranks_(ranks) {}

  [[nodiscard]] static Symbol input_of(int rank) { return {rank, scramble(rank + 1), scramble(~rank)}; }

  Symbol fold(const Symbol& a, const Symbol& b) {
    folds_.emplace_back(a.node, b.node);
    return {ranks_ + static_cast<int>(folds_.size()) - 1, a.members + b.members, scramble(a.order + scramble(b.order))};
  }

  /// How often each rank's input occurs, up to 2.
  [[nodiscard]] std::vector<int> multiplicities(const Symbol& symbol) const {
    std::vector<int> uses(std::max(symbol.node + 1, ranks_));
    uses[symbol.node] = 1;
    for (int node = symbol.node; node >= ranks_; --node)
      for (const int child : {folds_[node - ranks_].first, folds_[node - ranks_].second})
        uses[child] = std::min(uses[child] + uses[node], 2);
    uses.resize(ranks_);
    return uses;
  }

 private:
  static std::uint64_t scramble(std::uint64_t x) {
    x = (x ^ (x >> 31)) * 0x9E3779B97F4A7C15ULL;
    x = (x ^ (x >> 29)) * 0xD1342543DE82EF95ULL;
    return x ^ (x >> 32);
  }

  int ranks_;
  std::vector<std::pair<int, int>> folds_;
};

/// `length` elements that hold one expression of consecutive input elements, from `source` on.
struct Stretch {
  std::size_t length = 0;
  Symbol symbol;
  std::size_t source = 0;
  int step = -1;  ///< That stored it.

  [[nodiscard]] Stretch slice(std::size_t begin, std::size_t n) const { return {n, symbol, source + begin, step}; }
};

class SymbolicMemory {
 public:
  explicit SymbolicMemory(std::size_t size) : owners_(size), writes_{{0, {}}} {}

  /// Appends the contents of a range.
  void read(std::size_t begin, std::size_t length, std::vector<Stretch>& to) const {
    for (const std::size_t end = begin + length; begin < end; begin += to.back().length) {
      std::size_t stop = begin + 1;
      while (stop < end && owners_[stop] == owners_[begin]) ++stop;
      const auto& [start, stretch] = writes_[owners_[begin]];
      to.push_back(stretch.slice(begin - start, stop - begin));
    }
  }

  void write(std::size_t begin, const Stretch& stretch) {
    std::fill_n(owners_.data() + begin, stretch.length, static_cast<std::uint32_t>(writes_.size()));
    writes_.emplace_back(begin, stretch);
  }

 private:
  std::vector<std::uint32_t> owners_;  ///< Each element's last write. The first stands for none.
  std::vector<std::pair<std::size_t, Stretch>> writes_;
};

}  // namespace kohort::detail
