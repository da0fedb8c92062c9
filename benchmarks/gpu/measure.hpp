#pragma once

// What the driver, which has no Kokkos, shares with the part that nvcc compiles.

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "../../tests/emulator/counts.hpp"

namespace bench::gpu {

/// All but the first write the input and read the output in every iteration. `touch` does only that.
enum class Contestant : std::uint8_t {
  empty_launch,
  touch,
  device_copy,
  bare,
  kohort,
  touch_in_kernel,
  bare_in_kernel,
  kohort_in_kernel
};
inline constexpr std::array contestant_names{"empty_launch", "touch",           "device_copy",    "bare",
                                             "kohort",       "touch_in_kernel", "bare_in_kernel", "kohort_in_kernel"};

inline constexpr int max_ranks = 8;

struct Settings {
  int ranks = 2;
  std::vector<std::size_t> sizes;  ///< Bytes, in whole floats.
  int iterations = 0;              ///< 0 for a number that suits the size.
  int samples = 0;
  int teams = 0;  ///< The most that a rank uses; 0 for as many as leave room for the other ranks, up to 16.
};

struct Outcome {
  /// An iteration's time on the slowest rank, for each sample. Empty on the emulator.
  std::vector<double> microseconds;
  /// Rank 0's, over the last sample. Only on the emulator.
  kohort::emulator::Counts counts;
};

struct Row {
  std::size_t bytes = 0;
  int iterations = 0;
  int teams = 0;  ///< Of the bare kernel, and of the contestants that loop within a kernel.
  std::array<Outcome, contestant_names.size()> outcomes;
  std::size_t wrong = 0;
};

/// Hands over each size's row as it is finished, and returns the GPU's name.
std::string measure(const Settings& settings, const std::function<void(const Row&)>& deliver);

}  // namespace bench::gpu
