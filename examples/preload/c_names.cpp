// MPI's C binding, with the large-count forms of MPI 4.

#include "calls.hpp"
#include "world.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses): these are names and lists
#define KOHORT_SERVE(Symbol, name, parameters, arguments)                                   \
  KOHORT_EXPORT int Symbol parameters {                                                     \
    const preload::Outcome outcome = preload::name arguments;                               \
    if (preload::keeps_summary) preload::count_call(#Symbol, outcome.forwarded);            \
    return outcome.forwarded == preload::Reason::none ? outcome.code : P##Symbol arguments; \
  }

#define KOHORT_FORWARD(Symbol, reason, parameters, arguments)                          \
  KOHORT_EXPORT int Symbol parameters {                                                \
    if (preload::keeps_summary) preload::count_call(#Symbol, preload::Reason::reason); \
    return P##Symbol arguments;                                                        \
  }

#if MPI_VERSION >= 4
#define KOHORT_PERSISTENT(Symbol, parameters, arguments)                                               \
  KOHORT_FORWARD(Symbol, persistent, (KOHORT_UNWRAP parameters, MPI_Info info, MPI_Request * request), \
                 (KOHORT_UNWRAP arguments, info, request))
#else
#define KOHORT_PERSISTENT(Symbol, parameters, arguments)
#endif

// `START` is KOHORT_SERVE or KOHORT_FORWARD, and `how` its second argument.
#define KOHORT_FORMS(suffix, START, how, Name, name, parameters, arguments)          \
  KOHORT_SERVE(MPI_##Name##suffix, name, parameters, arguments)                      \
  START(MPI_I##name##suffix, how, (KOHORT_UNWRAP parameters, MPI_Request * request), \
        (KOHORT_UNWRAP arguments, request))                                          \
  KOHORT_PERSISTENT(MPI_##Name##_init##suffix, parameters, arguments)
#define KOHORT_EVEN(Name, name, ...) KOHORT_FORMS(, KOHORT_SERVE, i##name, Name, name, __VA_ARGS__)
#define KOHORT_UNEVEN(...) KOHORT_FORMS(, KOHORT_FORWARD, uneven_request, __VA_ARGS__)
#define KOHORT_LARGE_EVEN(Name, name, ...) KOHORT_FORMS(_c, KOHORT_SERVE, i##name, Name, name, __VA_ARGS__)
#define KOHORT_LARGE_UNEVEN(...) KOHORT_FORMS(_c, KOHORT_FORWARD, uneven_request, __VA_ARGS__)
// NOLINTEND(bugprone-macro-parentheses)

KOHORT_EVEN(Barrier, barrier, (MPI_Comm comm), (comm))
KOHORT_EVEN_CALLS(KOHORT_EVEN, int)
KOHORT_UNEVEN_CALLS(KOHORT_UNEVEN, int, const int*, const int*)
#if MPI_VERSION >= 4
KOHORT_EVEN_CALLS(KOHORT_LARGE_EVEN, MPI_Count)
KOHORT_UNEVEN_CALLS(KOHORT_LARGE_UNEVEN, MPI_Count, const MPI_Count*, const MPI_Aint*)
#endif

KOHORT_EXPORT int MPI_Init(int* argc, char*** argv) {
  const int result = PMPI_Init(argc, argv);
  if (result == MPI_SUCCESS) preload::open_world();
  return result;
}

KOHORT_EXPORT int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  const int result = PMPI_Init_thread(argc, argv, required, provided);
  if (result == MPI_SUCCESS) preload::open_world();
  return result;
}

KOHORT_EXPORT int MPI_Comm_free(MPI_Comm* comm) { return preload::free_with(PMPI_Comm_free, comm); }
KOHORT_EXPORT int MPI_Comm_disconnect(MPI_Comm* comm) { return preload::free_with(PMPI_Comm_disconnect, comm); }

KOHORT_EXPORT int MPI_Finalize() {
  int started = 0, ended = 0, rank = 0;
  PMPI_Initialized(&started);
  PMPI_Finalized(&ended);
  if (started != 0 && ended == 0) PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  // Callbacks on MPI_COMM_SELF may still make collective calls, so nothing is freed here.
  const int result = PMPI_Finalize();
  preload::forget_handles();
  if (preload::keeps_summary) preload::print_summary(rank);
  return result;
}
