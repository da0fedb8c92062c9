// Calls whose peer axis is not a View's first.

#include "harness/labelled.hpp"

using namespace test;
using namespace kohort;
using Kokkos::ALL;
using Kokkos::LayoutLeft;
using Direct = Policy<topology::Flat, algorithm::Direct>;

namespace {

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
