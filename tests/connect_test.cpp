// Connecting without MPI, and settings.

#include <kohort/rank_table.hpp>
#include <random>

#include "harness/processes.hpp"

using namespace test;
using namespace kohort;
using namespace std::chrono_literals;
using Direct = Policy<topology::Flat, algorithm::Direct>;

TEST_CASE("an id travels as text or bytes, and ranks may come in any order", "[connect]") {
  const UniqueId id = UniqueId::generate();
  CHECK(id != UniqueId::generate());
  fork_each(3, [&](int rank) {
    sleep_ms(40 * (2 - rank));
    Comm comm = test::connect(
        rank == 1 ? UniqueId::from_string(" " + id.to_string() + "\r\n") : UniqueId::from_bytes(id.bytes()), rank, 3);
    EXPECT(comm.rank() == rank && all_reduce(comm, rank, sum, Direct{}) == 3);
  });
  EXPECT_ERROR(UniqueId::from_string("12xy"), invalid_argument, "32 hexadecimal digits");
  EXPECT_ERROR(UniqueId::from_bytes(std::span(id.bytes()).first(3)), invalid_argument, "16 bytes");
  EXPECT_ERROR(test::connect(UniqueId(), 0, 1), invalid_argument, "empty");
  EXPECT_ERROR(test::connect(id, 2, 2), invalid_argument, "no rank 2");
  EXPECT_ERROR(test::spawn(0, [](Comm&) {}), invalid_argument, "at least one rank");
  require_expectations_met();
}

TEST_CASE("a rank that never arrives is named", "[connect]") {
  const UniqueId id = UniqueId::generate();
  fork_each(2, [&](int i) {
    EXPECT_ERROR(test::connect(id, 2 * i, 4, {.timeout = i == 0 ? 20s : 500ms}), timeout,
                 "not arrived: rank 1, rank 3");
  });
  EXPECT_ERROR(test::connect(id, 1, 2, {.timeout = 50ms}), timeout, "not arrived: rank 0");
  require_expectations_met();
}

TEST_CASE("ranks that disagree at connection are told why", "[connect]") {
  const auto expect = [](const Options& odd, ErrorCode code, const char* words) {
    const UniqueId id = UniqueId::generate();
    fork_each(3, [&](int rank) {
      expect_error([&] { test::connect(id, rank, 3, rank == 2 ? odd : Options{}); }, code, {words}, __FILE__, __LINE__);
    });
  };
  expect({.staging_bytes = 1 << 20}, ErrorCode::mismatch, "rank 2 disagree on the setting staging_bytes");
  expect({.ordered = true}, ErrorCode::mismatch, "KOHORT_ORDERED");
  expect({.check = true}, ErrorCode::mismatch, "KOHORT_CHECK");
  expect({.algorithm = "ring"}, ErrorCode::mismatch, "KOHORT_ALGORITHM");
  expect({.hosts = {0, 0, 1}}, ErrorCode::mismatch, "KOHORT_HOSTS");
  expect({.machine = MachineModel{.fold_bandwidth = 1e9}}, ErrorCode::mismatch, "KOHORT_MACHINE");
  expect({.machine = MachineModel{.network = {.latency = 2e-6}}}, ErrorCode::invalid_setting,
         "Options::machine has a network.bandwidth of 1");
  expect({.algorithm = "rung"}, ErrorCode::invalid_setting, "\"rung\" is not one of");

  const UniqueId id = UniqueId::generate();
  fork_each(2, [&](int rank) {
    EXPECT_ERROR(test::connect(id, rank, 2 + rank), mismatch, "rank 0 expects 2 ranks", "expects 3");
  });
  fork_each(3, [&](int i) {
    EXPECT_ERROR(test::connect(id, std::min(i, 1), 3), mismatch, "two processes claim to be rank 1");
  });
  require_expectations_met();
}

TEST_CASE("another user's process cannot join", "[connect]") {
  if (geteuid() != 0) {
    WARN("skipped: becoming another user needs root");
    return;
  }
  const UniqueId id = UniqueId::generate();
  fork_each(2, [&](int rank) {
    if (rank == 1) EXPECT(setuid(65534) == 0);
    EXPECT_ERROR(test::connect(id, rank, 2, {.timeout = 300ms}), timeout, "not arrived");
  });
  // The address holds the user's id, and each end of a socket also asks the kernel for the other's.
  const detail::LocalSocket door = detail::LocalSocket::listen_at(id.to_string());
  fork_each(1, [&](int) { EXPECT(setuid(65534) == 0 && !detail::LocalSocket::try_connect(id.to_string())); });
  CHECK((door.readable(0) && !door.try_accept()));
  require_expectations_met();
}

TEST_CASE("the ranks of a table connect", "[connect]") {
  const TemporaryFolder folder;
  const auto table_of = [&](const char* name, const char* second_host) {
    return folder.write(
        name,
        fmt::format(R"({{"version":"1.0","server_list":[{{"server_id":"a","device":[{{"device_id":0,"rank_id":0}}]}},
        {{"server_id":"{}","device":[{{"device_id":1,"rank_id":1}}]}}]}})",
                    second_host));
  };
  const std::string one_host = table_of("one.json", "a");
  fork_each(2, [&](int rank) {
    Comm comm = kohort::connect(RankTable::load(one_host), rank);
    EXPECT_EQ(all_reduce(comm, 1, sum, Direct{}), 2);
  });
  EXPECT_ERROR(kohort::connect(RankTable::load(table_of("two.json", "b")), 0), unavailable, "different hosts",
               "mpi::connect");
  require_expectations_met();
}

TEST_CASE("KOHORT_MACHINE changes the figures that it names, unless the options have a model", "[connect]") {
  CHECK(detail::Settings<>({}, 1, nullptr).machine() == nullptr);
  const WithVariable variable("KOHORT_MACHINE", " network.bandwidth = 25e9, shared.latency=0,fold_bandwidth=3e9");
  const MachineModel machine = *detail::Settings<>({}, 1, nullptr).machine();
  CHECK((machine.network.bandwidth == 25e9 && machine.shared.latency == 0 && machine.fold_bandwidth == 3e9));
  CHECK((machine.network.latency == 15e-6 && machine.shared.bandwidth == 10e9));
  CHECK(detail::Settings<>({.machine = MachineModel{}}, 1, nullptr).machine()->network.bandwidth == 1.25e9);
}

TEST_CASE("a malformed setting names its variable", "[connect]") {
  const std::pair<const char*, const char*> malformed[] = {{"KOHORT_TIMEOUT", "soon"},
                                                           {"KOHORT_TIMEOUT", "-1"},
                                                           {"KOHORT_TIMEOUT", "nan"},
                                                           {"KOHORT_TIMEOUT", "1,5"},
                                                           {"KOHORT_TIMEOUT", "1e999"},
                                                           {"KOHORT_STAGING_BYTES", "4X"},
                                                           {"KOHORT_STAGING_BYTES", "k"},
                                                           {"KOHORT_STAGING_BYTES", "100"},
                                                           {"KOHORT_STAGING_BYTES", "99999999999999G"},
                                                           {"KOHORT_ORDERED", "2"},
                                                           {"KOHORT_CHECK", "maybe"},
                                                           {"KOHORT_LOG", "loud"},
                                                           {"KOHORT_ENGINE", "steam"},
                                                           {"KOHORT_HOSTS", "a"},
                                                           {"KOHORT_HOSTS", "0,1"},
                                                           {"KOHORT_PODS", "0,"},
                                                           {"KOHORT_MACHINE", "latency=1"},
                                                           {"KOHORT_MACHINE", "network.latency"},
                                                           {"KOHORT_MACHINE", "network.latency=2us"},
                                                           {"KOHORT_MACHINE", "network.latency=-1"},
                                                           {"KOHORT_MACHINE", "shared.overhead=nan"},
                                                           {"KOHORT_MACHINE", "shared.bandwidth=inf"},
                                                           {"KOHORT_MACHINE", "fold_bandwidth=0"},
                                                           {"KOHORT_MACHINE", "fold_bandwidth=1e9,"},
                                                           {"KOHORT_TRACE", "/proc/no/such/folder"},
                                                           {"KOHORT_ALGORITHM", "rung"},
                                                           {"KOHORT_ALGORITHM", "all_reduce=pairwise"},
                                                           {"KOHORT_ALGORITHM", "reduse=ring"},
                                                           {"KOHORT_ALGORITHM", "ring:bruck"},
                                                           {"KOHORT_ALGORITHM", "a=b=c"},
                                                           {"KOHORT_ALGORITHM", "ring,"},
                                                           {"KOHORT_ALGORITHM", "pipelined:pipelined"}};
  for (const auto& setting : malformed) {
    const WithVariable variable(setting.first, setting.second);
    EXPECT_ERROR(test::connect(UniqueId::generate(), 0, 1), invalid_setting, setting.first);
  }
  EXPECT_ERROR(test::connect(UniqueId::generate(), 0, 1, {.timeout = -1s}), invalid_setting, "timeout");
  EXPECT_ERROR(test::connect(UniqueId::generate(), 0, 1, {.engine = EngineChoice::mpi}), unavailable, "mpi::connect");
  EXPECT_ERROR(Placement(std::vector{0, 0}, std::vector{0, 1}), invalid_setting, "share a host but not a pod");
  require_expectations_met();

  const WithVariable staging("KOHORT_STAGING_BYTES", " 2m "), timeout("KOHORT_TIMEOUT", ""),
      check("KOHORT_CHECK", "ON");
  const detail::Settings<> settings({}, 1, nullptr);
  CHECK((settings.options.staging_bytes == 2 << 20 && settings.options.check &&
         settings.timeout == 1800 * detail::second));
  CHECK(detail::Settings<>({.staging_bytes = 9999}, 1, nullptr).options.staging_bytes == 9999);
}
