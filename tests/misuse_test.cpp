// Misuse that would hang or crash, if nothing looked for it.

#include "harness/processes.hpp"

using namespace test;

namespace {

struct Calling {
  std::function<void()>* nested;

  int operator()(int a, int b) const {
    (*nested)();
    return a + b;
  }
};

struct Oversized {
  char bytes[40000];
};

struct KeepFirst {
  Oversized operator()(const Oversized& a, const Oversized& /*b*/) const { return a; }
};

kohort::Options checking_briefly() {
  kohort::Options options;
  options.check = true;
  options.timeout = std::chrono::milliseconds(500);
  return options;
}

}  // namespace

TEST_CASE("With the checking option, a call by part of a team is an error", "[teams]") {
  const WithVariable threads("KOKKOS_NUM_THREADS", "2");
  for (const int misuse : {0, 1, 2, 3})
    on_ranks(
        {1},
        [=](Comm& comm) {
          const auto port = open_for_two_threads(comm);
          const Kokkos::View<int**, Kokkos::LayoutRight> rows("rows", 2, 3);
          const auto sum_row = [=](const Team& team, int i) {
            return kohort::all_reduce(port(team), Kokkos::subview(rows, i, Kokkos::ALL), kohort::sum);
          };
          check_in_kernel(port, [=](const Team& team, const Verdict& expect) { expect(sum_row(team, 0)); });
          if (comm.space().concurrency() < 2) return;
          in_kernel(port, [=](const Team& team) {
            int own[3] = {};
            if (misuse == 0) Kokkos::single(Kokkos::PerTeam(team), [&] { sum_row(team, 0); });
            if (misuse == 1)
              Kokkos::single(Kokkos::PerTeam(team),
                             [&] { static_cast<void>(kohort::recv<int>(port(team), kohort::no_rank)); });
            if (misuse == 2) Kokkos::parallel_for(Kokkos::TeamThreadRange(team, 2), [&](int i) { sum_row(team, i); });
            if (misuse == 3) kohort::all_reduce(port(team), Kokkos::View<int*>(own, 3), kohort::sum);
          });
          EXPECT_ERROR(comm.fence(), invalid_argument,
                       misuse < 2 ? "only 1 of a team's 2 threads" : "different outputs");
        },
        checking_briefly());
}

TEST_CASE("Ranks that call from different teams are told which", "[teams]") {
  kohort::Options options;
  options.timeout = std::chrono::seconds(1);
  on_ranks(
      {2},
      [](Comm& comm) {
        const auto port = comm.open_port({.teams = 2, .team_size = 1});
        in_kernel(port, [=](const Team& team) {
          if (team.league_rank() == port.rank()) kohort::barrier(port(team));
        });
        EXPECT_ERROR(comm.fence(), timeout, "is in a call, but team", "talks only to team");
      },
      options);
}

TEST_CASE("A call inside a request's reduction is an error", "[requests]") {
  for (const int kind : {0, 1, 2})
    on_ranks({2}, [=](Comm& comm) {
      std::vector<int> data(8, 1), other(8, 1);
      kohort::Request later = kohort::recv(comm.async(), other, 1 - comm.rank());
      std::function<void()> nested = [&] {
        if (comm.rank() != 0) return;
        if (kind == 0) kohort::barrier(comm);
        if (kind == 1) static_cast<void>(kohort::barrier(comm.async()));
        if (kind == 2) later.wait();
      };
      const auto reduce = [&] { kohort::all_reduce(comm.async(), data, Calling{&nested}).wait(); };
      if (comm.rank() == 0) EXPECT_ERROR(reduce(), invalid_state, "inside the");
      else EXPECT_ERROR((reduce(), kohort::barrier(comm)), aborted, "rank 0");
    });
}

TEST_CASE("An exception that destroys a request on a range stops its call, and one on Views goes on", "[requests]") {
  on_ranks({2}, [](Comm& comm) {
    Comm other = comm.dup();
    const auto unwind = [&](auto& data) {
      try {
        const kohort::Request request = kohort::all_reduce(comm.async(), data, kohort::sum);
        throw std::runtime_error("elsewhere");
      } catch (const std::runtime_error&) {
        kohort::barrier(other);
      }
    };
    const Kokkos::View<int*> view("view", 100000);
    std::vector<int> range(100000, 1);
    Kokkos::deep_copy(view, 1);
    if (comm.rank() == 0) {
      unwind(view);
      kohort::barrier(comm);
      unwind(range);
      EXPECT_ERROR(kohort::barrier(comm), aborted, "rank 0");
    } else {
      kohort::barrier(other);
      kohort::all_reduce(comm, view, kohort::sum);
      kohort::barrier(comm);
      kohort::barrier(other);
      EXPECT_ERROR(kohort::all_reduce(comm, range, kohort::sum), aborted, "rank 0");
    }
    EXPECT_EQ(view(99999), 2);
    if (comm.rank() == 0) EXPECT_EQ(std::ranges::count(range, 1), 100000);
    kohort::barrier(other);
  });
}

TEST_CASE("A wait inside a call's work keeps that call moving", "[requests]") {
  on_ranks({2}, [](Comm& comm) {
    Comm other = comm.dup();
    for (const bool request : {false, true}) {
      std::vector<int> data(1 << 21, 1);
      const auto meet = [&] { request ? kohort::barrier(other.async()).wait() : kohort::barrier(other); };
      if (comm.rank() == 0) kohort::all_reduce(kohort::meanwhile(comm, meet), data, kohort::sum);
      else kohort::all_reduce(comm, data, kohort::sum), meet();
      EXPECT_EQ(std::ranges::count(data, 2), 1 << 21);
    }
  });
}

#if KOKKOS_VERSION >= 40000
TEST_CASE("Threads that are ranks cannot open ports on one instance", "[teams]") {
  on_ranks({1}, [](Comm& outer) {
    const kohort::UniqueId id = kohort::UniqueId::generate();
    std::array<std::string, 2> errors;
    const auto rank = [&, space = outer.space()](int index) {
      try {
        static_cast<void>(test::connect(id, index, 2, space, {}).open_port());
      } catch (const kohort::Error& error) {
        errors[index] = error.what();
      }
    };
    std::thread other(rank, 1);
    rank(0);
    other.join();
    for (const std::string& error : errors)
      EXPECT(error.find("rank 0 and rank 1 are threads on one") != std::string::npos);
  });
}
#endif

TEST_CASE("An element that no slot could hold, and names in another case", "[environment]") {
  const WithVariable algorithm("KOHORT_ALGORITHM", "AllGather=Ring,BinomialTree");
  on_ranks({2}, [](Comm& comm) {
    std::vector<Oversized> large(1);
    EXPECT_ERROR(kohort::all_reduce(comm, large, KeepFirst{}), invalid_argument, "40000 bytes is larger than any slot");
    using namespace kohort::detail;
    EXPECT_EQ(std::string(name_of_choice(
                  Access::state(comm).settings.requested[static_cast<int>(kohort::Collective::all_gather)].call)),
              "ring");
  });
}
