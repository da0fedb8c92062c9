#pragma once

// What both executors add to an algorithm's own steps.

#include <kohort/call/access.hpp>
#include <kohort/call/operation.hpp>

namespace kohort::detail {

/// Under the checking option each rank hears from all before it writes, and again before it returns.
KOHORT_PATH_INLINE Step roll_call_of(const Group& group) { return {.to = group.all(), .from = group.all()}; }

/// Among few ranks an empty message costs little, and shows at once if two of them disagree on its count.
inline constexpr int most_ranks_sending_empty_blocks = 16;

/// Whether a call's empty messages stay unsent. A GPU's threads look after all peers at once, and would gain little.
KOHORT_INLINE bool skips_empty_blocks([[maybe_unused]] const Operation& op, [[maybe_unused]] bool check) {
  return !KOHORT_DEVICE_PASS && op.call.group.size > most_ranks_sending_empty_blocks && form_of(op.collective).uneven &&
         op.is_one_shot && !check;
}

/// Emits the steps of the tile that begins at `column`. `schedule(tile, steps)` emits the algorithm's.
template <class Schedule, StepConsumer S>
KOHORT_PATH_INLINE void emit_tile(const Call& call, const CallTiling& tiling, std::size_t column, bool check,
                                  const Schedule& schedule, S& steps) {
  const std::size_t width = lesser(tiling.tile, tiling.end_column - column);
  const auto emit = [&](const Call& tile) KOHORT_INLINED {
    if (check && column == tiling.first_column) steps(roll_call_of(call.group));
    schedule(tile, steps);
    if (tiling.finish_after) Access::finish(steps, Step{.with = tile.out, .into = tile.out});
    else if (tiling.fills_identity) Access::finish(steps, Step{.into = tile.out});
    if (check && column + tiling.tile >= tiling.end_column) steps(roll_call_of(call.group));
  };
  // The host saves a copy. A kernel would hold the steps twice.
  if (!KOHORT_DEVICE_PASS && width >= call.width()) return emit(call);
  Call tile = call;
  if (width < call.width()) tile.keep_columns(column, width);
  emit(tile);
}

template <class Schedule, StepConsumer S>
KOHORT_PATH_INLINE void emit_tiles(const Call& call, const CallTiling& tiling, bool check, const Schedule& schedule,
                                   S& steps) {
  KOHORT_ROLLED_ON_DEVICE
  for (std::size_t column = tiling.first_column;; column += tiling.tile) {
    emit_tile(call, tiling, column, check, schedule, steps);
    if (tiling.end_column - column <= tiling.tile) return;
  }
}

}  // namespace kohort::detail
