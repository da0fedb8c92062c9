#pragma once

// What preparation does for a call that has a Coding.

#include <kohort/call/channel.hpp>
#include <kohort/select/automatic.hpp>

namespace kohort::detail {

/// A reducer, with the coder of the same call, and its scales or residual, which it keeps alive.
template <class R, class C, class Side>
struct CodedReducer : R {
  using Plain = R;
  using Coder = C;
  C coder;
  Side side;
};

/// Scales are read while the output is written, and a residual is written too. An input that is encoded already
/// cannot be the output.
KOKKOS_INLINE_FUNCTION ArgumentError check_side(const Operation& op) {
  const bool inputs = op.coding.where == Coded::inputs;
  const Memory& other = inputs ? op.out : op.coding.side;
  return overlap(op.coding.side, op.out) || overlap(op.in, other) ? ArgumentError{Cause::overlap} : ArgumentError{};
}

/// Restates a compressed call, which was laid out in elements, in blocks.
KOKKOS_INLINE_FUNCTION void cut_into_blocks(Operation& op) {
  Coding& coding = op.coding;
  coding.part_length = op.signature.get(Signature::count());
  coding.part_units = divide_up(coding.part_length, coding.block);
  const bool in_offset = op.call.in.cut.offset != 0;
  const bool out_offset = op.call.out.cut.offset != 0;
  const Call blocks = even_call(op.collective, op.call.group, coding.part_units, 0);
  op.call.in = blocks.in;
  op.call.out = blocks.out;
  if (in_offset) op.call.in.cut.offset = coding.part_units * op.call.group.rank;
  if (out_offset) op.call.out.cut.offset = coding.part_units * op.call.group.rank;
}

/// Sets the units of a call whose tiers and conditions are known, and steers the automatic choice.
KOHORT_OUTLINE ArgumentError pose_coded(Operation& op, const Channel& channel) {
  Coding& coding = op.coding;
  ScheduleContext& context = op.call.context;
  const bool divided = op.tiers.depth > 0 && op.tiers.tier[0].domains > 1;
  if (coding.where == Coded::across_groups && !divided && !context.conditions.networked) {
    coding.where = Coded::never;
    return {};
  }
  if (coding.where != Coded::inputs) cut_into_blocks(op);
  const std::size_t plain_bytes = coding.block * op.out.element_bytes;
  const bool across = coding.where == Coded::across_groups;
  const std::size_t largest = greater(coding.wire_bytes, coding.where != Coded::everywhere ? plain_bytes : 0);
  if (largest > channel.endpoint.slot_bytes) return {Cause::element_too_large, channel.endpoint.slot_bytes, largest};
  coding.scratch_units = channel.memory.scratch_bytes / (coding.wire_bytes + (across ? plain_bytes : 0));
  context.unit_bytes = across ? plain_bytes : coding.wire_bytes;
  context.wire_bytes = coding.wire_bytes;
  context.granule = 1;

  using List = algorithm::Automatic::Candidates;
  std::int8_t& requested = context.conditions.requested.call;
  if (coding.where == Coded::inputs) {
    context.conditions.ordered = true;
    // A second shot would carry the wider output.
    if (requested < 0 && op.call.group.size <= 3) requested = List::index<algorithm::OneShot>;
  } else if (requested < 0 && op.call.group.size <= 2) {
    requested = List::index<algorithm::OneShot>;  // the same bytes as two shots, and one encoding fewer
  } else if (requested < 0 && across && divided && op.tiers.tier[0].largest > 1 && !context.conditions.ordered) {
    requested = List::index<algorithm::Pipelined<CheapestFlat, AcrossHosts>>;
  }
  return {};
}

/// Adds the wire store to what the algorithm needs. `by_levels`: it encodes its own outer phases.
KOHORT_OUTLINE void adopt_coded(Operation& op, Needs& needs, bool by_levels, bool one_shot) {
  Coding& coding = op.coding;
  const Query& query = op.query;
  const bool across = coding.where == Coded::across_groups;
  coding.at_top = coding.where == Coded::everywhere || (across && !by_levels);
  // An ordered result must not depend on the algorithm, so it always takes the last encoding.
  coding.decodes_last = !one_shot || query.ordered;
  if (coding.where == Coded::inputs) return;
  const bool one_part = op.collective == Collective::all_reduce;
  int chunks = one_part ? 1 : query.ranks;
  if (!coding.at_top) chunks = one_part ? query.groups + 1 : greater(query.ranks, query.groups * query.largest_group);
  op.call.context.wire_chunks = coding.at_top ? 0 : chunks;
  needs.scratch += chunks;
  // In shared memory, blocks are read while they are still in the cache that encoding left them in.
  if (!query.networked && needs.tile_bytes == 0) needs.tile_bytes = 32U << 10;
}

}  // namespace kohort::detail
