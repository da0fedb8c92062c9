#pragma once

#include <kohort/core/fault.hpp>
#include <kohort/core/fold.hpp>
#include <kohort/core/memory.hpp>
#include <kohort/core/progress.hpp>
#include <kohort/engine/coding.hpp>
#include <kohort/engine/endpoint.hpp>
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
template <class M>
struct LaidOut {
  Collective collective;
  Signature signature;
  M in;
  M out;
  std::size_t own_first;  ///< Where this rank's block begins in the buffer that has blocks.
  Call call;
};

/// How an executor goes through a call's columns, and what it does after the algorithm's steps.
struct CallTiling {
  std::size_t first_column;  ///< With `end_column`, this channel's part of every chunk.
  std::size_t end_column;
  std::size_t tile;     ///< How many columns to schedule at a time.
  bool finish_in_fold;  ///< A fold of all ranks' data also finishes the reduction.
  bool finish_after;    ///< A last pass over the output does.
  bool fills_identity;
};

/// A collective call after its arguments have been checked and its algorithm chosen.
template <class M>
struct Prepared : LaidOut<M>, CallTiling {
  Query query;
};

/// The same with no types left.
struct Operation : Prepared<Memory> {
  ArgumentError refusal;
  Tiers tiers;

  const char* algorithm_name;
  bool is_one_shot;
  bool inlines;  ///< Its algorithm takes any consumer of steps.
  bool is_trusted;
  bool delegated;  ///< Its steps only check the signature, and the network's own collective does the rest.
  const void* algorithm;
  void (*emit)(const Operation&, const Call&, Steps&);
  const void* reducer;
  FoldFunction fold;
  Coding coding;

  // For a host call that may become a kernel.
  const std::size_t* tables;
  void (*launch)(State&, const Operation&, bool awaited);  ///< Set if the buffers are on a device.
};

}  // namespace kohort::detail
