// The calls that only move data, as bytes.

#include <kohort/collective/all_gather.hpp>
#include <kohort/collective/all_to_all.hpp>
#include <kohort/collective/barrier.hpp>
#include <kohort/collective/broadcast.hpp>
#include <kohort/collective/gather.hpp>
#include <kohort/collective/scatter.hpp>

#include "long_blocks.hpp"

namespace preload {
namespace {

using kohort::Collective;

// Each of Kohort's calls is compiled once, here.
[[gnu::noinline]] void broadcast_bytes(Session& s, Bytes data, int root) { kohort::broadcast(s.comm, data, root); }
[[gnu::noinline]] void gather_bytes(Session& s, Bytes mine, Bytes all, int root) {
  kohort::gather(s.comm, mine, all, root);
}
[[gnu::noinline]] void scatter_bytes(Session& s, Bytes all, Bytes mine, int root) {
  kohort::scatter(s.comm, all, mine, root);
}
using Blocks = decltype(Side().blocks());
[[gnu::noinline]] void gather_blocks(Session& s, Bytes mine, Bytes all, const Blocks& blocks, int root) {
  kohort::gather_v(s.comm, mine, all, blocks, root);
}

Bytes bytes_of(std::size_t& length) { return std::as_writable_bytes(std::span(&length, 1)); }
Bytes bytes_of(std::vector<std::size_t>& lengths) { return std::as_writable_bytes(std::span(lengths)); }

/// `call(bytes)` receives `sent` bytes. If `room` has another length they are dropped, so that the call still ends.
template <std::invocable<Bytes> Call>
void receive_into(Bytes room, std::size_t sent, const Call& call) {
  if (sent == room.size()) return call(room);
  call(Scratch<>(sent).span());
  throw WrongLength(room.size(), sent);
}

/// A gather in which the root learns first what each rank sends.
void gather_announced(Session& s, Bytes mine, const Side& all, int root) {
  std::size_t length = mine.size();
  gather_bytes(s, bytes_of(length), bytes_of(s.lengths), root);
  const std::span<std::size_t> lengths(s.lengths), starts(s.starts);
  const Blocks blocks = kohort::displaced(lengths, starts);
  int wrong = -1;
  for (int r = 0; s.rank == root && r < s.size; ++r) {
    s.starts[r] = all.block(r).data() - all.bytes().data();
    if (s.lengths[r] != all.block(r).size()) wrong = r;
  }
  if (wrong < 0) return gather_blocks(s, mine, all.bytes(), blocks, root);
  std::exclusive_scan(s.lengths.begin(), s.lengths.end(), s.starts.begin(), std::size_t{0});
  gather_blocks(s, mine, Scratch<>(s.starts.back() + s.lengths.back()).span(), blocks, root);
  throw WrongLength(all.block(wrong).size(), s.lengths[wrong]);
}

/// `call(mine)` fills `all`. With MPI_IN_PLACE this rank's block is there already.
template <std::invocable<Bytes> Call>
void collect(const Session& s, const void* send, MPI_Count count, MPI_Datatype type, Side& all, const Call& call) {
  const bool in_place = send == MPI_IN_PLACE;
  Side mine = in_place ? Side() : Side(send, count, type);
  if (in_place) all.read();
  call(in_place ? all.block(s.rank) : mine.read(all.bytes()));
  all.write();
}

/// `call(mine)` takes this rank's block of `all`. With MPI_IN_PLACE it stays there.
template <std::invocable<Bytes> Call>
void distribute(Session& s, Side& all, void* receive, MPI_Count count, MPI_Datatype type, int root, const Call& call) {
  const bool in_place = receive == MPI_IN_PLACE && s.rank == root;
  const Side mine = in_place ? Side() : Side(receive, count, type);
  all.read(mine.bytes());
  const Bytes room = in_place ? all.block(s.rank) : mine.bytes();
  std::size_t sent = s.rank == root ? all.block(root).size() : room.size();
  if (s.announces_lengths) {
    for (int r = 0; s.rank == root && r < s.size; ++r) s.lengths[r] = all.block(r).size();
    scatter_bytes(s, bytes_of(s.lengths), bytes_of(sent), root);
  }
  receive_into(room, sent, call);
  mine.write();
}

/// A scatter whose long blocks, the root's own too, go past Kohort. `all` has counts.
void scatter_blocks(Session& s, Side& all, Bytes mine, int root) {
  LongBlocks long_blocks(s);
  const bool mine_is_long = mine.size() >= s.long_block;
  const Bytes own = s.rank == root && mine_is_long ? all.block(root) : Bytes();
  if (s.rank != root) long_blocks.take(mine, root, false);
  for (int r = 0; s.rank == root && r < s.size; ++r)
    if (r == root ? mine_is_long : long_blocks.take(all.block(r), r, true)) all.omit(r);
  kohort::scatter_v(s.comm, all.bytes(), mine_is_long ? Bytes() : mine, all.blocks(), root);
  long_blocks.exchange(own, mine);
}

/// The same for even blocks, all of which are long. Kohort's call only checks that the ranks agree.
void scatter_long_blocks(Session& s, const Side& all, Bytes mine, int root) {
  LongBlocks long_blocks(s);
  if (s.rank != root) long_blocks.take(mine, root, false);
  for (int r = 0; s.rank == root && r < s.size; ++r)
    if (r != root) long_blocks.take(all.block(r), r, true);
  scatter_bytes(s, {}, {}, root);
  long_blocks.exchange(s.rank == root ? all.block(root) : Bytes(), mine);
}

/// `in` is null for MPI_IN_PLACE.
void transpose(Session& s, Side* in, Side& out) {
  const Bytes input = in == nullptr ? out.read() : in->read(out.bytes());
  LongBlocks long_blocks(s);
  for (int turn = 1; in != nullptr && turn < s.size; ++turn) {
    if (const int from = (s.rank + s.size - turn) % s.size; long_blocks.take(out.block(from), from, false))
      out.omit(from);
    if (const int to = (s.rank + turn) % s.size; long_blocks.take(in->block(to), to, true)) in->omit(to);
  }
  Bytes own, place = out.block(s.rank);
  if (in != nullptr && place.size() >= s.long_block && place.size() == in->block(s.rank).size()) {
    own = in->block(s.rank);
    in->omit(s.rank), out.omit(s.rank);
  }
  kohort::all_to_all_v(s.comm, input, (in == nullptr ? out : *in).blocks(), out.bytes(), out.blocks());
  long_blocks.exchange(own, place);
  out.write();
}

/// `Types` is one datatype, or one for each rank.
template <detail::OneOf<MPI_Datatype, const MPI_Datatype*> Types>
Outcome transpose(const void* send, PerRank send_counts, PerRank send_places, Types send_types, void* receive,
                  PerRank counts, PerRank places, Types types, MPI_Comm comm) {
  return interpose(comm, Collective::all_to_all_v, [&](Session& s) {
    Side out(receive, counts, places, types, s.size);
    Side in = send == MPI_IN_PLACE ? Side() : Side(send, send_counts, send_places, send_types, s.size);
    transpose(s, send == MPI_IN_PLACE ? nullptr : &in, out);
  });
}

/// Whether a rooted call's block is long. Where lengths are announced, ranks may turn out to disagree on that.
bool is_for_mpi(const Session& s, MPI_Count count, MPI_Datatype type) {
  return !s.announces_lengths && is_long(s, count, type);
}

}  // namespace

Outcome barrier(MPI_Comm comm) {
  return interpose(comm, Collective::barrier, [](Session& s) { kohort::barrier(s.comm); });
}

Outcome bcast(void* buffer, MPI_Count count, MPI_Datatype type, int root, MPI_Comm comm) {
  return interpose(comm, Collective::broadcast, [&](Session& s) {
    const bool sends = is_root(s, root);
    // With more receivers, they share Kohort's first copy.
    if (s.size == 2 && is_for_mpi(s, count, type)) return Reason::long_blocks;
    Side data(buffer, count, type);
    std::size_t sent = data.bytes().size();
    if (s.announces_lengths) broadcast_bytes(s, bytes_of(sent), root);
    receive_into(sends ? data.read() : data.bytes(), sent, [&](Bytes bytes) { broadcast_bytes(s, bytes, root); });
    if (!sends) data.write();
    return Reason::none;
  });
}

Outcome gather(const void* send, MPI_Count send_count, MPI_Datatype send_type, void* receive, MPI_Count count,
               MPI_Datatype type, int root, MPI_Comm comm) {
  return interpose(comm, Collective::gather, [&](Session& s) {
    require(is_root(s, root) || send != MPI_IN_PLACE);
    if (s.rank == root ? is_for_mpi(s, count, type) : is_for_mpi(s, send_count, send_type)) return Reason::long_blocks;
    Side all = s.rank == root ? Side(receive, count, type, s.size) : Side();
    collect(s, send, send_count, send_type, all, [&](Bytes mine) {
      if (s.announces_lengths) return gather_announced(s, mine, all, root);
      // The root's own block shows what the others send.
      receive_into(all.bytes(), s.rank == root ? mine.size() * s.size : 0,
                   [&](Bytes room) { gather_bytes(s, mine, room, root); });
    });
    return Reason::none;
  });
}

Outcome gatherv(const void* send, MPI_Count send_count, MPI_Datatype send_type, void* receive, PerRank counts,
                PerRank places, MPI_Datatype type, int root, MPI_Comm comm) {
  return interpose(comm, Collective::gather_v, [&](Session& s) {
    require(is_root(s, root) || send != MPI_IN_PLACE);
    Side all = s.rank == root ? Side(receive, counts, places, type, s.size) : Side();
    collect(s, send, send_count, send_type, all, [&](Bytes mine) {
      if (s.announces_lengths) gather_announced(s, mine, all, root);
      else gather_blocks(s, mine, all.bytes(), all.blocks(), root);
    });
  });
}

Outcome scatter(const void* send, MPI_Count send_count, MPI_Datatype send_type, void* receive, MPI_Count count,
                MPI_Datatype type, int root, MPI_Comm comm) {
  return interpose(comm, Collective::scatter, [&](Session& s) {
    Side all = is_root(s, root) ? Side(send, send_count, send_type, s.size) : Side();
    distribute(s, all, receive, count, type, root, [&](Bytes mine) {
      if (mine.size() >= s.long_block) scatter_long_blocks(s, all, mine, root);
      else scatter_bytes(s, all.bytes(), mine, root);
    });
  });
}

Outcome scatterv(const void* send, PerRank send_counts, PerRank send_places, MPI_Datatype send_type, void* receive,
                 MPI_Count count, MPI_Datatype type, int root, MPI_Comm comm) {
  return interpose(comm, Collective::scatter_v, [&](Session& s) {
    Side all = is_root(s, root) ? Side(send, send_counts, send_places, send_type, s.size) : Side();
    distribute(s, all, receive, count, type, root, [&](Bytes mine) { scatter_blocks(s, all, mine, root); });
  });
}

Outcome allgather(const void* send, MPI_Count send_count, MPI_Datatype send_type, void* receive, MPI_Count count,
                  MPI_Datatype type, MPI_Comm comm) {
  return interpose(comm, Collective::all_gather, [&](Session& s) {
    if (is_long(s, count, type)) return Reason::long_blocks;
    Side all(receive, count, type, s.size);
    collect(s, send, send_count, send_type, all, [&](Bytes mine) { kohort::all_gather(s.comm, mine, all.bytes()); });
    return Reason::none;
  });
}

Outcome allgatherv(const void* send, MPI_Count send_count, MPI_Datatype send_type, void* receive, PerRank counts,
                   PerRank places, MPI_Datatype type, MPI_Comm comm) {
  return interpose(comm, Collective::all_gather_v, [&](Session& s) {
    require(static_cast<bool>(counts));
    std::size_t total = 0;
    for (int r = 0; r < s.size; ++r) total += checked_count(counts[r]);
    if (total * checked_type(type).size / s.size >= s.long_block) return Reason::long_blocks;
    Side all(receive, counts, places, type, s.size);
    collect(s, send, send_count, send_type, all,
            [&](Bytes mine) { kohort::all_gather_v(s.comm, mine, all.bytes(), all.blocks()); });
    return Reason::none;
  });
}

Outcome alltoall(const void* send, MPI_Count send_count, MPI_Datatype send_type, void* receive, MPI_Count count,
                 MPI_Datatype type, MPI_Comm comm) {
  return interpose(comm, Collective::all_to_all, [&](Session& s) {
    // In place, which all ranks then are, MPI must copy twice too.
    if (send != MPI_IN_PLACE && is_long(s, count, type)) return Reason::long_blocks;
    Side out(receive, count, type, s.size);
    Side in = send == MPI_IN_PLACE ? Side() : Side(send, send_count, send_type, s.size);
    kohort::all_to_all(s.comm, send == MPI_IN_PLACE ? out.read() : in.read(out.bytes()), out.bytes());
    out.write();
    return Reason::none;
  });
}

Outcome alltoallv(const void* send, PerRank send_counts, PerRank send_places, MPI_Datatype send_type, void* receive,
                  PerRank counts, PerRank places, MPI_Datatype type, MPI_Comm comm) {
  return transpose(send, send_counts, send_places, send_type, receive, counts, places, type, comm);
}

Outcome alltoallw(const void* send, PerRank send_counts, PerRank send_places, const MPI_Datatype* send_types,
                  void* receive, PerRank counts, PerRank places, const MPI_Datatype* types, MPI_Comm comm) {
  return transpose(send, send_counts, send_places, send_types, receive, counts, places, types, comm);
}

}  // namespace preload
