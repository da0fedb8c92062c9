#pragma once

// One element of a product, as a GPU's thread computes it. It is a reference, and uses no tensor cores.

#include <kohort/fused/operands.hpp>

namespace kohort::detail {

/// What a group's exact sum of int8 products stands for, but for the row's scale. `total` is the sum of its inputs.
template <class W>
KOHORT_INLINE float scaled_sum(const W& w, std::size_t group, std::size_t j, std::int64_t sum, std::int64_t total) {
  const auto offset = w.offset.template at<double>(group, j);
  return static_cast<float>(static_cast<double>(sum) + (w.zero_point ? -offset * static_cast<double>(total) : offset)) *
         w.scale.at(group, j);
}

template <class In, class W>
KOHORT_OUTLINE float reference_product(const In& x, const W& w, std::size_t i, std::size_t j) {
  using Total = std::conditional_t<In::coded, std::int64_t, float>;
  const auto row = x.values.row(i);
  const std::size_t length = w.group_length();
  float result = 0;
  for (std::size_t k = 0, group = 0; k < row.columns || group == 0; ++group) {
    Total sum = 0;
    [[maybe_unused]] Total total = 0;
    for (const std::size_t end = lesser(k + length, row.columns); k < end; ++k) {
      const auto factor = static_cast<Total>(row(0, k));
      sum += factor * static_cast<Total>(w.at(k, j));
      if constexpr (W::coded) total += factor;
    }
    if constexpr (In::coded) {
      result += scaled_sum(w, group, j, sum, total) * x.scale.at(0, i);
    } else if constexpr (W::coded) {
      if (w.has_offset()) sum += w.offset.at(group, j) * (w.zero_point ? -total : total);
      result += sum * w.scale.at(group, j);
    } else {
      result = sum;
    }
  }
  return result;
}

}  // namespace kohort::detail
