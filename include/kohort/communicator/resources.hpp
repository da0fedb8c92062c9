#pragma once

// Memory that a communicator acquires and gives up collectively.

#include <kohort/communicator/set_up_call.hpp>

namespace kohort::detail {

/// A block that local peers can map, if there are any.
KOHORT_LAZY
std::shared_ptr<Block> make_window(const State& state, Platform& platform, std::size_t bytes) {
  return platform.allocate(state.local_peers.size() > 1 ? Residence::window : Residence::device, bytes);
}

/// A collective call in which ranks only confirm that they agree on `detail`.
KOHORT_LAZY
void confirm(State& state, OpCode op_code, std::uint64_t detail = 0) {
  all_gather_bytes(state, signature_of(op_code).set(Signature::count(), detail), nullptr, nullptr, 0);
}

/// Collective. A device's window must outlive its peers' mappings of it.
KOHORT_LAZY
void unmap_together(State& state, OpCode op_code, Windows& windows) {
  if (!state.device_tables) return;
  const std::shared_ptr<Block> own = windows.keep_own(state.local_index_of_rank[state.rank]);
  confirm(state, op_code);
}

KOHORT_LAZY
void publish_registered(State& state) { state.locals.registered = {state.registered.data(), state.registered.size()}; }

KOHORT_LAZY
Windows make_allocation(State& state, const Exchange& exchange, std::string_view label, std::size_t count,
                        std::size_t element_bytes) {
  const auto make = [&](bool shared) {
    if (count > (std::size_t{1} << 60) / element_bytes) throw_errno("size", ENOMEM);
    const std::size_t bytes = count * element_bytes;
    std::shared_ptr<Block> block =
        shared ? make_window(state, *state.platform, bytes) : state.platform->allocate(Residence::device, bytes);
    block->commit();
    return block;
  };
  const std::string subject = fmt::format("allocate \"{}\"", label);
  // Devices push their data to each other, and never read it in place.
  const bool shared = !state.device_tables;
  Windows windows;
  if (shared)
    windows = Windows::share(exchange, state.size, state.local_peers, *state.platform, [&] { return make(true); });
  else
    attempt_together(exchange, state.size, subject.c_str(),
                     [&] { windows.of_local_peer.assign(state.local_peers.size(), make(false)); });
  if (windows.problem) throw Error(ErrorCode::unavailable, fmt::format("{}: {}", subject, windows.problem.text));
  return windows;
}

/// All ranks pick the same free entry, because they allocate and free together.
KOHORT_LAZY
std::size_t register_allocation(State& state, Windows windows) {
  State::Allocation allocation{std::move(windows), {}};
  for (const auto& segment : allocation.windows.of_local_peer) allocation.bases.push_back(segment->data());
  const Block& own = *allocation.windows.of_local_peer[state.local_index_of_rank[state.rank]];

  const std::lock_guard lock(state.progress_queue->mutex);  // a request in progress reads the table
  std::size_t index = 0;
  while (index < state.allocations.size() && !state.allocations[index].bases.empty()) ++index;
  state.allocations.resize(greater(state.allocations.size(), index + 1));
  state.registered.resize(state.allocations.size());
  state.registered[index] = {Footprint::of(own.data(), state.device_tables ? 0 : own.size()), allocation.bases.data()};
  state.allocations[index] = std::move(allocation);
  publish_registered(state);
  return index;
}

KOHORT_LAZY
void drop_allocation(State& state, std::size_t index) {
  const std::lock_guard lock(state.progress_queue->mutex);
  state.registered[index] = {};
  state.allocations[index] = {};
  publish_registered(state);
}

KOHORT_LAZY
std::byte* allocate(State& state, std::string_view label, std::size_t count, std::size_t element_bytes) {
  state.require_platform();
  std::optional<std::size_t> index;
  try {
    // It is registered before the last vote, so nobody lends from it before all can find it.
    set_up(state, OpCode::allocate, 0, [&](const Exchange& exchange) {
      index = register_allocation(state, make_allocation(state, exchange, label, count, element_bytes));
    });
  } catch (...) {
    if (index) drop_allocation(state, *index);
    throw;
  }
  return state.allocations[*index].windows.of_local_peer[state.local_index_of_rank[state.rank]]->data();
}

KOHORT_LAZY
void deallocate(State& state, const void* data) {
  for (std::size_t index = 0; data != nullptr && index < state.registered.size(); ++index) {
    if (state.registered[index].own.begin != reinterpret_cast<std::uintptr_t>(data)) continue;
    if (state.progress_queue->has_message_in(state.registered[index].own))
      state.throw_refusal(signature_of(OpCode::free), {Cause::in_use});
    confirm(state, OpCode::free, index);
    return drop_allocation(state, index);
  }
  state.throw_refusal(signature_of(OpCode::free), {Cause::not_allocated});
}

KOHORT_LAZY
void set_suspended(State& state, bool suspended) {
  if (state.host->suspended == suspended && !state.locals.rank_status->failed())
    throw Error(ErrorCode::invalid_state, suspended ? "suspend: the communicator is already suspended"
                                                    : "resume: the communicator is not suspended");
  confirm(state, suspended ? OpCode::suspend : OpCode::resume);
  store_release(state.locals.rank_status->suspended, suspended ? 1U : 0U);
  state.for_each_channel_set([&](const ChannelSet<>& set) {
    for (Channel* channel : set.channels()) {
      channel->suspended = suspended;
      refresh_settings(*channel, state, state.on_gpu);
      set.upload_settings(*channel);
    }
  });
  // Peers may still be reading the last messages above, but those are only headers, which stay.
  if (!suspended) return;
  state.channel_set->discard_staging();
  state.spare_windows->take();
}

}  // namespace kohort::detail
