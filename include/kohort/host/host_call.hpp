#pragma once

// Blocking calls from the host.

#include <kohort/execute/host_inline.hpp>
#include <kohort/execute/messages.hpp>
#include <kohort/host/launched_collective.hpp>
#include <kohort/host/launched_messages.hpp>

namespace kohort::detail {

/// Gives an engine links of its own to every rank. Their memory is private, so this is not collective.
KOHORT_LAZY
Channel& add_engine(State& state, const void* key, EngineKind kind, std::unique_ptr<Relay> relay) {
  StagingLayout layout{
      .model = model_channel(state, {.networked = true, .groups_networked = true}, state.host->endpoint.spins != 0),
      .sizes = {state.host->endpoint.slot_bytes, state.host->memory.scratch_bytes},
      .platform = &state.host_platform,
      .locals = &state.locals,
      .shares_data = false,
      .host = state.host};
  layout.model.settings.engine = kind;
  layout.model.suspended = state.host->suspended;
  state.pinned.push_back({key, std::make_unique<ChannelSet<>>(layout, nullptr, std::move(relay))});
  Channel& channel = state.pinned.back().channel_set->front();
  refresh_settings(channel, state, state.on_gpu);
  return channel;
}

template <Engine E>
KOHORT_INLINE constexpr void admit_engine_to_host() {
  static_assert(!Link<E>, "kohort: a link serves calls in kernels; an engine for the host is a Transport");
  static_assert(!std::same_as<E, engine::Proxy>,
                "kohort: engine::Proxy serves calls in kernels; on the host use engine::Mpi");
}

/// The channel on which a policy's engine runs. If there is none, the host's, and a refusal.
template <Engine E>
Channel& channel_for(State& state, [[maybe_unused]] ArgumentError& refusal) {
  admit_engine_to_host<E>();
  if constexpr (std::same_as<E, engine::Shared>) {
    if (state.host->settings.conditions.networked) refusal = {Cause::not_shared};
  } else if constexpr (!DefaultEngine<E>) {
    for (const auto& [key, channel_set] : state.pinned)
      if (key == &type_key<E>) return channel_set->front();
    constexpr bool mpi = std::same_as<E, engine::Mpi>;
    if (mpi && state.network)
      return add_engine(state, &type_key<E>, EngineKind::mpi, state.network->relay(Network::Use::pinned));
    refusal = {mpi ? Cause::no_mpi : Cause::not_attached};
  }
  return *state.host;
}

/// What every host call does for its buffers.
template <class... Bs>
KOHORT_INLINE constexpr void admit_to_host() {
  static_assert(reach_of_all<Bs...> != 0,
                "kohort: the buffers of a host call must be all on the host or all on the device");
#if !KOHORT_DEVICE_PASS
  if constexpr ((View<Bs> || ...)) static_cast<void>(&tools_linked<std::enable_if_t<(View<Bs> || ...)>>);
#endif
}

/// An exception from a user's functor or engine leaves a call half done, so it fails the communicator.
template <class Call>
inline __attribute__((always_inline)) auto aborting_on_throw(State& state, Call&& call) {
  try {
    return call();
  } catch (...) {
    state.abandon_call();
    throw;
  }
}

template <class A>
__attribute__((noinline)) void call_in_general(State& state, const A& a, const typename A::Reducer& reducer,
                                               const Label& label = {}, ErasedWork work = {}) {
  ArgumentError no_engine;
  Channel& channel = channel_for<typename A::Engine>(state, no_engine);
  Operation op;
  prepare(op, channel, a, reducer, a.policy, channel.memory.tables);
  locate<A>(op, channel.memory.tables);
  if (no_engine) op.refusal = no_engine;
  label.apply(op.signature);
  state.run(channel, op, work);
}

template <class A>
inline __attribute__((always_inline)) void call_on_host(State& state, const A& a) {
  const typename A::Reducer reducer = a.reducer();
  if constexpr (MayBeShort<A> && on_host<typename A::In> && on_host<typename A::Out> &&
                !std::same_as<typename A::Engine, engine::Proxy>) {
    if (!state.progress_queue->has_tasks()) [[likely]] {
      const Attempt attempt =
          aborting_on_throw(state, [&]() __attribute__((always_inline)) { return try_short(*state.host, a, reducer); });
      if (attempt == Attempt::done) [[likely]]
        return;
      if (attempt == Attempt::failed) state.throw_failure();
    }
  }
  call_in_general(state, A(a), typename A::Reducer(reducer));
}

/// The all-gather by which a communicator's own collective calls agree.
template <class P = Policy<topology::Flat, algorithm::Bruck>>
void all_gather_bytes(State& state, const Signature& signature, const void* mine, void* all, std::size_t bytes) {
  const std::span in(static_cast<const std::byte*>(mine), bytes);
  std::span out(static_cast<std::byte*>(all), bytes * state.size);
  const Arguments<AllGather, decltype(in), decltype(out), NoReduction, P> a{in, out, {}, 0, {}};
  const Reducer<std::byte, NoReduction> none{};
  Operation op;
  prepare(op, *state.host, a, none, a.policy, nullptr);
  op.signature = signature;
  state.run(*state.host, op, {});
}

}  // namespace kohort::detail
