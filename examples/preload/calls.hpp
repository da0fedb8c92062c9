#pragma once

// libkohort_mpi.so defines MPI's collectives, so that LD_PRELOAD puts Kohort under an unmodified program. Each
// binding comes to these functions, which take MPI's arguments. Whether a call is served depends only on what MPI
// requires to be the same on all ranks, and on what they agreed when the communicator connected.

#include <mpi.h>

#include <concepts>
#include <cstdint>

#include "summary.hpp"

#define KOHORT_EXPORT extern "C" __attribute__((visibility("default")))

namespace preload {

struct Outcome {
  Reason forwarded = Reason::none;  ///< If there is one, nothing has been done.
  int code = MPI_SUCCESS;
};

/// A count or a displacement for each rank, in the integers of an ordinary call or of a large-count one.
class PerRank {
 public:
  template <std::signed_integral T>
  PerRank(const T* values)  // NOLINT(google-explicit-constructor)
      : values_(values), wide_(sizeof(T) != sizeof(int)) {
    static_assert(sizeof(T) == sizeof(int) || sizeof(T) == sizeof(std::int64_t));
  }

  explicit operator bool() const { return values_ != nullptr; }
  std::int64_t operator[](int rank) const {
    if (!wide_) return static_cast<const int*>(values_)[rank];
    std::int64_t value = 0;  // MPI_Count and MPI_Aint need not be that very type
    __builtin_memcpy(&value, static_cast<const char*>(values_) + rank * sizeof value, sizeof value);
    return value;
  }

 private:
  const void* values_;
  bool wide_;
};

// CALL(Name, name, (parameters), (arguments)) for each collective with one count, and each with one for each rank.
// NOLINTBEGIN(bugprone-macro-parentheses): these are types
// clang-format off
#define KOHORT_EVEN_CALLS(CALL, Count)                                                                                 \
  CALL(Bcast, bcast, (void* buffer, Count count, MPI_Datatype type, int root, MPI_Comm comm),                          \
       (buffer, count, type, root, comm))                                                                              \
  CALL(Gather, gather,                                                                                                 \
       (const void* send, Count send_count, MPI_Datatype send_type, void* receive, Count count, MPI_Datatype type,     \
        int root, MPI_Comm comm),                                                                                      \
       (send, send_count, send_type, receive, count, type, root, comm))                                                \
  CALL(Scatter, scatter,                                                                                               \
       (const void* send, Count send_count, MPI_Datatype send_type, void* receive, Count count, MPI_Datatype type,     \
        int root, MPI_Comm comm),                                                                                      \
       (send, send_count, send_type, receive, count, type, root, comm))                                                \
  CALL(Allgather, allgather,                                                                                           \
       (const void* send, Count send_count, MPI_Datatype send_type, void* receive, Count count, MPI_Datatype type,     \
        MPI_Comm comm),                                                                                                \
       (send, send_count, send_type, receive, count, type, comm))                                                      \
  CALL(Alltoall, alltoall,                                                                                             \
       (const void* send, Count send_count, MPI_Datatype send_type, void* receive, Count count, MPI_Datatype type,     \
        MPI_Comm comm),                                                                                                \
       (send, send_count, send_type, receive, count, type, comm))                                                      \
  CALL(Reduce, reduce,                                                                                                 \
       (const void* send, void* receive, Count count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm),          \
       (send, receive, count, type, op, root, comm))                                                                   \
  CALL(Allreduce, allreduce,                                                                                           \
       (const void* send, void* receive, Count count, MPI_Datatype type, MPI_Op op, MPI_Comm comm),                    \
       (send, receive, count, type, op, comm))                                                                         \
  CALL(Scan, scan, (const void* send, void* receive, Count count, MPI_Datatype type, MPI_Op op, MPI_Comm comm),        \
       (send, receive, count, type, op, comm))                                                                         \
  CALL(Exscan, exscan, (const void* send, void* receive, Count count, MPI_Datatype type, MPI_Op op, MPI_Comm comm),    \
       (send, receive, count, type, op, comm))                                                                         \
  CALL(Reduce_scatter_block, reduce_scatter_block,                                                                     \
       (const void* send, void* receive, Count count, MPI_Datatype type, MPI_Op op, MPI_Comm comm),                    \
       (send, receive, count, type, op, comm))
#define KOHORT_UNEVEN_CALLS(CALL, Count, Counts, Places)                                                               \
  CALL(Gatherv, gatherv,                                                                                               \
       (const void* send, Count send_count, MPI_Datatype send_type, void* receive, Counts counts, Places places,       \
        MPI_Datatype type, int root, MPI_Comm comm),                                                                   \
       (send, send_count, send_type, receive, counts, places, type, root, comm))                                       \
  CALL(Scatterv, scatterv,                                                                                             \
       (const void* send, Counts send_counts, Places send_places, MPI_Datatype send_type, void* receive, Count count,  \
        MPI_Datatype type, int root, MPI_Comm comm),                                                                   \
       (send, send_counts, send_places, send_type, receive, count, type, root, comm))                                  \
  CALL(Allgatherv, allgatherv,                                                                                         \
       (const void* send, Count send_count, MPI_Datatype send_type, void* receive, Counts counts, Places places,       \
        MPI_Datatype type, MPI_Comm comm),                                                                             \
       (send, send_count, send_type, receive, counts, places, type, comm))                                             \
  CALL(Alltoallv, alltoallv,                                                                                           \
       (const void* send, Counts send_counts, Places send_places, MPI_Datatype send_type, void* receive,               \
        Counts counts, Places places, MPI_Datatype type, MPI_Comm comm),                                               \
       (send, send_counts, send_places, send_type, receive, counts, places, type, comm))                               \
  CALL(Alltoallw, alltoallw,                                                                                           \
       (const void* send, Counts send_counts, Places send_places, const MPI_Datatype* send_types, void* receive,       \
        Counts counts, Places places, const MPI_Datatype* types, MPI_Comm comm),                                       \
       (send, send_counts, send_places, send_types, receive, counts, places, types, comm))                             \
  CALL(Reduce_scatter, reduce_scatter,                                                                                 \
       (const void* send, void* receive, Counts counts, MPI_Datatype type, MPI_Op op, MPI_Comm comm),                  \
       (send, receive, counts, type, op, comm))
// clang-format on

#define KOHORT_UNWRAP(...) __VA_ARGS__
#define KOHORT_DECLARE_CALL(Name, name, parameters, arguments) Outcome name parameters;
#define KOHORT_DECLARE_START(Name, name, parameters, arguments) \
  Outcome i##name(KOHORT_UNWRAP parameters, MPI_Request* request);
// NOLINTEND(bugprone-macro-parentheses)
KOHORT_EVEN_CALLS(KOHORT_DECLARE_CALL, MPI_Count)
KOHORT_EVEN_CALLS(KOHORT_DECLARE_START, MPI_Count)
KOHORT_UNEVEN_CALLS(KOHORT_DECLARE_CALL, MPI_Count, PerRank, PerRank)
Outcome barrier(MPI_Comm comm);
Outcome ibarrier(MPI_Comm comm, MPI_Request* request);

/// Frees a communicator with `end`.
int free_with(int (*end)(MPI_Comm*), MPI_Comm* comm);
/// After MPI_Finalize, no handle stands for a communicator.
void forget_handles();

}  // namespace preload
