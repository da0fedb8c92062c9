#pragma once

// Runs any algorithm on encoded blocks.

#include <kohort/schedule/call.hpp>
#include <kohort/schedule/step.hpp>

namespace kohort::detail {

/// Encodes a call's input into the wire store, where the algorithm works in place, and decodes the result. So
/// forwarded blocks are never encoded again, and a chunk's owner decodes the same bytes as everyone else.
class Encoding {
 public:
  /// Unless `decodes_last`, the algorithm must store each output once and never read it.
  KOHORT_OUTLINE Encoding(Collective collective, const Call& outer, bool decodes_last, Steps& steps)
      : call_(outer), out_(outer.out), decodes_last_(decodes_last), steps_(steps) {
    ScheduleContext& context = call_.context;
    context.unit_bytes = context.wire_bytes;
    context.wire_bytes = 0;
    context.scratch_store = Store::wire;
    const Form form = form_of(collective);
    const bool gathers = form.out_blocks && !form.in_blocks;
    const Chunks wire = call_.scratch(gathers ? outer.out : outer.in);
    call_.in = gathers ? wire(outer.group.rank) : wire;
    if (decodes_last) call_.out = form.in_blocks && !form.out_blocks ? wire(outer.group.rank) : wire;
    if (context.spare) context.spare = wire;
    steps.set_encoded(true);
    steps({.with = outer.in, .into = call_.in});
  }

  [[nodiscard]] KOHORT_INLINE const Call& call() const { return call_; }

  KOHORT_OUTLINE void finish() const {
    if (decodes_last_) steps_({.with = call_.out, .into = out_});
    steps_.set_encoded(false);
  }

 private:
  Call call_;
  Chunks out_;
  bool decodes_last_;
  Steps& steps_;
};

}  // namespace kohort::detail
