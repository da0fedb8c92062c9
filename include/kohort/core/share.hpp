#pragma once

#include <cstddef>
#include <kohort/platform/compiler.hpp>

namespace kohort {

/// One rank's part of a number of rows.
struct Share {
  std::size_t first = 0;
  std::size_t count = 0;
};

/// How the fused calls divide rows: in rank order, with one more for each of the first `rows % ranks` ranks.
KOHORT_INLINE constexpr Share share_of(std::size_t rows, int rank, int ranks) {
  const auto r = static_cast<std::size_t>(rank);
  const std::size_t each = rows / static_cast<std::size_t>(ranks);
  const std::size_t extra = rows % static_cast<std::size_t>(ranks);
  return {each * r + detail::lesser(r, extra), each + (r < extra ? 1 : 0)};
}

}  // namespace kohort
