#pragma once

// Finds out whether any of many buffers overlap, without trying every pair.

#include <algorithm>
#include <array>
#include <kohort/execute/messages.hpp>
#include <kohort/state/progress_queue.hpp>
#include <span>

namespace kohort::detail {

/// Subviews of one array interleave, so their footprints do not tell them apart. Their addresses modulo each of the
/// array's strides do, as indices would. That makes each buffer a box, and a tree of the written ones' boxes leaves few
/// pairs for the exact test.
KOHORT_LAZY
class OverlapSearch {
 public:
  /// Whether a buffer that some message receives into overlaps that of another. It costs n log n.
  static bool finds(std::span<const Message> messages) {
    constexpr std::size_t few = 8;
    if (messages.size() <= few) return some_pair_overlaps(messages.data(), static_cast<int>(messages.size()));
    std::pmr::vector<Item> items(pool());
    items.reserve(messages.size());
    for (const Message& message : messages)
      if (message.sent.size > 0 && (message.to != no_rank || message.from != no_rank))
        items.push_back({&message.sent, message.sent.footprint(), message.from != no_rank});
    std::sort(items.begin(), items.end(), [](const Item& a, const Item& b) { return a.range.begin < b.range.begin; });
    // Buffers whose footprints form a chain lie in one array.
    OverlapSearch search;
    for (auto first = items.begin(), last = first; first != items.end(); first = last) {
      std::uintptr_t end = first->range.end;
      for (; last != items.end() && last->range.begin < end; ++last) end = greater(end, last->range.end);
      if (last - first > 1 && search.finds_in_array({first, last})) return true;
    }
    return false;
  }

 private:
  struct Item {
    const Memory* memory;
    Footprint range;
    bool written;
  };

  /// Side 0 is the footprint. Side k starts below the k-th modulus, and may pass it.
  using Box = std::array<Footprint, most_axes + 1>;

  /// A stretch of nodes is a tree whose root is in the middle.
  struct Node {
    const Memory* memory;
    Box own;
    Box subtree;
  };

  bool finds_in_array(std::span<const Item> items) {
    sides_ = 1;
    for (const Item& item : items)
      for (int axis = 0; axis < item.memory->axes; ++axis) add_modulus(*item.memory, axis);
    nodes_.clear();
    for (const Item& item : items)
      if (item.written) nodes_.push_back({item.memory, box_of(item), {}});
    if (nodes_.empty()) return false;
    build(nodes_);
    return std::any_of(items.begin(), items.end(),
                       [&](const Item& item) { return meets(nodes_, *item.memory, box_of(item)); });
  }

  void add_modulus(const Memory& memory, int axis) {
    const std::size_t stride = memory.stride_bytes[axis];
    const auto end = moduli_.begin() + sides_;
    if (stride > memory.element_bytes && end != moduli_.end() && std::find(moduli_.begin(), end, stride) == end)
      moduli_[sides_++] = stride;
  }

  [[nodiscard]] Box box_of(const Item& item) const {
    const Memory& memory = *item.memory;
    Box box{item.range};
    for (int side = 1; side < sides_; ++side) {
      const std::size_t modulus = moduli_[side];
      std::size_t length = memory.run_bytes;
      for (int axis = 0; axis < memory.strided_axes; ++axis)
        length += (memory.extent[axis] - 1) * (memory.stride_bytes[axis] % modulus);
      const std::uintptr_t begin = length < modulus ? item.range.begin % modulus : 0;
      box[side] = {begin, begin + lesser(length, modulus)};
    }
    return box;
  }

  /// Halves the nodes on the side where their boxes lie furthest apart for their length.
  void build(std::span<Node> nodes) const {
    if (nodes.empty()) return;
    Box bounds = nodes[0].own;
    int best = 0;
    double best_spread = 0;
    for (int side = 0; side < sides_; ++side) {
      double lengths = 0;
      std::uintptr_t last_begin = 0;
      for (const Node& node : nodes) {
        const Footprint& own = node.own[side];
        bounds[side] = {lesser(bounds[side].begin, own.begin), greater(bounds[side].end, own.end)};
        last_begin = greater(last_begin, own.begin);
        lengths += static_cast<double>(own.end - own.begin);
      }
      const double spread = static_cast<double>(last_begin - bounds[side].begin) / lengths;
      if (spread > best_spread) best_spread = spread, best = side;
    }
    const std::size_t middle = nodes.size() / 2;
    std::nth_element(nodes.begin(), nodes.begin() + middle, nodes.end(),
                     [best](const Node& a, const Node& b) { return a.own[best].begin < b.own[best].begin; });
    nodes[middle].subtree = bounds;
    build(nodes.first(middle));
    build(nodes.subspan(middle + 1));
  }

  [[nodiscard]] bool meets(std::span<const Node> nodes, const Memory& memory, const Box& box) const {
    if (nodes.empty()) return false;
    const std::size_t middle = nodes.size() / 2;
    const Node& root = nodes[middle];
    if (!meets(root.subtree, box)) return false;
    return (root.memory != &memory && meets(root.own, box) && overlap(*root.memory, memory)) ||
           meets(nodes.first(middle), memory, box) || meets(nodes.subspan(middle + 1), memory, box);
  }

  [[nodiscard]] bool meets(const Box& a, const Box& b) const {
    for (int side = 0; side < sides_; ++side) {
      const std::size_t turn = moduli_[side];
      const auto wraps_into = [turn](const Footprint& x, const Footprint& y) {
        return x.meets({y.begin + turn, y.end + turn});
      };
      if (!a[side].meets(b[side]) && !wraps_into(a[side], b[side]) && !wraps_into(b[side], a[side])) return false;
    }
    return true;
  }

  int sides_ = 1;
  std::array<std::size_t, most_axes + 1> moduli_{};
  std::pmr::vector<Node> nodes_{pool()};
};

KOHORT_LAZY
Message::Overlap overlap_among(std::span<const Message> messages) {
  return OverlapSearch<>::finds(messages) ? Message::Overlap::found : Message::Overlap::none;
}

}  // namespace kohort::detail
