#pragma once

// The library's hot loops, each on a fixed input, so that main.cpp can check, count or time them.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace loops {

/// The most bytes in an operand. All of a loop's data stays in the first-level cache.
inline constexpr std::size_t most_bytes = 4096;

struct Loop {
  std::string name;
  std::size_t bytes;  ///< Of its largest input.
  std::function<void()> run;
  /// Runs it on hard inputs at the current vector level, and returns how many results differ from an oracle's.
  std::function<std::size_t()> wrong;
};

using Loops = std::vector<Loop>;

// Their operands have about `bytes` each.
void add_folds(Loops& loops, std::size_t bytes);
void add_codecs(Loops& loops, std::size_t bytes);
void add_layers(Loops& loops, std::size_t bytes);

/// Seeded, and any bits at all.
void fill_randomly(void* data, std::size_t bytes, std::uint64_t seed);
/// Seeded, and multiples of 1/16 within [-4, 4), so that short sums of their products are exact.
float ordinary_value(std::size_t index, std::uint64_t seed);

/// How many bytes differ.
std::size_t differences(const void* a, const void* b, std::size_t bytes);

/// Zeroed memory that lasts as long as the program, and starts a line, so that counts do not depend on where it lies.
std::byte* new_lines(std::size_t bytes);

template <class T>
T* new_ordinary_values(std::size_t n, std::uint64_t seed) {
  T* const values = reinterpret_cast<T*>(new_lines(n * sizeof(T)));
  for (std::size_t i = 0; i < n; ++i) values[i] = static_cast<T>(ordinary_value(i, seed));
  return values;
}

}  // namespace loops
