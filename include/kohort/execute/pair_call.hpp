#pragma once

// Blocking calls between two ranks that share memory, with a PairTransfer for each step of a direct algorithm.

#include <kohort/algorithm/direct.hpp>
#include <kohort/call/channel.hpp>
#include <kohort/engine/pair_transfer.hpp>

namespace kohort::detail {

enum class Attempt : std::uint8_t { declined, done, failed };

/// What a call's types come to.
struct PairCall {
  Signature signature;
  const void* in;
  void* out;
  std::size_t unit_bytes;
  FoldFunction fold;
  const void* reducer;
  std::size_t counted_bytes;

  [[nodiscard]] PairTransfer begin_transfer(const Endpoint& endpoint) const {
    PairTransfer transfer(endpoint, 0);
    transfer.unit_bytes = unit_bytes;
    transfer.fold = fold;
    transfer.reducer = reducer;
    return transfer;
  }

  /// Fills in a transfer from one of OneShot's steps.
  inline __attribute__((always_inline)) void translate(const Step& step, PairTransfer& transfer) const {
    const int rank = transfer.endpoint.rank;
    const int peer = 1 - rank;
    const auto has_peer = [&](const Peers& peers) { return peer >= peers.first && peer < peers.first + peers.count; };
    const auto flow = [&](const Chunks& chunks, int member) -> PairTransfer::Flow {
      const Extent extent = chunks.cut[chunks.per_peer ? member : chunks.first];
      auto* const base = static_cast<std::byte*>(chunks.store == Store::in ? const_cast<void*>(in) : out);
      return {peer, signature, base + extent.begin * unit_bytes, extent.length};
    };
    if (has_peer(step.to)) transfer.out = flow(step.send, peer);
    if (has_peer(step.from)) transfer.in = flow(step.into, peer);
    if (!step.with) return;
    const PairTransfer::Flow own = flow(step.with, rank);
    if (has_peer(step.from) && !step.into.per_peer) {
      transfer.with = own.data;
    } else {
      transfer.copy_from = own.data;
      transfer.copy_to = flow(step.into, rank).data;
      transfer.copy_left = own.length * unit_bytes;
    }
  }

  template <class Tag>
  inline __attribute__((always_inline)) Attempt run(Endpoint& endpoint, const Call& call) const {
    PairTransfer transfer = begin_transfer(endpoint);
    transfer.streaming = is_past_the_cache(call.out.count * call.out.width() * unit_bytes);
    const auto take = [&](const Step& step) __attribute__((always_inline)) { translate(step, transfer); };
    algorithm::OneShot{}.schedule(Tag{}, call, take);
    if (endpoint.rank_status->failed() || transfer.could_lend()) return Attempt::declined;
    transfer.call = endpoint.history->begin(signature);
    count_up(endpoint.bytes, counted_bytes);
    if (!transfer.run()) return Attempt::failed;
    if (std::same_as<Tag, ExclusiveScan> && endpoint.rank == 0)
      fold(reducer, static_cast<std::byte*>(out), {.streaming = transfer.streaming}, 0, call.width());
    endpoint.history->finish(transfer.call);
    return Attempt::done;
  }

  template <class Tag>
  __attribute__((noinline)) Attempt run_even(Endpoint& endpoint, std::size_t length, int root) const {
    return run<Tag>(endpoint, even_call(Tag::id, Group{endpoint.rank, 2}, length, root));
  }
};

/// Takes a plain all-reduce in two shots, unless its buffers could be lent.
KOHORT_LAZY
Attempt try_two_shots(Channel& channel, const Operation& op) {
  Endpoint& endpoint = channel.endpoint;
  const auto is_plain = [&](const Memory& memory) {
    RegisteredRef loan;
    return memory.contiguous() && !endpoint.locals->registered.find(Footprint::of(memory.data, memory.bytes()), loan);
  };
  if (endpoint.size != 2 || op.shots != 2 || op.collective != Collective::all_reduce || endpoint.inline_below == 0 ||
      endpoint.pair_below == 0 || op.coding || op.finish_in_fold || !is_plain(op.in) || !is_plain(op.out))
    return Attempt::declined;
  const PairCall pair{op.signature, op.in.data, op.out.data, op.in.element_bytes, op.fold, op.reducer, op.in.bytes()};
  const std::uint64_t call = endpoint.history->begin(op.signature);
  count_up(endpoint.bytes, pair.counted_bytes);
  std::size_t column = op.first_column;
  do {
    StepWindow windows[schedule_lanes] = {{channel.memory.steps, Channel::window}};
    Steps steps(windows);
    op.emit(op, op.call.columns(column, lesser(op.tile, op.end_column - column)), steps);
    for (const RecordedStep& recorded : std::span(channel.memory.steps, windows[0].size())) {
      PairTransfer transfer = pair.begin_transfer(endpoint);
      transfer.call = call;
      pair.translate(recorded.step, transfer);
      if (!transfer.run()) return Attempt::failed;
    }
  } while ((column += op.tile) < op.end_column);
  endpoint.history->finish(call);
  return Attempt::done;
}

}  // namespace kohort::detail
