#pragma once

// A program's own operator, as a fold over packed elements. MPI calls the function, in whichever language it is.

#include "bytes.hpp"

namespace preload {

struct UserFold {
  Datatype type;
  MPI_Op op;

  /// From left to right, so the operator need not commute. `to` may be an operand.
  static void fold(const void* self, std::byte* to, const detail::Operands& operands, std::size_t begin,
                   std::size_t end) {
    const auto& user = *static_cast<const UserFold*>(self);
    const std::size_t pitch = std::max<std::size_t>(user.type.size, std::abs(user.type.extent));
    const std::size_t most = std::max<std::size_t>(bytes_at_once / pitch, 1);
    for (; begin < end; begin += most)
      user.fold_part(to, operands, begin * user.type.size, std::min(most, end - begin));
  }

 private:
  static constexpr std::size_t bytes_at_once = std::size_t{64} << 10;

  void fold_part(std::byte* to, const detail::Operands& operands, std::size_t offset, std::size_t count) const {
    const auto operand = [&](int k) { return const_cast<std::byte*>(operands.at<std::byte>(k)) + offset; };
    const int last = operands.size() - 1;
    to += offset;
    // MPI puts a result in place of the right operand, so each is copied first: to two spares in turn, or to `to`.
    const auto [lowest, span] = footprint(count);
    const std::size_t pitch = detail::round_up(span, alignof(std::max_align_t));
    Scratch<> spares(type.dense && last == 1 && to != operand(0) ? 0 : 2 * pitch);
    const auto spare = [&, origin = reinterpret_cast<std::intptr_t>(spares.span().data()) - lowest](int k) {
      return Run{origin + static_cast<std::intptr_t>(k % 2 * pitch), count, type};
    };
    const auto packed = [&](std::byte* data) { return Run{reinterpret_cast<std::intptr_t>(data), count, type}; };
    Run total = type.dense ? packed(operand(0)) : spare(0);
    if (!type.dense) total.convert(operand(0), false);
    for (int k = 1; k <= last; ++k) {
      const Run next = type.dense && k == last && to != total.data() ? packed(to) : spare(k);
      if (!type.dense || next.data() != operand(k)) next.convert(operand(k), false);
      detail::check_mpi(PMPI_Reduce_local(total.data(), next.data(), static_cast<int>(count), type.handle, op),
                        "MPI_Reduce_local");
      total = next;
    }
    if (!type.dense || total.data() != to) total.convert(to, true);
  }

  /// Where `count` elements begin, from their address, and how far they reach. A function that assigns whole structs
  /// also writes their padding, so it covers the extents too.
  [[nodiscard]] std::pair<MPI_Aint, std::size_t> footprint(std::size_t count) const {
    if (type.dense) return {0, count * type.size};
    MPI_Aint lower = 0, extent = 0, true_lower = 0, true_extent = 0;
    PMPI_Type_get_extent(type.handle, &lower, &extent);
    PMPI_Type_get_true_extent(type.handle, &true_lower, &true_extent);
    const MPI_Aint to_last = static_cast<MPI_Aint>(count - 1) * extent;
    constexpr auto alignment = static_cast<MPI_Aint>(alignof(std::max_align_t));
    const MPI_Aint first = (std::min(lower, true_lower) + std::min<MPI_Aint>(to_last, 0)) & -alignment;
    return {first, std::max(lower + extent, true_lower + true_extent) + std::max<MPI_Aint>(to_last, 0) - first};
  }
};

}  // namespace preload
