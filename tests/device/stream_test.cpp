// Host calls on device Views, on a simulated GPU. Unlike KOHORT_HOST_AS_DEVICE, it runs the typed kernels, and runs
// them after the call has returned.

#include <kohort/rank_table.hpp>
#include <numeric>

#include "../harness/processes.hpp"
#include "simulated_gpu.hpp"

using namespace kohort;
using namespace test;

namespace {

using GpuComm = Communicator<Stream>;
template <class T>
using OnGpu = Kokkos::View<T*, Kokkos::LayoutRight, GpuMemory, Kokkos::MemoryUnmanaged>;
using Values = std::vector<float>;

Gpu& gpu() { return Gpu::instance(); }

void on_gpus(int ranks, const std::function<void(GpuComm&)>& body) {
  const UniqueId id = UniqueId::generate();
  on_ranks({ranks}, [&](Comm& host) {
    GpuComm comm = kohort::connect<Stream>(id, host.rank(), ranks);
    body(comm);
  });
}

Values sloped(std::size_t count, int first, int step = 1) {
  Values values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<float>(first + step * static_cast<int>(i % 1000));
  return values;
}

/// It is queued.
void write_to(const OnGpu<float>& view, const Values& values) {
  gpu().push([=] { std::copy(values.begin(), values.end(), view.data()); });
}

OnGpu<float> on_gpu(const Values& values) {
  void* data = nullptr;
  SimulatedVendor::allocate(data, values.size() * sizeof(float));
  const OnGpu<float> view(static_cast<float*>(data), values.size());
  write_to(view, values);
  return view;
}

Values read_from(const OnGpu<float>& view) {
  Values values(view.size());
  gpu().push([&] { std::copy_n(view.data(), view.size(), values.begin()); });
  gpu().synchronise();
  return values;
}

/// A collective, one with counts, a request, messages, a plan, and a compressed, a fused and a loaned call.
struct Program {
  static constexpr std::size_t count = 30000;
  using Rows = Kokkos::View<float**, Kokkos::LayoutRight, GpuMemory, Kokkos::MemoryUnmanaged>;

  GpuComm& comm;
  OnGpu<float> x = on_gpu(Values(count));
  OnGpu<float> total = on_gpu(Values(count));
  OnGpu<float> largest = on_gpu(Values(count));
  OnGpu<float> passed = on_gpu(Values(count));
  OnGpu<float> coarse = on_gpu(Values(count));
  OnGpu<float> heads = on_gpu(Values(3));
  OnGpu<float> weight = on_gpu({2});
  OnGpu<float> doubled = on_gpu(Values(count));
  OnGpu<float> lendable{comm.allocate<float>("lendable", count).data(), count};
  Plan<Stream> plan{comm};

  explicit Program(GpuComm& communicator) : comm(communicator) { all_reduce(plan, lendable, largest, max); }

  void give(int seed) const {
    for (const auto& view : {x, lendable}) write_to(view, sloped(count, seed + comm.rank()));
  }

  Request call() {
    const int rank = comm.rank();
    all_reduce(comm, x, total, sum);
    all_gather_v(comm, OnGpu<float>(x.data(), rank), heads, std::array{0, 1, 2});
    all_reduce(comm, x, coarse, compressed<Half>(sum));
    linear_all_reduce(comm, Rows(x.data(), count, 1), Rows(weight.data(), 1, 1), Rows(doubled.data(), count, 1));
    plan.run();
    return send_recv(comm.async(), x, (rank + 1) % 3, passed, (rank + 2) % 3);
  }

  void check(int seed) const {
    comm.fence();
    const Values sums = sloped(count, 3 * seed + 3, 3);
    EXPECT(read_from(total) == sums);
    EXPECT(read_from(heads) == Values{seed + 1.0F, seed + 2.0F, seed + 3.0F});
    EXPECT(std::ranges::equal(read_from(coarse), sums, [](float a, float b) { return std::abs(a - b) <= b / 1000; }));
    EXPECT(read_from(doubled) == sloped(count, 6 * seed + 6, 6));
    EXPECT(read_from(largest) == sloped(count, seed + 2));
    EXPECT(read_from(passed) == sloped(count, seed + (comm.rank() + 2) % 3));
  }
};

}  // namespace

TEST_CASE("Calls on device Views wait for nothing, and the host touches none of their memory", "[stream]") {
  on_gpus(3, [](GpuComm& comm) {
    Program program(comm);
    program.give(1);
    comm.fence();
    gpu().hold(true);
    Request request = program.call();
    EXPECT(!request.test());
    EXPECT_EQ(all_reduce(comm, 1, sum), 3);  // host data goes on meanwhile
    gpu().hold(false);
    request.wait();
    program.check(1);
  });
}

TEST_CASE("Captured calls replay on new data, between calls that are not captured", "[stream]") {
  on_gpus(3, [](GpuComm& comm) {
    Program program(comm);
    comm.fence();
    gpu().begin_capture();
    program.call().wait();
    program.plan.start().wait();
    EXPECT_ERROR(comm.fence(), invalid_state, "being captured");
    const Gpu::Graph graph = gpu().end_capture();
    EXPECT(read_from(program.total) == Values(Program::count));
    for (int seed = 1; seed < 12; ++seed) {
      program.give(seed);
      if (seed % 4 == 0) program.call().wait();
      else gpu().replay(graph);
      if (seed % 3 == 0) barrier(comm);
      program.check(seed);
    }
  });
}

TEST_CASE("A request that has to wait its turn does not slip into a graph", "[stream]") {
  on_gpus(2, [](GpuComm& comm) {
    const OnGpu<float> data = on_gpu({1});
    if (comm.rank() == 1) return static_cast<void>(kohort::recv<int>(comm, 0)), barrier(comm);
    Request first = barrier(comm.async());
    Request late = all_reduce(comm.async(), data, sum);
    gpu().begin_capture();
    kohort::send(comm, 0, 1);
    EXPECT_ERROR(late.wait(), invalid_state, "a capture began or ended");
    EXPECT(gpu().end_capture().empty());
  });
}

TEST_CASE("A device's failures reach the host", "[stream]") {
  on_gpus(2, [](GpuComm& comm) {
    Request request = all_reduce(comm.async(), on_gpu(Values(5 + comm.rank())), sum);
    EXPECT_ERROR(request.wait(), mismatch, "disagree on the count");
    EXPECT_ERROR(comm.fence(), mismatch, "disagree on the count");
  });
  on_gpus(1, [](GpuComm& comm) {
    const OnGpu<float> data = on_gpu({1});
    gpu().lose();
    EXPECT_ERROR(all_reduce(comm.async(), data, sum).wait(), unavailable, "the device is lost");
    EXPECT_ERROR(comm.fence(), unavailable, "the device is lost");
  });
}

TEST_CASE("A rank takes its device from the table", "[stream]") {
  const TemporaryFolder folder;
  const RankTable table =
      RankTable::load(folder.write("table.json", R"({"version": "1.0", "server_list": [{"server_id": "a",
      "device": [{"device_id": "3", "rank_id": "0"}, {"device_id": "1", "rank_id": "1"}]}]})"));
  const auto device_of = [&](int rank, int visible) {
    SimulatedVendor::devices = visible;
#if KOKKOS_VERSION >= 30700
    return kokkos_settings<Stream>(table, rank).get_device_id();
#else
    return kokkos_settings<Stream>(table, rank).device_id;
#endif
  };
  CHECK(device_of(0, 4) == 3);
  CHECK(device_of(1, 2) == 1);
  CHECK(device_of(0, 1) == 0);
  EXPECT_ERROR(device_of(0, 2), invalid_setting, "gives rank 0 device 3", "sees 2 devices");
  require_expectations_met();
}
