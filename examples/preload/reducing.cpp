// The blocking reductions.

#include <kohort/collective/all_reduce.hpp>

#include "reduction.hpp"

namespace preload {
namespace {

using detail::Signature;
using kohort::Collective;

/// Runs a call that is one piece for each peer, as Kohort does a typed one. False if it is not such a one. A block has
/// `count` elements, and the buffers' sizes suit the call.
template <kohort::CollectiveTag Tag>
bool run_short(detail::State& state, const Reduction& r, Bytes in, Bytes out, std::size_t count, int root) {
  detail::Channel& channel = *state.host;
  detail::Endpoint& endpoint = channel.endpoint;
  const std::size_t unit = r.element_bytes();
  const std::size_t block = count * unit;
  if (std::max(block, unit) >= channel.settings.short_below ||
      block >= channel.settings.obvious_below[static_cast<int>(Tag::id)] || endpoint.rank_status->failed())
    return false;
  const std::size_t own_block = detail::form_of(Tag::id).in_blocks ? endpoint.rank * block : 0;
  if (meet(in, out) && out.data() != in.data() + own_block) return false;  // the general path refuses it
  const bool relayed = endpoint.proxy_queue != nullptr;
  if (relayed && (!detail::is_relayed_short<Tag> || !detail::suits_inline_relay(endpoint, block, true) ||
                  endpoint.collectives != nullptr))
    return false;
  constexpr kohort::algorithm::OneShot one_shot;
  const Signature signature = r.signature(Tag::id)
                                  .set(Signature::count(), count)
                                  .set(Signature::root(), root)
                                  .set(Signature::algorithm(), detail::name_hash<kohort::algorithm::OneShot>);
  const std::uint64_t number = endpoint.history->begin(signature);
  const bool done = detail::aborting_on_throw(state, [&]() __attribute__((always_inline)) {
    if (relayed)
      return channel.execute_short(channel, {count, unit, root, in.data(), out.data(), &r.user, r.fold.function},
                                   number, signature);
    constexpr bool one_way = detail::OneOf<Tag, kohort::InclusiveScan, kohort::ExclusiveScan>;
    detail::OnePieceExecutor<detail::Alone, detail::NearLink, detail::ErasedMoves, one_way> executor(
        {channel, {endpoint, 0}, {number, signature}}, {{endpoint}, unit, &r.user, r.fold.function}, in.data(),
        out.data());
    one_shot.schedule(Tag{}, detail::even_call(Tag::id, {endpoint.rank, endpoint.size}, count, root), executor);
    if (!executor.failed()) endpoint.history->finish(number);
    return !executor.failed();
  });
  if (!done) state.throw_failure();
  return true;
}

/// What `call_on_host` does for a typed call.
template <kohort::CollectiveTag Tag>
void run(Session& s, const Reduction& r, Bytes in, Bytes out, std::size_t count, int root = 0) {
  detail::State& state = detail::Access::state(s.comm);
  if constexpr (!detail::form_of(Tag::id).uneven)
    if (run_short<Tag>(state, r, in, out, count, root)) return;
  detail::Operation op;
  describe<Tag>(op, s, r, in, out, root);
  state.run(*state.host, op, {});
}

/// A call whose input and output are `count` elements.
template <kohort::CollectiveTag Tag>
Outcome combine(const void* send, void* receive, MPI_Count count, MPI_Datatype type, MPI_Op op, int root,
                MPI_Comm comm) {
  return interpose(comm, Tag::id, [&](Session& s) {
    const Reduction r(s, type, op);
    if (r.forwarded != Reason::none) return r.forwarded;
    constexpr bool rooted = std::same_as<Tag, kohort::Reduce>;
    const bool has_result = gets_result<Tag>(s, send, root);
    if (only_moves<Tag>(s) && checked_count(count) * r.element_bytes() >= s.long_block) return Reason::long_blocks;
    Side in(send == MPI_IN_PLACE ? receive : send, count, r.user.type);
    const Side out = has_result ? Side(receive, count, r.user.type) : Side();
    Scratch<> unused(has_result || rooted ? 0 : in.bytes().size());
    run<Tag>(s, r, in.read(), has_result ? out.bytes() : unused.span(), count, root);
    out.write();
    return Reason::none;
  });
}

/// This rank gets `count` of `total` elements, from the `first` on.
template <kohort::CollectiveTag Tag>
void scatter_results(Session& s, const Reduction& r, const void* send, void* receive, std::size_t total,
                     std::size_t first, MPI_Count count) {
  Side in(send == MPI_IN_PLACE ? receive : send, static_cast<MPI_Count>(total), r.user.type);
  const Side out(receive, count, r.user.type);
  // MPI_IN_PLACE puts the result at the start of the input, which peers still need, and leaves the rest.
  const bool detours = first != 0 && !out.bytes().empty() && out.bytes().data() == in.bytes().data();
  Scratch<> detour(detours ? out.bytes().size() : 0);
  run<Tag>(s, r, in.read(), detours ? detour.span() : out.bytes(), count);
  std::ranges::copy(detour.span(), out.bytes().begin());
  out.write();
}

}  // namespace

Outcome allreduce(const void* send, void* receive, MPI_Count count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  if (type != MPI_DOUBLE || op != MPI_SUM) return combine<kohort::AllReduce>(send, receive, count, type, op, 0, comm);
  // The commonest reduction keeps its types. It signs its messages as the other path would.
  return interpose(comm, Collective::all_reduce, [&](Session& s) {
    require(receive != MPI_IN_PLACE);
    const std::span in(static_cast<const double*>(send == MPI_IN_PLACE ? receive : send), checked_count(count));
    kohort::all_reduce(s.comm, in, std::span(static_cast<double*>(receive), in.size()), kohort::sum);
  });
}

Outcome reduce(const void* send, void* receive, MPI_Count count, MPI_Datatype type, MPI_Op op, int root,
               MPI_Comm comm) {
  return combine<kohort::Reduce>(send, receive, count, type, op, root, comm);
}

Outcome scan(const void* send, void* receive, MPI_Count count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  return combine<kohort::InclusiveScan>(send, receive, count, type, op, 0, comm);
}

Outcome exscan(const void* send, void* receive, MPI_Count count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  return combine<kohort::ExclusiveScan>(send, receive, count, type, op, 0, comm);
}

Outcome reduce_scatter_block(const void* send, void* receive, MPI_Count count, MPI_Datatype type, MPI_Op op,
                             MPI_Comm comm) {
  return interpose(comm, Collective::reduce_scatter, [&](Session& s) {
    const Reduction r(s, type, op);
    if (r.forwarded != Reason::none) return r.forwarded;
    const std::size_t each = checked_count(count);
    scatter_results<kohort::ReduceScatter>(s, r, send, receive, each * s.size, each * s.rank, count);
    return Reason::none;
  });
}

Outcome reduce_scatter(const void* send, void* receive, PerRank counts, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  return interpose(comm, Collective::reduce_scatter_v, [&](Session& s) {
    const Reduction r(s, type, op);
    if (r.forwarded != Reason::none) return r.forwarded;
    require(static_cast<bool>(counts));
    std::size_t total = 0;
    bool even = true;
    for (int rank = 0; rank < s.size; ++rank) {
      s.starts[rank] = total;
      total += s.lengths[rank] = checked_count(counts[rank]);
      even = even && s.lengths[rank] == s.lengths[0];
    }
    (even ? scatter_results<kohort::ReduceScatter>
          : scatter_results<kohort::ReduceScatterV>)(s, r, send, receive, total, s.starts[s.rank], counts[s.rank]);
    return Reason::none;
  });
}

}  // namespace preload
