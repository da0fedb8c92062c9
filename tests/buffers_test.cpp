// What can be passed as data, and what is refused.

#include <numeric>

#include "harness/labelled.hpp"

using namespace test;
using namespace kohort;
using Kokkos::ALL;
using Kokkos::LayoutLeft;
using Kokkos::LayoutRight;
using Direct = Policy<topology::Flat, algorithm::Direct>;

TEST_CASE("Views are matched by logical index, and gaps stay untouched", "[any][buffers]") {
  on_ranks({2}, [](Comm& comm) {
    const int rank = comm.rank();
    const auto both = [](int i, int j) { return label(0, i, j) + label(1, i, j); };
    for (const int rows : {5, 90}) {
      const auto right = labelled<LayoutRight>(rank, rows, 97);
      const auto left = labelled<LayoutLeft>(rank, rows, 97);

      // Layouts that differ between the buffers and between the ranks.
      const Kokkos::View<int**, LayoutLeft> padded(Kokkos::view_alloc("padded", Kokkos::AllowPadding), rows, 97);
      const Kokkos::View<const int**, LayoutRight> constant = right;
      if (rank == 0) all_reduce(comm, constant, padded, sum, Direct{});
      else all_reduce(comm, left, padded, sum, Direct{});
      EXPECT_EQ(differences(padded, both), 0);

      // One column into another of the same matrix, whose elements interleave.
      all_reduce(comm, Kokkos::subview(right, ALL, 3), Kokkos::subview(right, ALL, 4), sum, Direct{});
      EXPECT_EQ(differences(right, [&](int i, int j) { return j == 4 ? both(i, 3) : label(rank, i, j); }), 0);

      all_reduce(comm, Kokkos::subview(left, std::pair(0, 3), ALL), sum, Direct{});
      EXPECT_EQ(differences(left, [&](int i, int j) { return i < 3 ? both(i, j) : label(rank, i, j); }), 0);
    }
  });
}

TEST_CASE("the first axis is the peer axis", "[any][buffers]") {
  on_ranks({3}, [](Comm& comm) {
    const auto mine = labelled<LayoutRight>(comm.rank(), 2, 5);
    const Kokkos::View<int***, LayoutLeft> stacked("stacked", 3, 2, 5);
    all_gather(comm, mine, stacked, Direct{});
    for (int r = 0; r < 3; ++r)
      EXPECT_EQ(differences(Kokkos::subview(stacked, r, ALL, ALL), [&](int i, int j) { return label(r, i, j); }), 0);
    const Kokkos::View<int**, LayoutLeft> tall("tall", 6, 5);
    all_gather(comm, mine, tall, Direct{});
    EXPECT_EQ(differences(tall, [](int i, int j) { return label(i / 2, i % 2, j); }), 0);
  });
}

TEST_CASE("ranges, values, rank-0 Views and large structs", "[any][buffers]") {
  on_ranks({3}, [](Comm& comm) {
    const int rank = comm.rank();
    int plain[2] = {rank, 1};
    const Kokkos::View<int*, Kokkos::HostSpace, Kokkos::MemoryUnmanaged> unmanaged(plain, 2);
    std::array<int, 2> array{};
    all_reduce(comm, unmanaged, array, sum, Direct{});
    all_reduce(comm, plain, kohort::max, Direct{});
    EXPECT(array[0] == 3 && array[1] == 3 && plain[0] == 2);

    const Kokkos::View<int> scalar("scalar");
    Kokkos::deep_copy(scalar, rank);
    all_reduce(comm, scalar, sum, Direct{});
    EXPECT_EQ(to_host(scalar)(), 3);

    const int mine = rank + 1;
    EXPECT_EQ(all_reduce(comm, mine, product, Direct{}), 6);
    EXPECT_EQ(kohort::exclusive_scan(comm, mine, [](int a, int b) { return a * b; }, Direct{}), rank);
    EXPECT_EQ(kohort::exclusive_scan(comm, 2.0, kohort::min, Direct{}), rank == 0 ? INFINITY : 2.0);
    EXPECT_EQ(broadcast(comm, Kokkos::Array<int, 2>{{rank, 4}}, 2, Direct{})[0], 2);
    std::vector<int> all(3);
    all_gather(comm, mine, all, Direct{});
    EXPECT(all == std::vector{1, 2, 3} && mine == rank + 1);
    std::vector<int> none;
    gather(comm, -mine, rank == 1 ? all : none, 1, Direct{});
    EXPECT_EQ(all[2], rank == 1 ? -3 : 3);

    struct Page {
      char text[100001];
    };
    std::vector<Page> pages(2);
    pages[1].text[100000] = static_cast<char>(rank);
    broadcast(comm, pages, 2, Direct{});
    EXPECT_EQ(pages[1].text[100000], 2);
    EXPECT_ERROR(all_reduce(
                     comm, pages, [](const Page& a, const Page&) { return a; }, Direct{}),
                 invalid_argument, "100001 bytes", "than any slot");
  });
}

TEST_CASE("counts as plain ranges and as a matrix", "[any][buffers]") {
  on_ranks({3}, [](Comm& comm) {
    const int rank = comm.rank();
    std::vector<int> everyone(3);
    all_gather_v(comm, to_device(std::vector<int>(rank, rank)), mirrored(everyone), std::vector<std::size_t>{0, 1, 2},
                 Direct{});
    EXPECT(everyone == std::vector{1, 2, 2});

    // Rank 2 sends and receives nothing.
    const Kokkos::View<int**, LayoutLeft, Kokkos::HostSpace> matrix("matrix", 3, 3);
    matrix(0, 0) = 1, matrix(0, 1) = 2, matrix(1, 0) = 3;
    const std::vector<std::vector<int>> in{{1, 2, 3}, {4, 5, 6}, {}}, expected{{1, 4, 5, 6}, {2, 3}, {}};
    std::vector<int> out(expected[rank].size());
    all_to_all_v(comm, to_device(in[rank]), mirrored(out), matrix, Direct{});
    EXPECT(out == expected[rank]);
    EXPECT_EQ(all_reduce(comm, 1, sum, Direct{}), 3);

    const std::vector<int> no_counts;
    gather_v(comm, to_device(std::array{rank}), mirrored(everyone), rank == 0 ? std::vector{1, 1, 1} : no_counts, 0,
             Direct{});
    EXPECT(rank != 0 || everyone == std::vector{0, 1, 2});
  });
}

TEST_CASE("bad arguments are refused before anything is written", "[any][buffers]") {
  on_ranks({1, 2}, [](Comm& comm) {
    const std::size_t ranks = comm.size();
    std::vector<int> before(40);
    std::iota(before.begin(), before.end(), 0);
    const auto data = to_device(before);
    const auto part = [&](std::size_t first, std::size_t count) {
      return Kokkos::subview(data, std::pair(first, first + count));
    };
    const Direct direct;

    EXPECT_ERROR(all_reduce(comm, part(0, 4), part(10, 5), sum, direct), invalid_argument, "all_reduce", "output has 5",
                 "should have 4");
    EXPECT_ERROR(all_gather(comm, part(0, 4), part(10, 9), direct), invalid_argument, "all_gather", "output has 9");
    EXPECT_ERROR(reduce_scatter(comm, part(0, 9), part(10, 4), sum, direct), invalid_argument, "input has 9");
    EXPECT_ERROR(broadcast(comm, data, -1, direct), invalid_argument, "root is -1");
    EXPECT_ERROR(broadcast(comm, data, comm.size(), direct), invalid_argument, "root");
    EXPECT_ERROR(all_reduce(comm, part(0, 4), part(3, 4), sum, direct), invalid_argument, "overlap");
    EXPECT_ERROR(all_gather(comm, part(1, 4), part(0, 4 * ranks), direct), invalid_argument, "overlap");
    EXPECT_ERROR(all_gather_v(comm, part(0, 1), part(10, 9), std::vector<int>(3, 1), direct), invalid_argument,
                 "3 counts");
    EXPECT_ERROR(all_gather_v(comm, part(0, 1), part(10, 9), std::vector<int>(ranks, -1), direct), invalid_argument,
                 "does not lie within");
    EXPECT_ERROR(all_gather_v(comm, part(0, 1), part(10, 9), std::vector<int>(ranks, 2), direct), invalid_argument,
                 "input has 1");
    EXPECT_ERROR(all_reduce(comm, data, sum, Policy<topology::Grid<3>, algorithm::Direct>{}), invalid_argument,
                 "topology");
    if (ranks == 2) {
      EXPECT_ERROR(all_gather(comm, part(0, 5), direct), invalid_argument, "5 elements do not divide");
      EXPECT_ERROR(all_gather_v(comm, part(0, 2), part(10, 9), displaced(std::vector{2, 2}, std::vector{1, 0}), direct),
                   invalid_argument, "blocks of rank 0 and rank 1 overlap");
    }

    const auto wide = labelled<LayoutRight>(0, 2, 6);
    const auto tall = labelled<LayoutLeft>(0, 6, 2);
    EXPECT_ERROR(all_reduce(comm, wide, tall, sum, direct), invalid_argument, "extents");
    const auto square = labelled<LayoutRight>(0, 4, 4);
    EXPECT_ERROR(all_reduce(comm, Kokkos::subview(square, ALL, 1), Kokkos::subview(square, 2, ALL), sum, direct),
                 invalid_argument, "overlap");
    const Kokkos::View<int*, Kokkos::LayoutStride> repeated(data.data(), Kokkos::LayoutStride(200000, 0));
    EXPECT_ERROR(all_reduce(comm, repeated, sum, direct), invalid_argument, "elements one address");

    EXPECT(to_vector(data) == before);
    EXPECT(comm.status() == CommunicatorState::ready);
    EXPECT_EQ(all_reduce(comm, 1, sum, direct), comm.size());
  });
}

TEST_CASE("allocate and free", "[any][buffers]") {
  on_ranks({1, 3}, [](Comm& comm) {
    const auto first = comm.allocate<int>("first", 10);
    const auto uneven = comm.allocate<int>("uneven", 3000 + comm.rank(), 4);
    EXPECT(uneven.extent_int(0) == 3000 + comm.rank() && to_host(uneven)(2999, 3) == 0);
    comm.free(first);
    EXPECT_ERROR(comm.free(first), invalid_argument, "allocate");
    EXPECT_EQ(comm.allocate<double>("empty", 0).size(), 0U);
    EXPECT_ERROR(comm.allocate<double>("vast", comm.rank() == 0 ? std::size_t{1} << 62 : 1), unavailable, "vast",
                 "rank 0");

    const auto shared = Kokkos::subview(uneven, std::pair(comm.rank(), comm.rank() + 3000), ALL);
    Kokkos::deep_copy(shared, comm.rank() + 1);
    all_reduce(comm, shared, sum, Direct{});
    EXPECT_EQ(differences(shared, [&](int, int) { return comm.size() * (comm.size() + 1) / 2; }), 0);
  });
}
