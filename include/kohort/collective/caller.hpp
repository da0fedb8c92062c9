#pragma once

// The first argument of a call says where and how it runs.

#include <kohort/communicator/plan.hpp>
#include <kohort/execute/league_call.hpp>
#include <kohort/host/call_context.hpp>

namespace kohort {
namespace detail {

template <class T, template <class> class Kind>
inline constexpr bool is_a = false;
template <class T, template <class> class Kind>
inline constexpr bool is_a<Kind<T>, Kind> = true;
template <class T, template <class> class Kind>
concept Is = is_a<std::remove_cvref_t<T>, Kind>;

template <class C, class W>
struct Meanwhile {
  C& caller;
  const W& work;

  /// The work, as a function of a Progress.
  [[nodiscard]] KOHORT_INLINE auto task() const {
    return [this]([[maybe_unused]] Progress progress) {
      if constexpr (std::invocable<const W&, Progress>) invoke_any(work, progress);
      else invoke_any(work);
    };
  }
};

template <class T>
inline constexpr bool is_meanwhile = false;
template <class C, class W>
inline constexpr bool is_meanwhile<Meanwhile<C, W>> = true;

/// A caller without its work, and that work.
template <class C>
KOHORT_INLINE auto& caller_of(C& caller) {
  if constexpr (is_meanwhile<std::remove_cv_t<C>>) return caller.caller;
  else return caller;
}
template <class C>
using CallerOf = std::remove_cvref_t<decltype(caller_of(std::declval<C&>()))>;

template <class C>
KOHORT_INLINE auto work_of([[maybe_unused]] const C& caller) {
  if constexpr (is_meanwhile<C>) return caller.task();
  else return NoWork{};
}

template <class C>
concept KernelCaller = Is<C, TeamPort> || Is<C, LeaguePort>;

/// A port or a league itself. It passes for a caller, so that the compiler can say what is wrong.
template <class C>
concept Unentered = Is<C, Port> || Is<C, League>;

template <class C>
KOHORT_INLINE constexpr void admit_value() {
  static_assert(Is<C, Communicator> || KernelCaller<C> || Unentered<C>,
                "kohort: a request, a plan or meanwhile cannot take a value; put it in an array or a View that "
                "outlives the call");
  static_assert(!Is<C, LeaguePort>,
                "kohort: say whose value a league takes: per_rank(x), or in a reduction or a scan also per_team(x)");
}

}  // namespace detail

/// A caller that has the result when the call returns: a communicator, `port(team)` or `league(team)`.
template <class C>
concept ImmediateCaller = detail::Is<C, Communicator> || detail::KernelCaller<C> || detail::Unentered<C>;

/// A call returns nothing for a communicator and a plan, a `Status` in a kernel, and a `Request` for
/// `comm.async()`. For `meanwhile` it returns what it would for that one's caller.
template <class C>
concept Caller =
    ImmediateCaller<C> || detail::Is<C, Async> || detail::Is<C, Plan> || detail::is_meanwhile<std::remove_cvref_t<C>>;

/// As the first argument of a call on buffers: starts the call, runs `work()` or `work(progress)`, and finishes the
/// call. The work must leave the call's buffers alone, but for reading its input, and make no call with this caller,
/// unless that is a league.
template <ImmediateCaller C, class W>
  requires std::invocable<const W&> || std::invocable<const W&, Progress>
[[nodiscard]] KOHORT_INLINE detail::Meanwhile<std::remove_reference_t<C>, W> meanwhile(C&& caller, const W& work) {
  return {caller, work};
}

namespace detail {

template <class C>
void admit_caller() {
  static_assert(!Unentered<C>,
                "kohort: a call in a kernel is made by a team; launch on port.policy(), and pass port(team)");
}

template <class C>
struct Result {
  using Type = std::conditional_t<KernelCaller<C> || std::same_as<C, CallContext>, Status,
                                  std::conditional_t<Is<C, Async>, Request, void>>;
};
/// The assertion is in a function, since clang would follow one in this class with "no matching function".
template <Unentered C>
struct Result<C> : std::integral_constant<void (*)(), &admit_caller<C>> {
  using Type = void;
};
template <class C, class W>
struct Result<Meanwhile<C, W>> : Result<C> {};

template <class C>
using ResultOf = typename Result<std::remove_cvref_t<C>>::Type;

/// A host call on Views comes after earlier work on the communicator's instance.
template <class Space>
void order_after_kernels([[maybe_unused]] Communicator<Space>& comm) {
  Access::wait_for_kernels(comm);
}
template <class C>
void order_after_kernels(C& caller) {
  order_after_kernels(Access::communicator(caller));
}

template <class C>
void require_instance(C& caller) {
  if constexpr (Is<C, Communicator>) Access::require_instance(caller);
  else Access::require_instance(Access::communicator(caller));
}

template <class... Buffers, class Space>
inline __attribute__((always_inline)) State& enter(Communicator<Space>& comm) {
  admit_to_host<Buffers...>();
  // Work on device Views is queued behind it anyway.
  if constexpr (!(on_host<Buffers> && ...)) Access::require_instance(comm);
  else if constexpr ((View<Buffers> || ...)) order_after_kernels(comm);
  if constexpr ((View<Buffers> || ...))
    if (Access::state(comm).own_port) [[unlikely]]
      Access::attach_if_running(comm);
  return Access::state(comm);
}

template <class... Buffers, class Space, class Body>
void in_host_context(Communicator<Space>& comm, OpCode op_code, const Body& body) {
  CallContext context(enter<Buffers...>(comm));
  if (context.admit(op_code)) body(context);
}

/// Runs `body(context)` where the caller is. `Arguments` are those that may hold Views.
KOHORT_ANY_CALLEE
template <Engine E, class... Buffers, class C, class Body>
KOHORT_INLINE ResultOf<C> in_context([[maybe_unused]] C& caller, [[maybe_unused]] OpCode op_code,
                                     [[maybe_unused]] const Body& body) {
  if constexpr (Is<C, TeamPort>) {
    admit_engine_to_kernel<E>();
    (admit_to_kernel<Buffers>(), ...);
    if (Access::stray_of(caller) > 0) return stray_call(caller, signature_of(op_code));
    if (!is_whole_team(caller, signature_of(op_code))) return Status(ErrorCode::invalid_argument);
    Channel& channel = Access::channel(caller);
    CallContext context(channel, ThreadGroup(Access::team(caller), channel.team.mailbox));
    if (context.admit(op_code)) body(context);
    return context.status();
  } else {
    admit_engine_to_host<E>();
    in_host_context<Buffers...>(caller, op_code, body);
  }
}

/// Starts a deferred call, or records it in a plan. A call that is refused takes its turn only if it was started.
template <class... Buffers, class C>
ResultOf<C> defer(C& caller, State& state, const std::shared_ptr<DeferredCall>& deferred, const Signature& signature,
                  const ArgumentError& refusal) {
  deferred->borrows = deferred->borrows || (Range<Buffers> || ...);
  if constexpr (Is<C, Plan>) {
    if (refusal) throw state.rejection(signature, refusal);
    Access::calls(caller).push_back(deferred);
  } else {
    if (refusal) state.throw_refusal(signature, refusal);
    return Access::make<Request>(state, std::span(&deferred, 1));
  }
}

template <class C, class Args>
ResultOf<C> call_later(C& caller, const Args& a) {
  State& state = enter<typename Args::In, typename Args::Out, typename Args::Side>(Access::communicator(caller));
  ArgumentError no_engine;
  Channel& channel = channel_for<typename Args::Engine>(state, no_engine);
  const auto deferred = make_pooled<TypedDeferredCall<Args>>(state, channel, a, no_engine);
  return defer<typename Args::In, typename Args::Out, typename Args::Side>(
      caller, state, deferred, deferred->operation().signature, deferred->operation().refusal);
}

/// A compiler's device pass must see this too, or it would not know of the kernels that it launches.
template <class C, class Args>
inline __attribute__((always_inline)) ResultOf<C> submit_on_host(C& caller, const Args& a) {
  if constexpr (Is<C, Communicator>)
    return call_on_host(enter<typename Args::In, typename Args::Out, typename Args::Side>(caller), a);
  else return call_later(caller, a);
}

KOHORT_ANY_CALLEE
template <class C, class W, class Args>
KOHORT_INLINE ResultOf<C> call_around(const Meanwhile<C, W>& around, const Args& a) {
  if constexpr (std::same_as<C, CallContext>) {
    return around.caller.call(a, around.task());
  } else if constexpr (Is<C, LeaguePort>) {
    const LeagueCall call(around.caller, op_code_of(Args::Tag::id));
    const auto port = call.port();
    return call.run(1, [&](const auto& task) { return call_around(meanwhile(port, task), a); }, around.task());
  } else {
    return in_context<typename Args::Engine, typename Args::In, typename Args::Out, typename Args::Side>(
        around.caller, op_code_of(Args::Tag::id), [&](CallContext& context) {
          context.unlabel();
          context.call(a, around.task());
        });
  }
}

KOHORT_ANY_CALLEE
template <Caller C, class Args>
KOHORT_INLINE ResultOf<C> submit([[maybe_unused]] C& caller, [[maybe_unused]] const Args& a) {
  if constexpr (OneValue<typename Args::In> || OneValue<typename Args::Out>) admit_value<C>();
  if constexpr (!Args::valid || Unentered<C> ||
                (!ImmediateCaller<C> && (OneValue<typename Args::In> || OneValue<typename Args::Out>)))
    return ResultOf<C>();
  else if constexpr (Is<C, TeamPort>) return call_as_team(caller, a);
  else if constexpr (Is<C, LeaguePort>) return call_as_league(caller, a);
  else if constexpr (is_meanwhile<std::remove_cv_t<C>>) return call_around(caller, a);
  else return submit_on_host(caller, a);
}

/// In a kernel a C array is in one thread's private memory, as a value is.
template <class C, class B>
concept PrivateArray = KernelCaller<C> && std::rank_v<B> == 1;

template <class C, class B>
KOHORT_INLINE decltype(auto) as_argument(B& buffer) {
  if constexpr (PrivateArray<C, B>) return One<std::remove_extent_t<B>, std::extent_v<B>>{buffer};
  else return (buffer);
}

/// A call from one buffer to another.
KOHORT_ANY_CALLEE
template <class Tag, class C, class In, class Out, class Op, class P, class InCounts = NoCounts,
          class OutCounts = NoCounts>
KOHORT_INLINE ResultOf<C> call(C& caller, const In& in, Out& out, Op op, int root, P policy,
                               const InCounts* in_counts = nullptr, const OutCounts* out_counts = nullptr) {
  if constexpr (PrivateArray<C, In> || PrivateArray<C, Out>) {
    auto&& result = as_argument<C>(out);
    return call<Tag>(caller, as_argument<C>(in), result, op, root, policy, in_counts, out_counts);
  } else {
    using T = ElementOf<Out>;
    return submit(caller, Arguments<Tag, In, Out, Op, PolicyFor<Tag, T, Op, P>, InCounts, OutCounts>{
                              in, out, op, root, policy_for<Tag, T, Op>(policy), in_counts, out_counts});
  }
}

/// A call on one buffer.
KOHORT_ANY_CALLEE
template <class Tag, class C, class Data, class Op, class P, class Cs = NoCounts>
KOHORT_INLINE ResultOf<C> call_in_place(C& caller, Data& data, Op op, int root, P policy, const Cs* counts = nullptr) {
  auto&& buffer = as_argument<C>(data);
  using B = std::remove_reference_t<decltype(buffer)>;
  using T = ElementOf<B>;
  return submit(caller, Arguments<Tag, InPlace, B, Op, PolicyFor<Tag, T, Op, P>, Cs, Cs>{
                            buffer, buffer, op, root, policy_for<Tag, T, Op>(policy), counts, counts});
}

/// Whether a reduction takes a Kokkos::Array element by element, for want of a way to take it whole.
template <class Binary, class T>
concept ReducesElements =
    is_kokkos_array<std::remove_cv_t<T>> && !std::same_as<Binary, NoReduction> && !Reduces<Binary, std::remove_cv_t<T>>;

template <class Op, class T>
KOHORT_INLINE auto buffer_of_value(T& value) {
  if constexpr (ReducesElements<BinaryOf<Op>, T>)
    return One<std::remove_reference_t<decltype(value[0])>, sizeof value / sizeof value[0]>{value.data()};
  else return One<T>{&value};
}

/// A call on one value, which is a copy.
KOHORT_ANY_CALLEE
template <class Tag, class C, class T, class Op, class P>
KOHORT_INLINE T call_on_value(C& caller, T value, Op op, int root, P policy) {
  auto buffer = buffer_of_value<Op>(value);
  call_in_place<Tag>(caller, buffer, op, root, policy);
  return value;
}

}  // namespace detail
}  // namespace kohort
