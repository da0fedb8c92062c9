#pragma once

// Short calls over a relay. The call site has checked them, and one copy without types runs them all: on a fast
// network, preparing an Operation would take as long as the message does.

#include <kohort/algorithm/direct.hpp>
#include <kohort/engine/host_movers.hpp>
#include <kohort/execute/one_piece.hpp>

namespace kohort::detail {

/// A call of even blocks on flat buffers, for OneShot. A block is one short piece.
struct ShortCall {
  std::size_t width;  ///< Of a block, in units.
  std::size_t unit_bytes;
  int root;
  std::byte* in;  ///< Where the rank's own block is, if the buffer has just one.
  std::byte* out;
  const void* reducer;
  FoldFunction fold;
};

template <CollectiveTag Tag>
bool run_relayed(Channel& channel, const ShortCall& c, std::uint64_t number, Signature signature) {
  Endpoint& endpoint = channel.endpoint;
  if (c.width * c.unit_bytes > short_message_bytes) __builtin_unreachable();
  OnePieceExecutor<Alone, NativeLink, ErasedMoves> executor({channel, {endpoint, 0}, {number, signature}},
                                                            {{endpoint}, c.unit_bytes, c.reducer, c.fold}, c.in, c.out);
  algorithm::OneShot{}.schedule(Tag{}, even_call(Tag::id, {endpoint.rank, endpoint.size}, c.width, c.root), executor);
  if (!executor.failed()) endpoint.history->finish(number);
  return !executor.failed();
}

/// Those whose latency matters most. Each costs the file that connects over MPI a copy of the executor.
using RelayedTags = TagList<AllReduce, Barrier, Broadcast, AllGather>;

template <class Tag, class List = RelayedTags>
inline constexpr bool is_relayed_short = false;
template <class Tag, class... Tags>
inline constexpr bool is_relayed_short<Tag, TagList<Tags...>> = OneOf<Tag, Tags...>;

/// False if the communicator failed.
template <class... Tags>
bool run_relayed_one_shot(Channel& channel, const ShortCall& c, std::uint64_t number, Signature signature) {
  return ((op_code_in(signature) == op_code_of(Tags::id) && run_relayed<Tags>(channel, c, number, signature)) || ...);
}

template <class... Tags>
constexpr auto relayed_one_shot(TagList<Tags...>) {
  return &run_relayed_one_shot<Tags...>;
}

}  // namespace kohort::detail
