#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "../counts.hpp"
#include "../ptx/kernel.hpp"

namespace kohort::emulator {

using Shape = std::array<unsigned, 3>;
constexpr std::uint64_t volume(const Shape& shape) { return std::uint64_t{shape[0]} * shape[1] * shape[2]; }

struct Launch {
  const Kernel* kernel;
  int device;
  Shape grid, block;
  std::size_t dynamic_shared_bytes;
  std::vector<std::byte> parameters;
};

/// Runs a launch to its end on the calling thread.
Counts execute(const Launch& launch);

void add(Tally& sum, const Tally& part);

}  // namespace kohort::emulator
