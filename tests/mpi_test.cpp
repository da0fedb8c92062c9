// What only an MPI program can show. It needs four ranks.

#include <kohort/mpi.hpp>
#include <kohort/rank_table.hpp>

#include "harness/resources.hpp"
#include "harness/stress.hpp"
#include "harness/world.hpp"

using namespace test;
using namespace kohort;
using namespace std::chrono_literals;
template <class E>
using Over = Policy<topology::Flat, algorithm::Direct, E>;
using Direct = Over<engine::Automatic>;

namespace {

int rank_in(MPI_Comm comm) { return boost::mpi::communicator(comm, boost::mpi::comm_attach).rank(); }

/// Refuses a call unless its query has a model with this figure.
struct NeedsModel {
  using Candidates = kohort::Candidates<algorithm::OneShot>;
  static constexpr double latency = 7e-3;
  KOKKOS_FUNCTION static int select(const Query& query) {
    return query.machine != nullptr && query.machine->network.latency == latency ? 0 : -1;
  }
};

}  // namespace

TEST_CASE("a long wait drives the application's MPI", "[mpi][single]") {
  on_mpi_ranks(2, [](MPI_Comm world) {
    Comm comm = test::connect(world);
    std::vector<char> data(4 << 20, static_cast<char>(comm.rank()));
    MPI_Request request = MPI_REQUEST_NULL;
    // A wildcard receive, which our own traffic must not match.
    if (comm.rank() == 0) MPI_Irecv(data.data(), 4 << 20, MPI_CHAR, MPI_ANY_SOURCE, MPI_ANY_TAG, world, &request);
    EXPECT_EQ(all_reduce(comm, 1, sum, Over<engine::Mpi>{}), 2);
    if (comm.rank() == 1) MPI_Send(data.data(), 4 << 20, MPI_CHAR, 0, 0, world);
    barrier(comm, Direct{});
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT_EQ(data.back(), 1);
  });
}

TEST_CASE("without threads, host calls cross hosts and all ranks refuse a port", "[single]") {
  on_mpi_ranks(3, [](MPI_Comm world) {
    Comm comm = test::connect(world, {.hosts = {0, 0, 1}});
    EXPECT_ERROR(comm.open_port(), unavailable, "MPI_THREAD_MULTIPLE");
    EXPECT_EQ(all_reduce(comm, 1, sum, Direct{}), 3);
    EXPECT_EQ(test::connect(world).open_port().size(), 3);
  });
}

TEST_CASE("pinned engines", "[mpi]") {
  on_mpi_ranks(3, [](MPI_Comm world) {
    Comm comm = test::connect(world);
    EXPECT_EQ(explain(comm, AllReduce{}, 8, Over<engine::Mpi>{}).engine, "mpi");
    std::vector<int> data(300000, 1);
    all_reduce(comm, data, sum, Over<engine::Mpi>{});
    all_reduce(comm.async(), data, sum, Over<engine::Shared>{}).wait();
    EXPECT_EQ(data.back(), 9);

    const auto proxied = comm.open_port({.teams = 3}, engine::Proxy{});
    in_kernel(proxied, [&](const Team& team) {
      EXPECT_EQ(all_reduce(proxied(team), team.league_rank(), sum, Over<engine::Proxy>{}), 3 * team.league_rank());
      EXPECT(barrier(proxied(team), Over<engine::Shared>{}).code() == ErrorCode::unavailable);
    });
    EXPECT_ERROR(comm.fence(), unavailable, "not opened with");

    // An idle proxy sleeps.
    sleep_ms(150);
    const std::clock_t began = std::clock();
    sleep_ms(300);
    EXPECT(static_cast<double>(std::clock() - began) / CLOCKS_PER_SEC < 0.06);

    Comm spread = test::connect(world, {.hosts = {0, 1, 0}});
    EXPECT_EQ(explain(spread, AllReduce{}, 8).engine, "shared and mpi");
    EXPECT_ERROR(barrier(spread, Over<engine::Shared>{}), unavailable, "share no memory");
    EXPECT_ERROR(spread.shrink(), unavailable, "one host");
    EXPECT_ERROR(test::connect(world, {.engine = EngineChoice::shared, .hosts = {0, 1, 0}}), unavailable,
                 "different hosts");
    EXPECT_ERROR(test::connect(MPI_COMM_NULL), invalid_argument, "intracommunicator");
  });
}

TEST_CASE("the user's machine model steers the choice", "[mpi]") {
  on_mpi_ranks(4, [](MPI_Comm world) {
    const auto connect_with = [&](LinkModel network) {
      return test::connect(
          world, {.engine = EngineChoice::mpi, .machine = MachineModel{.network = network, .fold_bandwidth = 1e30}});
    };
    constexpr std::size_t bytes = 1 << 20;
    const auto seconds_of = [](const Explanation& explanation, const char* name) {
      return std::ranges::find(explanation.estimates, name, &std::pair<std::string, double>::first)->second;
    };

    // Where only steps cost, the one with a single step wins at any size. A ring of four has six.
    Comm distant = connect_with({.latency = NeedsModel::latency, .overhead = 0, .bandwidth = 1e30});
    EXPECT_EQ(explain(distant, AllReduce{}, bytes).algorithm, "one_shot");
    EXPECT(std::abs(seconds_of(explain(distant, AllReduce{}, 8), "ring") / NeedsModel::latency - 6) < 1e-9);

    // Where only bytes cost, the best moves one and a half buffers at any size.
    Comm narrow = connect_with({.latency = 0, .overhead = 0, .bandwidth = 1e6});
    const Explanation thrifty = explain(narrow, AllReduce{}, 64);
    EXPECT(std::abs(seconds_of(thrifty, thrifty.algorithm.c_str()) - 96e-6) < 1e-12);
    std::vector<int> data(16, 1);
    all_reduce(narrow, data, sum);
    EXPECT(data == std::vector(16, 4));

    Comm usual = test::connect(world, {.engine = EngineChoice::mpi});
    EXPECT(explain(usual, AllReduce{}, bytes).algorithm != "one_shot");
    EXPECT(explain(usual, AllReduce{}, 64).algorithm != thrifty.algorithm);
    EXPECT_ERROR(all_reduce(usual, 1, sum, NeedsModel{}), invalid_argument, "lacks this collective");

    EXPECT_EQ(all_reduce(distant, 1, sum, NeedsModel{}), 4);
    Comm half = distant.split(distant.rank() % 2, 0);
    EXPECT_EQ(all_reduce(half, 1, sum, NeedsModel{}), 2);
    const auto port = distant.open_port();
    in_kernel(port, [&](const Team& team) { EXPECT_EQ(all_reduce(port(team), 1, sum, NeedsModel{}), 4); });
    distant.fence();
  });
}

TEST_CASE("without shared memory on one rank, all fall back to MPI", "[mpi]") {
  on_mpi_ranks(3, [](MPI_Comm world) {
    Comm earlier = test::connect(world);
    refuse_shared_memory(rank_in(world) == 0);
    Comm comm = test::connect(world);
    EXPECT_ERROR(test::connect(world, {.engine = EngineChoice::shared}), unavailable, "rank 0 has no shared memory");
    EXPECT_ERROR(earlier.open_port({}, engine::Shared{}), unavailable, "rank 0 has no shared memory");
    const auto port = earlier.open_port();
    refuse_shared_memory(false);

    const Explanation explanation = explain(comm, AllReduce{}, 8);
    EXPECT(explanation.engine == "mpi" &&
           explanation.reason.find("fell back to mpi because rank 0") != std::string::npos);
    mix_calls({&comm}, 1, 50);
    in_kernel(port, [&](const Team& team) { EXPECT_EQ(all_reduce(port(team), 1, sum, Over<engine::Proxy>{}), 3); });
  });
}

TEST_CASE("more calls than the least number of tags", "[mpi]") {
  on_mpi_ranks(2, [](MPI_Comm world) {
    Comm comm = test::connect(world, {.engine = EngineChoice::mpi});
    int wrong = 0;
    for (int i = 0; i < 70000; ++i) wrong += all_reduce(comm, i, sum, Direct{}) != 2 * i ? 1 : 0;
    EXPECT_EQ(wrong, 0);
  });
}

TEST_CASE("trouble crosses hosts before the timeout", "[mpi]") {
  const auto between_hosts = [](const std::function<void(Comm)>& body) {
    on_mpi_ranks(3, [&](MPI_Comm world) { body(test::connect(world, {.hosts = {0, 1, 1}})); });
  };
  between_hosts([](Comm comm) {
    if (comm.rank() == 0) comm.abort();
    else EXPECT_ERROR(barrier(comm, Direct{}), aborted, "rank 0");
  });
  between_hosts([](Comm comm) {
    if (comm.rank() != 0) return EXPECT_ERROR(barrier(comm, Direct{}), peer_lost, "rank 0");
    const auto unwind = [](Comm /*dying*/) { throw Error(ErrorCode::unavailable, "unwinding"); };
    EXPECT_ERROR(unwind(std::move(comm)), unavailable, "unwinding");
  });
  between_hosts([](Comm comm) {
    const auto port = comm.open_port();
    in_kernel(port, [&](const Team& team) {
      static_cast<void>(broadcast(port(team), 1, comm.rank() == 0 ? 9 : 0, Direct{}));
    });
    if (comm.rank() == 0) EXPECT_ERROR(comm.fence(), invalid_argument, "root is 9");
    else EXPECT_ERROR(comm.fence(), mismatch, "rank 0 refused");
  });
  on_mpi_ranks(2, [](MPI_Comm world) {
    Comm comm = test::connect(world, {.timeout = 1s, .hosts = {0, 1}});
    if (comm.rank() == 0) EXPECT_ERROR(barrier(comm, Direct{}), timeout, "waiting for rank 1");
    MPI_Barrier(world);
  });
}

TEST_CASE("a rank on another host that destroys its communicator is named", "[mpi]") {
  const std::function<void(Comm&, const Port<>&)> waits[] = {
      [](Comm& comm, const Port<>&) { barrier(comm, Direct{}); },
      [](Comm& comm, const Port<>&) { static_cast<void>(kohort::recv<int>(comm, 0)); },
      [](Comm& comm, const Port<>& port) {
        in_kernel(port, [&](const Team& team) { static_cast<void>(barrier(port(team), Direct{})); });
        comm.fence();
      }};
  for (const auto& wait : waits)
    on_mpi_ranks(3, [&](MPI_Comm world) {
      Comm comm = test::connect(world, {.timeout = 20s, .hosts = {0, 1, 2}});
      const auto port = comm.open_port();
      if (comm.rank() != 0) EXPECT_ERROR(wait(comm, port), peer_lost, "rank 0 has destroyed");
    });
}

TEST_CASE("a rank on another host that has done its part may leave, by an exception too", "[mpi]") {
  on_mpi_ranks(3, [](MPI_Comm world) {
    // The others wait long for each other in every round, so they would act on a notice from this or an earlier one.
    for (int round = 0; round < 3; ++round) {
      try {
        Comm comm = test::connect(world, {.hosts = {0, 1, 2}});
        if (comm.rank() == 1) sleep_ms(350);
        EXPECT_EQ(all_reduce(comm, 1, sum, Direct{}), 3);
        if (comm.rank() == 0 && round != 1) throw std::logic_error("handled");
        if (comm.rank() == 0) continue;
        if (round == 0) {  // the notice arrives, and stays unread
          sleep_ms(50);
        } else if (comm.rank() == 1) {
          sleep_ms(700);
          kohort::send(comm, round, 2);
        } else {
          EXPECT_EQ(kohort::recv<int>(comm, 1), round);
        }
      } catch (const std::logic_error&) {
        EXPECT_EQ(rank_in(world), 0);
      }
    }
  });
}

TEST_CASE("communicators across hosts give theirs back to MPI", "[mpi]") {
  on_mpi_ranks(3, [](MPI_Comm world) {
    // MPI copies an attribute to each duplicate, and deletes it when that is freed.
    static int duplicates = 0;
    int key = MPI_KEYVAL_INVALID;
    MPI_Comm_create_keyval(
        [](MPI_Comm, int, void*, void*, void*, int* copied) { return ++duplicates, *copied = 1, MPI_SUCCESS; },
        [](MPI_Comm, int, void*, void*) { return --duplicates, MPI_SUCCESS; }, &key, nullptr);
    MPI_Comm_set_attr(world, key, nullptr);
    for (int i = 0; i < 40; ++i) {
      Comm comm = test::connect(world, {.hosts = {0, 1, 1}});
      EXPECT_EQ(all_reduce(comm, 1, sum, Direct{}), 3);
    }
    EXPECT(duplicates >= 0 && duplicates < 15);
    MPI_Comm_free_keyval(&key);
  });
}

TEST_CASE("a table gives the topology, and an instance can be passed", "[mpi]") {
  on_mpi_ranks(4, [](MPI_Comm world) {
    const auto path = std::filesystem::temp_directory_path() / fmt::format("kohort-table-{}.json", getpid());
    std::ofstream(path) << R"({"version": "2.0", "rank_list": [
      {"rank_id": 0, "device_id": 0, "level_list": [{"net_layer": 0, "net_instance_id": "a"}, {"net_layer": 1, "net_instance_id": "p"}]},
      {"rank_id": 1, "device_id": 0, "level_list": [{"net_layer": 0, "net_instance_id": "b"}, {"net_layer": 1, "net_instance_id": "q"}]},
      {"rank_id": 2, "device_id": 1, "level_list": [{"net_layer": 0, "net_instance_id": "a"}, {"net_layer": 1, "net_instance_id": "p"}]},
      {"rank_id": 3, "device_id": 0, "level_list": [{"net_layer": 0, "net_instance_id": "c"}, {"net_layer": 1, "net_instance_id": "p"}]}]})";
    const RankTable table = RankTable::load(path);
    std::filesystem::remove(path);
    Comm comm = kohort::mpi::connect(boost::mpi::communicator(world, boost::mpi::comm_attach), table);
    EXPECT(comm.placement().hosts() == 3 && comm.placement().pods() == 2 && comm.placement().host_of(2) == 0);
    mix_calls({&comm}, 2, 100);
    EXPECT_EQ(kohort::mpi::connect(world, Kokkos::DefaultExecutionSpace()).open_port().policy().league_size(), 1);
  });
}

TEST_CASE("random calls on every engine", "[mpi][stress]") {
  on_mpi_ranks(4, [](MPI_Comm world) {
    Comm shared = test::connect(world);
    Comm remote = test::connect(world, {.engine = EngineChoice::mpi});
    Comm mixed = test::connect(world, {.algorithm = "level_by_level", .hosts = {0, 1, 0, 0}});
    Comm half = mixed.split(mixed.rank() / 2);
    mix_calls({&shared, &remote, &mixed, &half}, stress_setting("KOHORT_STRESS_SEED", 1),
              stress_setting("KOHORT_STRESS_CALLS", 2000));
  });
}

TEST_CASE("a communicator outlives MPI and Kokkos", "[mpi]") {
  on_mpi_ranks(2, [](MPI_Comm world) {
    // Destroyed after main; a crash or a hang there fails the program.
    static Comm survivor = test::connect(world, {.hosts = {0, 1}});
    const auto port = survivor.open_port();
    in_kernel(port, [&](const Team& team) { EXPECT(barrier(port(team), Direct{})); });
    EXPECT_ERROR(kohort::spawn(1, [](Comm&) {}), invalid_state, "MPI_Init");
  });
}
