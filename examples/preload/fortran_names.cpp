// Those of MPI's Fortran procedures that would bypass the C names: all of Open MPI's, and in MPICH those of mpi_f08
// that take no buffer. Every argument is an address, a handle of mpi_f08 is one integer, and its `error` may be absent.

#include <dlfcn.h>

#include <algorithm>
#include <vector>

#include "calls.hpp"
#include "world.hpp"

static_assert(std::same_as<MPI_Fint, int>, "kohort: the preload library needs Fortran's INTEGER to be C's int");

// NOLINTBEGIN(bugprone-macro-parentheses): these are names and lists
#define KOHORT_PROCEDURE(symbol, parameters, result) \
  KOHORT_EXPORT void symbol parameters {             \
    const int code = result;                         \
    if (error != nullptr) *error = code;             \
  }
#ifdef OPEN_MPI
// With no underscore, the names would hide those of libraries for multiple-precision integers.
#define KOHORT_FORTRAN(name, parameters, result)       \
  KOHORT_PROCEDURE(mpi_##name##_, parameters, result)  \
  KOHORT_PROCEDURE(mpi_##name##__, parameters, result) \
  KOHORT_PROCEDURE(mpi_##name##_f08_, parameters, result)
#else
#define KOHORT_FORTRAN(name, parameters, result) KOHORT_PROCEDURE(mpi_##name##_f08_, parameters, result)
#endif
// NOLINTEND(bugprone-macro-parentheses)

namespace {

/// The binding's own procedure may have more to set up than C's. It is out of reach if its library was loaded locally.
template <std::invocable InC, class... Arguments>
int start(const char* symbol, const InC& in_c, Arguments... arguments) {
  const auto own = reinterpret_cast<void (*)(Arguments..., MPI_Fint*)>(dlsym(RTLD_NEXT, symbol));
  if (own == nullptr) return in_c();
  MPI_Fint code = MPI_SUCCESS;
  own(arguments..., &code);
  if (code == MPI_SUCCESS) preload::open_world();
  return code;
}

int release(int (*end)(MPI_Comm*), MPI_Fint* handle) {
  MPI_Comm comm = MPI_Comm_f2c(*handle);
  const int code = end(&comm);
  if (code == MPI_SUCCESS) *handle = MPI_Comm_c2f(comm);
  return code;
}

/// `begin(&request)` is a non-blocking call of C's.
template <std::invocable<MPI_Request*> Begin>
int with_request(MPI_Fint* handle, const Begin& begin) {
  MPI_Request request = MPI_REQUEST_NULL;
  const int code = begin(&request);
  if (code == MPI_SUCCESS) *handle = MPI_Request_c2f(request);
  return code;
}

int start_plainly(const char* symbol) {
  return start(symbol, [] { return MPI_Init(nullptr, nullptr); });
}
int start_threads(const char* symbol, MPI_Fint* required, MPI_Fint* provided) {
  return start(symbol, [&] { return MPI_Init_thread(nullptr, nullptr, *required, provided); }, required, provided);
}

}  // namespace

KOHORT_FORTRAN(init, (MPI_Fint * error), start_plainly(__func__))
KOHORT_FORTRAN(init_thread, (MPI_Fint * required, MPI_Fint* provided, MPI_Fint* error),
               start_threads(__func__, required, provided))
KOHORT_FORTRAN(finalize, (MPI_Fint * error), MPI_Finalize())
KOHORT_FORTRAN(comm_free, (MPI_Fint * comm, MPI_Fint* error), release(MPI_Comm_free, comm))
KOHORT_FORTRAN(comm_disconnect, (MPI_Fint * comm, MPI_Fint* error), release(MPI_Comm_disconnect, comm))
KOHORT_FORTRAN(barrier, (const MPI_Fint* comm, MPI_Fint* error), MPI_Barrier(MPI_Comm_f2c(*comm)))
KOHORT_FORTRAN(ibarrier, (const MPI_Fint* comm, MPI_Fint* handle, MPI_Fint* error),
               with_request(handle, [&](MPI_Request* request) { return MPI_Ibarrier(MPI_Comm_f2c(*comm), request); }))

#ifdef OPEN_MPI

// Fortran's MPI_IN_PLACE and MPI_BOTTOM are common blocks, whose names follow the compiler that built Open MPI.
extern "C" {
extern int mpi_fortran_in_place_ __attribute__((weak, visibility("default")));
extern int mpi_fortran_in_place__ __attribute__((weak, visibility("default")));
extern int mpi_fortran_bottom_ __attribute__((weak, visibility("default")));
extern int mpi_fortran_bottom__ __attribute__((weak, visibility("default")));
}

namespace {

/// A Fortran argument, which becomes whatever the C function takes in its place.
struct Argument {
  void* address;

  // NOLINTBEGIN(google-explicit-constructor)
  operator int() const { return *static_cast<const MPI_Fint*>(address); }
  operator const int*() const { return static_cast<const MPI_Fint*>(address); }
  operator MPI_Datatype() const { return MPI_Type_f2c(*this); }
  operator MPI_Op() const { return MPI_Op_f2c(*this); }
  operator MPI_Comm() const { return MPI_Comm_f2c(*this); }
  operator MPI_Request*() const { return static_cast<MPI_Request*>(address); }  ///< It is C's already.
  operator const void*() const { return operator void*(); }
  operator void*() const {
    if (address == nullptr) return nullptr;
    if (address == &mpi_fortran_in_place_ || address == &mpi_fortran_in_place__) return MPI_IN_PLACE;
    return address == &mpi_fortran_bottom_ || address == &mpi_fortran_bottom__ ? MPI_BOTTOM : address;
  }
  // NOLINTEND(google-explicit-constructor)
};

template <class... Parameters, std::same_as<void>... Pointees>
int call_c(int (*function)(Parameters...), Pointees*... addresses) {
  return function(Argument{addresses}.operator Parameters()...);
}

int alltoallw_of_handles(const void* send, const int* send_counts, const int* send_places, const int* send_handles,
                         void* receive, const int* counts, const int* places, const int* handles, MPI_Comm comm) {
  int inter = 0, peers = 0;
  if (comm != MPI_COMM_NULL) {
    PMPI_Comm_test_inter(comm, &inter);
    (inter != 0 ? PMPI_Comm_remote_size : PMPI_Comm_size)(comm, &peers);
  }
  std::vector<MPI_Datatype> send_types(peers), types(peers);
  if (send != MPI_IN_PLACE) std::transform(send_handles, send_handles + peers, send_types.begin(), PMPI_Type_f2c);
  std::transform(handles, handles + peers, types.begin(), PMPI_Type_f2c);
  return MPI_Alltoallw(send, send_counts, send_places, send_types.data(), receive, counts, places, types.data(), comm);
}

}  // namespace

#define KOHORT_PARAMETERS_5 void *a, void *b, void *c, void *d, void *e
#define KOHORT_PARAMETERS_6 KOHORT_PARAMETERS_5, void* f
#define KOHORT_PARAMETERS_7 KOHORT_PARAMETERS_6, void* g
#define KOHORT_PARAMETERS_8 KOHORT_PARAMETERS_7, void* h
#define KOHORT_PARAMETERS_9 KOHORT_PARAMETERS_8, void* i
#define KOHORT_ARGUMENTS_5 a, b, c, d, e
#define KOHORT_ARGUMENTS_6 KOHORT_ARGUMENTS_5, f
#define KOHORT_ARGUMENTS_7 KOHORT_ARGUMENTS_6, g
#define KOHORT_ARGUMENTS_8 KOHORT_ARGUMENTS_7, h
#define KOHORT_ARGUMENTS_9 KOHORT_ARGUMENTS_8, i
#define KOHORT_FORTRAN_CALL(name, function, arity) \
  KOHORT_FORTRAN(name, (KOHORT_PARAMETERS_##arity, MPI_Fint * error), call_c(function, KOHORT_ARGUMENTS_##arity))
#define KOHORT_FORTRAN_CALLS(name, Name, arity)                                  \
  KOHORT_FORTRAN_CALL(name, MPI_##Name, arity)                                   \
  KOHORT_FORTRAN(                                                                \
      i##name, (KOHORT_PARAMETERS_##arity, MPI_Fint * handle, MPI_Fint * error), \
      with_request(handle, [&](void* request) { return call_c(MPI_I##name, KOHORT_ARGUMENTS_##arity, request); }))

KOHORT_FORTRAN_CALLS(bcast, Bcast, 5)
KOHORT_FORTRAN_CALLS(gather, Gather, 8)
KOHORT_FORTRAN_CALL(gatherv, MPI_Gatherv, 9)
KOHORT_FORTRAN_CALLS(scatter, Scatter, 8)
KOHORT_FORTRAN_CALL(scatterv, MPI_Scatterv, 9)
KOHORT_FORTRAN_CALLS(allgather, Allgather, 7)
KOHORT_FORTRAN_CALL(allgatherv, MPI_Allgatherv, 8)
KOHORT_FORTRAN_CALLS(alltoall, Alltoall, 7)
KOHORT_FORTRAN_CALL(alltoallv, MPI_Alltoallv, 9)
KOHORT_FORTRAN_CALL(alltoallw, alltoallw_of_handles, 9)
KOHORT_FORTRAN_CALLS(reduce, Reduce, 7)
KOHORT_FORTRAN_CALLS(allreduce, Allreduce, 6)
KOHORT_FORTRAN_CALLS(scan, Scan, 6)
KOHORT_FORTRAN_CALLS(exscan, Exscan, 6)
KOHORT_FORTRAN_CALLS(reduce_scatter_block, Reduce_scatter_block, 6)
KOHORT_FORTRAN_CALL(reduce_scatter, MPI_Reduce_scatter, 6)

#endif
