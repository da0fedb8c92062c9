#pragma once

// Memory that holds expressions over the ranks' inputs, a stretch at a time.

#include <cstddef>
#include <cstdint>
#include <map>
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
      for (const int child : {folds_[node - ranks_].first, folds_[node - ranks_].second}) uses[child] = std::min(uses[child] + uses[node], 2);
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
  /// Appends the contents of a range, with gaps as unwritten stretches.
  void read(std::size_t begin, std::size_t length, std::vector<Stretch>& to) const {
    const std::size_t end = begin + length;
    auto next = stretches_.upper_bound(begin);
    if (next != stretches_.begin() && std::prev(next)->first + std::prev(next)->second.length > begin) --next;
    while (begin < end) {
      const bool gap = next == stretches_.end() || next->first > begin;
      const std::size_t stop = std::min(end, !gap ? next->first + next->second.length : next == stretches_.end() ? end : next->first);
      to.push_back(gap ? Stretch{.length = stop - begin, .symbol = {}} : next->second.slice(begin - next->first, stop - begin));
      begin = stop;
      if (!gap) ++next;
    }
  }

  void write(std::size_t begin, const Stretch& stretch) {
    if (stretch.length == 0) return;
    const auto last = cut(begin + stretch.length);
    auto first = cut(begin);
    if (first != last && first->first == begin) {
      (first++)->second = stretch;
      stretches_.erase(first, last);
    } else {
      stretches_.emplace_hint(stretches_.erase(first, last), begin, stretch);
    }
  }

 private:
  using Map = std::map<std::size_t, Stretch>;

  /// Makes `position` a boundary, and returns the first stretch from there on.
  Map::iterator cut(std::size_t position) {
    const auto next = stretches_.lower_bound(position);
    if (next == stretches_.begin()) return next;
    auto& [begin, before] = *std::prev(next);
    if (begin + before.length <= position) return next;
    const Stretch tail = before.slice(position - begin, begin + before.length - position);
    before.length -= tail.length;
    return stretches_.emplace_hint(next, position, tail);
  }

  Map stretches_;
};

/// A set of addresses.
class AddressSet {
 public:
  [[nodiscard]] bool meets(std::size_t begin, std::size_t end) const {
    const auto next = ends_.lower_bound(end);
    return next != ends_.begin() && std::prev(next)->second > begin;
  }

  void add(std::size_t begin, std::size_t end) {
    auto next = ends_.upper_bound(end);
    while (next != ends_.begin() && std::prev(next)->second >= begin) {
      begin = std::min(begin, std::prev(next)->first);
      end = std::max(end, std::prev(next)->second);
      ends_.erase(std::prev(next));
    }
    ends_.emplace_hint(next, begin, end);
  }

 private:
  std::map<std::size_t, std::size_t> ends_;
};

}  // namespace kohort::detail
