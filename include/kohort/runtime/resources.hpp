#pragma once

// What a communicator acquires collectively: memory that peers address directly, and ports.

#include <kohort/runtime/host_call.hpp>

namespace kohort::detail {

/// A segment that neighbours can map, if there are any.
KOHORT_LAZY
std::shared_ptr<Segment> make_window(const State& state, std::size_t bytes) {
  return state.neighbours.size() > 1 ? Segment::make_shared(bytes) : Segment::make_private(bytes);
}

/// A collective call in which ranks only confirm that they agree on `detail`.
KOHORT_LAZY
void confirm(State& state, Verb verb, std::uint64_t detail = 0) {
  exchange_over(state, verb, detail)(nullptr, nullptr, 0);
}

/// All ranks pick the same free entry, because they allocate and free together.
KOHORT_LAZY
std::byte* allocate(State& state, std::string_view label, std::size_t count, std::size_t element_bytes) {
  Windows windows = Windows::share(exchange_over(state, Verb::allocate), state.size, state.neighbours, [&] {
    if (count > (std::size_t{1} << 60) / element_bytes) throw_errno("size", ENOMEM);
    auto segment = make_window(state, count * element_bytes);
    segment->commit();
    segment->prefer_huge_pages();
    return segment;
  });
  if (!windows.problem.empty())
    throw Error(ErrorCode::unavailable, fmt::format("allocate \"{}\": {}", label, windows.problem));

  std::unique_lock lock(state.agenda->mutex);  // a request in progress reads the table
  std::size_t index = 0;
  while (index < state.allocations.size() && !state.allocations[index].bases.empty()) ++index;
  state.allocations.resize(greater(state.allocations.size(), index + 1));
  state.lendable.resize(state.allocations.size());
  State::Allocation& allocation = state.allocations[index];
  allocation.windows = std::move(windows);
  for (const auto& segment : allocation.windows.of_neighbour) allocation.bases.push_back(segment->data());
  const Segment& own = *allocation.windows.of_neighbour[state.neighbour_of_rank[state.rank]];
  state.lendable[index] = {Footprint::of(own.data(), own.size()), allocation.bases.data()};
  state.roster.lendable = {state.lendable.data(), state.lendable.size()};
  lock.unlock();
  confirm(state, Verb::allocate);  // nobody lends from it before all can find it
  return own.data();
}

KOHORT_LAZY
void deallocate(State& state, const void* data) {
  for (std::size_t index = 0; data != nullptr && index < state.lendable.size(); ++index) {
    if (state.lendable[index].own.begin != reinterpret_cast<std::uintptr_t>(data)) continue;
    if (state.agenda->has_message_in(state.lendable[index].own))
      state.throw_refusal(signature_of(Verb::free), {Cause::in_use});
    confirm(state, Verb::free, index);
    const std::lock_guard lock(state.agenda->mutex);
    state.lendable[index] = {};
    state.allocations[index] = {};
    return;
  }
  state.throw_refusal(signature_of(Verb::free), {Cause::not_allocated});
}

/// `threads` is how many this rank's kernels run on. Returns the port's index.
KOHORT_LAZY
std::size_t open_port(State& state, const PortOptions& options, EngineChoice choice, int threads) {
  if (options.teams < 1 || options.team_size < 0) state.throw_refusal(signature_of(Verb::open_port), {Cause::bad_port});
  if (choice == EngineChoice::mpi && !state.network)
    state.throw_refusal(signature_of(Verb::open_port), {Cause::no_mpi});
  if (choice == EngineChoice::shared && !state.strangers.empty())
    state.throw_refusal(signature_of(Verb::open_port), {Cause::not_shared});
  const Exchange exchange = exchange_over(state, Verb::open_port, options.teams);

  const auto staging = options.staging_bytes ? options.staging_bytes : state.settings.options.staging_bytes;
  const std::array<std::size_t, 2> mine{staging.value_or(0), choice == EngineChoice::mpi};
  const auto wishes = exchange_all(exchange, state.size, mine);
  for (int rank = 1; rank < state.size; ++rank)
    if (wishes[rank] != wishes[0])
      throw Error(ErrorCode::mismatch,
                  fmt::format("open_port: rank 0 and rank {} disagree on staging_bytes or the engine", rank));

  const auto plan = [&](bool all_relayed) {
    const bool relayed = all_relayed || !state.strangers.empty();
    if (relayed && !state.multithreaded)
      throw Error(ErrorCode::unavailable,
                  "open_port: calls in kernels reach other hosts through a thread, which needs MPI_THREAD_MULTIPLE on "
                  "every rank");
    if (relayed && options.teams > state.network->tags() / lanes)
      throw Error(ErrorCode::unavailable,
                  fmt::format("open_port: MPI has tags for only {} teams", state.network->tags() / lanes));
    Conditions conditions = state.host->conditions;
    if (all_relayed) conditions.networked = conditions.groups_networked = state.size > 1;
    // Other teams, or a proxy thread, may need the core that a waiting team holds.
    Blueprint blueprint{.model = state.model(conditions, !relayed && threads <= state.cores_each),
                        .budget = Budget::divide(staging, options.teams, state.crowd),
                        .stations = options.teams,
                        .in_kernel = true,
                        .shares_data = !all_relayed};
    blueprint.model.channel.port = state.host->channel.history->started();
    return blueprint;
  };
  Blueprint blueprint = plan(choice == EngineChoice::mpi);
  Windows windows = Windows::share(exchange, state.size, state.neighbours,
                                   [&] { return make_window(state, blueprint.window_bytes()); });
  if (!windows.problem.empty()) {
    if (choice == EngineChoice::shared || state.settings.options.engine == EngineChoice::shared || !state.multithreaded)
      throw Error(ErrorCode::unavailable, "open_port: " + windows.problem);
    // All fall back on the proxy. They cannot read each other's histories, which here stay blank.
    blueprint = plan(true);
    for (std::size_t n = 0; n < state.neighbours.size(); ++n)
      windows.of_neighbour.push_back(Segment::make_private(blueprint.window_bytes()));
    state.port_fallback = windows.problem;
  }

  const bool relayed = !blueprint.shares_data || !state.strangers.empty();
  auto fabric = std::make_unique<Fabric<>>(blueprint, std::move(windows),
                                           relayed ? state.network->split(0, state.rank)->relay(0) : nullptr);
  for (Station* station : fabric->stations()) state.refresh(*station);
  const auto index =
      static_cast<std::size_t>(std::find(state.ports.begin(), state.ports.end(), nullptr) - state.ports.begin());
  state.ports.resize(greater(state.ports.size(), index + 1));
  state.ports[index] = std::move(fabric);
  return index;
}

KOHORT_LAZY
void close_port(State& state, const void* stations) {
  for (std::size_t index = 0; index < state.ports.size(); ++index) {
    if (!state.ports[index] || state.ports[index]->stations().data() != stations) continue;
    confirm(state, Verb::close_port, index);
    state.ports[index].reset();
    return;
  }
  state.throw_refusal(signature_of(Verb::close_port), {Cause::bad_port});
}

/// Throws what went wrong in kernels: the communicator's failure, or else the first refusal, once.
KOHORT_LAZY
void report_kernels(State& state) {
  if (state.roster.board->failed()) state.throw_failure();
  Fault first;
  state.for_each_station([&](Station& station) {
    if (station.refusal.cause == Cause::none) return;
    if (first.cause == Cause::none) first = station.refusal;
    if (station.refusal.call != 0) state.notify(station.refusal);
    station.refusal.cause = Cause::none;
  });
  if (first.cause != Cause::none) throw state.error(first);
}

KOHORT_LAZY
void set_suspended(State& state, bool suspended) {
  if (state.host->suspended == suspended && !state.roster.board->failed())
    throw Error(ErrorCode::invalid_state, suspended ? "suspend: the communicator is already suspended"
                                                    : "resume: the communicator is not suspended");
  confirm(state, suspended ? Verb::suspend : Verb::resume);
  store_release(state.roster.board->suspended, suspended ? 1U : 0U);
  state.for_each_station([&](Station& station) {
    station.suspended = suspended;
    state.refresh(station);
  });
  // Peers may still be reading the last messages above, but those are only headers, which stay.
  if (suspended) state.fabric->discard_staging();
}

}  // namespace kohort::detail
