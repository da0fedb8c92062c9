// The checker on broken algorithms.

#include <kohort/algorithm/direct.hpp>
#include <kohort/algorithm/ring.hpp>
#include <kohort/check.hpp>

#include "harness/catch.hpp"

using namespace kohort;

namespace {

struct Sketch {
  static constexpr const char* name = "sketch";
  std::function<void(Call&, const Group&, Steps&)> text;
  int scratch = 0;

  [[nodiscard]] Needs needs(CollectiveTag auto, const Query&) const { return {.scratch = scratch}; }
  void schedule(CollectiveTag auto, Call c, Steps& step) const { text(c, c.group, step); }
};

struct ClaimsOrder : algorithm::Ring {
  static constexpr bool ordered = true;
};

void expect_finding(const CheckReport& report, Flaw flaw, int rank, int step, int chunk, const char* words) {
  INFO(report.to_string());
  REQUIRE(report.finding);
  const Finding found = report.finding.value_or(Finding{});
  CHECK(found.flaw == flaw);
  CHECK(found.rank == rank);
  CHECK(found.step == step);
  CHECK(found.chunk == chunk);
  CHECK(report.to_string().find(words) != std::string::npos);
}

}  // namespace

TEST_CASE("the checker finds transfers that cannot end", "[checker]") {
  const Sketch send_first{[](Call& c, const Group& g, Steps& step) {
    step({.to = g.next(), .send = c.in});
    step({.from = g.prev(), .into = c.out(g.rank - 1)});
  }};
  expect_finding(check(send_first, AllGather{}, 3), Flaw::deadlock, 0, 0, 0, "sends to rank 1");

  const Sketch deaf{[](Call& c, const Group& g, Steps& step) {
    if (g.rank == 0) step({.to = g.all(), .send = c.out});
    if (g.rank == 1) step({.from = g.peer(0), .into = c.out});
  }};
  expect_finding(check(deaf, Broadcast{}, 3), Flaw::unmatched, 0, 0, 0, "rank 2, which has no step left");

  const Sketch greedy{[](Call& c, const Group& g, Steps& step) {
    step({.to = g.next(), .send = c.in, .from = g.prev(), .into = c.out(1, 2)});
  }};
  expect_finding(check(greedy, AllGather{}, 3), Flaw::wrong_size, 0, 0, 1,
                 "rank 2 has 3 elements, and there is room for 6");

  const Sketch stranger{[](Call&, const Group& g, Steps& step) { step({.to = g.peer(g.rank + 1)}); }};
  expect_finding(check(stranger, Barrier{}, 2), Flaw::bad_step, 1, 0, -1, "no peer 2");
}

TEST_CASE("the checker finds misuse of memory", "[checker]") {
  const Sketch forwards_early{[](Call& c, const Group& g, Steps& step) {
    step({.with = c.in, .into = c.out(g.rank)});
    step({.to = g.next(), .send = c.out(g.rank - 1), .from = g.prev(), .into = c.out(g.rank - 2)});
  }};
  expect_finding(check(forwards_early, AllGather{}, 3), Flaw::unwritten_read, 0, 1, 2, "the output");

  // Right with two buffers; in place it overwrites a block before sending it.
  const Sketch shifts{[](Call& c, const Group& g, Steps& step) {
    step({.with = c.in(g.rank), .into = c.out(g.rank)});
    for (int d = 1; d < g.size; ++d)
      step({.to = g.next(d), .send = c.in(g.rank + d), .from = g.prev(d), .into = c.out(g.rank - d)});
  }};
  expect_finding(check(shifts, AllToAll{}, 3), Flaw::in_place_hazard, 0, 2, 2, "step 1 has overwritten");

  const Sketch rotates{[](Call& c, const Group& g, Steps& step) {
    step({.with = c.in, .into = c.out});
    step({.with = c.out(1, g.size), .into = c.out});
  }};
  expect_finding(check(rotates, AllToAll{}, 3), Flaw::in_place_hazard, 0, 1, 1, "yet to read");

  const Sketch undeclared{[](Call& c, const Group&, Steps& step) { step({.with = c.in, .into = c.scratch(c.in)}); }};
  expect_finding(check(undeclared, AllReduce{}, 1), Flaw::bad_step, 0, 0, 0, "more scratch");

  const Sketch races{[](Call& c, const Group&, Steps& step) {
    const auto copy = [&] { step({.with = c.in, .into = c.out}); };
    step.together(copy, copy);
  }};
  expect_finding(check(races, AllReduce{}, 1), Flaw::race, 0, 0, 0, "together");
}

TEST_CASE("the checker finds wrong results", "[checker]") {
  const auto doubling = [](int rounds) {
    return Sketch{[=](Call& c, const Group& g, Steps& step) {
      step({.with = c.in, .into = c.out});
      for (int k = 0; k < rounds; ++k)
        step({.to = g.next(1 << k), .send = c.out, .from = g.prev(1 << k), .with = c.out, .into = c.out});
    }};
  };
  expect_finding(check(doubling(1), AllReduce{}, 3), Flaw::missing_contribution, 0, 1, 0, "lacks rank 1");
  expect_finding(check(doubling(2), AllReduce{}, 3), Flaw::doubled_contribution, 0, 2, 0, "rank 0 more than once");
  // On four ranks all the terms are there once, in different brackets.
  expect_finding(check(doubling(2), AllReduce{}, 4), Flaw::fold_order, 1, 2, 0, "another order than on rank 0");
  CHECK(check(ClaimsOrder{}, AllReduce{}, 3).finding.value_or(Finding{}).flaw == Flaw::fold_order);

  const Sketch misfiles{[](Call& c, const Group& g, Steps& step) {
    step({.to = g.all(), .send = c.in, .from = g.all(), .with = c.in, .into = c.out(1, g.size).each()});
  }};
  expect_finding(check(misfiles, AllGather{}, 3), Flaw::wrong_data, 0, 0, 0, "data of rank 2");

  const Sketch neighbours_only{[](Call&, const Group& g, Steps& step) { step({.to = g.next(), .from = g.prev()}); }};
  expect_finding(check(neighbours_only, Barrier{}, 3), Flaw::missing_contribution, 0, -1, -1, "before rank 1");
  CHECK_THROWS_AS(check(neighbours_only, Broadcast{}, 3, {.root = 3}), Error);
}

TEST_CASE("the checker predicts the textbook time of a ring", "[checker]") {
  const MachineModel machine{.network = {.latency = 1e-5, .overhead = 0, .bandwidth = 1e9}, .fold_bandwidth = 1e300};
  const CheckReport report =
      check(algorithm::Ring{}, AllReduce{}, 8, {.bytes = 8000000, .networked = true, .machine = machine});
  REQUIRE(report.ok());
  CHECK(report.steps == 14);
  CHECK(report.bytes_sent == 14000000);
  CHECK(std::abs(report.seconds - 14 * (1e-5 + 1e-3)) < 1e-9);
}

TEST_CASE("the checker counts the lines that cross each kind of domain", "[checker]") {
  // Four caches of three ranks, in two nodes.
  const DomainMap domains(std::vector{0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3},
                          std::vector{0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1});
  for (const auto& [bytes, lines] : {std::pair{0U, 1U}, {8U, 1U}, {64U, 1U}, {65U, 2U}}) {
    const CheckReport report = check(algorithm::OneShot{}, AllReduce{}, 12, {.bytes = bytes, .domains = &domains});
    CHECK(report.lines.between_ranks == 12 * 11 * lines);
    CHECK(report.lines.between_caches == 12 * 9 * lines);
    CHECK(report.lines.between_nodes == 12 * 6 * lines);
    CHECK(report.to_string().find(fmt::format("{} between NUMA nodes", 12 * 6 * lines)) != std::string::npos);
  }
  CHECK_THROWS_AS(check(algorithm::OneShot{}, AllReduce{}, 11, {.domains = &domains}), Error);
  CHECK_THROWS_AS(DomainMap(std::vector{0, 1}, std::vector{0}), Error);
}

TEST_CASE("a ring on a host's domains enters each once", "[checker]") {
  // Each of two caches spans two nodes, and ranks go round the nodes.
  const DomainMap domains(std::vector{0, 1, 0, 1, 0, 1, 0, 1}, std::vector{0, 2, 1, 3, 0, 2, 1, 3});
  const CheckOptions options{.bytes = 64, .domains = &domains};
  const CheckReport report = check(algorithm::Ring{}, AllGather{}, domains.tiers(), options);
  REQUIRE(report.ok());
  CHECK(report.lines.between_caches == 2 * 7);
  CHECK(report.lines.between_nodes == 4 * 7);
  // Domains are not hosts, so no message is priced as the network's.
  CHECK(report.seconds == check(algorithm::Ring{}, AllGather{}, 8, options).seconds);
}

TEST_CASE("a schedule is drawn by rank and step", "[checker]") {
  const Sketch star{[](Call& c, const Group& g, Steps& step) {
    if (g.rank == 0) step({.from = g.all(), .with = c.in, .into = c.out});
    else step({.to = g.peer(0), .send = c.in});
    const Chunks halves = c.split(c.out, 2);
    if (g.rank == 0) step({.to = g.peer(2), .send = halves(1)});
    if (g.rank == 2) step({.from = g.peer(0), .into = halves(1)});
  }};
  CHECK(draw(star, AllReduce{}, 3) ==
        "step | rank 0      | rank 1 | rank 2\n"
        "1    | out=in+<1,2 | in>0   | in>0\n"
        "2    | out[1]>2    |        | out[1]=<0\n");
  const Sketch stuck{[](Call& c, const Group& g, Steps& step) { step({.from = g.peer(1 - g.rank), .into = c.out}); }};
  CHECK(draw(stuck, AllReduce{}, 2).find("deadlock: rank 0") != std::string::npos);
}
