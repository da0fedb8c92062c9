#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <kohort/core/error.hpp>
#include <kohort/engine/endpoint.hpp>
#include <optional>

namespace kohort::detail {

/// How staging memory is divided. All ranks work it out alike.
struct StagingSizes {
  /// With more ranks on a host, buffers for each pair would grow with their square, and few of them be in a cache.
  static constexpr int most_without_pool = 8;

  std::size_t slot_bytes = 0;
  std::size_t scratch_bytes = 0;
  std::size_t spillway_bytes = 0;
  bool pooled = false;  ///< Buffers come from a SlotPool.

  /// A quarter is scratch, and the rest rings, with a pool or with a spillway if they leave enough. `crowd` is the most
  /// ranks on any host. A device has no pool.
  KOHORT_LAZY
  static StagingSizes divide(std::optional<std::size_t> given, int channels, int crowd, bool on_device = false) {
    const std::size_t total = given.value_or(greater(std::size_t{4} << 20, (std::size_t{512} << 10) * crowd));
    const std::size_t each = lesser(total, std::size_t{1} << 40) / channels;
    const std::size_t scratch = greater(each / 4 / cache_line * cache_line, given ? 0 : std::size_t{16} << 10);
    const std::size_t rings = std::size_t{lanes} * crowd;
    const std::size_t ring = each / 4 * 3 / rings;
    const std::size_t least = given ? 0 : 512;
    const std::size_t slot = std::clamp(slot_in_ring(ring), least, largest_slot);
    if (slot == 0)
      throw Error(ErrorCode::invalid_setting,
                  fmt::format("staging_bytes (KOHORT_STAGING_BYTES) is {}, and must be at least {} here", total,
                              (SlotRing::footprint(cache_line) * rings / 3 + 1) * 4 * channels));
    if (crowd > most_without_pool && !on_device) {
      const std::size_t pooled = std::clamp(slot_in_pool(ring, crowd), least, given ? largest_slot : usual_slot(crowd));
      if (!given || pooled > greater(slot, +SlotRing::adjacent_bytes)) return {pooled, scratch, 0, true};
    }
    const std::size_t used = SlotRing::headers_footprint(slot) + SlotRing::buffers_footprint(slot);
    return {slot, scratch, Spillway::size_within((ring - lesser(ring, used)) * rings)};
  }

  static constexpr std::size_t buffers_in_pool(int ranks) {
    return round_up<std::size_t>(
        lanes * ranks + greater(SlotPool::spares_among(ranks), +SlotPool::spares_for_schedules), ring_depth);
  }
  /// The same with the multicast slots, which only schedules have.
  static constexpr std::size_t pooled_buffers(int ranks) {
    return std::size_t{schedule_lanes} * ring_depth + buffers_in_pool(ranks);
  }

 private:
  static_assert(largest_slot <= Spillway::segment_bytes);

  static constexpr std::size_t slot_in_ring(std::size_t ring) {
    const std::size_t slot = (ring - lesser(ring, SlotRing::footprint(0))) / ring_depth / cache_line * cache_line;
    // Longer slots are beside the room for short pieces, and not in place of it.
    constexpr std::size_t adjacent = SlotRing::adjacent_bytes;
    return slot > adjacent ? greater(slot - adjacent, adjacent + cache_line) - cache_line : slot;
  }

  static constexpr std::size_t slot_in_pool(std::size_t ring, int crowd) {
    const std::size_t pitch =
        (ring - lesser(ring, SlotRing::pooled_footprint())) * lanes * crowd / pooled_buffers(crowd);
    return (pitch - lesser(pitch, SlotRing::buffer_pitch(0))) / cache_line * cache_line;
  }

  /// A piece for every peer should fit a core's cache, as long as that leaves pieces worth their flags.
  static constexpr std::size_t usual_slot(int crowd) {
    constexpr std::size_t kib = 1024;
    return std::clamp<std::size_t>(768 / crowd, 7, 16) * kib;
  }
};

}  // namespace kohort::detail
