// A rank is killed in the middle of a job, and the others carry on without it. `spawn` would end the whole job,
// so the processes are started by hand and meet through a UniqueId.

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <kohort/collectives.hpp>

int work(kohort::Communicator<> comm) {
  const bool doomed = comm.rank() == 2;
  int workers = 0;
  for (int round = 0; round < 6;) {
    if (doomed && round == 3) raise(SIGKILL);
    // [shrink]
    try {
      workers = kohort::all_reduce(comm, 1, kohort::sum);
      ++round;
    } catch (const kohort::Error& error) {
      if (comm.rank() == 0) fmt::print("{}\n", error.what());
      comm = comm.shrink();
      // Survivors may have stopped in different calls, so they agree on where to go on from.
      round = kohort::all_reduce(comm, round, kohort::min);
    }
    // [shrink]
  }
  if (comm.rank() == 0) fmt::print("finished with {} ranks\n", workers);
  return workers == 3 ? 0 : 1;
}

int main() {
  const int ranks = 4;
  const kohort::UniqueId id = kohort::UniqueId::generate();
  for (int rank = 0; rank < ranks; ++rank)
    if (fork() == 0) return work(kohort::connect(id, rank, ranks));

  int succeeded = 0;
  for (int status = 0; wait(&status) > 0;) succeeded += WIFEXITED(status) && WEXITSTATUS(status) == 0 ? 1 : 0;
  return succeeded == ranks - 1 ? 0 : 1;
}
