// What can be passed as data, and what is refused.

#include <numeric>
#include <random>
#include <set>

#include "harness/ranks.hpp"

using namespace test;
using namespace kohort;
using Kokkos::ALL;
using Kokkos::LayoutLeft;
using Kokkos::LayoutRight;
using Direct = Policy<topology::Flat, algorithm::Direct>;

namespace {

int label(int rank, int i, int j, int k = 0) { return 1000000 * (rank + 1) + 10000 * i + 100 * j + k; }

template <class Layout>
auto labelled(int rank, int rows, int columns) {
  const Kokkos::View<int**, Layout, Kokkos::HostSpace> matrix("matrix", rows, columns);
  for (int i = 0; i < rows; ++i)
    for (int j = 0; j < columns; ++j) matrix(i, j) = label(rank, i, j);
  return to_device(matrix);
}

/// Counts the entries that differ from `expected(i, j)`.
template <class Matrix, class Expected>
int differences(const Matrix& found, Expected expected) {
  const Kokkos::View<int**, LayoutRight> dense("dense", found.extent(0), found.extent(1));
  Kokkos::deep_copy(dense, found);
  const auto matrix = to_host(dense);
  int wrong = 0;
  for (int i = 0; i < matrix.extent_int(0); ++i)
    for (int j = 0; j < matrix.extent_int(1); ++j) wrong += matrix(i, j) != expected(i, j) ? 1 : 0;
  return wrong;
}

/// Bytes of an arena, as the library is told of them and as a list.
struct Pattern {
  struct Step {
    std::size_t extent, stride;
  };
  detail::Memory memory{};
  std::vector<std::byte*> bytes;

  Pattern(std::byte* first, std::size_t element_bytes, const std::vector<Step>& steps) : bytes{first} {
    const auto repeat = [&](Step step) {
      std::vector<std::byte*> longer;
      for (std::byte* start : bytes)
        for (std::size_t i = 0; i < step.extent; ++i) longer.push_back(start + i * step.stride);
      bytes = longer;
    };
    for (const Step step : steps) repeat({step.extent, step.stride * element_bytes});
    memory.set_flat(first, bytes.size(), element_bytes);
    repeat({element_bytes, 1});
    for (const Step step : steps) {
      memory.extent[memory.axes] = step.extent;
      memory.stride_bytes[memory.axes++] = step.stride * element_bytes;
    }
    memory.find_runs();
  }
};

class Patterns {
 public:
  std::vector<std::byte> arena = std::vector<std::byte>(1 << 20);

  std::size_t below(std::size_t bound) { return random_() % bound; }

  /// Makes an array whose axes lie in memory in any order, with some padding.
  void new_array(std::size_t axes, std::size_t longest) {
    array_.clear();
    for (std::size_t stride = 1; array_.size() < axes; stride = stride * array_.back().extent + below(3) / 2)
      array_.push_back({1 + below(longest), stride});
    for (std::size_t k = 1; k < axes; ++k) std::swap(array_[k], array_[below(k + 1)]);
  }

  Pattern subview(std::size_t element_bytes) {
    std::vector<Pattern::Step> steps;
    std::size_t offset = 0;
    for (const Pattern::Step& axis : array_) {
      const std::size_t kind = below(4);
      const std::size_t first = kind == 0 ? 0 : below(axis.extent);
      offset += first * axis.stride;
      if (kind != 1) steps.push_back({kind == 0 ? axis.extent : 1 + below(axis.extent - first), axis.stride});
    }
    return {&arena[offset * element_bytes], element_bytes, steps};
  }

  /// Its strides are any, so it may overlap itself.
  Pattern any(std::byte* first, std::size_t element_bytes, std::size_t widest) {
    std::vector<Pattern::Step> steps(below(4));
    for (Pattern::Step& step : steps) step = {below(40) == 0 ? 0 : 1 + below(4), below(widest)};
    return {first, element_bytes, steps};
  }

 private:
  std::mt19937 random_{15};
  std::vector<Pattern::Step> array_;
};

using Triple = std::array<int, 3>;
using StridedInts = Kokkos::View<int***, Kokkos::LayoutStride>;

/// A View of three axes with a gap after each row, whose entries the host sets and checks by their indices.
class GappedView {
 public:
  template <class Value>
  GappedView(Triple extents, bool left, const Value& value) : extents_(extents) {
    const int row = extents[left ? 0 : 2] + 1;
    strides_ = left ? Triple{1, row, row * extents[1]} : Triple{row * extents[1], row, 1};
    storage_ = to_device(image(value));
    view = StridedInts(storage_.data(),
                       Kokkos::LayoutStride(extents[0], strides_[0], extents[1], strides_[1], extents[2], strides_[2]));
  }
  GappedView(Triple extents, bool left) : GappedView(extents, left, [](Triple) { return gap; }) {}

  template <class Value>
  [[nodiscard]] bool holds(const Value& value) const {
    return to_vector(storage_) == image(value);
  }
  [[nodiscard]] bool is_untouched() const {
    return holds([](Triple) { return gap; });
  }

  static constexpr int gap = -1;
  StridedInts view;

 private:
  [[nodiscard]] std::vector<int> image(const std::function<int(Triple)>& value) const {
    std::vector<int> memory((extents_[0] + 1) * extents_[1] * (extents_[2] + 1), gap);
    for (int i = 0; i < extents_[0]; ++i)
      for (int j = 0; j < extents_[1]; ++j)
        for (int k = 0; k < extents_[2]; ++k)
          memory[i * strides_[0] + j * strides_[1] + k * strides_[2]] = value({i, j, k});
    return memory;
  }

  Triple extents_;
  Triple strides_{};
  Kokkos::View<int*> storage_;
};

Triple with_entry(Triple index, int axis, int value) { return index[axis] = value, index; }

/// What an entry of a rank's input holds.
std::function<int(Triple)> input_of(int rank) {
  return [rank](Triple at) { return rank << 24 | at[0] << 16 | at[1] << 8 | at[2]; };
}

/// The output of `all_to_all(c, along(in, from), along(out, to))`, for blocks of these extents.
std::function<int(Triple)> transposed(int rank, Triple block, int from, int to) {
  return [=](Triple at) {
    const Triple within = with_entry(at, to, at[to] % block[to]);
    return input_of(at[to] / block[to])(with_entry(within, from, within[from] + rank * block[from]));
  };
}

}  // namespace

TEST_CASE("overlap and aliases agree with lists of addresses", "[buffers]") {
  Patterns patterns;
  int wrong = 0, interleaved = 0, aliased = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    patterns.new_array(1 + trial % 4, 5);
    const bool subviews = trial % 3 == 0;
    const auto anywhere = [&] { return patterns.any(&patterns.arena[patterns.below(40)], 1 + patterns.below(3), 30); };
    const Pattern a = subviews ? patterns.subview(2) : anywhere();
    const Pattern b = trial % 3 < 2 ? patterns.subview(2) : anywhere();
    const std::set<std::byte*> of_a(a.bytes.begin(), a.bytes.end());
    const bool shared = std::any_of(b.bytes.begin(), b.bytes.end(), [&](std::byte* at) { return of_a.contains(at); });
    wrong += overlap(a.memory, b.memory) != shared || overlap(b.memory, a.memory) != shared ? 1 : 0;
    wrong += repeats_elements(a.memory) != (of_a.size() < a.bytes.size()) ? 1 : 0;
    interleaved += !shared && a.memory.footprint().meets(b.memory.footprint()) ? 1 : 0;

    // Small strides often reach the same elements by other axes.
    const Pattern whole = subviews ? a : patterns.any(patterns.arena.data(), 2, 5);
    if (whole.bytes.empty()) continue;
    const std::size_t start = patterns.below(whole.memory.size);
    const Pattern part = subviews ? b : patterns.any(whole.bytes[2 * start], 2, 5);
    for (std::size_t first = 0; first + part.memory.size <= whole.memory.size; ++first) {
      const bool same = std::equal(part.bytes.begin(), part.bytes.end(), whole.bytes.begin() + 2 * first);
      wrong += aliases(part.memory, whole.memory, first) != same ? 1 : 0;
      aliased += same && !part.memory.contiguous() ? 1 : 0;
    }
  }
  CHECK(wrong == 0);
  CHECK((interleaved > 1000 && aliased > 200));
}

TEST_CASE("subviews of a vast array are compared without going through them", "[buffers]") {
  // The addresses are never read. Row by row, this would take hours.
  constexpr std::size_t n = 1 << 14;
  for (const bool left : {false, true}) {
    const auto box = [&](std::size_t offset, std::array<std::size_t, 4> extents) {
      detail::Memory memory{};
      memory.set_flat(reinterpret_cast<void*>(8 + offset), extents[0] * extents[1] * extents[2] * extents[3], 1);
      memory.axes = 4;
      for (std::size_t k = 0, stride = 1; k < 4; ++k, stride *= n)
        memory.extent[left ? k : 3 - k] = extents[k], memory.stride_bytes[left ? k : 3 - k] = stride;
      memory.find_runs();
      return memory;
    };
    const std::size_t m = n - 2;
    CHECK(!overlap(box(0, {1, m, m, m}), box(n - 1, {1, m, m, m})));
    CHECK(!overlap(box(0, {m, 1, m, m}), box(n, {1, m, m, m})));
    CHECK(overlap(box(0, {m, m, m, m}), box((m - 1) * (1 + n + n * n + n * n * n), {2, 2, 2, 2})));
    CHECK(aliases(box(0, {m, m, m, m}), box(0, {m, m, m, m}), 0));
    CHECK(!aliases(box(0, {m, m - 1, m, m - 1}), box(0, {m, m, m, m}), 0));
  }
}

TEST_CASE("any stretch of a strided buffer is packed and unpacked in logical order", "[buffers]") {
  Patterns patterns;
  for (std::byte& byte : patterns.arena) byte = static_cast<std::byte>(patterns.below(256));
  int wrong = 0;
  for (int trial = 0; trial < 2400; ++trial) {
    constexpr std::size_t widths[] = {1, 2, 4, 8, 16, 3, 40, 64};
    constexpr std::size_t longest[] = {300, 40, 14, 6};
    patterns.new_array(1 + trial / 8 % 4, longest[trial / 8 % 4]);
    const Pattern pattern = patterns.subview(widths[trial % 8]);
    const std::size_t first = trial % 5 == 0 ? 0 : patterns.below(pattern.bytes.size());
    const std::size_t count =
        pattern.bytes.size() - first - (trial % 3 == 0 ? 0 : patterns.below(pattern.bytes.size() - first));
    const bool streaming = trial % 7 == 0;
    std::vector<std::byte> packed(count + 1), expected(count + 1);
    for (std::size_t i = 0; i < count; ++i) expected[i] = *pattern.bytes[first + i];
    pattern.memory.transfer<true>(first, count, packed.data(), streaming);
    wrong += packed != expected ? 1 : 0;

    std::vector<std::byte> after(patterns.arena.data(), pattern.bytes.back() + 200);
    for (std::size_t i = 0; i < count; ++i)
      after[pattern.bytes[first + i] - patterns.arena.data()] = packed[i] = ~packed[i];
    pattern.memory.transfer<false>(first, count, packed.data(), streaming);
    wrong += std::equal(after.begin(), after.end(), patterns.arena.begin()) ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("along makes any axis the peer axis of a transpose", "[any][buffers]") {
  const WithVariable threads("KOKKOS_NUM_THREADS", "2");
  on_ranks({1, 3}, [](Comm& comm) {
    const int rank = comm.rank();
    for (int trial = 0; trial < 36; ++trial) {
      const int from = trial % 3, to = trial / 3 % 3, layouts = trial / 9;
      const Triple block = trial % 4 == 0 ? Triple{33, 9, 35} : trial % 4 == 1 ? Triple{1, 2, 1} : Triple{2, 3, 4};
      const Triple sent = with_entry(block, from, block[from] * comm.size());
      const GappedView in(sent, layouts % 2 == 0, input_of(rank)),
          out(with_entry(block, to, block[to] * comm.size()), layouts < 2);
      const auto source = along(in.view, from), target = along(out.view, to);
      FROM(trial % 5 == 0, comm, all_to_all(caller, source, target, Direct{}));
      EXPECT(out.holds(transposed(rank, block, from, to)) && in.holds(input_of(rank)));
      all_to_all(comm, source, source, Direct{});
      EXPECT(in.holds(transposed(rank, block, from, from)));
    }

    // A plan names the Views as they were given, and takes others of any layout.
    const Triple block{2, 3, 4}, sent = with_entry(block, 0, 2 * comm.size()),
                                 received = with_entry(block, 1, 3 * comm.size());
    const GappedView in(sent, true, input_of(rank)), out(received, true), other(received, rank == 1);
    Plan plan(comm);
    all_to_all(plan, along(in.view, 0), along(out.view, 1), Direct{});
    plan.run(kohort::replace(out.view, other.view));
    EXPECT(other.holds(transposed(rank, block, 0, 1)) && out.is_untouched());
    plan.start().wait();
    EXPECT(out.holds(transposed(rank, block, 0, 1)));
  });
}

TEST_CASE("along in the calls that have blocks on one side", "[any][buffers]") {
  on_ranks({3}, [](Comm& comm) {
    const int rank = comm.rank();
    for (int trial = 0; trial < 9; ++trial) {
      const int axis = trial % 3;
      const bool left = trial < 6, all_left = trial < 3;
      const Triple block{2, 3, 4}, whole = with_entry(block, axis, 3 * block[axis]);
      const auto gathered = [&](Triple at) {
        return input_of(at[axis] / block[axis])(with_entry(at, axis, at[axis] % block[axis]));
      };
      const GappedView mine(block, left, input_of(rank)), everyone(whole, all_left), back(block, left);
      kohort::gather(comm, mine.view, along(rank == 1 ? everyone.view : StridedInts(), axis), 1, Direct{});
      EXPECT(rank == 1 ? everyone.holds(gathered) : everyone.is_untouched());
      const GappedView terms(whole, all_left, gathered);
      reduce_scatter(comm, along(terms.view, axis), back.view, sum, Direct{});
      EXPECT(back.holds([&](Triple at) { return 3 * input_of(rank)(at); }));

      // Rank r has r entries of the axis.
      const GappedView few(with_entry(block, axis, rank), left, input_of(rank)),
          all(with_entry(block, axis, 3), all_left);
      const int slice = 24 / block[axis];
      all_gather_v(comm, few.view, along(all.view, axis), std::vector{0, slice, 2 * slice}, Direct{});
      EXPECT(all.holds([&](Triple at) { return input_of(at[axis] == 0 ? 1 : 2)(with_entry(at, axis, at[axis] / 2)); }));
      EXPECT_ERROR(all_gather_v(comm, few.view, along(all.view, axis), std::vector{0, 1, 2}, Direct{}),
                   invalid_argument, "of 1 is no multiple");
    }

    // Blocks with one axis fewer are stacked.
    const Kokkos::View<int***, LayoutLeft> stacked("stacked", 2, 3, 5);
    all_gather(comm.async(), labelled<LayoutLeft>(rank, 2, 5), along(stacked, 1), Direct{}).wait();
    for (int r = 0; r < 3; ++r)
      EXPECT_EQ(differences(Kokkos::subview(stacked, ALL, r, ALL), [&](int i, int j) { return label(r, i, j); }), 0);
    Plan plan(comm);
    all_gather(plan, labelled<LayoutLeft>(rank, 2, 5), along(stacked, 1), Direct{});
    EXPECT_EQ(stacked.use_count(), 2);
  });
}

TEST_CASE("along refuses axes and blocks that do not fit", "[any][buffers]") {
  on_ranks({2}, [](Comm& comm) {
    const GappedView in({4, 2, 3}, true, input_of(0)), out({2, 4, 3}, true), narrow({2, 6, 2}, true);
    const auto transpose = [&](const GappedView& a, int from, const GappedView& b, int to) {
      all_to_all(comm, along(a.view, from), along(b.view, to), Direct{});
    };
    EXPECT_ERROR(transpose(in, 3, out, 1), invalid_argument, "all_to_all", "the axis is 3, and the View has 3");
    EXPECT_ERROR(transpose(in, 0, out, -1), invalid_argument, "the axis is -1");
    EXPECT_ERROR(transpose(in, 2, out, 1), invalid_argument, "3 entries", "among 2 ranks");
    EXPECT_ERROR(transpose(in, 0, narrow, 1), invalid_argument, "blocks differ in shape");
    EXPECT_ERROR(transpose(in, 0, out, 0), invalid_argument, "blocks differ in shape");
    const std::vector counts{12, 12};
    EXPECT_ERROR(all_to_all_v(comm, along(in.view, 0), counts, along(out.view, 1), counts, Direct{}), invalid_argument,
                 "0 in the input and 1 in the output");
    EXPECT(out.is_untouched() && narrow.is_untouched());
    EXPECT_EQ(all_reduce(comm, 1, sum, Direct{}), 2);
  });
}

TEST_CASE("ranks that would order a block differently get an error", "[buffers]") {
  for (const bool in_layout : {true, false})
    on_ranks({2}, [=](Comm& comm) {
      const bool odd = comm.rank() == 1;
      const bool left = !in_layout || odd;
      const Triple block = !in_layout && odd ? Triple{2, 4, 3} : Triple{2, 3, 4};
      const GappedView in(with_entry(block, 0, 4), left, input_of(0)), out(with_entry(block, 0, 4), left);
      EXPECT_ERROR((all_to_all(comm, along(in.view, 0), along(out.view, 0), Direct{}), comm.fence()), mismatch,
                   in_layout ? "rank 1 has LayoutLeft" : "shapes of the blocks");
    });
}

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
