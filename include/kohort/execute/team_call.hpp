#pragma once

// Collectives that a team makes inside a kernel.

#include <kohort/call/access.hpp>
#include <kohort/execute/device_inline.hpp>
#include <kohort/execute/host_inline.hpp>
#include <kohort/execute/port.hpp>
#include <kohort/execute/team_check.hpp>

namespace kohort::detail {

template <class Tag, class A>
struct TypedSchedule {
  const A& algorithm;
  const Query& query;
  KOKKOS_FUNCTION void operator()(const Call& call, Steps& steps) const {
    resolve<Tag>(algorithm, query, EmitSteps<Tag>{call, steps});
  }
};

/// A kernel is charged for every algorithm that it can reach. So on a GPU, and over a user's link, the default selector
/// has only the direct ones, and changes between them at a size that was worked out when the port opened.
struct KernelDefault {
  using Candidates = algorithm::Direct::Candidates;
  std::size_t one_shot_below;

  [[nodiscard]] KOHORT_INLINE int select(const Query& query) const { return query.bytes < one_shot_below ? 0 : 1; }
};

/// The policy that a team's call runs with. A coded call needs the compositions, to encode between hosts alone.
template <class A>
KOHORT_INLINE decltype(auto) policy_in_kernel([[maybe_unused]] const Channel& channel, const A& a) {
  using P = typename A::Policy;
  if constexpr (std::same_as<typename A::Algorithm, algorithm::Automatic> && !A::coded &&
                (KOHORT_DEVICE_PASS || Link<typename A::Engine>))
    return Policy<typename P::Topology, KernelDefault, typename P::Engine>{
        a.policy.topology, {channel.settings.one_shot_below[static_cast<int>(A::Tag::id)]}, a.policy.engine};
  else return (a.policy);
}

/// Whether a call's kernel needs no resumable executor.
template <class A>
concept InlinesInKernel = !A::coded && (std::same_as<typename A::Algorithm, algorithm::Automatic> ||
                                        inlines<typename A::Algorithm, typename A::Tag>);

template <class Member>
KOHORT_INLINE Status stray_call(const TeamPort<Member>& port, const Signature& signature) {
  fail_stray(Access::channel(port).endpoint, signature, Access::stray_of(port), Access::team(port).league_rank());
  return Status(ErrorCode::invalid_argument);
}

/// Shares the leader's verdict, and ends the call with a team barrier.
KOHORT_INLINE Status conclude_in_kernel(Channel& channel, const ThreadGroup& threads, ErrorCode code) {
  if (threads.leads()) channel.team.last = code;
  threads.sync();
  return Status(channel.team.last);
}

/// The leader prepares the call in memory that the team shares. The result is the leader's; others return none.
template <class A, class W = NoWork>
KOHORT_OUTLINE ErrorCode call_with_threads(Channel& channel, ThreadGroup& threads, const A& a,
                                           const typename A::Reducer& reducer, const Label& label = {},
                                           const W& work = {}) {
  using Engine = typename A::Engine;
  threads.attach(channel.team.mailbox);
  Operation& op = channel.team.operation;
  const auto& policy = policy_in_kernel(channel, a);
  ErrorCode code = ErrorCode::none;
  const Signal ready = threads.agree([&] {
    if (channel.endpoint.rank_status->failed() || channel.occupied) {  // then its operation may be in use
      code = turn_away<Engine>(channel, A::signature(), {});
    } else {
      prepare(op, channel, a, reducer, policy, channel.memory.tables);
      label.apply(op.signature);
      if (!op.refusal) op.refusal = check_placement<typename A::Policy::Topology>(channel, op.tiers);
      if (!op.refusal) op.refusal = check_link(op, link_for(channel.endpoint, policy));
      const bool refused = op.refusal || check_port<Engine>(channel);
      if (refused ? !is_first_sharer(a) : !take_part(a, op.call, op)) return Signal{Outcome::failed};
      if (refused) code = turn_away<Engine>(channel, op.signature, op.refusal);
    }
    return Signal{code == ErrorCode::none ? Outcome::done : Outcome::failed};
  });
  if (ready.outcome == Outcome::failed) return code;
#if KOHORT_DEVICE_PASS
  const auto hooks = typed_hooks(channel, op, reducer);
  const TypedSchedule<typename A::Tag, decltype(policy.algorithm)> schedule{policy.algorithm, op.query};
  const bool succeeded = execute(channel, op, threads, hooks, schedule, work);
#else
  bool succeeded = false;
  if constexpr (Link<Engine>) succeeded = execute_inline(channel, op, threads, policy.engine);
  else succeeded = channel.execute(channel, op, threads, ErasedWork::of(work));
  threads.sync();  // the operation points to the leader's copies of the reducer and the policy
#endif
  return threads.leads() ? outcome_of(channel, succeeded) : ErrorCode::none;
}

/// On the host the leader alone takes a short call: the others would cost more to synchronise than they could save.
template <class A>
KOHORT_INLINE ErrorCode call_in_kernel(Channel& channel, ThreadGroup& threads, const A& a) {
  const typename A::Reducer reducer = a.reducer();
#if !KOHORT_DEVICE_PASS
  if constexpr (MayBeShort<A> && !std::same_as<typename A::Engine, engine::Proxy>) {
    const std::size_t limit = threads.size() == 1 ? ~std::size_t{0} : short_message_bytes + 1;
    const Attempt attempt =
        threads.leads() && is_first_sharer(a) ? try_short(channel, a, reducer, limit) : Attempt::declined;
    if (threads.vote(attempt != Attempt::declined)) return outcome_of(channel, attempt != Attempt::failed);
  }
#endif
  return call_with_threads(channel, threads, A(a), typename A::Reducer(reducer));
}

/// A value, or an array of them, in one thread's private memory.
template <class B>
concept OneValue = is_one<std::remove_cv_t<B>> && std::remove_cv_t<B>::size != 0;

template <class B>
inline constexpr std::size_t value_bytes_of = 0;
template <OneValue B>
inline constexpr std::size_t value_bytes_of<B> = B::size * sizeof(ElementOf<B>);

template <OneValue B>
KOHORT_INLINE auto& whole_value(const B& buffer) {
  return *reinterpret_cast<AccessOf<B>(*)[B::size]>(buffer.value);
}

/// Gives the leader's value to the whole team.
template <class T>
KOHORT_INLINE void share_with_team(const Endpoint& endpoint, const ThreadGroup& threads, T& value) {
  auto* bytes = reinterpret_cast<std::byte*>(&value);
  for (std::size_t done = 0; threads.size() > 1 && done < sizeof(T); done += endpoint.slot_bytes) {
    const std::size_t n = lesser(sizeof(T) - done, endpoint.slot_bytes);
    if (threads.leads()) copy_few_bytes(endpoint.temporary, bytes + done, n);
    threads.sync();
    if (!threads.leads()) copy_few_bytes(bytes + done, endpoint.temporary, n);
    threads.sync();
  }
}

#if KOHORT_DEVICE_PASS
/// Stands in for a buffer of a call. A value lives in one thread's registers, so the leader's goes to the channel.
template <class B>
KOHORT_INLINE decltype(auto) shared_buffer([[maybe_unused]] std::byte* room, B& buffer) {
  if constexpr (OneValue<B>) {
    using T = ElementOf<B>;
    if (WholeBlock::leads()) copy_value(*reinterpret_cast<T(*)[B::size]>(room), whole_value(buffer));
    return std::remove_cv_t<B>{reinterpret_cast<T*>(room)};
  } else {
    return (buffer);
  }
}

template <InlinesInKernel A>
KOHORT_INLINE Status call_as_block(Channel& channel, const A& a) {
  WholeBlock threads;
  constexpr bool has_value = OneValue<typename A::In> || OneValue<typename A::Out>;
  if constexpr (!has_value) {
    return Status(call_typed(channel, threads, a, policy_in_kernel(channel, a)));
  } else if constexpr (greater(value_bytes_of<typename A::In>, value_bytes_of<typename A::Out>) <=
                       TeamState::value_bytes) {
    threads.sync();  // all have read the last call's value
    auto&& out = shared_buffer(channel.team.values[0], a.out);
    const auto& in = [&]() -> decltype(auto) {
      if constexpr (A::in_place) return (out);
      else return shared_buffer(channel.team.values[1], a.in);
    }();
    const A shared{in, out, a.op, a.root, a.policy, a.in_counts, a.out_counts};
    const Status status(call_typed(channel, threads, shared, policy_in_kernel(channel, a)));
    if constexpr (OneValue<typename A::Out>) copy_value(whole_value(a.out), whole_value(out));
    return status;
  } else {
    threads.sync();
    if (Alone alone; threads.leads()) call_typed(channel, alone, a, policy_in_kernel(channel, a));
    threads.sync();
    if constexpr (OneValue<typename A::Out>)
      share_with_team(channel.endpoint, ThreadGroup::of_block(), whole_value(a.out));
    return Status(channel.team.last);
  }
}
#endif

/// Every thread gets a result that is a value.
template <class Member, class A>
KOHORT_INLINE Status call_as_team(const TeamPort<Member>& port, const A& a) {
  admit_to_kernel<typename A::In>();
  admit_to_kernel<typename A::Out>();
  admit_to_kernel<typename A::Side>();
  if constexpr (Link<typename A::Engine> && A::coded) admit_engine_to_kernel<typename A::Engine>();
  static_assert(!Link<typename A::Engine> || A::coded || InlinesInKernel<A>,
                "kohort: a link needs an algorithm that takes `auto& step`");
  if (Access::stray_of(port) > 0) [[unlikely]]
    return stray_call(port, A::signature());
  if (!is_whole_team(port, A::signature(), a.out)) return Status(ErrorCode::invalid_argument);
  Channel& channel = Access::channel(port);
#if defined(__CUDA_ARCH__)
  // Elsewhere nvcc is told to let host-only functors pass. This call is checked.
  if constexpr (A::form.reduces &&
                std::invocable<const typename A::Binary&, typename A::Element, typename A::Element> &&
                !BuiltIn<typename A::Binary>)
    if (channel.endpoint.size < 0) static_cast<void>(a.reducer().op(*data_of(a.in), *data_of(a.in)));
#endif
#if KOHORT_DEVICE_PASS
  if constexpr (InlinesInKernel<A>) return call_as_block(channel, a);
  else
#endif
  {
    ThreadGroup threads(Access::team(port), channel.team.mailbox);
    threads.sync();  // the team has written the input, and read the last call's status
    if constexpr (!OneValue<typename A::In> && !is_one<typename A::Out>) {
      return conclude_in_kernel(channel, threads, call_in_kernel(channel, threads, a));
    } else {
      // A value lives in one thread's private memory, so the leader works alone.
      ThreadGroup alone;
      const Status status =
          conclude_in_kernel(channel, threads, threads.leads() ? call_in_kernel(channel, alone, a) : ErrorCode::none);
      if constexpr (OneValue<typename A::Out>) share_with_team(channel.endpoint, threads, whole_value(a.out));
      return status;
    }
  }
}

}  // namespace kohort::detail
