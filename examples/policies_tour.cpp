// One sum on four ranks, by algorithms, topologies and engines that the program chooses.

#include <fmt/format.h>

#include <kohort/collectives.hpp>
#include <vector>

#include "expect.hpp"

using namespace kohort::algorithm;
using kohort::Policy;
namespace topology = kohort::topology;

struct RingWhenLarge {
  using Candidates = kohort::Candidates<OneShot, Ring>;
  KOKKOS_FUNCTION static constexpr int select(const kohort::Query& query) {
    return query.bytes > 100 ? Candidates::index<Ring> : Candidates::index<OneShot>;
  }
};

/// Each rank sends its data to each other in turn, and adds what it gets. A tree then gives all the same bits.
struct RoundAndAgree {
  static constexpr const char* name = "round_and_agree";

  KOKKOS_FUNCTION static constexpr kohort::Needs needs(kohort::AllReduce, const kohort::Query&) {
    return {.scratch = 1};
  }

  KOKKOS_FUNCTION void schedule(kohort::AllReduce, kohort::Call c, kohort::Steps& step) const {
    const kohort::Group& g = c.group;
    const kohort::Chunks original = c.scratch(c.in);  // since the output may be the input
    step({.with = c.in, .into = original});
    step({.with = c.in, .into = c.out});
    for (int k = 1; k < g.size; ++k)
      step({.to = g.next(k), .send = original, .from = g.prev(k), .with = c.out, .into = c.out});
    kohort::emit(kohort::Broadcast{}, BinomialTree{}, c.part(g, c.out, c.out), step);
  }
};

void tour(kohort::Communicator<>& comm) {
  const auto sum_by = [&](auto policy) {
    std::vector<float> data(1000, 1);
    kohort::all_reduce(comm, data, kohort::sum, policy);
    expect(data == std::vector<float>(1000, 4));
  };
  sum_by(HalvingDoubling{});
  sum_by(Policy<topology::Flat, TwoShot, kohort::engine::Shared>{});
  sum_by(Policy<topology::Grid<2, 2>, TwoAxis<Ring, Ring>>{});
  sum_by(Policy<topology::Domains, LevelByLevel<Ring, Bruck>>{});
  sum_by(RingWhenLarge{});
  sum_by(RoundAndAgree{});

  const kohort::Placement odd_and_even(std::vector{0, 1, 0, 1});
  sum_by(Policy<topology::Hierarchy, Pipelined<Ring, BinomialTree>>{topology::Hierarchy(odd_and_even)});

  const kohort::Explanation why = kohort::explain(comm, kohort::AllReduce{}, 1 << 20);
  if (comm.rank() == 0) fmt::print("{}\n", why.to_string());
  expect(why.algorithm == "two_shot" && kohort::name_of(why.query.collective) == std::string("all_reduce"));
}

int main() {
  const kohort::MachineModel machine{.network = kohort::LinkModel{.latency = 2e-6, .bandwidth = 25e9}};
  return kohort::spawn(4, tour, {.machine = machine});
}
