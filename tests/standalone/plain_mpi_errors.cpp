// Under MPI_ERRORS_RETURN a mistake gets MPI's class of error, and the next call succeeds.

#include <vector>

#include "plain_mpi.hpp"

namespace {

void expect_class(int code, int expected, const std::string& what) {
  int found = MPI_SUCCESS;
  MPI_Error_class(code, &found);
  expect(found == expected, what + " gives error class " + std::to_string(found));
}

/// The first rank is the root, and the last has the wrong count.
void truncate_rooted_calls(const Ranks& g, int n) {
  const bool root = g.rank == 0, last = g.rank == g.size - 1;
  std::vector<int> mine(n + 1, g.rank), all(g.size * (n + 1), -1), counts(g.size, n), places(g.size);
  for (int rank = 0; rank < g.size; ++rank) places[rank] = rank * n;
  const auto check = [&](const char* name, int code, bool truncated) {
    expect_class(code, truncated ? MPI_ERR_TRUNCATE : MPI_SUCCESS, name);
    int ranks[8] = {};
    expect_class(MPI_Gather(&g.rank, 1, MPI_INT, ranks, 1, MPI_INT, 0, g.comm), MPI_SUCCESS, "the next call");
    expect(!root || ranks[g.size - 1] == g.size - 1, std::string("the call after ") + name);
    expect(all[g.size * n] == -1 && mine[n] == g.rank, std::string("what lies past the buffers of ") + name);
    to_serve += 2;
  };
  const int more = last ? n + 1 : n, fewer = last ? n - 1 : n;
  check("Gather", MPI_Gather(mine.data(), n + 1, MPI_INT, all.data(), n, MPI_INT, 0, g.comm), root);
  check("Gather", MPI_Gather(mine.data(), more, MPI_INT, all.data(), n, MPI_INT, 0, g.comm), root);
  check("Gatherv",
        MPI_Gatherv(mine.data(), more, MPI_INT, all.data(), counts.data(), places.data(), MPI_INT, 0, g.comm), root);
  check("Bcast", MPI_Bcast(mine.data(), fewer, MPI_INT, 0, g.comm), last);
  check("Scatter", MPI_Scatter(all.data(), n, MPI_INT, mine.data(), fewer, MPI_INT, 0, g.comm), last);
  check("Scatterv",
        MPI_Scatterv(all.data(), counts.data(), places.data(), MPI_INT, mine.data(), fewer, MPI_INT, 0, g.comm), last);
}

void give_invalid_arguments(const Ranks& g) {
  double in = 1, out = 0;
  expect_class(MPI_Bcast(&in, -1, MPI_DOUBLE, 0, g.comm), MPI_ERR_COUNT, "a negative count");
  expect_class(MPI_Bcast(&in, 1, MPI_DOUBLE, g.size, g.comm), MPI_ERR_ROOT, "a root too large");
  expect_class(MPI_Bcast(&in, 1, MPI_DATATYPE_NULL, 0, g.comm), MPI_ERR_TYPE, "a null type");
  expect_class(MPI_Allreduce(&in, &out, 1, MPI_DOUBLE, MPI_BAND, g.comm), MPI_ERR_OP, "the bits of a double");
  expect_class(MPI_Allreduce(&in, &out, 1, MPI_DOUBLE, MPI_OP_NULL, g.comm), MPI_ERR_OP, "a null operator");
  to_forward += 5;
  expect_class(MPI_Allreduce(&in, &out, 1, MPI_DOUBLE, MPI_SUM, g.comm), MPI_SUCCESS, "a call after invalid ones");
  ++to_serve;
  expect(out == g.size, "a sum after invalid calls");
}

/// All ranks fail in such a call, and leave the communicator to MPI.
void truncate_an_all_gather(const Ranks& g) {
  const int mine[] = {g.rank, g.rank};
  std::vector<int> all(2 * g.size);
  const int count = g.rank == 1 ? 2 : 1;
  expect_class(MPI_Allgather(mine, count, MPI_INT, all.data(), count, MPI_INT, g.comm), MPI_ERR_TRUNCATE, "Allgather");
  ++to_serve;
  expect_class(MPI_Allgather(mine, 1, MPI_INT, all.data(), 1, MPI_INT, g.comm), MPI_SUCCESS, "the next Allgather");
  ++to_forward;
  expect(all[g.size - 1] == g.size - 1, "the next Allgather");
}

/// The handler changes after the communicator has connected.
void truncate_a_gather_unannounced(const Ranks& g) {
  g.barrier();
  MPI_Comm_set_errhandler(g.comm, MPI_ERRORS_RETURN);
  const int mine[] = {g.rank, g.rank};
  std::vector<int> all(g.size);
  expect_class(MPI_Gather(mine, 2, MPI_INT, all.data(), 1, MPI_INT, 0, g.comm),
               g.rank == 0 ? MPI_ERR_TRUNCATE : MPI_SUCCESS, "an unannounced Gather");
  expect_class(MPI_Gather(mine, 1, MPI_INT, all.data(), 1, MPI_INT, 0, g.comm), MPI_SUCCESS, "the next Gather");
  to_serve += 2;
  expect(g.rank != 0 || all.back() == g.size - 1, "the next Gather");
}

}  // namespace

void survive_mistakes(const Ranks& world) {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(world.comm, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  // The latter is the shortest block that travels as a message of MPI's.
  for (const int n : {1, 1 << 16}) truncate_rooted_calls(Ranks(comm), n);
  give_invalid_arguments(Ranks(comm));
  truncate_an_all_gather(Ranks(comm));
  MPI_Comm_free(&comm);
  MPI_Comm_dup(world.comm, &comm);
  truncate_a_gather_unannounced(Ranks(comm));
  MPI_Comm_free(&comm);
}
