// The non-blocking calls.

#include <kohort/collective/all_gather.hpp>
#include <kohort/collective/all_to_all.hpp>
#include <kohort/collective/barrier.hpp>
#include <kohort/collective/broadcast.hpp>
#include <kohort/collective/gather.hpp>
#include <kohort/collective/scatter.hpp>

#include "pending.hpp"
#include "reduction.hpp"

namespace preload {
namespace {

using kohort::Collective;

/// MPI copies a long block once, and without its sender, who may be computing.
Reason objection_to_blocks(const Session& s, MPI_Count count, MPI_Datatype type) {
  return length_of(count, type) >= std::min<std::size_t>(s.long_block, INT_MAX) ? Reason::long_blocks : Reason::none;
}

/// Only a blocking call announces its lengths.
Reason objection_to_rooted(const Session& s, MPI_Count count, MPI_Datatype type) {
  return s.announces_lengths ? Reason::errors_return : objection_to_blocks(s, count, type);
}

/// This rank's block of a gather into `all`.
Bytes own_block(const Session& s, Pending& pending, const void* send, MPI_Count count, MPI_Datatype type, Side& all) {
  if (send != MPI_IN_PLACE) return pending.input(send, count, type).read(all.bytes());
  all.read();
  return all.block(s.rank);
}

class DeferredReduction final : public detail::DeferredCollective<> {
 public:
  template <kohort::CollectiveTag Tag>
  DeferredReduction(Tag /*tag*/, Session& s, const PackedCall& call)
      : DeferredCollective(detail::Access::state(s.comm), *detail::Access::state(s.comm).host),
        reduction_(call.fold, call.element_bytes) {
    describe<Tag>(op_, s, reduction_, call.in, call.out, call.root);
  }

 private:
  detail::Attempt try_inline(const detail::Operation& /*op*/) override { return detail::Attempt::declined; }

  Reduction reduction_;
};

template <kohort::CollectiveTag Tag>
kohort::Request begin_reduction(Session& s, PackedCall& packed) {
  const auto call = detail::make_pooled<DeferredReduction>(Tag{}, s, packed);
  auto later = s.comm.async();
  return detail::defer(later, detail::Access::state(s.comm), call, call->operation().signature,
                       call->operation().refusal);
}

/// A block has `count` elements.
template <kohort::CollectiveTag Tag>
Outcome start_reduction(const void* send, void* receive, MPI_Count count, MPI_Datatype type, MPI_Op op, int root,
                        MPI_Comm comm, MPI_Request* request) {
  std::optional<Reduction> r;
  const auto objection = [&](const Session& s) {
    // The program may free its operator at once, and MPI has no way to keep one.
    if (r.emplace(s, type, op).fold.function == UserFold::fold) return Reason::own_operator;
    if (r->forwarded != Reason::none) return r->forwarded;
    return only_moves<Tag>(s) ? objection_to_blocks(s, count, type) : Reason::none;
  };
  return start(comm, Tag::id, request, objection, [&](Session& s, Pending& pending) {
    constexpr bool rooted = std::same_as<Tag, kohort::Reduce>, scatters = std::same_as<Tag, kohort::ReduceScatter>;
    const bool has_result = gets_result<Tag>(s, send, root);
    const Bytes in = pending.input(send == MPI_IN_PLACE ? receive : send, count, type, scatters ? s.size : 1).read();
    Bytes out = has_result ? pending.output(receive, count, type).bytes() : pending.detour(rooted ? 0 : in.size());
    // MPI_IN_PLACE puts a scattered result at the start of the input, which peers still need.
    if (scatters && s.rank != 0 && out.data() == in.data()) out = pending.detour(out.size());
    const bool fits = !meet(in, out) || out.data() == in.data();
    pending.queue<Tag>({in, out, checked_count(count), root, r->element_bytes(), r->fold}, fits, begin_reduction<Tag>);
  });
}

}  // namespace

Outcome ibarrier(MPI_Comm comm, MPI_Request* request) {
  return start(
      comm, Collective::barrier, request, [](const Session&) { return Reason::none; },
      [](Session&, Pending& pending) {
        pending.queue<kohort::Barrier>({}, true,
                                       [](Session& on, PackedCall&) { return kohort::barrier(on.comm.async()); });
      });
}

Outcome ibcast(void* buffer, MPI_Count count, MPI_Datatype type, int root, MPI_Comm comm, MPI_Request* request) {
  const auto objection = [&](const Session& s) { return objection_to_rooted(s, count, type); };
  return start(comm, Collective::broadcast, request, objection, [&](Session& s, Pending& pending) {
    Bytes data =
        is_root(s, root) ? pending.input(buffer, count, type).read() : pending.output(buffer, count, type).bytes();
    pending.queue<kohort::Broadcast>({data, data, data.size(), root}, true, [](Session& on, PackedCall& c) {
      return kohort::broadcast(on.comm.async(), c.out, c.root);
    });
  });
}

Outcome igather(const void* send, MPI_Count send_count, MPI_Datatype send_type, void* receive, MPI_Count count,
                MPI_Datatype type, int root, MPI_Comm comm, MPI_Request* request) {
  const auto objection = [&](const Session& s) {
    return is_root(s, root) ? objection_to_rooted(s, count, type) : objection_to_rooted(s, send_count, send_type);
  };
  return start(comm, Collective::gather, request, objection, [&](Session& s, Pending& pending) {
    require(s.rank == root || send != MPI_IN_PLACE);
    Side none;
    Side& all = s.rank == root ? pending.output(receive, count, type, s.size) : none;
    Bytes mine = own_block(s, pending, send, send_count, send_type, all), out = all.bytes();
    pending.queue<kohort::Gather>(
        {mine, out, mine.size(), root}, s.rank != root || out.size() == mine.size() * s.size,
        [](Session& on, PackedCall& c) { return kohort::gather(on.comm.async(), c.in, c.out, c.root); });
  });
}

Outcome iscatter(const void* send, MPI_Count send_count, MPI_Datatype send_type, void* receive, MPI_Count count,
                 MPI_Datatype type, int root, MPI_Comm comm, MPI_Request* request) {
  const auto objection = [&](const Session& s) {
    return is_root(s, root) ? objection_to_rooted(s, send_count, send_type) : objection_to_rooted(s, count, type);
  };
  return start(comm, Collective::scatter, request, objection, [&](Session& s, Pending& pending) {
    Side none;
    Side& all = s.rank == root ? pending.input(send, send_count, send_type, s.size) : none;
    const bool in_place = s.rank == root && receive == MPI_IN_PLACE;
    Bytes mine = in_place ? Bytes() : pending.output(receive, count, type).bytes(), in = all.read(mine);
    if (in_place) mine = all.block(root);
    pending.queue<kohort::Scatter>(
        {in, mine, mine.size(), root}, s.rank != root || in.size() == mine.size() * s.size,
        [](Session& on, PackedCall& c) { return kohort::scatter(on.comm.async(), c.in, c.out, c.root); });
  });
}

Outcome iallgather(const void* send, MPI_Count send_count, MPI_Datatype send_type, void* receive, MPI_Count count,
                   MPI_Datatype type, MPI_Comm comm, MPI_Request* request) {
  const auto objection = [&](const Session& s) { return objection_to_blocks(s, count, type); };
  return start(comm, Collective::all_gather, request, objection, [&](Session& s, Pending& pending) {
    Side& all = pending.output(receive, count, type, s.size);
    Bytes mine = own_block(s, pending, send, send_count, send_type, all), out = all.bytes();
    pending.queue<kohort::AllGather>(
        {mine, out, mine.size()}, out.size() == mine.size() * s.size,
        [](Session& on, PackedCall& c) { return kohort::all_gather(on.comm.async(), c.in, c.out); });
  });
}

Outcome ialltoall(const void* send, MPI_Count send_count, MPI_Datatype send_type, void* receive, MPI_Count count,
                  MPI_Datatype type, MPI_Comm comm, MPI_Request* request) {
  const auto objection = [&](const Session& s) { return objection_to_blocks(s, count, type); };
  return start(comm, Collective::all_to_all, request, objection, [&](Session& s, Pending& pending) {
    Side& all = pending.output(receive, count, type, s.size);
    Bytes out = all.bytes();
    Bytes in = send == MPI_IN_PLACE ? all.read() : pending.input(send, send_count, send_type, s.size).read(out);
    pending.queue<kohort::AllToAll>(
        {in, out, out.size() / s.size}, in.size() == out.size(),
        [](Session& on, PackedCall& c) { return kohort::all_to_all(on.comm.async(), c.in, c.out); });
  });
}

Outcome ireduce(const void* send, void* receive, MPI_Count count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm,
                MPI_Request* request) {
  return start_reduction<kohort::Reduce>(send, receive, count, type, op, root, comm, request);
}

Outcome iallreduce(const void* send, void* receive, MPI_Count count, MPI_Datatype type, MPI_Op op, MPI_Comm comm,
                   MPI_Request* request) {
  return start_reduction<kohort::AllReduce>(send, receive, count, type, op, 0, comm, request);
}

Outcome iscan(const void* send, void* receive, MPI_Count count, MPI_Datatype type, MPI_Op op, MPI_Comm comm,
              MPI_Request* request) {
  return start_reduction<kohort::InclusiveScan>(send, receive, count, type, op, 0, comm, request);
}

Outcome iexscan(const void* send, void* receive, MPI_Count count, MPI_Datatype type, MPI_Op op, MPI_Comm comm,
                MPI_Request* request) {
  return start_reduction<kohort::ExclusiveScan>(send, receive, count, type, op, 0, comm, request);
}

Outcome ireduce_scatter_block(const void* send, void* receive, MPI_Count count, MPI_Datatype type, MPI_Op op,
                              MPI_Comm comm, MPI_Request* request) {
  return start_reduction<kohort::ReduceScatter>(send, receive, count, type, op, 0, comm, request);
}

}  // namespace preload
