// Cache and NUMA domains, on machines that are made up.

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "harness/expect.hpp"
#include "harness/ranks.hpp"

namespace {

using kohort::detail::CoreDomains;

/// A communicator that is made from another takes that one's whereabouts.
test::Comm with_domains(test::Comm& comm, const CoreDomains& domains) {
  kohort::detail::Access::state(comm).where.domains = domains;
  return comm.dup();
}

std::uint32_t term_of(int rank, std::size_t i) { return (rank + 1) * 2654435761U * static_cast<std::uint32_t>(i + 3); }

void expect_right_results_on_domains(test::Comm& comm, std::size_t n) {
  const int rank = comm.rank();
  const int root = comm.size() - 1;
  std::vector<std::uint32_t> mine(n * comm.size()), sums(mine.size()), firsts(mine.size());
  for (std::size_t i = 0; i < mine.size(); ++i) {
    mine[i] = term_of(rank, i);
    firsts[i] = term_of(static_cast<int>(i / n), i % n);
    for (int r = 0; r < comm.size(); ++r) sums[i] += term_of(r, i);
  }
  const auto block = [&](const std::vector<std::uint32_t>& all, int i) {
    return std::vector(all.begin() + i * n, all.begin() + (i + 1) * n);
  };
  const std::vector<std::uint32_t> in = block(mine, 0);
  std::vector<std::uint32_t> out(n), all(mine.size());

  kohort::all_reduce(comm, in, out, kohort::sum);
  EXPECT(out == block(sums, 0));
  out = in;
  kohort::broadcast(comm, out, root);
  EXPECT(out == block(firsts, root));
  kohort::reduce(comm, in, out, kohort::sum, root);
  EXPECT(rank != root || out == block(sums, 0));
  kohort::barrier(comm);
  kohort::all_gather(comm, in, all);
  EXPECT(all == firsts);
  kohort::reduce_scatter(comm, std::as_const(mine), out, kohort::sum);
  EXPECT(out == block(sums, rank));
}

}  // namespace

TEST_CASE("calls on many ranks go by the domains of their host", "[hierarchy]") {
  using namespace kohort;
  test::on_ranks({18}, [](test::Comm& world) {
    const int rank = world.rank();
    // Equal caches with ranks dealt round them; unequal ones; and caches that span nodes.
    for (const CoreDomains& domains :
         {CoreDomains{rank % 6, rank % 2}, CoreDomains{rank / 4, rank / 8}, CoreDomains{rank / 10, rank / 5}}) {
      test::Comm comm = with_domains(world, domains);
      const Explanation why = explain(comm, AllReduce{}, 8);
      EXPECT_EQ(why.algorithm, "level_by_level");
      EXPECT_EQ(why.engine, "shared");
      EXPECT(why.reason.find("fewest cache lines") != std::string::npos);
      EXPECT_EQ(explain(comm, AllGather{}, 8000).algorithm, "ring");
      EXPECT_EQ(comm.placement().hosts(), 1);
      for (const std::size_t n : {2, 333, 2000}) expect_right_results_on_domains(comm, n);
    }
  });
}

TEST_CASE("domains guide only a free choice, or a policy that asks for them", "[hierarchy]") {
  using namespace kohort;
  using Levels = algorithm::LevelByLevel<algorithm::OneShot, algorithm::OneShot>;
  const auto body = [](test::Comm& world) {
    const int rank = world.rank();
    test::Comm comm = with_domains(world, {rank % 6, rank % 2});
    EXPECT_EQ(explain(comm, AllReduce{}, 8).query.groups, 6);
    EXPECT_EQ(explain(comm, AllReduce{}, 8).query.pods, 2);
    EXPECT_EQ(explain(comm, Broadcast{}, 8).query.groups, 1);
    EXPECT_EQ(explain(comm, AllReduce{}, 8, Policy<>{}, true).algorithm, "one_shot");
    EXPECT_EQ(explain(comm, AllReduce{}, 8, Policy<topology::Flat>{}).query.groups, 1);
    EXPECT_EQ(explain(comm, AllReduce{}, 8, Levels{}).query.groups, 1);
    EXPECT_EQ(explain(comm, AllReduce{}, 8, Policy<topology::Domains, Levels>{}).query.groups, 6);
    EXPECT_EQ(explain(comm.split(rank / 9), AllReduce{}, 8).algorithm, "one_shot");

    // A request takes the general path, and a short blocking call must not choose otherwise.
    const auto sum_with = [&](const auto& policy) {
      std::vector<int> data(40, 1);
      if (rank == 0) all_reduce(comm.async(), data, sum, policy).wait();
      else all_reduce(comm, data, sum, policy);
      return data == std::vector(40, 18);
    };
    EXPECT(sum_with(Policy<topology::Domains, algorithm::Ring>{}));

    // One rank is bound to a whole node, and then has no hwloc.
    const test::Comm by_node = with_domains(world, {rank == 3 ? -1 : rank % 6, rank % 2});
    EXPECT_EQ(explain(by_node, AllReduce{}, 8).query.groups, 2);
    test::Comm flat = with_domains(world, rank == 3 ? CoreDomains{} : CoreDomains{rank % 6, rank % 2});
    EXPECT_EQ(explain(flat, AllReduce{}, 8).query.groups, 1);
    EXPECT(explain(flat, AllReduce{}, 8).reason.find("too many cache lines") != std::string::npos);
    expect_right_results_on_domains(flat, 2);
  };
  test::on_ranks({18}, body, {.algorithm = "broadcast=level_by_level:ring"});
}

#ifdef KOHORT_HAVE_HWLOC

namespace {

CoreDomains domains_on(const char* machine, std::initializer_list<int> cores) {
  const test::WithVariable synthetic("HWLOC_SYNTHETIC", machine);
  cpu_set_t set{};
  for (const int core : cores) CPU_SET(core, &set);
  return kohort::detail::HostTopology().domains_of(set);
}

}  // namespace

TEST_CASE("hwloc gives the domains that hold all of a rank's cores", "[hierarchy]") {
  const char* const chiplets = "pack:2 [numa] l3:24 l2:8 pu:1";
  CHECK(domains_on(chiplets, {0}) == CoreDomains{0, 0, 0});
  CHECK(domains_on(chiplets, {201, 207}) == CoreDomains{200, 192, 1});
  CHECK(domains_on(chiplets, {207, 208}) == CoreDomains{-1, 192, 1});
  CHECK(domains_on(chiplets, {191, 192}) == CoreDomains{});
  CHECK(domains_on(chiplets, {0, 384}) == CoreDomains{});
  CHECK(domains_on(chiplets, {}) == CoreDomains{});

  const char* const clustered = "pack:2 l3:1 group:2 [numa] pu:96";
  CHECK(domains_on(clustered, {300}) == CoreDomains{192, 288, 3});
  CHECK(domains_on(clustered, {200, 300}) == CoreDomains{192, -1, -1});

  // Memory that is interleaved over the sockets, two kinds of memory in a socket, no third level, and one domain.
  CHECK(domains_on("[numa] pack:2 l3:2 pu:4", {13}) == CoreDomains{12, 8, -1});
  CHECK(domains_on("pack:2 [numa] [numa] l3:2 pu:4", {13}) == CoreDomains{12, 8, 2});
  CHECK(domains_on("pack:1 [numa] l2:4 pu:4", {13}) == CoreDomains{12, -1, -1});
  CHECK(domains_on("pack:1 [numa] l3:1 l2:4 pu:1", {1}) == CoreDomains{});
}

TEST_CASE("memory is placed on a rank's node, if it has one", "[hierarchy]") {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  auto* const pages =
      static_cast<std::byte*>(mmap(nullptr, 3 * page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  REQUIRE(pages != MAP_FAILED);
  // A container may forbid memory policies, and then none is set.
  const auto policy_of = [&](std::size_t i) {
    int policy = MPOL_DEFAULT;
    syscall(SYS_get_mempolicy, &policy, nullptr, 0, pages + i * page, MPOL_F_ADDR);
    return policy;
  };
  const bool allowed = syscall(SYS_mbind, pages, page, MPOL_DEFAULT, nullptr, 0, 0) == 0;

  const test::WithVariable synthetic("HWLOC_SYNTHETIC", "pack:2 [numa] pu:2");
  const test::WithVariable binds("HWLOC_THISSYSTEM", "1");
  const kohort::detail::HostTopology topology;
  topology.prefer(0, pages + page, page);
  topology.prefer(99, pages + 2 * page, page);
  kohort::detail::place_near({}, pages, page);
  CHECK(policy_of(0) == MPOL_DEFAULT);
  CHECK((policy_of(1) != MPOL_DEFAULT) == allowed);
  CHECK(policy_of(1) != MPOL_BIND);
  CHECK(policy_of(2) == MPOL_DEFAULT);
  munmap(pages, 3 * page);
}

#endif
