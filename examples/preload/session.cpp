// Each MPI communicator gets one of Kohort's as an attribute, and frees it when it is freed.

#include "session.hpp"

#include <atomic>

namespace preload {
namespace {

const bool logs = [] {
  const char* value = std::getenv("KOHORT_LOG");
  return value != nullptr && *value != 0 && std::string_view(value) != "0";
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

Comm* find_or_connect(MPI_Comm comm) {
  int inter = 0;
  if (comm == MPI_COMM_NULL || !kohort::detail::mpi_is_running()) return nullptr;
  if (PMPI_Comm_test_inter(comm, &inter) != MPI_SUCCESS || inter != 0) return nullptr;
  Comm* ours = nullptr;
  int found = 0;
  PMPI_Comm_get_attr(comm, attribute_key(), static_cast<void*>(&ours), &found);
  if (found != 0) return ours;
  kohort::Options options{.log = false};
  // As in MPI, a rank may keep the others waiting for any time.
  if (!kohort::detail::Variable<>("KOHORT_TIMEOUT")) options.timeout = std::chrono::seconds(0);
  ours = new Comm(kohort::mpi::connect(comm, options));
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
