#pragma once

#include <kohort/core/fault.hpp>
#include <kohort/core/fold.hpp>
#include <kohort/core/memory.hpp>
#include <kohort/core/progress.hpp>
#include <kohort/engine/channel.hpp>
#include <kohort/engine/coding.hpp>
#include <kohort/engine/thread_group.hpp>
#include <kohort/schedule/algorithm.hpp>
#include <kohort/select/tuning.hpp>

namespace kohort::detail {

/// The blocks of a `_v` call's buffer, in elements.
struct Table {
  std::size_t* starts = nullptr;
  std::size_t* counts = nullptr;
};

class State;

/// A collective call's buffers, checked against each other and cut into chunks.
struct LaidOut {
  Collective collective;
  Signature signature;
  Memory in;
  Memory out;
  std::size_t own_first;  ///< Where this rank's block begins in the buffer that has blocks.
  Call call;
};

/// A collective call after its arguments have been checked and its algorithm chosen. It has no types left.
struct Operation : LaidOut {
  ArgumentError refusal;
  Tiers tiers;
  Query query;
  std::size_t first_column;  ///< With `end_column`, this station's part of every chunk.
  std::size_t end_column;
  std::size_t tile;     ///< How many columns to schedule at a time.
  bool finish_in_fold;  ///< A fold of all ranks' data also finishes the reduction.
  bool finish_after;    ///< A last pass over the output does.
  bool fills_identity;

  const char* algorithm_name;
  std::uint8_t shots;  ///< 1 for OneShot itself, 2 for TwoShot itself, and otherwise 0.
  const void* algorithm;
  void (*emit)(const Operation&, const Call&, Steps&);
  const void* reducer;
  FoldFunction fold;
  Coding coding;

  // For a host call that may become a kernel.
  const std::size_t* tables;
  void (*launch)(State&, const Operation&);  ///< Set if the buffers are on a device.
};

/// For the tiles of fused calls. It costs nothing until it is used.
inline constexpr std::size_t host_workspace_bytes = std::size_t{40} << 20;
inline constexpr std::size_t team_workspace_bytes = std::size_t{8} << 20;

/// A channel, with the memory that its calls work in.
struct Station {
  static constexpr int window = 32;

  Channel channel;
  RecordedStep* steps = nullptr;  ///< A window for each lane.
  std::byte* scratch = nullptr;
  std::size_t scratch_bytes = 0;
  std::byte* workspace = nullptr;
  std::size_t* tables = nullptr;  ///< Room for two Tables.
  const Tiers* tiers = nullptr;
  Conditions conditions;
  const Requested* requested = nullptr;       ///< By collective; null in kernels.
  EngineKind engine = EngineKind::automatic;  ///< Not automatic for the links of a pinned engine.
  Tuning tuning;
  /// By collective: for fewer bytes, the default policy is known to pick OneShot.
  std::size_t obvious_below[collective_count] = {};
  bool check = false;
  bool observed = false;
  bool suspended = false;

  bool occupied = false;  ///< The work of a call is running, and no other call can start.
  /// Runs an operation on the host, blocking. False if the communicator failed.
  bool (*execute)(Station&, const Operation&, ThreadGroup&, ErasedWork) = nullptr;

  // What a team's threads share during a call.
  Operation operation;
  Signal mailbox[2];
  int step_totals[schedule_lanes] = {};
  ErrorCode last = ErrorCode::none;
  Fault refusal;  ///< A kernel's first, until `fence` reports it.
};

/// Records that a call was refused. It takes its turn, so that peers who made it can tell.
KOHORT_OUTLINE Fault refuse(const Channel& channel, Signature signature, const ArgumentError& refusal) {
  CallId call_id{0, signature.set(Signature::refused(), 1)};
  if (op_code_in(signature) != OpCode::message && refusal.cause < Cause::nested) {
    call_id.call = channel.history->begin(call_id.signature);
    channel.history->finish(call_id.call);
  }
  Fault fault = channel.fault(refusal.cause, call_id, channel.rank);
  fault.expected = refusal.expected;
  fault.found = refusal.found;
  return fault;
}

}  // namespace kohort::detail
