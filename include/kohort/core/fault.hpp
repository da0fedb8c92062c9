#pragma once

#include <cstdint>
#include <kohort/core/error.hpp>
#include <kohort/core/signature.hpp>

namespace kohort::detail {

/// What a slot holds at most, and so the largest element of a reduction. Larger slots gain nothing, and these fit a
/// core's cache and MPI's eager limits.
inline constexpr std::size_t largest_slot = std::size_t{32} << 10;

enum class Cause : std::uint8_t {
  none,
  // Reasons to refuse a call. `expected` and `found` hold the numbers.
  bad_root,
  bad_peer,
  input_size,
  output_size,
  indivisible,
  shape,
  axes,
  overlap,
  repeated_element,
  counts_size,
  own_count,
  counts_exceed,
  blocks_overlap,
  element_too_large,
  scratch_too_small,
  unordered_algorithm,
  unsupported_collective,
  bad_topology,
  bad_league,
  unmatched_self,
  not_allocated,
  in_use,
  bad_port,
  port_engine,
  not_shared,
  no_mpi,
  not_attached,
  wrong_shape,  ///< The numbers are packed Shapes.
  bad_group,
  odd_depth,
  odd_width,
  bad_starts,
  bad_expert,
  buffer_full,
  bad_tile,
  bad_routing,
  mixed_memory,
  long_batch,
  foreign_placement,
  bad_axis,
  indivisible_axis,
  block_shape,
  different_axes,
  partial_slice,
  repeated_key,
  field_extent,
  field_short,
  foreign_halo,
  bad_destination,
  destinations_size,
  inbox_full,
  item_size,
  too_many_items,
  league_size,
  team_size,
  // These two take no turn.
  nested,
  suspended,
  // Reasons for a communicator to fail.
  bad_step,
  signature,
  length,
  skipped,
  stale,
  left,
  died,
  timeout,
  aborted,
  in_shrink,
  transport,
  team_missing,
  teams_disagree,
  partial_team,
  team_buffers,
};

/// Why a call was refused or failed. It is plain data, so that a kernel can record it and peers can read it.
struct Incident {
  Cause cause = Cause::none;
  int rank = 0;  ///< Who found it.
  int peer = 0;
  int team = -1;  ///< -1 on the host.
  std::uint64_t port = 0;
  std::uint64_t call = 0;
  Signature mine{};
  Signature theirs{};
  std::uint64_t expected = 0;
  std::uint64_t found = 0;
};

/// The same, with what only the host can find out.
struct Fault : Incident {
  /// A rank that had not reached the call at a timeout.
  struct Absent {
    int rank = 0;
    std::uint64_t last_call = 0;
    Signature last{};
  };
  static constexpr int max_absent = 8;

  Fault() = default;
  Fault(const Incident& incident) : Incident(incident) {}  // NOLINT(google-explicit-constructor)

  int absent_count = 0;
  Absent absent[max_absent] = {};
};

KOHORT_INLINE constexpr bool is_refusal(const Incident& fault) {
  return fault.mine.get(Signature::refused()) != 0 && fault.cause < Cause::bad_step;
}

/// The short form of a Fault that argument checks return.
struct ArgumentError {
  /// Where the cause lies with some rank's data, that rank is in the high bits of `expected`.
  static constexpr int rank_shift = 40;
  Cause cause = Cause::none;
  std::uint64_t expected = 0;
  std::uint64_t found = 0;

  KOHORT_INLINE explicit operator bool() const { return cause != Cause::none; }
};

KOKKOS_INLINE_FUNCTION constexpr ErrorCode code_of(Cause cause) {
  switch (cause) {
    case Cause::none: return ErrorCode::none;
    case Cause::port_engine:
    case Cause::not_shared:
    case Cause::no_mpi:
    case Cause::not_attached:
    case Cause::transport: return ErrorCode::unavailable;
    case Cause::nested:
    case Cause::suspended: return ErrorCode::invalid_state;
    case Cause::signature:
    case Cause::length:
    case Cause::stale:
    case Cause::teams_disagree:
    case Cause::skipped: return ErrorCode::mismatch;
    case Cause::left:
    case Cause::died: return ErrorCode::peer_lost;
    case Cause::team_missing:
    case Cause::timeout: return ErrorCode::timeout;
    case Cause::in_shrink:
    case Cause::aborted: return ErrorCode::aborted;
    default: return ErrorCode::invalid_argument;
  }
}

}  // namespace kohort::detail
