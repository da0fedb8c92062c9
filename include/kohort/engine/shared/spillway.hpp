#pragma once

#include <cstddef>
#include <cstdint>
#include <kohort/engine/connection.hpp>
#include <kohort/platform/segment.hpp>
#include <utility>

namespace kohort::detail {

/// Room for pieces that flow one way, and so find no kept buffer. A ring's own buffers are then still in the reader's
/// cache, from where they take twice as long to claim as from the shared one. The spillway is longer than that cache,
/// and all of a channel's links take turns round it. It lies in the sender's window, like the rings.
class Spillway {
 public:
  static constexpr std::size_t segment_bytes = std::size_t{32} << 10;
  static constexpr std::size_t fewest_segments = 22;
  static constexpr std::size_t most_segments = 47;

  /// How much of `spare` bytes is worth having.
  static constexpr std::size_t size_within(std::size_t spare) {
    const std::size_t segments = lesser(spare / segment_bytes, most_segments);
    return segments < fewest_segments ? 0 : segments * segment_bytes;
  }

  Spillway(std::byte* base, std::size_t bytes) : base_(base), segments_(bytes / segment_bytes) {}

  /// Room for a link's next piece. Null if the segment whose turn it is has not been read.
  [[nodiscard]] std::byte* take(Connection& link, std::size_t bytes) {
    if (holds_[current_].link != &link || used_ + bytes > segment_bytes) {
      if (!std::exchange(populated_, true)) Segment::populate(base_, segments_ * segment_bytes);
      if (++current_ == segments_) current_ = 0;
      used_ = segment_bytes;
      if (!is_free(current_)) return nullptr;
      used_ = 0;
    }
    holds_[current_] = {&link, link.sent + 1};
    return segment(current_) + std::exchange(used_, used_ + round_up(bytes, cache_line));
  }

  /// Returns to the system the segments that no peer has still to read.
  void discard() {
    for (std::size_t first = 0, i = 0; i <= segments_; ++i) {
      if (i < segments_ && is_free(i)) continue;
      Segment::discard(segment(first), (i - first) * segment_bytes);
      first = i + 1;
    }
    populated_ = false;
  }

 private:
  /// The last piece in a segment. All of its pieces are one link's.
  struct Hold {
    Connection* link = nullptr;
    std::uint64_t piece = 0;
  };

  [[nodiscard]] std::byte* segment(std::size_t i) const { return base_ + i * segment_bytes; }

  [[nodiscard]] bool is_free(std::size_t i) const {
    return holds_[i].link == nullptr || holds_[i].link->has_taken(holds_[i].piece);
  }

  std::byte* base_;
  std::size_t segments_;
  std::size_t current_ = 0;
  std::size_t used_ = 0;
  bool populated_ = false;
  Hold holds_[most_segments];
};

}  // namespace kohort::detail
