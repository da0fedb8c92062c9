// Making communicators, using each once and ending them, beside MPI's.

#include "../race.hpp"

namespace bench {
namespace {

void split(Setting& setting) {
  auto& comm = setting.comm;
  setting.print("A split, one sum on the part, and its end: {} ranks; us each\n{:>8} {:>8} {:>18}\n", comm.size(),
                "at once", "Kohort", "MPI");
  for (const std::size_t count : setting.numbers.empty() ? std::vector<std::size_t>{1, 50} : setting.numbers) {
    const int mine = comm.rank() + 1;
    std::vector<int> totals(count), expected(count);
    std::vector<kohort::Communicator<>> ours(count);
    std::vector<MPI_Comm> theirs(count);
    const auto with_kohort = [&] {
      for (std::size_t k = 0; k < count; ++k)
        totals[k] = kohort::all_reduce(ours[k] = comm.split(0, -mine), mine, kohort::sum);
      for (auto& part : ours) part = {};
    };
    const auto with_mpi = [&] {
      for (std::size_t k = 0; k < count; ++k) {
        MPI_Comm_split(MPI_COMM_WORLD, 0, -mine, &theirs[k]);
        MPI_Allreduce(&mine, &expected[k], 1, MPI_INT, MPI_SUM, theirs[k]);
      }
      for (MPI_Comm& part : theirs) MPI_Comm_free(&part);
    };
    const auto times = race(setting, {with_kohort, with_mpi});
    setting.check("the sums", totals, expected, 0);
    const auto splits = static_cast<double>(count);
    setting.print("{:>8} {:>8.1f} {:>10.1f} ({:.2f}x)\n", count, times[0] / splits, times[1] / splits,
                  times[1] / times[0]);
  }
}

const bool split_listed = suites().emplace("split", split).second;

}  // namespace
}  // namespace bench
