#pragma once

#include <bit>
#include <kohort/call/operation.hpp>
#include <kohort/engine/waiter.hpp>

namespace kohort::detail {

/// For the tiles of fused calls.
inline constexpr std::size_t host_workspace_bytes = std::size_t{40} << 20;
inline constexpr std::size_t team_workspace_bytes = std::size_t{8} << 20;

/// The fewest bytes of a league's call that are worth a team of their own.
inline constexpr std::size_t least_league_share = KOHORT_DEVICE_PASS ? 16 << 10 : 128 << 10;

/// Which of several teams this is, when they share a call.
struct Part {
  int index = 0;
  int count = 1;
};

/// What decides how a call runs. Calls only read it.
struct CallSettings {
  const Tiers* tiers = nullptr;
  Conditions conditions;
  const Requested* requested = nullptr;       ///< By collective; null in kernels.
  EngineKind engine = EngineKind::automatic;  ///< Not automatic for the connections of a pinned engine.
  Tuning tuning;
  /// By collective: for fewer bytes, the default policy is known to pick OneShot.
  std::size_t obvious_below[collective_count] = {};
  /// By collective: for fewer bytes, one shot is quicker than two.
  std::size_t one_shot_below[collective_count] = {};
  std::size_t short_below = 0;  ///< A block or a message of fewer bytes is one piece, and nothing watches it.
  bool check = false;
  bool observed = false;
  bool refusals_take_turns = false;  ///< Those of messages.
};

/// The memory that a call works in.
struct CallMemory {
  /// A schedule is emitted again for each window of its steps. The longest have a few steps for each rank, so with
  /// this many they are emitted a fixed number of times. A device's memory is taken whether it is used or not.
  static constexpr int window_for(int ranks, bool on_device = false) {
    return static_cast<int>(std::bit_ceil(greater(32U, static_cast<unsigned>(ranks) / (on_device ? 16 : 4))));
  }

  RecordedStep* steps = nullptr;  ///< A window for each lane.
  int window = 0;                 ///< A power of two.
  std::byte* scratch = nullptr;
  std::size_t scratch_bytes = 0;
  std::byte* workspace = nullptr;
  std::size_t* tables = nullptr;  ///< Room for two Tables.
};

/// What a team's threads share during a call.
struct TeamState {
  static constexpr std::size_t value_bytes = 256;

  Signal mailbox[2];
  ErrorCode last = ErrorCode::none;
  std::uint64_t landed = 0;        ///< The ticket of the last launched kernel that has ended.
  Waiter waiter;                   ///< The inline executor's, which it needs only once a wait is long.
  std::uint32_t waiter_owner = 0;  ///< On a GPU, 1 more than the thread that is using it.
  Nanoseconds waiter_polled = 0;   ///< When that thread last did.
  alignas(cache_line) std::byte values[2][value_bytes];  ///< A GPU's output and input, where those are values.
  Operation operation;
  int step_totals[schedule_lanes] = {};
  std::uint64_t meeting = 0;  ///< A TeamMeeting.
};

struct ShortCall;

/// What all the channels of a set start from.
struct ChannelModel {
  Endpoint endpoint;
  CallSettings settings;
  bool suspended = false;
};

/// An ordered stream of calls among all ranks: the host's, or one team's. One thread group at a time drives it.
struct Channel {
  Endpoint endpoint;
  CallSettings settings;
  CallMemory memory;
  std::uint32_t failed = 0;  ///< On a GPU, a copy of the rank's status, which is slow to read there.
  bool suspended = false;
  bool occupied = false;  ///< The work of a call is running, and no other call can start.
  /// Runs an operation on the host, blocking. False if the communicator failed.
  bool (*execute)(Channel&, const Operation&, ThreadGroup&, ErasedWork) = nullptr;
  /// The same for a short one with this number. Only the host's channel of a program with MPI has it.
  bool (*execute_short)(Channel&, const ShortCall&, std::uint64_t, Signature) = nullptr;
  TeamState team;
};

/// Records that a call was refused. It takes its turn, so that peers who made it can tell.
KOHORT_INLINE Incident refuse(const Endpoint& endpoint, Signature signature, const ArgumentError& refusal) {
  CallId call_id{0, signature.set(Signature::refused(), 1)};
  if (op_code_in(signature) != OpCode::message && refusal.cause < Cause::nested) {
    call_id.call = endpoint.history->begin(call_id.signature);
    endpoint.history->finish(call_id.call);
  }
  Incident fault = endpoint.fault(refusal.cause, call_id, endpoint.rank);
  fault.expected = refusal.expected;
  fault.found = refusal.found;
  return fault;
}

}  // namespace kohort::detail
