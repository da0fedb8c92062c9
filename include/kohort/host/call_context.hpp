#pragma once

#include <kohort/execute/team_messages.hpp>
#include <kohort/host/resumption.hpp>
#include <kohort/host/workers.hpp>

namespace kohort::detail {

/// Where a call that is made of other calls runs: on the host's thread, or on a team. It gives both one interface,
/// so that such a call is written once. Every thread of a team has a copy. On the host, errors are thrown.
class CallContext {
 public:
  explicit CallContext(State& state, Resumption* resumption = nullptr)
      : channel_(state.host), host_(&state), resumption_(resumption) {}
  KOHORT_INLINE CallContext(Channel& channel, const ThreadGroup& threads, Part part = {})
      : channel_(&channel), threads_(threads), part_(part) {}

  [[nodiscard]] KOHORT_INLINE int rank() const { return channel_->endpoint.rank; }
  [[nodiscard]] KOHORT_INLINE int size() const { return channel_->endpoint.size; }
  [[nodiscard]] KOHORT_INLINE bool networked() const { return channel_->settings.conditions.networked; }
  [[nodiscard]] KOHORT_INLINE bool orders_all() const { return channel_->settings.conditions.ordered; }
  [[nodiscard]] KOHORT_INLINE bool on_host() const { return host_ != nullptr; }
  [[nodiscard]] KOHORT_INLINE const ThreadGroup& threads() const { return threads_; }
  [[nodiscard]] KOHORT_INLINE Part part() const { return part_; }
  [[nodiscard]] KOHORT_INLINE Status status() const { return status_; }

  [[nodiscard]] KOHORT_INLINE bool shares_channel_with(const CallContext& other) const {
    return channel_ == other.channel_;
  }

  KOHORT_INLINE void take_part(Part part) { part_ = part; }

  /// From now on this team does all of a call, and not its part.
  KOHORT_INLINE void work_alone() { part_ = {}; }

  /// Names the calls that follow, and adds to their signatures what all ranks must agree on.
  template <std::integral... Ns>
  KOHORT_INLINE void label(OpCode op_code, Ns... shape) {
    label_ = {op_code, 0, true};
    ((label_.shape = mix(label_.shape, static_cast<std::uint64_t>(shape))), ...);
  }

  KOHORT_INLINE void unlabel() { label_ = {}; }

  /// The same on all ranks.
  [[nodiscard]] KOHORT_INLINE std::size_t workspace_bytes() const {
    return on_host() ? host_workspace_bytes : team_workspace_bytes;
  }

  /// Memory that the thread group shares, until `give_back` gets an earlier `mark`. Callers keep within
  /// `workspace_bytes`.
  template <class T>
  [[nodiscard]] KOKKOS_FUNCTION T* take(std::size_t count) {
#if !KOHORT_DEVICE_PASS
    if (channel_->memory.workspace == nullptr) host_->provide_workspace();
#endif
    T* const memory = reinterpret_cast<T*>(channel_->memory.workspace + used_);
    used_ += round_up(count * sizeof(T), std::size_t{cache_line});
    return memory;
  }
  [[nodiscard]] KOHORT_INLINE std::size_t mark() const { return used_; }
  KOHORT_INLINE void give_back(std::size_t mark) { used_ = mark; }

  /// False, after a refusal that takes no turn, if this is inside the work of another call.
  [[nodiscard]] KOKKOS_FUNCTION bool admit(OpCode op_code) {
    label(op_code);
    threads_.sync();
    return !channel_->occupied || accept({Cause::nested});
  }

  /// False if there is a refusal, which then takes one turn. The whole thread group must have the same one.
  [[nodiscard]] KOHORT_OUTLINE bool accept(const ArgumentError& refusal) {
#if !KOHORT_DEVICE_PASS
    if (resumption_ != nullptr) return resumption_->accept(refusal);
#endif
    if (!refusal) return true;
    const Signature signature = signature_of(label_.op_code);
#if !KOHORT_DEVICE_PASS
    if (on_host()) host_->throw_refusal(signature, refusal);
#endif
    threads_.sync();
    status_ = conclude_in_kernel(*channel_, threads_,
                                 threads_.leads() ? refuse_in_kernel(*channel_, signature, refusal) : ErrorCode::none);
    return false;
  }

  /// Runs the user's code between team barriers. It can make no call here.
  KOHORT_ANY_CALLEE
  template <class W>
  KOHORT_INLINE void aside(const W& work) {
#if !KOHORT_DEVICE_PASS
    if (resumption_ != nullptr) return resumption_->is_catching_up() ? void() : aborting_on_throw(*host_, work);
#endif
    const std::size_t short_below = threads_.leads() ? channel_->settings.short_below : 0;
    occupy(true, 0);
#if KOHORT_DEVICE_PASS
    work();
#else
    if (on_host()) aborting_on_throw(*host_, work);
    else work();
#endif
    occupy(false, short_below);
  }

  /// Starts a collective, runs `work(progress)`, and finishes the collective.
  KOHORT_ANY_CALLEE
  template <class A, class W>
  KOKKOS_FUNCTION Status call(const A& a, const W& work) {
    const auto guarded = [&](Progress progress) { aside([&] { work(progress); }); };
#if KOHORT_DEVICE_PASS
    return call_as_team(a, guarded);
#else
    return call_erased(a, ErasedWork::of(guarded));
#endif
  }

  /// The same for messages.
  template <Engine E, class W>
  KOKKOS_FUNCTION Status deliver(Message* messages, int count, const W& work) {
    const auto guarded = [&](Progress progress) { aside([&] { work(progress); }); };
#if !KOHORT_DEVICE_PASS
    if (on_host()) {
      if constexpr (!std::same_as<E, engine::Proxy>) {
        ArgumentError no_engine;
        Channel& channel = channel_for<E>(*host_, no_engine);
        host_->deliver(channel, {messages, static_cast<std::size_t>(count)}, no_engine, ErasedWork::of(guarded));
      }
      return {};
    }
#endif
    if constexpr (DefaultEngine<E>) {
      threads_.sync();
      status_ = conclude_in_kernel(*channel_, threads_,
                                   deliver_with_threads<E>(*channel_, threads_, messages, count, guarded));
    }
    return status_;
  }

  /// All the threads that this context has.
  [[nodiscard]] KOHORT_INLINE Workers workers() const {
#if !KOHORT_DEVICE_PASS
    if (on_host())
      return {threads_, true,
              resumption_ == nullptr || resumption_->is_on_own_thread() ? host_->instance.get() : nullptr};
#endif
    return {threads_};
  }

 private:
  KOHORT_INLINE void occupy(bool occupied, std::size_t short_below) {
    threads_.sync();
    if (threads_.leads()) {
      channel_->occupied = occupied;
      channel_->settings.short_below = short_below;
    }
    threads_.sync();
  }

  template <class A, class W>
  KOHORT_INLINE Status call_as_team([[maybe_unused]] const A& a, [[maybe_unused]] const W& work) {
    // The public call has checked that the engine suits its caller.
    if constexpr (DefaultEngine<typename A::Engine>) {
      threads_.sync();
      status_ =
          conclude_in_kernel(*channel_, threads_, call_with_threads(*channel_, threads_, a, a.reducer(), label_, work));
    }
    return status_;
  }

  template <class A>
  __attribute__((noinline)) Status call_erased(const A& a, ErasedWork work) {
    if (!on_host()) return call_as_team(a, work);
    if constexpr (!std::same_as<typename A::Engine, engine::Proxy>) {
      // Only a fused operation's own calls, which are on matrices, are resumed.
      if constexpr (is_matrix_ref<std::remove_cvref_t<typename A::Out>>)
        if (resumption_ != nullptr) return resumption_->call(*host_, a, label_, work);
      call_in_general(*host_, a, a.reducer(), label_, work);
    }
    return {};
  }

  Channel* channel_;
  State* host_ = nullptr;
  [[maybe_unused]] Resumption* resumption_ = nullptr;
  ThreadGroup threads_;
  Part part_;
  Label label_;
  std::size_t used_ = 0;
  Status status_;
};

}  // namespace kohort::detail
