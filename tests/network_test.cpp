// How Kohort uses MPI: long messages, MPI's own collectives, and borrowed communicators. It needs four ranks.

#include <kohort/mpi.hpp>
#include <numeric>

#include "harness/resources.hpp"
#include "harness/trial.hpp"
#include "harness/world.hpp"

using namespace test;
using namespace kohort;
using namespace std::chrono_literals;

TEST_CASE("long messages cross hosts between buffers of any kind", "[mpi]") {
  on_mpi_ranks(3, [](MPI_Comm world) {
    for (const char* algorithm : {"direct", "ring"}) {
      Comm comm = test::connect(world, {.algorithm = algorithm, .hosts = {0, 0, 1}});
      Trials trials(comm, std::size_t{32} << 20);
      // From just one part to more than are under way at once. Each rank in turn has gaps, or works in place.
      for (int turn = comm.rank(); const std::size_t count : {4096, 40001, 300007})
        for (const Collective collective : {Collective::all_reduce, Collective::all_gather, Collective::broadcast,
                                            Collective::reduce_scatter, Collective::all_to_all})
          trials.run({.collective = collective,
                      .count = count,
                      .root = 2,
                      .way = ++turn % 2 == 0 ? Way::host : Way::request,
                      .in_place = turn % 3 == 0,
                      .in_stride = turn % 5 == 0 ? 2 : 1,
                      .out_stride = turn % 4 == 0 ? 2 : 1});
    }
  });
}

TEST_CASE("a long message that does not match is not written", "[mpi]") {
  on_mpi_ranks(2, [](MPI_Comm world) {
    Comm comm = test::connect(world, {.hosts = {0, 1}});
    std::vector<int> data(1000000 + comm.rank(), comm.rank());
    if (comm.rank() == 0) EXPECT_ERROR(kohort::send(comm, data, 1), mismatch, "1000001");
    else EXPECT_ERROR(kohort::recv(comm, data, 0), mismatch, "1000000");
    EXPECT(std::ranges::count(data, comm.rank()) == std::ssize(data));
  });
}

TEST_CASE("a late rank does not get what a failed sender has since put in its buffer", "[mpi]") {
  on_mpi_ranks(2, [](MPI_Comm world) {
    Comm comm = test::connect(world, {.timeout = 300ms, .hosts = {0, 1}});
    static std::vector<int> data(200000, 1);
    if (comm.rank() == 0) {
      EXPECT_ERROR(kohort::send(comm, data, 1), timeout, "rank 1");
      std::ranges::fill(data, 2);
    }
    MPI_Barrier(world);
    if (comm.rank() == 1) EXPECT_ERROR(kohort::recv(comm, data, 0), timeout, "rank 0");
    MPI_Barrier(world);
  });
}

TEST_CASE("MPI's own collectives serve the calls that they are asked for", "[mpi]") {
  on_mpi_ranks(4, [](MPI_Comm world) {
    const std::vector hosts{0, 0, 1, 2};
    Comm comm = test::connect(world, {.algorithm = "mpi,all_reduce=mpi,reduce=mpi", .hosts = hosts});
    const detail::Endpoint& endpoint = detail::Access::state(comm).host->endpoint;
    EXPECT_EQ(explain(comm, AllGather{}, 8).algorithm, "mpi");
    Trials trials(comm);
    std::mt19937_64 shared(3), own(comm.rank());
    for (const std::size_t count : {0, 7, 20000}) trials.run_all({.count = count, .root = 2});
    for (int i = 0; i < 150; ++i) trials.run(trials.random(shared, own, 5000));

    // Of such a call only a barrier goes by Kohort's own links, and that has two messages. In place, a sum has more.
    const auto messages_of = [&](const std::function<void()>& call) {
      const auto sent = [&] {
        std::uint64_t total = 0;
        for (int peer = 0; peer < 4; ++peer)
          total +=
              endpoint.is_relayed(peer) ? endpoint.remote_connection(0, peer).sent : endpoint.connection(0, peer).sent;
        return total;
      };
      const std::uint64_t before = sent();
      call();
      return sent() - before;
    };
    std::vector<double> data(100000, 1);
    EXPECT_EQ(messages_of([&] { all_reduce(comm, data, sum); }), 2U);
    EXPECT(messages_of([&] { all_reduce(comm, data, ordered(sum)); }) > 2);
    EXPECT(messages_of([&] { all_reduce(comm, data, max); }) > 2);
    EXPECT(data == std::vector(100000, 16.0));

    // One part is within a host, and the other is not.
    Comm half = comm.split(comm.rank() / 2);
    EXPECT_EQ(explain(half, Broadcast{}, 8).algorithm == "mpi", comm.rank() >= 2);
    EXPECT_EQ(broadcast(half, comm.rank(), 1), comm.rank() | 1);

    EXPECT(explain(test::connect(world, {.algorithm = "mpi", .hosts = hosts}), AllReduce{}, 8).reason.find("MPI") ==
           std::string::npos);
    EXPECT_ERROR(test::connect(world, {.algorithm = "barrier=mpi"}), invalid_setting, "mpi has no barrier");
    EXPECT_ERROR(broadcast(comm, std::span(data).first(comm.rank() == 3 ? 5 : 6), 0), mismatch, "broadcast");
  });
}

TEST_CASE("a late rank does not finish MPI's collective with what a failed one has since written", "[mpi]") {
  on_mpi_ranks(2, [](MPI_Comm world) {
    Comm comm = test::connect(world, {.timeout = 200ms, .algorithm = "mpi", .hosts = {0, 1}});
    static std::vector<int> data(200000, 1);
    if (comm.rank() == 0) sleep_ms(100);  // so that the other's request stops in the barrier
    Request request = broadcast(comm.async(), data, 0);
    if (comm.rank() == 0) {
      EXPECT_ERROR(request.wait(), timeout, "broadcast");
      std::ranges::fill(data, 2);
    }
    MPI_Barrier(world);
    if (comm.rank() == 1) EXPECT_ERROR(request.wait(), timeout, "broadcast");
    MPI_Barrier(world);
  });
}

TEST_CASE("a tuning table can name MPI's own collective from a size on", "[mpi]") {
  on_mpi_ranks(2, [](MPI_Comm world) {
    const auto path = std::filesystem::temp_directory_path() / fmt::format("kohort-{}.tuning", getpid());
    std::ofstream(path) << "kohort_tuning_version 1\n2 2 broadcast 1000 mpi\nend 1\n";
    Comm comm = test::connect(world, {.tuning = path, .hosts = {0, 1}});
    EXPECT(explain(comm, Broadcast{}, 999).algorithm != "mpi" && explain(comm, Broadcast{}, 1000).algorithm == "mpi");
    std::vector<int> data(250, comm.rank());
    broadcast(comm, data, 1);
    EXPECT(data == std::vector(250, 1));
    std::ofstream(path) << "kohort_tuning_version 1\n2 2 all_reduce 0 mpi\nend 1\n";
    EXPECT_ERROR(test::connect(world, {.tuning = path}), invalid_setting, "only where data just moves");
    std::filesystem::remove(path);
  });
}

TEST_CASE("parts of one host borrow their parent's MPI communicator, and can still use MPI", "[mpi]") {
  using ByMpi = Policy<topology::Flat, algorithm::Direct, engine::Mpi>;
  on_mpi_ranks(4, [](MPI_Comm world) {
    Comm comm = test::connect(world);
    const int rank = comm.rank();
    Comm reversed = comm.split(0, -rank);
    Comm pair = reversed.split(rank % 2);
    comm = {};
    EXPECT(detail::Access::state(pair).network->is_borrowed());

    // Messages between the same two processes, on two communicators, in crossed order.
    std::vector<int> first(50000, rank), other(50000, 10 + rank);
    if (pair.rank() == 0) {
      std::array sends{kohort::send(pair.async(), first, 1, ByMpi{}),
                       kohort::send(reversed.async(), other, reversed.rank() + 2, ByMpi{})};
      wait_all(sends);
    } else {
      kohort::recv(reversed, other, reversed.rank() - 2, ByMpi{});
      kohort::recv(pair, first, 0, ByMpi{});
    }
    EXPECT(first == std::vector(50000, rank | 2) && other == std::vector(50000, 10 + (rank | 2)));

    const auto port = pair.open_port({}, engine::Proxy{});
    in_kernel(port, [&](const Team& team) { EXPECT_EQ(all_reduce(port(team), rank, sum), 2 + 2 * (rank % 2)); });

    // Only one part loses its shared memory, and needs a communicator of its own.
    refuse_shared_memory(rank == 3);
    Comm half = reversed.split(rank / 2);
    refuse_shared_memory(false);
    EXPECT_EQ(shares_memory(half), rank < 2);
    EXPECT_EQ(all_reduce(half, rank, sum), rank < 2 ? 1 : 5);
  });
}

namespace {

/// Every operation has ended as soon as it begins, and moves nothing.
struct InstantTransport {
  using Ticket = int;
  static Ticket send(int /*peer*/, int /*tag*/, std::span<const std::byte> /*bytes*/) { return 0; }
  static Ticket receive(int /*peer*/, int /*tag*/, std::span<std::byte> /*room*/) { return 0; }
  static bool done(Ticket& /*ticket*/) { return true; }
  static bool cancel(Ticket& /*ticket*/) { return true; }
  static void withdraw(Ticket& /*ticket*/) {}
  static bool is_usable() { return true; }
};

}  // namespace

TEST_CASE("a rank sends pieces on a slow link, even once its peer does too", "[mpi]") {
  InstantTransport transport;
  detail::CarriedMessages messages(transport, 0);
  const auto memory = std::make_unique_for_overwrite<std::byte[]>(std::size_t{1} << 30);  // never touched
  const auto receive_four = [&](std::size_t bytes, int milliseconds) {
    for (int i = 0; i < 4; ++i) {
      messages.receive(0, 1, bytes, bytes, memory.get());
      sleep_ms(milliseconds);
      messages.release(0, 1, {{}, bytes, 0, bytes, {}});
    }
  };
  CHECK(messages.is_worthwhile());
  receive_four(1000, 1);
  CHECK(!messages.is_worthwhile());
  while (!messages.is_worthwhile()) sleep_ms(10);
  for (int i = 0; i < 4; ++i) {
    CHECK(messages.is_worthwhile());
    messages.send(0, 1, {memory.get(), 1000}, 1000);
    while (!messages.finish_sending(0, 1)) messages.advance();
  }
  CHECK(!messages.is_worthwhile());
  receive_four(std::size_t{1} << 30, 0);
  CHECK(messages.is_worthwhile());
}
