// The log, the trace, counters and Kokkos Tools.

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <nlohmann/json.hpp>

#include "harness/processes.hpp"

using namespace test;
using namespace kohort;
using Direct = Policy<topology::Flat, algorithm::Direct>;

namespace {

void three_calls(Comm& comm) {
  const auto port = comm.open_port();
  std::vector<float> data(50000);
  all_reduce(comm, data, sum, Direct{});
  barrier(comm.async(), Direct{}).wait();
  in_kernel(port, [&](const Team& team) { EXPECT_EQ(broadcast(port(team), 4, 0, Direct{}), 4); });
}

/// From now on, as on a file system that has no locks.
bool make_flock_fail() {
  sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_flock, 0, 1),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOLCK),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog program{std::size(steps), steps};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

std::vector<std::string> regions;

}  // namespace

TEST_CASE("KOHORT_LOG prints each call with its policy and time", "[observing]") {
  const TemporaryFolder folder;
  const WithVariable log("KOHORT_LOG", "1");
  on_ranks({2},
           [&](Comm& comm) {
             dup2(open(folder.path("log").c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600), STDERR_FILENO);
             three_calls(comm);
           },
           {.name = "{odd} %s"});
  const std::string text = folder.read("log");
  INFO(text);
  for (const char* words :
       {"kohort {odd} %s [rank 1] call 8: all_reduce count=50000 type=float op=sum algorithm=two_shot engine=shared ",
        "[rank 0] call 9: barrier", "[rank 1, team 0] call 1: broadcast", " us\n"})
    CHECK(text.find(words) != std::string::npos);
}

TEST_CASE("KOHORT_TRACE is valid JSON, whatever the names", "[observing]") {
  const TemporaryFolder folder;
  const WithVariable trace("KOHORT_TRACE", folder.path("trace.json"));
  on_ranks({2, 3}, three_calls, {.name = "a\"b\\\n\xC3\xA9\xFF"});
  const auto json = nlohmann::json::parse(folder.read("trace.json"));
  CHECK(json.at("kohort_trace_version") == 1);
  std::map<std::string, int> calls;
  std::set<int> processes;
  for (const auto& event : json.at("traceEvents")) {
    if (event.at("ph") != "X") continue;
    ++calls[event.at("name")];
    processes.insert(event.at("pid").get<int>());
    CHECK(event.at("args").at("communicator") == "a\"b\\\n\xC3\xA9\xEF\xBF\xBD");
    CHECK(event.at("dur").get<double>() > 0);
  }
  CHECK((calls["all_reduce"] == 5 && calls["barrier"] == 5 && calls["broadcast"] == 5));
  CHECK(processes.size() == 5);

  EXPECT_ERROR(test::connect(UniqueId::generate(), 0, 1, {.trace = folder.write("notes", "precious")}), invalid_setting,
               "left alone");
  CHECK(folder.read("notes") == "precious");
  require_expectations_met();
}

TEST_CASE("a trace that one rank cannot lock is refused by all", "[observing]") {
  const TemporaryFolder folder;
  const UniqueId id = UniqueId::generate();
  fork_each(2, [&](int rank) {
    EXPECT(rank == 0 || make_flock_fail());
    EXPECT_ERROR(test::connect(id, rank, 2, {.trace = folder.path("trace.json")}), invalid_setting, "cannot lock it");
  });
  require_expectations_met();
}

TEST_CASE("processes with one id have a track each", "[observing]") {
  const TemporaryFolder folder;
  constexpr int containers = 3;
  // Each is the first process of a namespace. All live at once, or the system could give them one namespace's number.
  const UniqueId id = UniqueId::generate();
  const std::vector<int> statuses = fork_each(containers, [&](int rank) {
    Comm outside = test::connect(id, rank, containers);
    if (!all_reduce(outside, unshare(CLONE_NEWUSER | CLONE_NEWPID) == 0, logical_and, Direct{})) _exit(1);
    fork_each(1, [&](int) {
      EXPECT_EQ(getpid(), 1);
      Comm alone = test::connect(UniqueId::generate(), 0, 1, {.trace = folder.path("trace.json")});
      barrier(alone, Direct{});
    });
  });
  if (WEXITSTATUS(statuses[0]) == 1) {
    WARN("this system allows no namespaces");
    return;
  }
  require_expectations_met();
  std::set<int> processes;
  const auto json = nlohmann::json::parse(folder.read("trace.json"));
  for (const auto& event : json.at("traceEvents"))
    if (event.at("ph") == "X") processes.insert(event.at("pid").get<int>());
  CHECK(processes.size() == containers);
}

TEST_CASE("counters show a straggler", "[observing]") {
  on_ranks({3}, [](Comm& comm) {
    barrier(comm, Direct{});
    const Counters before = comm.counters();
    std::vector<int> data(10);
    for (int i = 0; i < 5; ++i) {
      if (comm.rank() == 2) sleep_ms(60);
      all_reduce(comm, data, sum, Direct{});
    }
    const Counters after = comm.counters();
    EXPECT(after.calls - before.calls == 5 && after.bytes - before.bytes == 200);
    if (comm.rank() == 0) EXPECT(after.waited[2].count() > 0.1 && after.waited[2] > after.waited[1] - before.waited[1]);
  });
}

TEST_CASE("host calls are Kokkos Tools regions", "[observing]") {
  on_ranks({2}, [](Comm& comm) {
    Kokkos::Tools::Experimental::set_push_region_callback([](const char* name) { regions.emplace_back(name); });
    Kokkos::Tools::Experimental::set_pop_region_callback([] { regions.emplace_back("pop"); });
    Comm profiled = comm.dup();
    EXPECT_EQ(all_reduce(profiled, 1, sum, Direct{}), 2);
    EXPECT(regions == std::vector<std::string>{"kohort::all_reduce", "pop"});
  });
}
