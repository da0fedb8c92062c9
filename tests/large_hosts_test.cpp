// What saves memory and messages on a host of many ranks gives right results.

#include "harness/trial.hpp"

using namespace test;
using namespace kohort;

TEST_CASE("pooled slots carry every collective", "[scale]") {
  // With the second setting, messages of all but the first size have more pieces than the pool has spares.
  for (const Options& options : {Options{}, Options{.staging_bytes = 256 << 10}})
    on_ranks(
        {9},
        [](Comm& comm) {
          EXPECT(detail::Access::state(comm).host->endpoint.pool != nullptr);
          Trials trials(comm);
          std::mt19937_64 shared(1), own(comm.rank());
          for (const std::size_t count : {5, 33, 2500}) trials.run_all({.count = count, .root = 4});
          comm.suspend();
          comm.resume();
          for (int i = 0; i < 100; ++i) trials.run(trials.random(shared, own, 3000));
        },
        options);
}

TEST_CASE("messages that nobody has received yet starve no other peer of slots", "[scale]") {
  on_ranks({20}, [](Comm& comm) {
    constexpr int messages = 12, last = 19;
    const auto message = [](int to, int k) { return std::vector<int>(200, 100 * to + k); };
    std::vector<std::vector<int>> kept;
    std::vector<Request> requests;
    for (int to = 1; comm.rank() == 0 && to <= last; ++to)
      for (int k = 0; k < messages; ++k)
        requests.push_back(kohort::send(comm.async(), kept.emplace_back(message(to, k)), to));
    const auto receive_all = [&] {
      for (int k = 0; k < messages; ++k) {
        std::vector<int> found(200);
        kohort::recv(comm, found, 0);
        EXPECT(found == message(comm.rank(), k));
      }
    };
    if (comm.rank() == last) receive_all();
    std::vector<int> data(50000, 1);
    all_reduce(comm, data, sum);
    EXPECT(data == std::vector(50000, 20));
    if (comm.rank() != 0 && comm.rank() != last) receive_all();
    wait_all(requests);
  });
}

TEST_CASE("empty blocks do not travel among many ranks, and checking still finds a wrong count", "[scale]") {
  on_ranks({17}, [](Comm& comm) {
    Trials trials(comm, 1 << 20, 1);
    for (const Way way : {Way::host, Way::request, Way::plan, Way::kernel})
      for (const Collective uneven : {Collective::all_to_all_v, Collective::all_gather_v, Collective::reduce_scatter_v,
                                      Collective::gather_v, Collective::scatter_v})
        for (const std::size_t count : {0, 1})
          trials.run({.collective = uneven,
                      .count = count,
                      .root = 3,
                      .way = comm.rank() % 2 == 0 || way == Way::kernel ? way : Way::host});
  });
  on_ranks({17},
           [](Comm& comm) {
             std::vector<std::size_t> sent(17), received(17);
             sent[5] = comm.rank() == 2 ? 1 : 0;
             std::vector<int> in(sent[5]), out;
             EXPECT_ERROR(all_to_all_v(comm, in, sent, out, received), mismatch, "rank");
           },
           {.check = true});
}

TEST_CASE("a split takes an earlier window only once all ranks have left it, and finds it blank", "[scale]") {
  on_ranks({3}, [](Comm& comm) {
    const auto window_of = [](Comm& part) { return detail::Access::state(part).channel_set->window()->data(); };
    Comm first = comm.dup();
    const std::byte* const used = window_of(first);
    for (int i = 0; i < 11; ++i) barrier(first);
    if (comm.rank() == 0) kohort::send(first, 7, 1);
    if (comm.rank() != 1) first = {};

    Comm next = comm.dup();
    EXPECT(window_of(next) != used);
    if (comm.rank() == 1) EXPECT_EQ(kohort::recv<int>(first, 0), 7);
    if (first) first.abort();
    first = {};

    Comm again = comm.split(0, -comm.rank());
    EXPECT(window_of(again) == used && again.status() == CommunicatorState::ready);
    Trials(again).run_all({.count = 3000, .root = 1});
    if (again.rank() == 0) kohort::send(again, 8, 1);
    if (again.rank() == 1) EXPECT_EQ(kohort::recv<int>(again, 0), 8);
  });
}
