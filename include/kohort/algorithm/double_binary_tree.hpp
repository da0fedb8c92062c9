#pragma once

#include <kohort/schedule/compose.hpp>
#include <kohort/schedule/pipeline.hpp>

namespace kohort::algorithm {

/// Half of the data streams along each of two binary trees. A rank that forwards in one is a leaf of the other,
/// so it has the bandwidth of a ring at the depth of a tree.
struct DoubleBinaryTree {
  static constexpr const char* name = "double_binary_tree";

  KOKKOS_FUNCTION static constexpr Needs needs(Reduce, const Query&) { return {.scratch = 1}; }

  template <detail::OneOf<Broadcast, Reduce, AllReduce> Tag>
  KOKKOS_FUNCTION void schedule(Tag, Call c, Steps& step) const {
    const bool borrows = std::same_as<Tag, Reduce> && c.group.rank != c.root;
    const Chunks partial = borrows ? c.workspace(c.in) : c.out;
    const std::size_t half = detail::first_share(c, 1, 2);
    const auto stream = [&](int tree, std::size_t begin, std::size_t n) {
      const Call part = c.columns(begin, n);
      const detail::TreeNode node = node_in(tree, c.group, c.root);
      if (!std::same_as<Tag, Broadcast>) detail::flow_up(node, part, partial.columns(begin, n), step);
      if (!std::same_as<Tag, Reduce>) detail::flow_down(node, part, step);
    };
    step.together([&] { stream(0, 0, half); }, [&] { stream(1, half, c.width()); });
  }

 private:
  /// The root feeds the top of each tree. The other ranks are numbered 1 to n in the order of the tree, where
  /// a node's height is its lowest set bit. Odd nodes are leaves, so the second tree shifts the numbers by one.
  KOHORT_OUTLINE static detail::TreeNode node_in(int tree, const Group& g, int root) {
    const int n = g.size - 1;
    if (n == 0) return {};
    const auto rank_of = [&](int node) { return g.wrap(root + 1 + (node - 1 + tree) % n); };
    int top = 1;
    while (top <= n / 2) top *= 2;
    if (g.rank == root) return {.children = g.peer(rank_of(top))};

    const int node = (g.wrap(g.rank - root) - 1 + n - tree) % n + 1;
    const int height = node & -node;
    detail::TreeNode result{.parent = g.peer(root)};
    if (node != top) {
      const bool left_child = (node & (2 * height)) == 0 && node + height <= n;
      result.parent = g.peer(rank_of(left_child ? node + height : node - height));
    }
    if (height > 1) {
      int right = height / 2;
      while (right > 0 && node + right > n) right /= 2;
      const int left = rank_of(node - height / 2);
      result.children = right > 0 ? g.pair(left, rank_of(node + right)) : g.peer(left);
    }
    return result;
  }
};

}  // namespace kohort::algorithm
