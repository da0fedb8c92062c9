#pragma once

// A fused operation in a plan, or as a request. It sends what the blocking call does, so ranks may mix the three.

#include <kohort/fused/fused_op.hpp>
#include <kohort/fused/rows.hpp>

namespace kohort::detail {

/// A substitute of one axis takes the shape of what it replaces, if it has as many elements.
template <class T>
RowsRef<T> replaced(const RowsRef<T>& recorded, const Memory& by) {
  auto* const data = reinterpret_cast<T*>(by.data);
  const auto stride = [&](int axis) { return by.stride_bytes[axis] / sizeof(T); };
  if (by.axes == 2 || by.axes == 3) {
    const int row = by.axes - 2;
    return rows_in(MatrixRef<T>{data, by.extent[row], by.extent[row + 1], stride(row), stride(row + 1)},
                   by.axes == 3 ? by.extent[0] : 1, stride(0));
  }
  const bool fits = by.size == recorded.rows * recorded.columns && by.contiguous();
  return rows_in(fits ? MatrixRef<T>{data, recorded.rows, recorded.columns}
                      : flat(data, by.contiguous() ? by.size : 0));
}

struct Nothing {
  KOKKOS_FUNCTION void operator()(Channel&, ThreadGroup&, Part) const {}
};

/// The operation has `for_each_rows(visit)`, for the buffers that a plan may replace. `Kept` holds its Views.
template <class Space, bool OnHost, class FusedOp, class Kept>
class DeferredOp final : public DeferredCall {
 public:
  DeferredOp(State& state, Channel& channel, const FusedOp& fused_op, const Kept& kept)
      : DeferredCall(state, channel, true), op_(fused_op), kept_(kept) {
    if constexpr (OnHost) state.provide_workspace();
    else state.provide_launch_workspace(state.own_teams());
  }

  [[nodiscard]] ArgumentError check() const {
    Resumption checks(true);
    CallContext context(state_, &checks);
    op_(context);
    return checks.refusal();
  }

  [[nodiscard]] bool uses(const Replacement& replacement) const override {
    bool found = false;
    FusedOp(op_).for_each_rows([&](const auto& rows) { found = found || replacement.names(rows.memory()); });
    return found;
  }

  void run(Replacements replacements) override {
    FusedOp op = op_;
    op.for_each_rows([&](auto& rows) {
      const auto names = [&](const Replacement& r) { return r.names(rows.memory()); };
      if (const auto r = std::ranges::find_if(replacements, names); r != replacements.end())
        rows = replaced(rows, r->substitute);
    });
    if constexpr (OnHost) {
      claim_workspace(state_, FusedOp::op_code);
      CallContext context(state_);
      if (context.admit(FusedOp::op_code)) op(context);
    } else {
      launch_fused<Space>(op, state_);
    }
  }

  [[nodiscard]] bool queues() const override { return !OnHost; }

  void begin() override {
    if constexpr (OnHost) {
      resumption_.emplace(fresh_);
      resume();
    } else {
      aborting_on_throw(state_, [&] { queue_fused<Space>(op_, state_); });
      const LaunchTicket last = state_.depart(signature_of(OpCode::message), 1, true);
      launch<Space>(state_, "kohort::fused", last, Nothing{});
      await_kernel(last.ticket);
    }
  }

  Signal advance() override {
    if constexpr (OnHost) {
      if (resumption_->under_way() == nullptr) return {};
      const Signal signal = resumption_->advance();
      if (signal.outcome != Outcome::done) return signal;
      resume();
      return {Outcome::moved};
    } else {
      return landing(1);
    }
  }

  void conclude(bool succeeded) override {
    if (!resumption_) return;
    if (DeferredCall* const call = resumption_->under_way()) call->conclude(succeeded);
    if (!succeeded || !resumption_->refusal()) return;
    // Such as an algorithm that cannot make the call. It takes its turn now.
    const Fault fault = refuse(state_.host->endpoint, signature_of(FusedOp::op_code), resumption_->refusal());
    if (fault.call != 0) state_.notices.tell_refusal(fault);
    throw state_.error(fault);
  }

  [[nodiscard]] const CallId& call_id() const override { return resumption_->under_way()->call_id(); }

 private:
  void resume() {
    CallContext context(state_, &*resumption_);
    op_(context);
  }

  FusedOp op_;
  Kept kept_;
  Resumption fresh_{false};
  std::optional<Resumption> resumption_;
};

template <class C>
concept DeferringCaller = Is<C, Async> || Is<C, Plan>;

template <class Space, class FusedOp, class... Arguments>
auto make_deferred_op(Communicator<Space>& comm, const FusedOp& fused_op, const Arguments&... arguments) {
  constexpr bool host = (on_host<Arguments> && ...);
  State& state = enter<Arguments...>(comm);
  Channel* channel = state.host;
  if constexpr (host) {
    Access::attach_if_running(comm);
    ArgumentError no_engine;  // its first call will say so
    channel = &channel_for<typename FusedOp::Engine>(state, no_engine);
  } else {
    admit_engine_to_kernel<typename FusedOp::Engine>();
  }
  return make_pooled<DeferredOp<Space, host, FusedOp, std::tuple<Arguments...>>>(state, *channel, fused_op,
                                                                                 std::tuple(arguments...));
}

template <DeferringCaller C, class FusedOp, class... Arguments>
ResultOf<C> defer_fused(C& caller, const FusedOp& fused_op, const Arguments&... arguments) {
  auto& comm = Access::communicator(caller);
  const auto deferred = make_deferred_op(comm, fused_op, arguments...);
  return defer<Arguments...>(caller, Access::state(comm), deferred, signature_of(FusedOp::op_code), deferred->check());
}

}  // namespace kohort::detail

namespace kohort {

/// The first argument of a layer: any but `meanwhile`.
template <class C>
concept LayerCaller = ImmediateCaller<C> || detail::DeferringCaller<C>;

namespace detail {

KOHORT_ANY_CALLEE
template <LayerCaller C, class FusedOp, class... Arguments>
KOHORT_INLINE ResultOf<C> submit_fused(C& caller, const FusedOp& fused_op, const Arguments&... arguments) {
  if constexpr (DeferringCaller<C>) return defer_fused(caller, fused_op, arguments...);
  else return run_fused<Arguments...>(caller, fused_op);
}

}  // namespace detail
}  // namespace kohort
