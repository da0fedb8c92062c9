// The calls that only move data. All are served.

#include "bytes.hpp"

using preload::Bytes;
using preload::Comm;
using preload::interpose;
using preload::Side;

namespace {

/// `call(mine)` fills `all`. With MPI_IN_PLACE this rank's block is there already.
template <std::invocable<Bytes> Call>
void collect(const Comm& c, const void* send, int count, MPI_Datatype type, Side& all, const Call& call) {
  if (send == MPI_IN_PLACE) {
    all.read();
    call(all.block(c.rank()));
  } else {
    call(Side(send, count, type).read(all.bytes()));
  }
  all.write();
}

/// `call(mine)` takes this rank's block of `all`. With MPI_IN_PLACE it stays there.
template <std::invocable<Bytes> Call>
void distribute(const Comm& c, Side& all, void* receive, int count, MPI_Datatype type, const Call& call) {
  const Side mine = receive == MPI_IN_PLACE ? Side() : Side(receive, count, type);
  all.read(mine.bytes());
  call(receive == MPI_IN_PLACE ? all.block(c.rank()) : mine.bytes());
  mine.write();
}

/// `Types` is one datatype, or one for each rank.
template <class Types>
void transpose(Comm& c, const void* send, const int* send_counts, const int* send_places, Types send_types,
               void* receive, const int* counts, const int* places, Types types) {
  Side out(receive, counts, places, types, c.size());
  Side in = send == MPI_IN_PLACE ? Side() : Side(send, send_counts, send_places, send_types, c.size());
  const Bytes input = send == MPI_IN_PLACE ? out.read() : in.read(out.bytes());
  kohort::all_to_all_v(c, input, (send == MPI_IN_PLACE ? out : in).blocks(), out.bytes(), out.blocks());
  out.write();
}

}  // namespace

KOHORT_INTERPOSE MPI_Barrier(MPI_Comm comm) {
  return interpose(comm, true, [&] { return PMPI_Barrier(comm); }, [](Comm& c) { kohort::barrier(c); });
}

KOHORT_INTERPOSE MPI_Bcast(void* buffer, int count, MPI_Datatype type, int root, MPI_Comm comm) {
  const auto forward = [&] { return PMPI_Bcast(buffer, count, type, root, comm); };
  return interpose(comm, true, forward, [&](Comm& c) {
    Side data(buffer, count, type);
    kohort::broadcast(c, c.rank() == root ? data.read() : data.bytes(), root);
    if (c.rank() != root) data.write();
  });
}

KOHORT_INTERPOSE MPI_Gather(const void* send, int send_count, MPI_Datatype send_type, void* receive, int count,
                            MPI_Datatype type, int root, MPI_Comm comm) {
  const auto forward = [&] { return PMPI_Gather(send, send_count, send_type, receive, count, type, root, comm); };
  return interpose(comm, true, forward, [&](Comm& c) {
    Side all = c.rank() == root ? Side(receive, count, type, c.size()) : Side();
    collect(c, send, send_count, send_type, all, [&](Bytes mine) { kohort::gather(c, mine, all.bytes(), root); });
  });
}

KOHORT_INTERPOSE MPI_Gatherv(const void* send, int send_count, MPI_Datatype send_type, void* receive,
                             const int counts[], const int places[], MPI_Datatype type, int root, MPI_Comm comm) {
  const auto forward = [&] {
    return PMPI_Gatherv(send, send_count, send_type, receive, counts, places, type, root, comm);
  };
  return interpose(comm, true, forward, [&](Comm& c) {
    Side all = c.rank() == root ? Side(receive, counts, places, type, c.size()) : Side();
    collect(c, send, send_count, send_type, all,
            [&](Bytes mine) { kohort::gather_v(c, mine, all.bytes(), all.blocks(), root); });
  });
}

KOHORT_INTERPOSE MPI_Allgather(const void* send, int send_count, MPI_Datatype send_type, void* receive, int count,
                               MPI_Datatype type, MPI_Comm comm) {
  const auto forward = [&] { return PMPI_Allgather(send, send_count, send_type, receive, count, type, comm); };
  return interpose(comm, true, forward, [&](Comm& c) {
    Side all(receive, count, type, c.size());
    collect(c, send, send_count, send_type, all, [&](Bytes mine) { kohort::all_gather(c, mine, all.bytes()); });
  });
}

KOHORT_INTERPOSE MPI_Allgatherv(const void* send, int send_count, MPI_Datatype send_type, void* receive,
                                const int counts[], const int places[], MPI_Datatype type, MPI_Comm comm) {
  const auto forward = [&] {
    return PMPI_Allgatherv(send, send_count, send_type, receive, counts, places, type, comm);
  };
  return interpose(comm, true, forward, [&](Comm& c) {
    Side all(receive, counts, places, type, c.size());
    collect(c, send, send_count, send_type, all,
            [&](Bytes mine) { kohort::all_gather_v(c, mine, all.bytes(), all.blocks()); });
  });
}

KOHORT_INTERPOSE MPI_Scatter(const void* send, int count, MPI_Datatype type, void* receive, int receive_count,
                             MPI_Datatype receive_type, int root, MPI_Comm comm) {
  const auto forward = [&] {
    return PMPI_Scatter(send, count, type, receive, receive_count, receive_type, root, comm);
  };
  return interpose(comm, true, forward, [&](Comm& c) {
    Side all = c.rank() == root ? Side(send, count, type, c.size()) : Side();
    distribute(c, all, receive, receive_count, receive_type,
               [&](Bytes mine) { kohort::scatter(c, all.bytes(), mine, root); });
  });
}

KOHORT_INTERPOSE MPI_Scatterv(const void* send, const int counts[], const int places[], MPI_Datatype type,
                              void* receive, int receive_count, MPI_Datatype receive_type, int root, MPI_Comm comm) {
  const auto forward = [&] {
    return PMPI_Scatterv(send, counts, places, type, receive, receive_count, receive_type, root, comm);
  };
  return interpose(comm, true, forward, [&](Comm& c) {
    Side all = c.rank() == root ? Side(send, counts, places, type, c.size()) : Side();
    distribute(c, all, receive, receive_count, receive_type,
               [&](Bytes mine) { kohort::scatter_v(c, all.bytes(), mine, all.blocks(), root); });
  });
}

KOHORT_INTERPOSE MPI_Alltoall(const void* send, int send_count, MPI_Datatype send_type, void* receive, int count,
                              MPI_Datatype type, MPI_Comm comm) {
  const auto forward = [&] { return PMPI_Alltoall(send, send_count, send_type, receive, count, type, comm); };
  return interpose(comm, true, forward, [&](Comm& c) {
    Side out(receive, count, type, c.size());
    Side in = send == MPI_IN_PLACE ? Side() : Side(send, send_count, send_type, c.size());
    kohort::all_to_all(c, send == MPI_IN_PLACE ? out.read() : in.read(out.bytes()), out.bytes());
    out.write();
  });
}

KOHORT_INTERPOSE MPI_Alltoallv(const void* send, const int send_counts[], const int send_places[],
                               MPI_Datatype send_type, void* receive, const int counts[], const int places[],
                               MPI_Datatype type, MPI_Comm comm) {
  const auto forward = [&] {
    return PMPI_Alltoallv(send, send_counts, send_places, send_type, receive, counts, places, type, comm);
  };
  return interpose(comm, true, forward, [&](Comm& c) {
    transpose(c, send, send_counts, send_places, send_type, receive, counts, places, type);
  });
}

KOHORT_INTERPOSE MPI_Alltoallw(const void* send, const int send_counts[], const int send_places[],
                               const MPI_Datatype send_types[], void* receive, const int counts[], const int places[],
                               const MPI_Datatype types[], MPI_Comm comm) {
  const auto forward = [&] {
    return PMPI_Alltoallw(send, send_counts, send_places, send_types, receive, counts, places, types, comm);
  };
  return interpose(comm, true, forward, [&](Comm& c) {
    transpose(c, send, send_counts, send_places, send_types, receive, counts, places, types);
  });
}
