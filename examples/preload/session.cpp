// Each MPI communicator gets one of Kohort's as an attribute, and frees it when it is freed.

#include "session.hpp"

#include <atomic>

namespace preload {
namespace {

/// A malformed value is reported when a communicator connects.
const bool logs = [] {
  try {
    return kohort::detail::Variable<>("KOHORT_LOG").flag();
  } catch (const kohort::Error&) {
    return false;
  }
}();
std::atomic<std::uint64_t> served_calls;
std::atomic<std::uint64_t> forwarded_calls;

/// It moves on whenever a communicator is freed, since MPI may then reuse the handle.
std::atomic<std::uint64_t> generation{1};

/// Looking an attribute up takes as long as a short call does.
struct Recent {
  MPI_Comm comm;
  Comm* ours;
  std::uint64_t generation;
};
thread_local Recent recent __attribute__((tls_model("initial-exec")));

int detach(MPI_Comm /*comm*/, int /*key*/, void* ours, void* /*extra*/) {
  ++generation;
  delete static_cast<Comm*>(ours);
  return MPI_SUCCESS;
}

int attribute_key() {
  static const int key = [] {
    int made = MPI_KEYVAL_INVALID;
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, detach, &made, nullptr);
    return made;
  }();
  return key;
}

/// The program's callbacks may make calls on a communicator that is being freed, after its state has gone.
thread_local MPI_Comm being_freed = MPI_COMM_NULL;

int free_with(int (*end)(MPI_Comm*), MPI_Comm* comm) {
  MPI_Comm outer = std::exchange(being_freed, comm != nullptr ? *comm : MPI_COMM_NULL);
  ++generation;
  const int result = end(comm);
  being_freed = outer;
  return result;
}

/// A variable such as KOHORT_HOSTS has a label for each rank of the world.
std::vector<int> labels_for(MPI_Comm comm, const char* name) {
  const kohort::detail::Variable<> variable(name);
  std::vector<int> of_world = variable ? variable.labels() : std::vector<int>();
  int size = 0;
  PMPI_Comm_size(MPI_COMM_WORLD, &size);
  if (std::cmp_not_equal(of_world.size(), size)) return of_world;
  MPI_Group groups[2];
  PMPI_Comm_group(comm, &groups[0]);
  PMPI_Comm_group(MPI_COMM_WORLD, &groups[1]);
  PMPI_Comm_size(comm, &size);
  std::vector<int> labels(size);
  for (int rank = 0, in_world = 0; rank < size; ++rank) {
    PMPI_Group_translate_ranks(groups[0], 1, &rank, groups[1], &in_world);
    labels[rank] = in_world == MPI_UNDEFINED ? -1 : of_world[in_world];
  }
  for (MPI_Group& group : groups) PMPI_Group_free(&group);
  return labels;
}

Comm* find_or_connect(MPI_Comm comm) {
  int inter = 0;
  if (comm == MPI_COMM_NULL || comm == being_freed || !kohort::detail::mpi_is_running()) return nullptr;
  if (PMPI_Comm_test_inter(comm, &inter) != MPI_SUCCESS || inter != 0) return nullptr;
  Comm* ours = nullptr;
  int found = 0;
  PMPI_Comm_get_attr(comm, attribute_key(), static_cast<void*>(&ours), &found);
  if (found != 0) return ours;
  kohort::Options options{
      .hosts = labels_for(comm, "KOHORT_HOSTS"), .pods = labels_for(comm, "KOHORT_PODS"), .log = false};
  // As in MPI, a rank may keep the others waiting for any time.
  if (!kohort::detail::Variable<>("KOHORT_TIMEOUT")) options.timeout = std::chrono::seconds(0);
  ours = new Comm(kohort::mpi::connect(BareCopy(comm).comm, options));
  PMPI_Comm_set_attr(comm, attribute_key(), ours);
  return ours;
}

}  // namespace

Comm* attached_to(MPI_Comm comm) {
  const std::uint64_t current = generation.load(std::memory_order_acquire);
  if (recent.comm == comm && recent.generation == current) return recent.ours;
  Comm* const ours = find_or_connect(comm);
  if (ours != nullptr) recent = {comm, ours, current};
  return ours;
}

int report(MPI_Comm comm, const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  PMPI_Comm_call_errhandler(comm, MPI_ERR_OTHER);
  return MPI_ERR_OTHER;
}

void count_call(bool served) {
  if (logs) (served ? served_calls : forwarded_calls).fetch_add(1, std::memory_order_relaxed);
}

}  // namespace preload

KOHORT_INTERPOSE MPI_Comm_free(MPI_Comm* comm) { return preload::free_with(PMPI_Comm_free, comm); }
KOHORT_INTERPOSE MPI_Comm_disconnect(MPI_Comm* comm) { return preload::free_with(PMPI_Comm_disconnect, comm); }

KOHORT_INTERPOSE MPI_Finalize() {
  using namespace preload;
  int rank = 0;
  if (kohort::detail::mpi_is_running()) PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  // Callbacks on MPI_COMM_SELF may still make collective calls, so nothing is freed here.
  const int result = PMPI_Finalize();
  ++generation;
  if (logs)
    fmt::print(stderr, "kohort: rank {} served {} calls and forwarded {}\n", rank, served_calls.load(),
               forwarded_calls.load());
  return result;
}
