#pragma once

// The halo of a structured grid that is cut into one block for each rank.

#include <fmt/ranges.h>

#include <array>
#include <kohort/collective/caller.hpp>
#include <kohort/pattern/halo_builder.hpp>

namespace kohort {
namespace detail {

/// A count that may be given as any integer, so that braces take an `int` as well as an extent.
struct Count {
  std::int64_t value = 0;

  Count() = default;
  template <Integer I>
  Count(I number) : value(static_cast<std::int64_t>(number)) {}  // NOLINT(google-explicit-constructor)
  operator std::int64_t() const { return value; }                // NOLINT(google-explicit-constructor)
};

}  // namespace detail

template <int D>
  requires(D >= 1 && D <= 6)
struct GridShape {
  std::array<detail::Count, D> ranks{};  ///< On each axis. Ranks lie in row-major order.
  std::array<detail::Count, D> cells{};  ///< This rank's own, without ghosts.
  detail::Count width = 1;               ///< The layers of ghosts on each side.
  std::array<bool, D> periodic{};
  bool corners = false;  ///< Whether ghosts across edges and corners are filled, or only those across faces.
};

namespace detail {

/// The blocks of all ranks.
template <int D>
class BlockGrid {
 public:
  using Position = std::array<std::int64_t, D>;

  explicit BlockGrid(std::vector<GridShape<D>> shapes) : shapes_(std::move(shapes)) {}

  /// What is wrong, in the same words on all ranks.
  void check() const {
    const GridShape<D>& first = shapes_[0];
    const auto size = static_cast<std::int64_t>(shapes_.size());
    for (std::int64_t rank = 0; rank < size; ++rank) {
      const GridShape<D>& shape = shapes_[rank];
      const char* const differs = numbers(shape.ranks) != numbers(first.ranks) ? "ranks"
                                  : shape.width != first.width                 ? "width"
                                  : shape.periodic != first.periodic           ? "periodic"
                                  : shape.corners != first.corners             ? "corners"
                                                                               : nullptr;
      if (differs != nullptr) refuse("rank 0 and rank {} disagree on `{}`", rank, differs);
    }
    std::int64_t blocks = 1;
    for (const std::int64_t count : first.ranks)
      blocks = count < 1 || count > size || blocks > size ? 0 : blocks * count;
    if (blocks != size)
      refuse("a grid of {} blocks does not fit {} ranks", fmt::join(numbers(first.ranks), " x "), size);
    if (first.width < 0) refuse("the width is {}, and cannot be negative", first.width.value);
    for (int rank = 0; rank < size; ++rank)
      for (int axis = 0; axis < D; ++axis) check_axis(rank, axis);
  }

  /// Adds a rank's regions for each direction, in one order on all ranks.
  void describe(int rank, HaloBuilder<D>& builder) const {
    const GridShape<D>& shape = shapes_[rank];
    int directions = 1;
    for (int axis = 0; axis < D; ++axis) directions *= 3;
    for (int code = 0; code < directions; ++code) {
      Position direction{};
      Position opposite{};
      for (int axis = D - 1, rest = code; axis >= 0; --axis, rest /= 3)
        opposite[axis] = -(direction[axis] = rest % 3 - 1);
      const auto crossed = D - std::count(direction.begin(), direction.end(), 0);
      if (crossed == 0 || (crossed > 1 && !shape.corners)) continue;
      // What travels in this direction leaves on that side of a block, and arrives on the opposite one.
      if (const int to = neighbour(rank, direction); to >= 0)
        builder.add_box(builder.owned, to, box(shape, direction, false));
      if (const int from = neighbour(rank, opposite); from >= 0)
        builder.add_box(builder.ghosts, from, box(shape, opposite, true));
    }
  }

 private:
  template <class... Args>
  [[noreturn]] static void refuse(fmt::format_string<Args...> format, Args&&... args) {
    throw Error(ErrorCode::invalid_argument, "grid_halo: " + fmt::format(format, std::forward<Args>(args)...));
  }

  static Position numbers(const std::array<Count, D>& counts) {
    Position position{};
    std::copy(counts.begin(), counts.end(), position.begin());
    return position;
  }

  void check_axis(int rank, int axis) const {
    constexpr std::int64_t most_cells = INT32_MAX / 2;
    const GridShape<D>& shape = shapes_[rank];
    const std::int64_t cells = shape.cells[axis];
    if (cells < 0 || cells > most_cells)
      refuse("rank {} has {} cells on axis {}, and can have 0 to {}", rank, cells, axis, most_cells);
    if (shape.width > cells)
      refuse("the width is {}, and the block of rank {} has only {} cells on axis {}", shape.width.value, rank, cells,
             axis);
    Position step{};
    step[axis] = 1;
    const int next = neighbour(rank, step);
    for (int other = 0; next >= 0 && other < D; ++other)
      if (other != axis && shapes_[next].cells[other] != shape.cells[other])
        refuse("the faces of rank {} and rank {} disagree: they have {} and {} cells on axis {}", rank, next,
               shape.cells[other].value, shapes_[next].cells[other].value, other);
  }

  /// -1 beyond a wall.
  [[nodiscard]] int neighbour(int rank, const Position& direction) const {
    const GridShape<D>& shape = shapes_[0];
    std::int64_t found = 0;
    for (std::int64_t axis = D - 1, stride = 1; axis >= 0; stride *= shape.ranks[axis--]) {
      const std::int64_t count = shape.ranks[axis];
      const std::int64_t place = rank / stride % count + direction[axis];
      if ((place < 0 || place >= count) && !shape.periodic[axis]) return -1;
      found += (place + count) % count * stride;
    }
    return static_cast<int>(found);
  }

  /// The outermost cells on one side of a block, or the ghosts beyond them.
  static CellRegion<D> box(const GridShape<D>& shape, const Position& side, bool ghosts) {
    CellRegion<D> region{0, CellRegion<D>::unlisted, {}, {}};
    for (int axis = 0; axis < D; ++axis) {
      const std::int64_t width = shape.width;
      const std::int64_t inner = side[axis] > 0 ? shape.cells[axis].value : width;
      region.origin[axis] = static_cast<std::uint32_t>(inner + (ghosts ? side[axis] * width : 0));
      region.extent[axis] = static_cast<std::uint32_t>(side[axis] == 0 ? shape.cells[axis].value : width);
    }
    return region;
  }

  std::vector<GridShape<D>> shapes_;
};

}  // namespace detail

/// Collective. Blocks may be uneven, as long as their faces agree. A field has `cells + 2 width` on each of its first
/// `D` axes, and any further axes are components. Ghosts beyond a wall are left alone.
template <int D, class Space>
[[nodiscard]] GridHalo<D> grid_halo(Communicator<Space>& comm, const GridShape<D>& shape) {
  using namespace detail;
  State& state = Access::state(comm);
  GridHalo<D> halo;
  set_up(state, OpCode::grid_halo, D, [&](const Exchange& exchange) {
    const BlockGrid<D> grid(exchange_all(exchange, state.size, shape));
    grid.check();
    HaloBuilder<D> builder(state);
    grid.describe(state.rank, builder);
    std::array<std::size_t, D> extents{};
    for (int axis = 0; axis < D; ++axis) extents[axis] = shape.cells[axis] + 2 * shape.width;
    halo = builder.template finish<false>(exchange, OpCode::grid_halo, extents);
  });
  return halo;
}

}  // namespace kohort
