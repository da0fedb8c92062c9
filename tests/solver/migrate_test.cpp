#include "callers.hpp"

using namespace test;

namespace {

using Items = Strided<std::int64_t, 2>;
using ItemView = decltype(std::declval<Items>().view());

struct Migrate {
  ItemView items;
  Kokkos::View<int*> destinations;
  ItemView inbox;
  Kokkos::View<std::size_t> arrived{"arrived"};

  KOHORT_ANY_CALLEE
  template <class C>
  KOKKOS_FUNCTION auto operator()(C&& caller) const {
    return kohort::migrate(caller, items, destinations, inbox, arrived);
  }
};

/// One in `rarity` items leaves.
std::vector<int> destinations_of(int seed, int rank, int size, std::size_t most, unsigned rarity) {
  std::minstd_rand random(seed * 100 + rank + 1);
  std::vector<int> destinations((seed + rank) % 5 == 0 ? 0 : most - random() % (most / 2));
  for (int& to : destinations) to = random() % rarity == 0 ? static_cast<int>(random() % size) : kohort::no_rank;
  return destinations;
}

std::int64_t item_value(int rank, std::size_t item, std::size_t component) {
  return static_cast<std::int64_t>((item * 100 + rank) * 10 + component);
}

struct Migrants {
  std::vector<int> destinations;
  std::vector<std::pair<int, std::size_t>> arrivals;
  Items items;
  Items inbox;

  Migrants(Comm& comm, int seed, std::size_t most, unsigned rarity, std::size_t components, int spare)
      : destinations(destinations_of(seed, comm.rank(), comm.size(), most, rarity)),
        arrivals([&] {
          std::vector<std::pair<int, std::size_t>> found;
          for (int source = 0; source < comm.size(); ++source)
            for (std::size_t item = 0; const int to : destinations_of(seed, source, comm.size(), most, rarity))
              if (++item; to == comm.rank()) found.emplace_back(source, item - 1);
          return found;
        }()),
        items({destinations.size(), components}, (seed + comm.rank()) % 3),
        inbox({arrivals.size() + spare, components}, (seed / 3 + comm.rank()) % 3) {
    items.for_each([&](const auto& i, std::int64_t& x) { x = item_value(comm.rank(), i[0], i[1]); });
    items.upload_image();
    inbox.upload_image();
  }

  [[nodiscard]] Migrate call() const { return {items.view(), to_device(destinations), inbox.view()}; }

  void expect_arrivals() {
    inbox.for_each([&](const auto& i, std::int64_t& x) {
      if (i[0] < arrivals.size()) x = item_value(arrivals[i[0]].first, arrivals[i[0]].second, i[1]);
    });
    EXPECT(inbox.equals_image());
    EXPECT(items.equals_image());
  }
};

void expect_count_in_kernel(Comm& comm, const ItemView& items, const Kokkos::View<int*>& destinations,
                            const ItemView& inbox, std::size_t count) {
  const auto league = open_uneven_league(comm);
  check_in_kernel(
      comm, league, KOKKOS_LAMBDA(const Team& team, const Verdict& expect) {
        expect(kohort::migrate(league(team), items, destinations, inbox) == count);
      });
  comm.close_league(league);
}

}  // namespace

TEST_CASE("Items arrive by source rank and place, for every caller", "[any][migrate][proxy]") {
  const WithVariable threads("KOKKOS_NUM_THREADS", "4");
  const auto body = [](Comm& comm) {
    const Callers callers(comm);
    for (int seed = 1; seed <= (on_device ? 7 : 14); ++seed) {
      Migrants migrants(comm, seed, on_device ? 40 : 3000, seed % 2 == 0 && !on_device ? 30 : 1, 1 + seed % 3,
                        seed % 2);
      const Migrate call = migrants.call();
      callers.make(everyone[seed % 7], call);
      EXPECT_EQ(to_vector(call.arrived)[0], migrants.arrivals.size());
      migrants.expect_arrivals();
      if (seed != 1) continue;
      EXPECT_EQ(kohort::migrate(comm, call.items, call.destinations, call.inbox), migrants.arrivals.size());
      expect_count_in_kernel(comm, call.items, call.destinations, call.inbox, migrants.arrivals.size());
    }
  };
  on_ranks(rank_counts({1, 2, 7}), body);
  if (!on_device) on_ranks({5}, body, {.staging_bytes = 40 << 10, .check = true});
}

TEST_CASE("An inbox that is too small is told its size, and no item is lost", "[any][migrate]") {
  on_ranks({3}, [](Comm& comm) {
    const Callers callers(comm);
    Migrants cramped(comm, 1, 20, 1, 2, comm.rank() == 1 ? -1 : 0);
    const std::size_t needed = kohort::broadcast(comm, cramped.arrivals.size(), 1);
    for (const Who who : everyone) {
      const Migrate call = cramped.call();
      EXPECT_ERROR(callers.make(who, call), invalid_argument, "migrate",
                   fmt::format("inbox of rank 1 holds {} items, and needs room for {}", needed - 1, needed));
      EXPECT_EQ(to_vector(call.arrived)[0], cramped.arrivals.size());
    }
    EXPECT(cramped.inbox.equals_image());

    Migrants roomy(comm, 1, 20, 1, 2, 0);
    const auto refused = [&](Who who, const std::function<void(Migrate&)>& spoil) {
      Migrate call = roomy.call();
      if (comm.rank() == 2) spoil(call);
      callers.make(who, call);
    };
    for (const int bad : {-1, 3}) {
      std::vector<int> destinations = roomy.destinations;
      destinations[7] = destinations[9] = bad;
      EXPECT_ERROR(
          refused(bad < 0 ? Who::host : Who::team, [&](Migrate& call) { call.destinations = to_device(destinations); }),
          invalid_argument, fmt::format("item 7 of rank 2 has the destination {}", bad));
    }
    EXPECT_ERROR(refused(Who::league, [](Migrate& call) { call.destinations = {}; }), invalid_argument, "rank 2 has",
                 "and 0 destinations");
    EXPECT_ERROR(refused(Who::request, [](Migrate& call) { call.inbox = call.items; }), invalid_argument, "overlap");
    EXPECT(roomy.inbox.equals_image());
    // Each request gets its own outcome.
    const Migrate good = roomy.call(), bad = cramped.call();
    kohort::Request requests[] = {good(comm.async()), bad(comm.async()), bad(comm.async())};
    sleep_ms(on_device ? 300 : 0);
    requests[0].wait();
    for (const int k : {1, 2}) EXPECT_ERROR(requests[k].wait(), invalid_argument, "inbox of rank 1");
    roomy.expect_arrivals();
  });
}

#if !defined(KOKKOS_ENABLE_CUDA) && !defined(KOKKOS_ENABLE_HIP)

TEST_CASE("Items in ranges migrate", "[migrate]") {
  on_ranks({2}, [](Comm& comm) {
    using Item = std::array<int, 2>;
    const std::vector<Item> items{{comm.rank(), 0}, {comm.rank(), 1}};
    std::vector<Item> inbox(2);
    int arrived = 0;
    kohort::migrate(comm, items, std::array<std::uint8_t, 2>{0, 1}, inbox, arrived);
    EXPECT_EQ(arrived, 2);
    EXPECT(inbox == std::vector<Item>{{0, comm.rank()}, {1, comm.rank()}});
  });
}

TEST_CASE("The order of items is right through a window of any size", "[migrate]") {
  const std::vector<int> destinations = destinations_of(1, 0, 5, 2000, 2);
  std::vector<std::uint32_t> expected;
  for (int rank = 0; rank < 5; ++rank)
    for (std::uint32_t item = 0; item < destinations.size(); ++item)
      if (destinations[item] == rank) expected.push_back(item);
  for (const std::size_t words : {20, 100, 5000}) {
    std::vector<std::uint32_t> room(words);
    kohort::detail::SortedItems<int> sorted(std::as_writable_bytes(std::span(room)).data(), words * 4, 5);
    const kohort::detail::ThreadGroup alone;
    const auto field = kohort::detail::field_of(destinations);
    REQUIRE(sorted.tally(alone, field) == destinations.size());
    for (std::size_t step = 0, place = 300; step < 100; ++step, place = (place * 13 + step) % expected.size()) {
      std::size_t count = std::min<std::size_t>(50, expected.size() - place);
      const std::uint32_t* const found = sorted.from(alone, field, place, count);
      REQUIRE(count > 0);
      REQUIRE(std::equal(found, found + count, expected.data() + place));
    }
  }
}

#endif
