#include <csignal>
#include <fstream>

#include "harness/processes.hpp"
#include "harness/resources.hpp"
#include "harness/trial.hpp"

using namespace test;
using namespace kohort;
using Direct = Policy<topology::Flat, algorithm::Direct>;

Request send_from_library(Comm& comm, const std::vector<int>& data, int to);

namespace {

std::set<std::string> listing(const char* folder) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) names.insert(entry.path());
  return names;
}

/// Moves every count of a communicator on, as if that many pieces and calls had passed.
void fast_forward(Comm& comm, std::uint64_t count) {
  const detail::Endpoint& endpoint = detail::Access::state(comm).host->endpoint;
  endpoint.history->finish(count);
  for (int lane = 0; lane < detail::lanes; ++lane)
    for (int peer = 0; peer < endpoint.size; ++peer) {
      detail::Connection& link = endpoint.connection(lane, peer);
      link.sent = link.acknowledged = link.received = count;
      link.outgoing = &link.out.slot(count + 1);
      link.incoming = &link.in.slot(count + 1);
      link.out.taken() = static_cast<std::uint32_t>(count);
      for (std::uint64_t k = 0; k < detail::ring_depth; ++k)
        link.out.slot(count - k).sequence = static_cast<std::uint32_t>(count - k);
    }
}

}  // namespace

TEST_CASE("sequence numbers pass 2^31 and 2^32", "[environment]") {
  for (const std::uint64_t start : {(1ULL << 31) - 40, (1ULL << 32) - 40})
    on_ranks({3}, [=](Comm& comm) {
      Comm old = comm.dup();
      fast_forward(old, start);
      barrier(comm, Direct{});
      Trials trials(old);
      for (const std::size_t count : {1, 20000, 2, 3000, 5}) trials.run_all({.count = count, .root = 1});
      EXPECT(old.counters().calls > start + 80);
    });
}

TEST_CASE("memory refused on one rank is an error on all", "[environment]") {
  const UniqueId id = UniqueId::generate();
  fork_each(3, [&](int rank) {
    Comm comm = test::connect(id, rank, 3);
    refuse_shared_memory(rank == 1);
    EXPECT_ERROR(comm.allocate<int>("data", 100000), unavailable, "rank 1 has no shared memory");
    refuse_shared_memory(rank == 0);  // which makes the host's window
    EXPECT_ERROR(comm.dup(), unavailable, "rank 0 has no shared memory");
    EXPECT_EQ(all_reduce(comm, 1, sum, Direct{}), 3);
  });
  require_expectations_met();
}

TEST_CASE("segments are nameless and private, and a killed job leaves nothing", "[environment]") {
  const auto before = listing("/dev/shm");
  const UniqueId id = UniqueId::generate();
  const auto statuses = fork_each(2, [&](int rank) {
    Comm comm = test::connect(id, rank, 2);
    // More than a container's /dev/shm, and not in it.
    const auto large = comm.allocate<char>("large", 80 << 20);
    large((80 << 20) - 1) = 1;
    EXPECT(listing("/dev/shm") == before);
    EXPECT_EQ(segments_mapped(), 3);
    // With no descriptor left open, nothing else can come to map them.
    for (const std::string& fd : listing("/proc/self/fd")) {
      std::error_code closed;
      EXPECT(std::filesystem::read_symlink(fd, closed).string().find("kohort") == std::string::npos);
    }
    const auto segment = detail::Segment::make_shared(100);
    EXPECT(std::filesystem::status(fmt::format("/proc/self/fd/{}", segment->handle().fd)).permissions() ==
           (std::filesystem::perms::owner_read | std::filesystem::perms::owner_write));
    barrier(comm, Direct{});
    raise(SIGKILL);
  });
  CHECK(statuses == std::vector{SIGKILL, SIGKILL});
  CHECK(listing("/dev/shm") == before);
  CHECK((std::ostringstream() << std::ifstream("/proc/net/unix").rdbuf()).str().find(id.to_string()) ==
        std::string::npos);
  require_expectations_met();
}

TEST_CASE("two jobs at once do not meet", "[environment]") {
  const UniqueId ids[] = {UniqueId::generate(), UniqueId::generate()};
  fork_each(4, [&](int process) {
    Comm comm = test::connect(ids[process % 2], process / 2, 2);
    for (int i = 0; i < 200; ++i)
      EXPECT_EQ(all_reduce(comm, process + i, sum, Direct{}), 2 * i + 2 + 2 * (process % 2));
  });
  require_expectations_met();
}

TEST_CASE("more ranks than cores hand the core over instead of spinning", "[environment]") {
  cpu_set_t all = detail::allowed_cores(), two{};
  for (int core = 0; core < CPU_SETSIZE && CPU_COUNT(&two) < 2; ++core)
    if (CPU_ISSET(core, &all)) CPU_SET(core, &two);
  sched_setaffinity(0, sizeof two, &two);
  on_ranks({8}, [](Comm& comm) {
    const std::clock_t began = std::clock();
    for (int i = 0; i < 2000; ++i) EXPECT_EQ(all_reduce(comm, i, max, Direct{}), i);
    // Processor time, which load does not inflate. Spinning out a time slice would take milliseconds a call.
    EXPECT(static_cast<double>(std::clock() - began) / CLOCKS_PER_SEC / 2000 < 0.5e-3);
  });
  sched_setaffinity(0, sizeof all, &all);
}

TEST_CASE("staging is fixed, whatever the size of the messages", "[environment]") {
  const auto within = [](std::size_t limit) {
    return [=](Comm& comm) {
      EXPECT(segment_bytes_mapped() / comm.size() + detail::Access::state(comm).host->memory.scratch_bytes <=
             limit + 16384);
      const std::size_t before = segment_bytes_mapped();
      std::vector<int> data(3 << 20, 1);
      all_reduce(comm, data, sum, Direct{});
      EXPECT(data.back() == comm.size() && segment_bytes_mapped() == before);
    };
  };
  on_ranks({8}, within(4 << 20));
  on_ranks({8}, within(200000), {.staging_bytes = 200000});
}

TEST_CASE("thousands of communicators leave nothing behind", "[environment]") {
  on_ranks({2}, [](Comm& comm) {
    const auto churn = [&](int count) {
      for (int i = 0; i < count; ++i) {
        Comm copy = comm.dup();
        EXPECT_EQ(all_reduce(copy, i, sum, Direct{}), 2 * i);
      }
    };
    churn(100);
    const std::size_t resident = resident_bytes();
    const int descriptors = descriptors_open();
    churn(4900);
    EXPECT_EQ(descriptors_open(), descriptors);
    EXPECT_EQ(segments_mapped(), 2);  // the communicator's own, and a spare
    EXPECT(sanitized || resident_bytes() < resident + (1 << 20));

    std::vector<Comm> alive;
    std::vector<int> data(1000);
    for (int i = 0; i < 50; ++i)
      for (Comm& copy = alive.emplace_back(comm.dup()); const int k : {0, 1, 2, 3, 4, 5, 6, 7, 8})
        all_reduce(copy, std::span(data).subspan(k), sum, Direct{});
    EXPECT_EQ(descriptors_open(), descriptors);
    EXPECT(sanitized || resident_bytes() < resident + (32 << 20));
  });
}

TEST_CASE("a communicator outlives Kokkos", "[environment]") {
  const auto statuses = fork_each(1, [](int) {
    Kokkos::initialize();
    EXPECT_ERROR(test::spawn(2, [](Comm&) {}), invalid_state, "before Kokkos::initialize");
    Comm comm = test::connect(UniqueId::generate(), 0, 1);
    const auto port = comm.open_port();
    Kokkos::finalize();
    EXPECT_ERROR(port.policy(), invalid_state, "finalized");
    EXPECT_EQ(all_reduce(comm, 3, sum, Direct{}), 3);
  });
  CHECK(statuses == std::vector{0});
  require_expectations_met();
}

TEST_CASE("spawn learns how its ranks ended, whatever the program does with SIGCHLD", "[environment]") {
  fork_each(2, [](int process) {
    void (*const reap)(int) = [](int) {
      while (waitpid(-1, nullptr, WNOHANG) > 0) {
      }
    };
    const auto handler = process == 0 ? SIG_IGN : reap;
    signal(SIGCHLD, handler);
    EXPECT_EQ(test::spawn(2, [](Comm& comm) { barrier(comm, Direct{}); }), 0);
    EXPECT_EQ(test::spawn(1, [](Comm&) { _exit(7); }), 7);
    EXPECT(signal(SIGCHLD, SIG_DFL) == handler);
  });
  require_expectations_met();
}

TEST_CASE("a forked child's copy of a communicator ends in silence", "[environment]") {
  const auto body = [](Comm& comm) {
    EXPECT(fork_each(1, [&](int) { comm = Comm(); }) == std::vector{0});
    EXPECT_EQ(detail::load_acquire(detail::Access::state(comm).locals.rank_status->left), 0U);
    EXPECT_EQ(all_reduce(comm, 1, sum, Direct{}), 2);
  };
  on_ranks({2}, body, {.progress_thread = true});
}

TEST_CASE("a request from a library with hidden symbols advances in the program's waits", "[environment]") {
  on_ranks({2}, [](Comm& comm) {
    Comm other = comm.dup();
    std::vector<int> data(2 << 20, 1 + comm.rank());  // more than the slots hold
    Request sent;
    if (comm.rank() == 0) sent = send_from_library(other, data, 1);
    else recv(other, data, 0);
    barrier(comm, Direct{});
    sent.wait();
    EXPECT_EQ(data.back(), 1);
  });
}

TEST_CASE("a segment is mapped only if /proc names its file", "[environment]") {
  const auto segment = detail::Segment::make_shared(100);
  const auto other = detail::Segment::make_shared(100);
  segment->data()[0] = std::byte{7};
  detail::Block::Handle handle = segment->handle();
  const int other_descriptor = other->handle().fd;
  fork_each(1, [&](int) {
    const auto refusal = [&]() -> std::string {
      try {
        return detail::Segment::map(handle)->data()[0] == std::byte{7} ? "none" : "none, and the wrong memory";
      } catch (const std::runtime_error& error) {
        return error.what();
      }
    };
    EXPECT_EQ(refusal(), "none");
    handle.fd = other_descriptor;
    EXPECT(refusal().find("another file") != std::string::npos);
    // Where the system allows a user namespace, as a container without privileges makes one for each rank.
    if (unshare(CLONE_NEWUSER) == 0 && access(fmt::format("/proc/{}/fd/{}", handle.pid, handle.fd).c_str(), F_OK) != 0)
      EXPECT(refusal().find("one user namespace") != std::string::npos);
  });
  require_expectations_met();
}

TEST_CASE("spawn gives OpenBLAS the rank's share of the cores", "[environment]") {
  fork_each(1, [](int) {
    for (const char* name : {"OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "KOKKOS_NUM_THREADS"}) unsetenv(name);
    const cpu_set_t cores = detail::cores_of_process();
    const auto set_threads = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "openblas_set_num_threads"));
    const auto threads = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "openblas_get_num_threads"));
    if (set_threads != nullptr) set_threads(CPU_COUNT(&cores));
    const auto check = [&](Comm&) { EXPECT(threads == nullptr || threads() <= std::max(CPU_COUNT(&cores) / 2, 1)); };
    EXPECT_EQ(test::spawn(2, check), 0);
  });
  require_expectations_met();
}

#if defined(_OPENMP)
TEST_CASE("Bound threads stay within their rank's share of the cores", "[.][bound-threads]") {
  const int cores = omp_get_num_procs();
  const auto check = [=](Comm& comm) {
    std::vector<int> users(CPU_SETSIZE);
    for (int kernel = 0; kernel < 2; ++kernel) {
#pragma omp parallel
      for (int core = 0; core < CPU_SETSIZE; ++core)
        if (const cpu_set_t own = detail::allowed_cores(); CPU_ISSET(core, &own)) detail::store_release(users[core], 1);
    }
    const auto mine = std::ranges::count(users, 1);
    all_reduce(comm, users, sum, Direct{});
    const bool crowded = cores < comm.size();
    EXPECT_EQ(std::ranges::max(users), crowded ? comm.size() : 1);
    EXPECT(crowded ? mine == cores : mine <= cores / comm.size());
  };
  on_ranks({2, 3}, check);
  const WithVariable two_threads("KOKKOS_NUM_THREADS", "2");
  on_ranks({2}, check);
}

TEST_CASE("A rank's helper threads are not bound to its first thread's core", "[.][bound-threads]") {
  const int cores = omp_get_num_procs();
  const auto body = [=](Comm&) {
    const auto widest = [] {
      int most = 0;
      for (const std::string& task : listing("/proc/self/task")) {
        cpu_set_t mask{};
        sched_getaffinity(std::stoi(std::filesystem::path(task).filename()), sizeof mask, &mask);
        most = std::max(most, CPU_COUNT(&mask));
      }
      return most;
    };
    for (int naps = 0; naps < 6000 && widest() < cores; ++naps) sleep_ms(10);  // until the thread has started
    EXPECT_EQ(widest(), cores);
  };
  on_ranks({1}, body, {.progress_thread = true});
}

// CTest runs this with OMP_PROC_BIND set. A rank that seemed to have one core would give it away in every wait.
TEST_CASE("A rank counts the cores of all its bound threads", "[.][bound-threads]") {
  on_ranks({1}, [](Comm& comm) { EXPECT_EQ(kohort::detail::Access::state(comm).cores_each, omp_get_num_procs()); });
}
#endif
