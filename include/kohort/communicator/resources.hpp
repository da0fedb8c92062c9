#pragma once

// Memory that a communicator acquires and gives up collectively.

#include <kohort/host/host_call.hpp>

namespace kohort::detail {

/// A block that neighbours can map, if there are any.
KOHORT_LAZY
std::shared_ptr<Block> make_window(const State& state, Platform& platform, std::size_t bytes) {
  return platform.allocate(state.neighbours.size() > 1 ? Residence::window : Residence::device, bytes);
}

/// A collective call in which ranks only confirm that they agree on `detail`.
KOHORT_LAZY
void confirm(State& state, Verb verb, std::uint64_t detail = 0) {
  exchange_over(state, verb, detail)(nullptr, nullptr, 0);
}

/// Collective. A device's window must outlive its peers' mappings of it.
KOHORT_LAZY
void unmap_together(State& state, Verb verb, Windows& windows) {
  if (!state.device_tables) return;
  const std::shared_ptr<Block> own = windows.keep_own(state.neighbour_of_rank[state.rank]);
  confirm(state, verb);
}

KOHORT_LAZY
void publish_loans(State& state) {
  state.roster.lendable = {state.lendable.data(), state.lendable.size()};
  if (state.device_tables) state.device_tables->lend_from(state.roster.lendable, state.roster.neighbour_count);
}

/// All ranks pick the same free entry, because they allocate and free together.
KOHORT_LAZY
std::byte* allocate(State& state, std::string_view label, std::size_t count, std::size_t element_bytes) {
  state.require_platform();
  const Exchange exchange = exchange_over(state, Verb::allocate);
  const auto make = [&](bool shared) {
    if (count > (std::size_t{1} << 60) / element_bytes) throw_errno("size", ENOMEM);
    const std::size_t bytes = count * element_bytes;
    std::shared_ptr<Block> block =
        shared ? make_window(state, *state.platform, bytes) : state.platform->allocate(Residence::device, bytes);
    block->commit();
    return block;
  };
  const std::string subject = fmt::format("allocate \"{}\"", label);
  // Devices that cannot reach each other get plain memory.
  const bool shared = !state.device_tables || state.port_fallback.empty();
  Windows windows;
  if (shared)
    windows = Windows::share(exchange, state.size, state.neighbours, *state.platform, [&] { return make(true); });
  else
    attempt_together(exchange, state.size, subject.c_str(),
                     [&] { windows.of_neighbour.assign(state.neighbours.size(), make(false)); });
  if (!windows.problem.empty()) throw Error(ErrorCode::unavailable, fmt::format("{}: {}", subject, windows.problem));

  std::unique_lock lock(state.agenda->mutex);  // a request in progress reads the table
  std::size_t index = 0;
  while (index < state.allocations.size() && !state.allocations[index].bases.empty()) ++index;
  state.allocations.resize(greater(state.allocations.size(), index + 1));
  state.lendable.resize(state.allocations.size());
  State::Allocation& allocation = state.allocations[index];
  allocation.windows = std::move(windows);
  for (const auto& segment : allocation.windows.of_neighbour) allocation.bases.push_back(segment->data());
  const Block& own = *allocation.windows.of_neighbour[state.neighbour_of_rank[state.rank]];
  state.lendable[index] = {Footprint::of(own.data(), shared ? own.size() : 0), allocation.bases.data()};
  publish_loans(state);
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
    unmap_together(state, Verb::free, state.allocations[index].windows);
    const std::lock_guard lock(state.agenda->mutex);
    state.lendable[index] = {};
    state.allocations[index] = {};
    publish_loans(state);
    return;
  }
  state.throw_refusal(signature_of(Verb::free), {Cause::not_allocated});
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
