#pragma once

// Blocking calls from the host.

#include <kohort/runtime/messages.hpp>
#include <kohort/runtime/short_call.hpp>
#include <kohort/runtime/state.hpp>

namespace kohort::detail {

/// Until `done()`, advances all requests. Each task bounds its own waits.
template <class Done>
void advance_until(Agenda& agenda, Done&& done) {
  Nanoseconds since = 0;
  for (unsigned polls = 0; !done();) {
    if (agenda.advance()) {
      polls = 0;
    } else if (++polls > 16) {
      if (polls == 17) since = now();
      if (!Agenda::advance_all()) stand_aside(now() - since);
    }
  }
}

/// A blocking call's turn on the host. Other threads leave the communicator's requests alone meanwhile.
class Turn {
 public:
  /// A collective comes after the collective requests that were started before it.
  Turn(State& state, const Signature& signature, bool collective) : state_(state), region_(state.profiled ? verb_name(signature) : nullptr) {
    Agenda& agenda = *state.agenda;
    if (agenda.has_tasks()) {
      lock_ = std::unique_lock(agenda.mutex);
      if (collective) advance_until(agenda, [&] { return !agenda.has_collectives(); });
    }
    if (state.roster.board->failed()) state.throw_failure();
    if (state.host->suspended && signature.get(Signature::verb()) != static_cast<unsigned>(Verb::resume))
      throw state.refusal(signature, {Cause::suspended});
  }

  /// An exception from a user's functor or engine leaves the call half done, so it fails the communicator.
  template <class Run>
  void run(Run&& body) const {
    bool succeeded = false;
    try {
      succeeded = body();
    } catch (...) {
      state_.abort();
      static_cast<void>(state_.failure());
      throw;
    }
    if (!succeeded) state_.throw_failure();
  }

 private:
  State& state_;
  Region region_;
  std::unique_lock<std::recursive_mutex> lock_;
};

__attribute__((noinline)) inline void run_on_host(State& state, Station& station, const Operation& op) {
  const Turn turn(state, op.signature, true);
  if (op.refusal) throw state.refusal(op.signature, op.refusal);
  Crew alone;
  turn.run([&] { return execute(station, op, alone, erased_hooks(station, op), ErasedSchedule{op}); });
}

__attribute__((noinline)) inline void deliver_on_host(State& state, Station& station, Letter* letters, int count, Refusal refusal) {
  const Signature signature = Signature().set(Signature::verb(), Verb::message);
  const Turn turn(state, signature, false);
  if (!refusal) refusal = check_letters(letters, count, state.rank, state.size);
  if (refusal) throw state.refusal(signature, refusal);
  Crew alone;
  turn.run([&] { return deliver(station, letters, count, alone); });
}

/// Gives an engine links of its own to every rank. Their memory is private, so this is not collective.
inline Station& add_engine(State& state, const void* key, EngineKind kind, std::unique_ptr<Relay> relay) {
  Fabric::Blueprint blueprint{.model = {}, .budget = {state.host->channel.slot_bytes, state.host->scratch_bytes}, .shares_data = false, .host = state.host};
  Station& model = blueprint.model;
  model.channel = {.rank = state.rank, .size = state.size, .spins = state.host->channel.spins, .roster = &state.roster};
  model.tiers = state.host->tiers;
  model.conditions = {.networked = true, .groups_networked = true, .ordered = state.host->conditions.ordered};
  model.requested = state.host->requested;
  model.check = state.host->check;
  model.engine = kind;
  Station& station = state.pinned.emplace_back(key, std::make_unique<Fabric>(blueprint, Windows{}, std::move(relay))).second->front();
  state.refresh(station);
  return station;
}

/// The station on which a policy's engine runs. If there is none, the host's, and a refusal.
template <Engine E>
Station& station_for(State& state, [[maybe_unused]] Refusal& refusal) {
  static_assert(!std::same_as<E, engine::Proxy>, "kohort: engine::Proxy serves calls in kernels; on the host use engine::Mpi");
  if constexpr (std::same_as<E, engine::Shared>) {
    if (state.host->conditions.networked) refusal = {Cause::not_shared};
  } else if constexpr (!DefaultEngine<E>) {
    for (const auto& [key, fabric] : state.pinned)
      if (key == &type_key<E>) return fabric->front();
    constexpr bool mpi = std::same_as<E, engine::Mpi>;
    if (mpi && state.network) return add_engine(state, &type_key<E>, EngineKind::mpi, state.network->relay(lanes));
    refusal = {mpi ? Cause::no_mpi : Cause::not_attached};
  }
  return *state.host;
}

template <class B>
inline constexpr bool on_host = true;
template <View B>
inline constexpr bool on_host<B> = host_accessible<typename B::memory_space>;

/// What every host call does for each of its buffers.
template <class B>
KOHORT_INLINE constexpr void admit_to_host() {
  static_assert(on_host<std::remove_cv_t<B>>, "kohort: a host call needs Views that the host can access; make the call in a kernel");
#if !KOHORT_DEVICE_PASS
  if constexpr (View<B>) static_cast<void>(&tools_linked<void>);
#endif
}

template <class A>
__attribute__((noinline)) void call_in_general(State& state, const A& a, const typename A::Reducer& reducer) {
  Refusal no_engine;
  Station& station = station_for<typename A::Engine>(state, no_engine);
  Operation op;
  prepare(op, station, a, reducer, a.policy, station.tables);
  if (no_engine) op.refusal = no_engine;
  run_on_host(state, station, op);
}

template <class A>
inline __attribute__((always_inline)) void call_on_host(State& state, const A& a) {
  const typename A::Reducer reducer{binary_of(a.op)};
  if constexpr (MayBeShort<A> && !std::same_as<typename A::Engine, engine::Proxy>) {
    if (!state.agenda->has_tasks()) [[likely]] {
      const Attempt attempt = try_short(*state.host, a, reducer);
      if (attempt == Attempt::done) [[likely]] return;
      if (attempt == Attempt::failed) state.throw_failure();
    }
  }
  call_in_general(state, A(a), typename A::Reducer(reducer));
}

/// The all-gather by which a communicator's own collective calls agree. `detail` must match on all ranks.
inline Exchange exchange_over(State& state, Verb verb, std::uint64_t detail = 0) {
  return [&state, verb, detail](const void* mine, void* all, std::size_t bytes) {
    const std::span in(static_cast<const std::byte*>(mine), bytes);
    std::span out(static_cast<std::byte*>(all), bytes * state.size);
    using P = Policy<topology::Flat, algorithm::Bruck>;
    const Arguments<AllGather, decltype(in), decltype(out), NoReduction, P> a{in, out, {}, 0, {}};
    const Reducer<std::byte, NoReduction> none{};
    Operation op;
    prepare(op, *state.host, a, none, a.policy, nullptr);
    op.signature = Signature().set(Signature::verb(), verb).set(Signature::count(), detail);
    run_on_host(state, *state.host, op);
  };
}

/// Refuses one of the communicator's own collective calls.
[[noreturn]] inline void refuse_on_host(State& state, Verb verb, const Refusal& refusal) {
  const Signature signature = Signature().set(Signature::verb(), verb);
  const Turn turn(state, signature, true);
  throw state.refusal(signature, refusal);
}

}  // namespace kohort::detail
