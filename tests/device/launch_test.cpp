// Host calls that run as kernels. The Views are in the default memory space, and the host never touches them, so with
// a CUDA build of Kokkos this runs on the GPU. On the host it sets KOHORT_HOST_AS_DEVICE.

#include "../harness/processes.hpp"
#include "../harness/trial.hpp"

using namespace kohort;
using namespace test;

namespace {

template <class T>
using Array = Kokkos::View<T*>;

template <class V, class Value>
V filled(const V& view, const Value& value) {
  const auto mirror = Kokkos::create_mirror_view(view);
  for (std::size_t i = 0; i < view.size(); ++i) mirror.data()[i] = static_cast<typename V::value_type>(value(i));
  Kokkos::deep_copy(view, mirror);
  return view;
}

template <class V, class Value>
std::size_t mismatches(Comm& comm, const V& view, const Value& value, double tolerance = 0) {
  comm.fence();
  const auto mirror = to_host(view);
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < view.size(); ++i)
    wrong += std::abs(static_cast<double>(mirror.data()[i]) - static_cast<double>(value(i))) <= tolerance ? 0 : 1;
  return wrong;
}

Array<int> ramp(std::size_t n, std::size_t start) {
  return filled(Array<int>("ramp", n), [=](std::size_t i) { return start + i; });
}

struct AsDevice : WithVariable {
  AsDevice()
      : WithVariable("KOHORT_HOST_AS_DEVICE",
                     std::getenv("KOHORT_HOST_AS_DEVICE") != nullptr ? std::getenv("KOHORT_HOST_AS_DEVICE") : "1") {}
};

}  // namespace

TEST_CASE("Every collective runs as a kernel, on one channel or several", "[device][any]") {
  const AsDevice device;
  on_ranks({1, 2, 3}, [](Comm& comm) {
    Trials trials(comm, 16 << 20, 2);
    for (const std::size_t count : {0, 1, 4, 5, 100, 40001})
      for (const Way way : {Way::host, Way::kernel, Way::request, Way::plan})
        trials.run_all({.count = count,
                        .root = comm.size() - 1,
                        .way = way,
                        .in_place = count == 100,
                        .lendable = way != Way::plan});
    std::mt19937_64 shared(comm.size());
    std::mt19937_64 own(comm.rank());
    for (int i = 0; i < 150; ++i) trials.run(trials.random(shared, own, 20000));
  });
}

TEST_CASE("A launched call uses as many channels as it may, and host data none", "[device]") {
  const AsDevice device;
  on_ranks({2},
           [](Comm& comm) {
             const auto stations = detail::Access::state(comm).own_port->stations();
             EXPECT_EQ(stations.size(), 2U);
             const auto pieces = [&](int team) { return stations[team]->channel.link(0, 1 - comm.rank()).sent; };
             std::vector<int> on_host(100000, 1);
             all_reduce(comm, on_host, sum);
             EXPECT(on_host.back() == 2 && pieces(0) == 0);
             const Array<int> one = ramp(1, 5), many = ramp(100000, 0);
             all_reduce(comm, one, sum);
             EXPECT_EQ(mismatches(comm, one, [](std::size_t) { return 10; }), 0U);
             EXPECT(pieces(0) == 1 && pieces(1) == 0);
             all_reduce(comm, many, sum);
             EXPECT_EQ(mismatches(comm, many, [](std::size_t i) { return 2 * i; }), 0U);
             EXPECT(pieces(1) > 0);
             EXPECT_ERROR(comm.open_port({.teams = 100000}), invalid_argument, "100000 teams must run side by side");
           },
           {.teams = 2});
}

TEST_CASE("Messages, compression and layers run as kernels", "[device][any]") {
  const AsDevice device;
  on_ranks({3}, [](Comm& comm) {
    const int rank = comm.rank(), next = (rank + 1) % 3, last = (rank + 2) % 3;
    const Array<int> far = ramp(70000, 0), near = ramp(2, 0);
    Batch both;
    both.send_to(next, ramp(70000, rank)).recv_from(last, far).send_to(last, ramp(2, rank)).recv_from(next, near);
    batch(comm.async(), both).wait();
    EXPECT_EQ(mismatches(comm, far, [&](std::size_t i) { return last + i; }), 0U);
    send_recv(comm, near, next, last);
    EXPECT_EQ(mismatches(comm, near, [&](std::size_t i) { return rank + i; }), 0U);

    const auto floats = filled(Array<float>("floats", 50001), [](std::size_t i) { return i % 100; });
    all_reduce(comm, floats, compressed<std::int8_t>(sum));
    EXPECT_EQ(mismatches(comm, floats, [](std::size_t i) { return 3 * (i % 100); }, 2.4), 0U);

    using Rows = Kokkos::View<float**, Kokkos::LayoutRight>;
    const auto x = filled(Rows("x", 90, 3), [](std::size_t i) { return i / 3; });
    const auto w = filled(Rows("w", 3, 700), [](std::size_t i) { return i % 700; });
    const Rows y("y", 90, 700);
    linear_all_reduce(comm, x, w, y);
    EXPECT_EQ(mismatches(comm, y, [](std::size_t i) { return 9 * (i / 700) * (i % 700); }), 0U);
  });
}

TEST_CASE("A launched call's failures name the rank and the cause", "[device]") {
  const AsDevice device;
  const auto reduce = [](Comm& comm, std::size_t n) {
    all_reduce(comm, ramp(n, 0), sum);
    comm.fence();
  };
  on_ranks({2}, [&](Comm& comm) {
    // All refuse, and the communicator goes on. Then one does, and makes the same call again.
    EXPECT_ERROR(all_reduce(comm, ramp(3, 0), ramp(4, 0), sum), invalid_argument, "should have 3");
    reduce(comm, 3);
    if (comm.rank() == 1)
      EXPECT_ERROR(all_reduce(comm, ramp(3, 0), ramp(4, 0), sum), invalid_argument, "should have 3");
    EXPECT_ERROR(reduce(comm, 3), mismatch, "rank 1 refused");
  });
  on_ranks({2}, [&](Comm& comm) {
    EXPECT_ERROR(reduce(comm, 10 + 50000 * comm.rank()), mismatch, "disagree on the count");
  });
  on_ranks({2}, [&](Comm& comm) {
    std::vector<int> on_host(3);
    EXPECT_ERROR(comm.rank() == 0 ? reduce(comm, 3) : all_reduce(comm, on_host, sum), mismatch, "in a kernel");
  });
  on_ranks({2},
           [&](Comm& comm) {
             if (comm.rank() == 0) EXPECT_ERROR(reduce(comm, 3), timeout, "waiting for rank 1");
             else sleep_ms(1000);
           },
           {.timeout = std::chrono::milliseconds(300)});
}
