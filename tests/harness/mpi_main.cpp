// KOHORT_TEST_WORLD is the expected number of ranks. KOHORT_TEST_HOSTS declares their hosts.

#include <kohort/mpi.hpp>

#include "world.hpp"

namespace test {
namespace {

/// Ranks that sit a test out should not take the cores of those in it.
void wait_idly() {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done == 0;) sleep_ms(2);
}

}  // namespace

Comm connect(MPI_Comm world, const kohort::Options& options) { return kohort::mpi::connect(world, options); }

bool shares_memory(Comm& comm) { return kohort::detail::Access::state(comm).remote_peers.empty(); }

void on_mpi_ranks(int ranks, const std::function<void(MPI_Comm)>& body) {
  const boost::mpi::communicator world;
  CAPTURE(ranks);
  REQUIRE(ranks <= world.size());
  tally() = {};
  const boost::mpi::communicator part = world.split(world.rank() < ranks ? 0 : 1);
  try {
    if (world.rank() < ranks) body(part);
  } catch (const std::exception& error) {
    record(false, error.what(), __FILE__, __LINE__);
  }
  wait_idly();
  MPI_Allreduce(MPI_IN_PLACE, &tally(), 2, MPI_UINT64_T, MPI_SUM, world);
  REQUIRE(tally().failures == 0);
  REQUIRE(tally().checks > 0);
}

void on_ranks(const std::vector<int>& counts, const Body& body, const kohort::Options& options) {
  const int world_size = boost::mpi::communicator().size();
  // The whole world, which has the declared layout, and the smallest count above 1.
  std::set<int> chosen{std::min(counts.back(), world_size)};
  if (counts.size() > 1) chosen.insert(std::min(counts[counts[0] == 1 ? 1 : 0], world_size));
  for (const int ranks : chosen) {
    kohort::Options given = options;
    if (const kohort::detail::Variable hosts("KOHORT_TEST_HOSTS"); hosts && given.hosts.empty())
      given.hosts = hosts.labels();
    if (!given.hosts.empty()) given.hosts.resize(ranks);
    if (!given.pods.empty()) given.pods.resize(ranks);
    on_mpi_ranks(ranks, [&](MPI_Comm part) {
      Comm comm = test::connect(part, given);
      body(comm);
    });
  }
}

}  // namespace test

int main(int argc, char** argv) {
  setenv("KOHORT_TIMEOUT", "60", 0);
  int level = 0;
  MPI_Init_thread(&argc, &argv,
                  std::getenv("KOHORT_TEST_SINGLE_THREADED") != nullptr ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE,
                  &level);
  int result = 1;
  {
    const Kokkos::ScopeGuard kokkos(argc, argv);
    const boost::mpi::communicator world;
    if (world.rank() != 0) std::cout.setstate(std::ios::failbit);
    // The wrong mpiexec starts separate jobs of one rank each.
    if (std::to_string(world.size()) == kohort::detail::Variable("KOHORT_TEST_WORLD").text())
      result = test::run_session(argc, argv);
    else fmt::print(stderr, "the world has {} ranks, and KOHORT_TEST_WORLD does not say so\n", world.size());
  }
  MPI_Finalize();
  return result;
}
