#pragma once

#include <bit>
#include <cmath>
#include <random>

#include "../harness/ranks.hpp"

namespace test {

enum class Data : std::uint8_t { normal, heavy_tailed, extreme };

/// The same for a seed on every rank. Extreme data has a magnitude for each 128 values, from subnormal up to 1e37.
inline std::vector<float> draw(Data kind, std::size_t n, unsigned seed) {
  std::mt19937 random(seed + 1);
  std::normal_distribution<float> normal;
  std::vector<float> values(n);
  constexpr float magnitudes[] = {0, 1e-30F, 1e-42F, 1e36F, 1e-38F, 1e-24F, 1e30F, 1e-45F, 1};
  for (std::size_t i = 0; i < n; ++i) {
    values[i] = normal(random);
    if (kind == Data::heavy_tailed) values[i] /= std::abs(normal(random)) + 1e-4F;
    if (kind == Data::extreme) values[i] *= magnitudes[i / 128 % std::size(magnitudes)];
  }
  return values;
}

/// The manual's bound on one encoding's error is `relative * |x| + of_largest * m`, for a block's largest magnitude m.
struct Bound {
  double relative;
  double of_largest;
  double floor = 0x1p-149;

  [[nodiscard]] double operator()(double x, double largest) const {
    return (relative * std::abs(x) + of_largest * largest) * (1 + 1e-4) + floor;
  }
};

template <class Wire>
inline constexpr Bound bound_of{0, 1.0 / 252};
template <>
inline constexpr Bound bound_of<kohort::Float8E4M3>{0x1p-4, 0x1p-17};
template <>
inline constexpr Bound bound_of<kohort::Float8E5M2>{0x1p-3, 0x1p-31};
template <>
inline constexpr Bound bound_of<kohort::HiFloat8>{0x1p-4, 0x1p-10};
template <>
inline constexpr Bound bound_of<kohort::Half>{0x1p-11, 0x1p-39};
template <>
inline constexpr Bound bound_of<kohort::BFloat16>{0x1p-8, 0, 0x1p-134};
template <>
inline constexpr Bound bound_of<kohort::Int4>{0, 1.0 / 12};
template <>
inline constexpr Bound bound_of<kohort::MxFloat4>{0x1p-2, 1.0 / 12, 0x1p-127};

/// Of the block of 128 that holds element `i`.
inline double largest_near(std::span<const float> values, std::size_t i) {
  double largest = 0;
  for (std::size_t k = i / 128 * 128; k < std::min(values.size(), i / 128 * 128 + 128); ++k)
    largest = std::max<double>(largest, std::abs(values[k]));
  return largest;
}

inline bool same_bits(float a, float b) {
  return std::bit_cast<std::uint32_t>(a) == std::bit_cast<std::uint32_t>(b) || (a != a && b != b);
}

inline bool same_on_all_ranks(Comm& comm, std::span<const std::byte> mine) {
  std::vector<std::byte> first(mine.begin(), mine.end());
  kohort::broadcast(comm, first, 0, kohort::Policy<kohort::topology::Flat, kohort::algorithm::OneShot>{});
  return std::equal(first.begin(), first.end(), mine.begin());
}

}  // namespace test
