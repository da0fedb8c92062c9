// Four ranks in a ring pass a token each way. The messages are put together at run time, and checked once.

#include <fmt/format.h>

#include <kohort/collectives.hpp>

int run(kohort::Communicator<>& comm) {
  const int next = (comm.rank() + 1) % comm.size(), previous = (comm.rank() + comm.size() - 1) % comm.size();
  std::vector<int> mine{comm.rank()}, doubled{2 * comm.rank()}, from_previous(1), from_next(1), total(1);

  // [batch]
  constexpr int rightward = 0, leftward = 1;  // keys, since on two ranks both neighbours are one
  kohort::Batch both_ways;
  both_ways.send_to(next, mine, rightward).recv_from(previous, from_previous, rightward);
  both_ways.send_to(previous, mine, leftward).recv_from(next, from_next, leftward);
  kohort::batch(comm, both_ways);
  // [batch]
  bool right = from_previous[0] == previous && from_next[0] == next;

  // [plan]
  kohort::Plan step(comm);
  kohort::batch(step, both_ways);
  kohort::all_reduce(step, from_next, total, kohort::sum);
  step.run(kohort::replace(mine, doubled));
  // [plan]
  right = right && from_next[0] == 2 * next && total[0] == comm.size() * (comm.size() - 1);

  // [requests]
  std::array requests{step.start(), kohort::barrier(comm.async())};
  kohort::wait_all(requests);
  // [requests]
  right = right && from_next[0] == next && total[0] == comm.size() * (comm.size() - 1) / 2;

  fmt::print("rank {} heard from ranks {} and {}\n", comm.rank(), from_previous[0], from_next[0]);
  return right ? 0 : 1;
}

int main() { return kohort::spawn(4, run); }
