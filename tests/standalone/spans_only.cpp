// Links without Kokkos's library, and shows that warm calls allocate nothing.

#include <sys/wait.h>

#include <cstdio>
#include <cstdlib>
#include <kohort/kohort.hpp>
#include <new>

namespace {

std::size_t allocations = 0;

bool run(kohort::Communicator<> comm) {
  std::vector<double> small(2), large(100000), gathered(200000);
  const std::vector<std::size_t> counts{2, 2};
  const int other = 1 - comm.rank();
  kohort::Plan plan(comm);
  kohort::all_reduce(plan, small, kohort::sum);
  kohort::send_recv(plan, large, other, other);

  bool right = true;
  for (int round = 0; round < 20; ++round) {
    const std::size_t before = allocations;
    // A wait this long looks at the peer's process, which must not allocate either.
    if (round >= 16 && round % 2 == comm.rank()) usleep(round == 19 ? 300000 : 10000);
    std::fill(small.begin(), small.end(), 1);
    std::fill(large.begin(), large.end(), round);
    kohort::all_reduce(comm, large, kohort::sum);
    kohort::all_gather(comm.async(), large, gathered).wait();
    plan.run();
    plan.start().wait();
    kohort::all_gather_v(comm, small, std::span(gathered).first(4), counts);
    comm.fence();
    const int latest = kohort::all_reduce(comm, round, kohort::max);
    right = right && gathered[3] == 4 && gathered.back() == 2 * round && latest == round;
    if (round >= 2 && allocations != before) right = std::printf("round %d allocated\n", round) < 0;
  }
  return right;
}

}  // namespace

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

int main() {
  const kohort::UniqueId id = kohort::UniqueId::generate();
  const bool child = fork() == 0;
  const bool right = run(kohort::connect(id, child ? 1 : 0, 2));
  int status = 0;
  if (!child) wait(&status);
  return right && status == 0 ? 0 : 1;
}
