#pragma once

#include <concepts>
#include <cstddef>
#include <kohort/schedule/chunks.hpp>
#include <kohort/topology/group.hpp>

namespace kohort {

/// All that an algorithm can ask for. Any field may be left out.
///
/// - Each peer in `to` gets one message, `send`.
/// - Each peer in `from` gives one message. These and `with`, which counts as this rank's, are folded in the
///   order of their ranks in the group, and stored in `into`. A lone operand is copied. If `into` is `each()`,
///   nothing is folded: every operand lands in the chunk of its rank.
/// - `into` may be the same memory as `send` or `with`, position for position: nothing is overwritten before
///   it has been read. No other overlap is allowed.
/// - Sends and receives progress together, at the pace of the slowest peer. Assume no buffering: a step may
///   not end until all its peers are in their matching steps.
struct Step {
  Peers to{};
  Chunks send{};
  Peers from{};
  Chunks with{};
  Chunks into{};
};

namespace detail {

struct Access;
class Encoding;

/// Steps in a lane run in order; the two lanes run side by side, each on links of its own.
inline constexpr int schedule_lanes = 2;

struct RecordedStep {
  Step step;
  int epoch = 0;           ///< It starts once both lanes have finished all earlier epochs.
  bool finishing = false;  ///< The executor's own last pass over the output.
  bool encoded = false;    ///< It carries a compressed call's wire format.
};

/// The next few steps of a lane. A longer schedule is emitted again with `skip` moved on, so that any
/// schedule runs in fixed memory, in a kernel too.
struct StepWindow {
  RecordedStep* steps = nullptr;
  int capacity = 0;
  int skip = 0;
  int seen = 0;
};

/// An inline executor on the host, without its type.
struct StepSink {
  void* executor = nullptr;
  void (*run)(void*, const Step&, int lane, bool finishing) = nullptr;

  template <class Executor>
  static StepSink of(Executor& typed) {
    return {&typed, [](void* erased, const Step& step, int lane, bool finishing) {
              static_cast<Executor*>(erased)->run_on_lane(step, lane, finishing);
            }};
  }
};

/// Stands for any inline executor, in asking whether a schedule takes one.
struct AnyExecutor {
  KOKKOS_FUNCTION void operator()(const Step& step);
};

}  // namespace detail

/// What a schedule gives its steps to. A schedule that takes `auto& step` runs each as it gives it, and in a kernel
/// they fold into the caller. One that names `Steps&` is recorded and then run, with its `together` side by side.
template <class S>
concept StepConsumer = std::invocable<S&, const Step&>;

/// Takes an algorithm's steps. A schedule may be emitted more than once, so it must have no other effect.
class Steps {
 public:
  KOKKOS_FUNCTION explicit Steps(detail::StepWindow* lanes) : lanes_(lanes) {}

  explicit Steps(detail::StepSink sink) : sink_(sink) {}

  KOKKOS_FUNCTION void operator()(const Step& step) { record(step, false); }

  /// Runs the steps of two functions side by side. They must not write what the other touches, and every rank
  /// must give its functions in the same order. Inside another `together`, one runs after the other.
  template <std::invocable First, std::invocable Second>
  KOHORT_INLINE void together(First first, Second second) {
    const int fork = forked_ ? 0 : 1;
    forked_ = true;
    epoch_ += fork;
    first();
    lane_ += fork;
    second();
    lane_ -= fork;
    epoch_ += fork;
    forked_ = fork == 0;
  }

 private:
  friend struct detail::Access;
  friend class detail::Encoding;

  KOHORT_INLINE void finish(const Step& step) { record(step, true); }

  KOHORT_OUTLINE void record(const Step& step, bool finishing) {
#if !KOHORT_DEVICE_PASS
    if (sink_.run != nullptr) return sink_.run(sink_.executor, step, lane_, finishing);
#endif
    detail::StepWindow& window = lanes_[lane_];
    const int slot = window.seen++ - window.skip;
    if (slot < 0 || slot >= window.capacity) return;
    window.steps[slot].step = step;
    window.steps[slot].epoch = epoch_;
    window.steps[slot].finishing = finishing;
    window.steps[slot].encoded = encoded_;
  }

  KOHORT_INLINE void set_encoded(bool encoded) { encoded_ = encoded; }

  detail::StepWindow* lanes_ = nullptr;
  [[maybe_unused]] detail::StepSink sink_;
  int lane_ = 0;
  int epoch_ = 0;
  bool forked_ = false;
  bool encoded_ = false;
};

}  // namespace kohort
