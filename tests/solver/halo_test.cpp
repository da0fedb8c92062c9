#include "callers.hpp"

using namespace test;

namespace {

/// Three bytes, so that pieces and fields begin at odd places.
struct Triple {
  std::uint8_t bytes[3];
  bool operator==(const Triple&) const = default;
};

template <class Halo, class... Fields>
struct UpdateGhosts;
template <class Halo, class A, class B>
struct UpdateGhosts<Halo, A, B> {
  Halo halo;
  A a;
  B b;
  KOHORT_ANY_CALLEE
  template <class C>
  KOKKOS_FUNCTION auto operator()(C&& caller) const {
    return kohort::update_ghosts(caller, halo, a, b);
  }
};

/// Not commutative, so the result shows the order of the ghosts.
struct Digest {
  KOKKOS_FUNCTION std::int64_t operator()(std::int64_t a, std::int64_t b) const { return (a * 31 + b) % 1000003; }
};

template <class Halo, class F, class Op>
struct ReduceGhosts {
  Halo halo;
  F field;
  Op op;
  KOHORT_ANY_CALLEE
  template <class C>
  KOKKOS_FUNCTION auto operator()(C&& caller) const {
    return kohort::reduce_ghosts(caller, halo, field, op);
  }
};

/// A grid in global coordinates, which is the oracle. All ranks draw the same one.
struct GlobalGrid {
  using Point = std::array<int, 2>;

  Point ranks{};
  std::array<std::vector<int>, 2> starts;  ///< Of the blocks on each axis, and then the end.
  int width;
  std::array<bool, 2> periodic{};
  bool corners;

  GlobalGrid(std::minstd_rand& random, int size, int most_cells)
      : width(static_cast<int>(random() % 3 + random() % 2)), corners(random() % 3 != 0) {
    do ranks[0] = 1 + static_cast<int>(random() % size);
    while (size % ranks[0] != 0);
    ranks[1] = size / ranks[0];
    for (int axis = 0; axis < 2; ++axis) {
      periodic[axis] = random() % 3 != 0;
      starts[axis] = {0};
      for (int block = 0; block < ranks[axis]; ++block)
        starts[axis].push_back(starts[axis].back() + std::max(width, 1) + static_cast<int>(random() % most_cells));
    }
  }

  [[nodiscard]] int block(int rank, int axis) const { return axis == 0 ? rank / ranks[1] : rank % ranks[1]; }
  [[nodiscard]] int cells(int rank, int axis) const {
    return starts[axis][block(rank, axis) + 1] - starts[axis][block(rank, axis)];
  }
  [[nodiscard]] std::size_t extent(int rank, int axis) const { return cells(rank, axis) + 2 * width; }

  [[nodiscard]] kohort::GridShape<2> shape(int rank) const {
    return {{ranks[0], ranks[1]}, {cells(rank, 0), cells(rank, 1)}, width, periodic, corners};
  }

  struct Cell {
    int number;  ///< Of the owner in the whole grid; -1 for a ghost that mirrors none.
    bool is_ghost;
  };
  [[nodiscard]] Cell at(int rank, std::size_t i, std::size_t j) const {
    int number = 0, outside = 0;
    bool beyond_wall = false;
    for (int axis = 0; axis < 2; ++axis) {
      const int local = static_cast<int>(axis == 0 ? i : j) - width, length = starts[axis].back();
      const int global = starts[axis][block(rank, axis)] + local;
      outside += local < 0 || local >= cells(rank, axis) ? 1 : 0;
      beyond_wall = beyond_wall || (!periodic[axis] && (global < 0 || global >= length));
      number = number * length + (global + length) % length;
    }
    return {beyond_wall || (outside > 1 && !corners) ? -1 : number, outside > 0};
  }
};

void check_grid(Comm& comm, const Callers& callers, Who who, int seed, int most_cells, std::size_t components) {
  std::minstd_rand random(seed);
  const GlobalGrid grid(random, comm.size(), most_cells);
  const int rank = comm.rank();
  const auto halo = kohort::grid_halo<2>(comm, grid.shape(rank));
  Strided<std::int64_t, 3> wide({grid.extent(rank, 0), grid.extent(rank, 1), components}, (seed + rank) % 3);
  Strided<Triple, 2> odd({grid.extent(rank, 0), grid.extent(rank, 1)}, (seed / 3 + rank) % 3);
  const auto fill = [&](bool ghosts_too) {
    const auto value = [&](std::size_t i, std::size_t j) {
      const auto cell = grid.at(rank, i, j);
      return cell.is_ghost && (!ghosts_too || cell.number < 0) ? -1 - rank : cell.number;
    };
    wide.for_each([&](const auto& i, std::int64_t& x) { x = value(i[0], i[1]) * 100000 + static_cast<int>(i[2]); });
    odd.for_each([&](const auto& i, Triple& x) {
      const int number = value(i[0], i[1]);
      x = {{static_cast<std::uint8_t>(number), static_cast<std::uint8_t>(number >> 8), 7}};
    });
  };
  fill(false);
  wide.upload_image();
  odd.upload_image();
  callers.make(who, UpdateGhosts<kohort::GridHalo<2>, decltype(wide.view()), decltype(odd.view())>{halo, wide.view(),
                                                                                                   odd.view()});
  fill(true);
  EXPECT(wide.equals_image());
  EXPECT(odd.equals_image());

  // Each ghost now equals its owner, so a sum multiplies an owner by the number of its copies.
  std::map<int, int> copies;
  for (int other = 0; other < comm.size(); ++other)
    for (std::size_t i = 0; i < grid.extent(other, 0); ++i)
      for (std::size_t j = 0; j < grid.extent(other, 1); ++j) ++copies[grid.at(other, i, j).number];
  callers.make(who,
               ReduceGhosts<kohort::GridHalo<2>, decltype(wide.view()), kohort::detail::Sum>{halo, wide.view(), {}});
  wide.for_each([&](const auto& i, std::int64_t& x) {
    if (const auto cell = grid.at(rank, i[0], i[1]); !cell.is_ghost) x *= copies[cell.number];
  });
  EXPECT(wide.equals_image());
}

/// A rank has `owned` entries, and its ghosts lie in a random order after them.
struct Ghosts {
  std::vector<int> owners;
  std::vector<std::int64_t> there;
  std::vector<unsigned> here;

  Ghosts(int seed, int rank, int size, int owned) {
    std::minstd_rand random(seed * 100 + rank + 1);
    const std::size_t count = random() % 4 == 0 ? 0 : random() % (2 * owned);
    for (std::size_t ghost = 0; ghost < count; ++ghost) {
      owners.push_back(static_cast<int>(random() % size));
      there.push_back(static_cast<int>(random() % owned));
      here.push_back(owned + ghost);
    }
    if (seed % 2 == 0) std::shuffle(here.begin(), here.end(), random);
  }
};

void check_lists(Comm& comm, const Callers& callers, Who who, int seed, int owned) {
  const int rank = comm.rank(), size = comm.size();
  const Ghosts mine(seed, rank, size, owned);
  const auto halo = kohort::index_halo(comm, mine.owners, to_device(mine.there), mine.here);
  const auto start = [](int of_rank, std::size_t entry, std::size_t component) {
    return static_cast<std::int64_t>((of_rank * 7919 + entry) * 3 + component);
  };
  std::vector<std::array<std::int64_t, 3>> expected(3 * static_cast<std::size_t>(owned));
  for (std::size_t i = 0; i < 3 * expected.size(); ++i) expected[i / 3][i % 3] = start(rank, i / 3, i % 3);
  Strided<std::int64_t, 2> field({expected.size(), 3}, (seed + rank) % 3), twin({expected.size(), 3}, seed % 2);
  const auto expect = [&](auto& array) {
    array.for_each([&](const auto& i, std::int64_t& x) { x = expected[i[0]][i[1]]; });
  };
  expect(field), field.upload_image();

  for (int distance = 0; distance < size; ++distance) {
    const int other = (rank + size - distance) % size;
    const Ghosts theirs(seed, other, size, owned);
    for (std::size_t i = 0; i < 3 * theirs.owners.size(); ++i)
      if (std::int64_t& owner = expected[theirs.there[i / 3]][i % 3]; theirs.owners[i / 3] == rank)
        owner = Digest{}(owner, start(other, theirs.here[i / 3], i % 3));
  }
  callers.make(who, ReduceGhosts<kohort::IndexHalo, decltype(field.view()), Digest>{halo, field.view(), {}});
  expect(field);
  EXPECT(field.equals_image());

  for (std::size_t i = 0; i < 3 * expected.size(); ++i) expected[i / 3][i % 3] = start(rank, i / 3, i % 3);
  expect(field), field.upload_image(), expect(twin), twin.upload_image();
  callers.make(who, UpdateGhosts<kohort::IndexHalo, decltype(field.view()), decltype(field.view())>{halo, field.view(),
                                                                                                    twin.view()});
  for (std::size_t i = 0; i < 3 * mine.owners.size(); ++i)
    expected[mine.here[i / 3]][i % 3] = start(mine.owners[i / 3], mine.there[i / 3], i % 3);
  expect(field), expect(twin);
  EXPECT(field.equals_image());
  EXPECT(twin.equals_image());
}

}  // namespace

TEST_CASE("Ghosts mirror their owners and fold into them, for every caller", "[any][halos][proxy]") {
  const WithVariable threads("KOKKOS_NUM_THREADS", "4");
  const auto body = [](Comm& comm) {
    const Callers callers(comm);
    for (int seed = 1; seed <= (on_device ? 7 : 21); ++seed) {
      check_grid(comm, callers, everyone[seed % 7], seed, on_device ? 3 : 12, 1 + seed % 4);
      check_lists(comm, callers, everyone[seed % 7], seed, on_device ? 12 : 150);
    }
  };
  on_ranks(rank_counts({1, 2, 6}), body);
  // Messages then go round their rings many times.
  if (!on_device) on_ranks({4}, body, {.staging_bytes = 40 << 10, .check = true});
}

TEST_CASE("Teams share a long halo", "[any][halos]") {
  const WithVariable threads("KOKKOS_NUM_THREADS", "4");
  on_ranks({2}, [](Comm& comm) {
    const Callers callers(comm);
    for (const Who who : {Who::host, Who::league}) check_grid(comm, callers, who, 4, 3, on_device ? 500 : 9000);
  });
}

#if !defined(KOKKOS_ENABLE_CUDA) && !defined(KOKKOS_ENABLE_HIP)

TEST_CASE("A neighbour gets one message, and others get none", "[halos]") {
  on_ranks({5}, [](Comm& comm) {
    const auto halo = kohort::grid_halo<3>(
        comm, {.ranks = {5, 1, 1}, .cells = {4, 4, 4}, .periodic = {true, true, true}, .corners = true});
    const Kokkos::View<double***> a("a", 6, 6, 6);
    const Kokkos::View<float*** [2], Kokkos::LayoutLeft> b("b", 6, 6, 6);
    const auto& endpoint = kohort::detail::Access::state(comm).host->endpoint;
    std::vector<std::uint64_t> before(5);
    for (int peer = 0; peer < 5; ++peer) before[peer] = endpoint.connection(0, peer).sent;
    const std::uint64_t bytes = comm.counters().bytes;
    kohort::update_ghosts(comm, halo, a, b);
    for (int peer = 0; peer < 5; ++peer) {
      const int distance = (peer + 5 - comm.rank()) % 5;
      EXPECT_EQ(endpoint.connection(0, peer).sent - before[peer], distance == 1 || distance == 4 ? 1U : 0U);
    }
    EXPECT_EQ(comm.counters().bytes - bytes, 2U * 6 * 6 * 16);
  });
}

TEST_CASE("A plan keeps its halo, and takes another field", "[any][halos]") {
  on_ranks({3}, [](Comm& comm) {
    const int rank = comm.rank(), left = (rank + comm.size() - 1) % comm.size(), right = (rank + 1) % comm.size();
    std::vector<int> field{-1, rank, 10 + rank, -1}, other{-1, 20 + rank, 30 + rank, -1};
    kohort::Plan plan(comm);
    const auto record_with = [&](auto policy) {
      kohort::update_ghosts(
          plan, kohort::grid_halo<1>(comm, {.ranks = {comm.size()}, .cells = {2}, .periodic = {true}}), field, policy);
    };
    if (!kohort::detail::Access::state(comm).network) record_with(kohort::Policy<>{});
    else record_with(kohort::Policy<kohort::topology::Automatic, kohort::algorithm::Automatic, kohort::engine::Mpi>{});
    plan.run(kohort::replace(field, other));
    EXPECT(other == std::vector{30 + left, 20 + rank, 30 + rank, 20 + right});
    EXPECT_EQ(field[0], -1);
    plan.start().wait();
    EXPECT(field == std::vector{10 + left, rank, 10 + rank, right});
  });
}

TEST_CASE("A bad halo is refused on all ranks, which go on", "[any][halos]") {
  on_ranks({2}, [](Comm& comm) {
    const int rank = comm.rank();
    const auto grid = [&](const kohort::GridShape<2>& shape) { return kohort::grid_halo<2>(comm, shape); };
    EXPECT_ERROR(grid({.ranks = {2, 1}, .cells = {4, 4 + rank}}), invalid_argument, "faces of rank 0 and rank 1",
                 "4 and 5");
    EXPECT_ERROR(grid({.ranks = {2, 1}, .cells = {3 - rank, 4}, .width = 3}), invalid_argument, "width is 3", "rank 1");
    EXPECT_ERROR(grid({.ranks = {2, 2}, .cells = {4, 4}}), invalid_argument, "2 x 2 blocks does not fit 2 ranks");
    EXPECT_ERROR(grid({.ranks = {-2, -1}, .cells = {4, 4}}), invalid_argument, "does not fit");
    EXPECT_ERROR(grid({.ranks = {2, 1}, .cells = {-rank, 4}, .width = 0}), invalid_argument, "rank 1 has -1 cells");
    EXPECT_ERROR(grid({.ranks = {2, 1}, .cells = {4, 4}, .width = -1}), invalid_argument, "cannot be negative");
    EXPECT_ERROR(grid({.ranks = {2, 1}, .cells = {4, 4}, .corners = rank == 1}), invalid_argument,
                 "disagree on `corners`");

    using List = std::vector<int>;
    const auto lists = [&](const List& owners, const List& there, const List& here) {
      return rank == 1 ? kohort::index_halo(comm, owners, there, here)
                       : kohort::index_halo(comm, List{1}, List{0}, List{5});
    };
    EXPECT_ERROR(lists({2}, {0}, {5}), invalid_argument, "on rank 1", "ghost 0 has the owner 2");
    EXPECT_ERROR(lists({0, 0}, {0, -3}, {5, 6}), invalid_argument, "ghost 1 has the index -3");
    EXPECT_ERROR(lists({0, 0}, {0, 1}, {6, 6}), invalid_argument, "two ghosts are in one place, entry 6");
    EXPECT_ERROR(lists({0, 0}, {0}, {5, 6}), invalid_argument, "2, 1 and 2 ghosts");
    EXPECT_ERROR(lists({0}, {5}, {6}), invalid_argument, "on rank 0", "entry 5 is a ghost");

    List field(5, rank);
    EXPECT_ERROR(kohort::update_ghosts(comm, lists({0}, {0}, {5}), field), invalid_argument, "has 5 entries",
                 "entry 5");
    EXPECT_ERROR(kohort::update_ghosts(comm, kohort::IndexHalo(), field), invalid_argument, "halo is empty");
    const auto halo = grid({.ranks = {2, 1}, .cells = {4, 4}, .periodic = {true, true}});
    Strided<std::int64_t, 3> wrong({6, 7, 1}, 0);
    std::iota(wrong.image.begin(), wrong.image.end(), 0);
    wrong.upload_image();
    const Callers callers(comm);
    for (const Who who : everyone)
      EXPECT_ERROR((callers.make(who,
                                 ReduceGhosts<kohort::GridHalo<2>, decltype(wrong.view()), kohort::detail::Sum>{
                                     halo, wrong.view(), {}})),
                   invalid_argument, "reduce_ghosts", "axis 1 is 7", "needs 6");
    EXPECT(wrong.equals_image());
    check_grid(comm, callers, Who::league, 1, 4, 1);
  });
}

TEST_CASE("A neighbour's wrong field is named, and nothing is written", "[any][halos]") {
  for (const bool of_extents : {true, false})
    on_ranks({2}, [=](Comm& comm) {
      const auto halo = kohort::grid_halo<2>(comm, {.ranks = {2, 1}, .cells = {4, 4}, .periodic = {true, true}});
      const std::size_t more = comm.rank();
      Strided<std::int64_t, 3> field({6, 6 + (of_extents ? more : 0), 1 + (of_extents ? 0 : more)}, 0);
      std::iota(field.image.begin(), field.image.end(), 0);
      field.upload_image();
      const auto call = [&] { kohort::reduce_ghosts(comm, halo, field.view(), kohort::sum); };
      if (!of_extents) EXPECT_ERROR(call(), mismatch, "reduce_ghosts", "disagree on the count");
      else if (comm.rank() == 1) EXPECT_ERROR(call(), invalid_argument, "axis 1 is 7");
      else EXPECT_ERROR(call(), mismatch, "rank 1 refused", "extents do not fit the halo");
      EXPECT(field.equals_image());
    });
}

#endif
