// Which GPU a communicator uses, and how its ranks reach each other.

#include <fcntl.h>

#include <csignal>

#include "doubles.hpp"

namespace test {
namespace {

int current_device() {
  int device = -1;
  KOKKOS_IMPL_CUDA_SAFE_CALL(cudaGetDevice(&device));
  return device;
}

int device_holding(const void* data) {
  cudaPointerAttributes attributes{};
  KOKKOS_IMPL_CUDA_SAFE_CALL(cudaPointerGetAttributes(&attributes, data));
  return attributes.device;
}

Kokkos::Cuda new_instance_on(int device) {
  cudaStream_t stream = nullptr;
  KOKKOS_IMPL_CUDA_SAFE_CALL(cudaSetDevice(device));
  KOKKOS_IMPL_CUDA_SAFE_CALL(cudaStreamCreate(&stream));
  return {stream, Kokkos::Impl::ManageStream::yes};
}

/// An emulator's machine has two, and a real one may not.
bool sees_two_devices() {
  const bool two = kohort::detail::device_count() >= 2;
  EXPECT(two || !emulator::emulated());
  return two;
}

void expect_sum_among_threads(Comm& comm) {
  const auto sum = SumOfDoubles::on(comm, 5000);
  // Whatever waits for the whole device must not start between one rank's launch and the other's.
  kohort::barrier(comm, Direct{});
  sum(comm);
  comm.fence();
  kohort::barrier(comm, Direct{});
  EXPECT_EQ(sum.wrong(comm), 0U);
}

/// What three ranks print while they connect, duplicate and split.
std::string warnings_of_three_ranks() {
  const TemporaryFolder folder;
  const int saved = dup(STDERR_FILENO), file = open(folder.path("errors").c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
  dup2(file, STDERR_FILENO);
  const int status = test::spawn(
      3,
      [](Comm& comm) {
        Comm again = comm.dup(), reversed = comm.split(0, -comm.rank());
        expect_sum(reversed, 10);
      },
      two_teams);
  dup2(saved, STDERR_FILENO);
  close(saved), close(file);
  CHECK(status == 0);
  require_expectations_met();
  return folder.read("errors");
}

struct TwoRankTable {
  static int size() { return 2; }
  static int host_of(int) { return 0; }
  static int pod_of(int) { return 0; }
  static int device_of(int rank) { return rank == 0 ? 3 : 1; }
  static kohort::UniqueId id() { return {}; }
};

}  // namespace

TEST_CASE("Ranks on two devices write to each other's memory", "[devices]") {
  const WithVariable devices("KOHORT_EMULATOR_DEVICES", "2");
  on_ranks(
      {2},
      [](Comm& comm) {
        if (!sees_two_devices()) return;
        EXPECT_EQ(comm.space().cuda_device(), comm.rank());
        for (const std::size_t count : {1, 5000}) expect_sum(comm, count);
        if (emulator::emulated()) EXPECT(emulator::counts().all.stores[emulator::Memory::peer] > 0);
      },
      two_teams);
}

TEST_CASE("Without peer access or MPI, only calls on host memory work", "[devices]") {
  if (skipped_on_a_gpu()) return;
  const WithVariable devices("KOHORT_EMULATOR_DEVICES", "2"), isolated("KOHORT_EMULATOR_PEER_ACCESS", "0");
  on_ranks({2}, [](Comm& comm) {
    EXPECT_ERROR(expect_sum(comm, 1), unavailable, "cannot reach that of rank 1");
    EXPECT_ERROR(comm.open_port(), unavailable, "cannot reach that of rank 1");
    EXPECT_EQ(kohort::all_reduce(comm, 1.0, kohort::sum, Direct{}), 2.0);
  });
}

TEST_CASE("A communicator's device is its instance's, whichever is current", "[devices]") {
  const WithVariable devices("KOHORT_EMULATOR_DEVICES", "2"), isolated("KOHORT_EMULATOR_PEER_ACCESS", "0");
  on_ranks(
      {1},
      [](Comm&) {
        if (!sees_two_devices()) return;
        const auto expect_on = [](Comm& comm, int device) {
          EXPECT_EQ(device_holding(comm.allocate<double>("lendable", 10).data()), device);
          EXPECT_EQ(device_holding(kohort::Routing(comm, {.tokens = 1, .capacity = 1}).starts().data()), device);
          expect_sum(comm, 3000);
        };
        const Kokkos::Cuda second = new_instance_on(1);
        Comm on_default = test::connect(kohort::UniqueId::generate(), 0, 1, two_teams);
        EXPECT_EQ(current_device(), 1);
        expect_on(on_default, 0);
        EXPECT_ERROR(on_default.set_space(second), invalid_argument, "on device 1", "on device 0", "to connect");

        KOKKOS_IMPL_CUDA_SAFE_CALL(cudaSetDevice(0));
        Comm on_second = test::connect(kohort::UniqueId::generate(), 0, 1, second, two_teams), child = on_second.dup();
        EXPECT_EQ(current_device(), 0);
        expect_on(on_second, 1);
        expect_on(child, 1);
      },
      two_teams);
}

TEST_CASE("Ranks that share a GPU are told so once", "[devices]") {
  if (skipped_on_a_gpu()) return;
  const WithVariable unmeant("KOHORT_SHARE_GPU", "0"), two("KOHORT_EMULATOR_DEVICES", "2");
  const std::string warnings = warnings_of_three_ranks();
  CHECK(warnings.starts_with("kohort: rank 0 and rank 2 share the GPU at "));
  CHECK(std::ranges::count(warnings, '\n') == 1);
  {
    const WithVariable meant("KOHORT_SHARE_GPU", "1");
    CHECK(warnings_of_three_ranks().empty());
  }
  const WithVariable three("KOHORT_EMULATOR_DEVICES", "3");
  CHECK(warnings_of_three_ranks().empty());
}

TEST_CASE("Ranks that are threads leave each other room on their GPU", "[devices]") {
  if (skipped_on_a_gpu()) return;
  // One team fills a multiprocessor.
  const WithVariable small("KOHORT_EMULATOR_MULTIPROCESSORS", "2"), registers("KOHORT_EMULATOR_REGISTERS", "255");
  on_ranks({1}, [](Comm&) {
    const kohort::UniqueId id = kohort::UniqueId::generate();
    const auto rank = [&](int index, const Kokkos::Cuda& space) {
      Comm comm = test::connect(id, index, 2, space, {});
      EXPECT_EQ(kohort::detail::Access::state(comm).own_teams(), 1);
      expect_sum_among_threads(comm);
    };
    const std::jthread other(rank, 1, new_instance_on(0));
    rank(0, new_instance_on(0));
  });
}

TEST_CASE("Ranks that are threads may set an instance on their current device later", "[devices]") {
  const WithVariable devices("KOHORT_EMULATOR_DEVICES", "2");
  on_ranks({1}, [](Comm&) {
    if (!sees_two_devices()) return;
    const kohort::UniqueId id = kohort::UniqueId::generate();
    const auto rank = [&](int index, const Kokkos::Cuda& space) {
      KOKKOS_IMPL_CUDA_SAFE_CALL(cudaSetDevice(index));
      Comm comm = test::connect(id, index, 2, two_teams);
      comm.set_space(space);
      EXPECT_EQ(device_holding(comm.allocate<double>("lendable", 10).data()), index);
      expect_sum_among_threads(comm);
    };
    const std::jthread other(rank, 1, new_instance_on(1));
    rank(0, new_instance_on(0));
  });
}

TEST_CASE("A rank takes its device from the table", "[devices]") {
  if (skipped_on_a_gpu()) return;
  const auto device_of = [](int rank) { return kohort::kokkos_settings(TwoRankTable{}, rank).get_device_id(); };
  for (const int visible : {1, 2, 4}) {
    const WithVariable devices("KOHORT_EMULATOR_DEVICES", std::to_string(visible));
    fork_each(1, [&](int) {
      EXPECT_EQ(device_of(1), visible == 1 ? 0 : 1);
      if (visible == 2) EXPECT_ERROR(device_of(0), invalid_setting, "gives rank 0 device 3", "sees 2 devices");
      else EXPECT_EQ(device_of(0), visible - 1);
    });
    require_expectations_met();
  }
}

TEST_CASE("A kernel hears of a lost peer", "[devices]") {
  const auto dies = [](Comm& comm) {
    // The survivor has two seconds before spawn ends it, which must not go on loading the kernel.
    expect_sum(comm, 3);
    kohort::barrier(comm, Direct{});
    if (comm.rank() == 1) raise(SIGKILL);
    EXPECT_ERROR(expect_sum(comm, 3), peer_lost, "rank 1 has exited");
  };
  CHECK(test::spawn(2, dies, {.teams = 1}) != 0);
  require_expectations_met();
}

}  // namespace test
