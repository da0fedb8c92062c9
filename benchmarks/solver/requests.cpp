// Many outstanding requests, as a mesh-refinement code has, beside MPI's.

#include "../race.hpp"

namespace bench {
namespace {

void requests(Setting& setting) {
  auto& comm = setting.comm;
  const int next = (comm.rank() + 1) % comm.size(), previous = (comm.rank() + comm.size() - 1) % comm.size();
  constexpr int length = 48;
  setting.print(
      "Sends and receives of 384 bytes, all started and then all awaited: {} ranks; us a pair\n{:>8} {:>8} {:>18}\n",
      comm.size(), "each way", "Kohort", "MPI");
  for (const std::size_t count :
       setting.numbers.empty() ? std::vector<std::size_t>{12, 1200, 10000} : setting.numbers) {
    std::vector<double> out(count * length), in(out.size()), expected(out.size());
    std::vector<kohort::Request> ours(2 * count);
    std::vector<MPI_Request> theirs(2 * count);
    const auto with_kohort = [&] {
      touch_input(out);
      for (std::size_t k = 0; k < count; ++k)
        ours[k] = kohort::recv(comm.async(), std::span(&in[k * length], length), previous);
      for (std::size_t k = 0; k < count; ++k)
        ours[count + k] = kohort::send(comm.async(), std::span(&out[k * length], length), next);
      kohort::wait_all(ours);
      touch_output(in);
    };
    const auto with_mpi = [&] {
      touch_input(out);
      for (std::size_t k = 0; k < count; ++k)
        MPI_Irecv(&expected[k * length], length, MPI_DOUBLE, previous, 0, MPI_COMM_WORLD, &theirs[k]);
      for (std::size_t k = 0; k < count; ++k)
        MPI_Isend(&out[k * length], length, MPI_DOUBLE, next, 0, MPI_COMM_WORLD, &theirs[count + k]);
      MPI_Waitall(static_cast<int>(theirs.size()), theirs.data(), MPI_STATUSES_IGNORE);
      touch_output(expected);
    };
    fill_normal(out, comm.rank());
    const auto times = race(setting, {with_kohort, with_mpi});
    setting.check("the messages", in, expected, 0);
    const auto pairs = static_cast<double>(count);
    setting.print("{:>8} {:>8.2f} {:>10.2f} ({:.2f}x)\n", count, times[0] / pairs, times[1] / pairs,
                  times[1] / times[0]);
  }
}

const bool requests_listed = suites().emplace("requests", requests).second;

}  // namespace
}  // namespace bench
