#pragma once

// Streams a buffer along a tree in segments, so that all its levels work at once.

#include <kohort/schedule/call.hpp>
#include <kohort/schedule/step.hpp>

namespace kohort::detail {

/// A rank's neighbours in a tree. The root has no parent, and a leaf no children.
struct TreeNode {
  Peers parent{};
  Peers children{};
};

KOKKOS_INLINE_FUNCTION constexpr int pipeline_segments(std::size_t bytes) {
  constexpr std::size_t segment_bytes = std::size_t{32} << 10;
  constexpr std::size_t most = 256;
  return static_cast<int>(lesser(greater(bytes / segment_bytes, std::size_t{1}), most));
}

/// Copies the root's `out` to every rank's.
template <StepConsumer S>
KOHORT_INLINE_ON_DEVICE void flow_down(const TreeNode& node, const Call& c, S& step) {
  if (node.parent.count == 0 && node.children.count == 0) return;
  const int segments = pipeline_segments(c.bytes());
  const Chunks data = c.split(c.out, segments);
  for (int k = 0; k <= segments; ++k) {
    Step s;
    if (k > 0 && node.children.count > 0) {
      s.to = node.children;
      s.send = data(k - 1);
    }
    if (k < segments && node.parent.count > 0) {
      s.from = node.parent;
      s.into = data(k);
    }
    if (s.send || s.into) step(s);
  }
}

/// Folds every rank's `in` into the root's `partial`. Other ranks with children keep partial sums in theirs.
template <StepConsumer S>
KOHORT_INLINE_ON_DEVICE void flow_up(const TreeNode& node, const Call& c, const Chunks& partial, S& step) {
  const int segments = pipeline_segments(c.bytes());
  const Chunks in = c.split(c.in, segments);
  const bool leaf = node.children.count == 0 && node.parent.count > 0;
  const Chunks sums = leaf ? in : c.split(partial, segments);
  for (int k = 0; k <= segments; ++k) {
    Step s;
    if (k > 0 && node.parent.count > 0) {
      s.to = node.parent;
      s.send = sums(k - 1);
    }
    if (k < segments && !leaf) {
      s.from = node.children;
      s.with = in(k);
      s.into = sums(k);
    }
    if (s.send || s.into) step(s);
  }
}

}  // namespace kohort::detail
