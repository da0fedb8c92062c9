// Eight processes, no MPI: rank r gives 100 r + i for i < 4, and every rank gets all 32 values.

#include <fmt/ranges.h>

#include <array>
#include <kohort/collectives.hpp>
#include <vector>

int main() {
  return kohort::spawn(8, [](kohort::Communicator<>& comm) {
    std::array<int, 4> mine{};
    for (int i = 0; i < 4; ++i) mine[i] = 100 * comm.rank() + i;
    std::vector<int> everyone(mine.size() * comm.size());

    kohort::all_gather(comm, mine, everyone);

    if (comm.rank() == 0) fmt::print("{}\n", everyone);
    for (int i = 0; i < 32; ++i)
      if (everyone[i] != 100 * (i / 4) + i % 4) return 1;
    return 0;
  });
}
