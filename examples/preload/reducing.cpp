// The reductions. They are served or forwarded by datatype and operator, which MPI requires to match on all ranks.

#include "session.hpp"

namespace {

using kohort::Collective;
using preload::checked_count;
using preload::Comm;

struct Reduction {
  Collective collective;
  const void* send;
  void* receive;
  int count;
  int root = 0;
  const int* counts = nullptr;
};

/// MPI_IN_PLACE puts a rank's share at the start of the buffer, and Kohort at its own place.
template <class T, class Op>
void scatter_sums(Comm& c, const Reduction& r, const T* in, T* out) {
  std::size_t first = 0;
  std::size_t total = 0;
  for (int rank = 0; rank < c.size(); ++rank) {
    if (rank == c.rank()) first = total;
    total += checked_count(r.counts != nullptr ? r.counts[rank] : r.count);
  }
  const std::span mine(in == out ? out + first : out, r.counts != nullptr ? r.counts[c.rank()] : r.count);
  if (r.counts != nullptr) kohort::reduce_scatter_v(c, std::span(in, total), mine, std::span(r.counts, c.size()), Op{});
  else kohort::reduce_scatter(c, std::span(in, total), mine, Op{});
  if (mine.data() != out) std::copy(mine.begin(), mine.end(), out);
}

template <class T, class Op>
void serve(Comm& c, const Reduction& r) {
  const std::size_t count = checked_count(r.count);
  const std::span in(static_cast<const T*>(r.send == MPI_IN_PLACE ? r.receive : r.send), count);
  const std::span out(static_cast<T*>(r.receive), r.collective != Collective::reduce || c.rank() == r.root ? count : 0);
  if (r.collective == Collective::all_reduce) return kohort::all_reduce(c, in, out, Op{});
  if (r.collective == Collective::reduce) return kohort::reduce(c, in, out, Op{}, r.root);
  if (r.collective == Collective::inclusive_scan) return kohort::inclusive_scan(c, in, out, Op{});
  if (r.collective == Collective::reduce_scatter) return scatter_sums<T, Op>(c, r, in.data(), out.data());
  // MPI leaves the first rank's buffer alone.
  std::vector<T> identity(c.rank() == 0 ? count : 0);
  kohort::exclusive_scan(c, in, c.rank() == 0 ? std::span(identity) : out, Op{});
}

using Server = void (*)(Comm&, const Reduction&);

template <class T, const auto& Op>
constexpr Server server = serve<T, std::remove_cvref_t<decltype(Op)>>;

template <class T>
Server server_for(MPI_Op op) {
  if (op == MPI_MIN) return server<T, kohort::min>;
  if (op == MPI_MAX) return server<T, kohort::max>;
  if constexpr (std::floating_point<T>) {
    return op == MPI_SUM ? server<T, kohort::sum> : nullptr;
  } else {
    using Bits = std::make_unsigned_t<T>;  // sums wrap, so the sign makes no difference
    return op == MPI_SUM    ? server<Bits, kohort::sum>
           : op == MPI_BOR  ? server<Bits, kohort::bit_or>
           : op == MPI_BAND ? server<Bits, kohort::bit_and>
                            : nullptr;
  }
}

/// Null for what is left to MPI.
Server server_for(MPI_Datatype type, MPI_Op op) {
  static_assert(sizeof(int) == 4 && sizeof(long) == 8);
  if (type == MPI_DOUBLE) return server_for<double>(op);
  if (type == MPI_FLOAT) return server_for<float>(op);
  if (type == MPI_INT || type == MPI_INT32_T) return server_for<std::int32_t>(op);
  if (type == MPI_LONG || type == MPI_LONG_LONG || type == MPI_INT64_T) return server_for<std::int64_t>(op);
  if (type == MPI_UNSIGNED || type == MPI_UINT32_T) return server_for<std::uint32_t>(op);
  if (type == MPI_UNSIGNED_LONG || type == MPI_UNSIGNED_LONG_LONG || type == MPI_UINT64_T)
    return server_for<std::uint64_t>(op);
  return nullptr;
}

template <std::invocable Forward>
int reduce(const Reduction& r, MPI_Datatype type, MPI_Op op, MPI_Comm comm, const Forward& forward) {
  const Server chosen = server_for(type, op);
  return preload::interpose(comm, chosen != nullptr, forward, [&](Comm& c) { chosen(c, r); });
}

}  // namespace

KOHORT_INTERPOSE MPI_Allreduce(const void* send, void* receive, int count, MPI_Datatype type, MPI_Op op,
                               MPI_Comm comm) {
  const auto forward = [&] { return PMPI_Allreduce(send, receive, count, type, op, comm); };
  return reduce({Collective::all_reduce, send, receive, count}, type, op, comm, forward);
}

KOHORT_INTERPOSE MPI_Reduce(const void* send, void* receive, int count, MPI_Datatype type, MPI_Op op, int root,
                            MPI_Comm comm) {
  const auto forward = [&] { return PMPI_Reduce(send, receive, count, type, op, root, comm); };
  return reduce({Collective::reduce, send, receive, count, root}, type, op, comm, forward);
}

KOHORT_INTERPOSE MPI_Scan(const void* send, void* receive, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  const auto forward = [&] { return PMPI_Scan(send, receive, count, type, op, comm); };
  return reduce({Collective::inclusive_scan, send, receive, count}, type, op, comm, forward);
}

KOHORT_INTERPOSE MPI_Exscan(const void* send, void* receive, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  const auto forward = [&] { return PMPI_Exscan(send, receive, count, type, op, comm); };
  return reduce({Collective::exclusive_scan, send, receive, count}, type, op, comm, forward);
}

KOHORT_INTERPOSE MPI_Reduce_scatter_block(const void* send, void* receive, int count, MPI_Datatype type, MPI_Op op,
                                          MPI_Comm comm) {
  const auto forward = [&] { return PMPI_Reduce_scatter_block(send, receive, count, type, op, comm); };
  return reduce({Collective::reduce_scatter, send, receive, count}, type, op, comm, forward);
}

KOHORT_INTERPOSE MPI_Reduce_scatter(const void* send, void* receive, const int counts[], MPI_Datatype type, MPI_Op op,
                                    MPI_Comm comm) {
  const auto forward = [&] { return PMPI_Reduce_scatter(send, receive, counts, type, op, comm); };
  return reduce({Collective::reduce_scatter, send, receive, 0, 0, counts}, type, op, comm, forward);
}
