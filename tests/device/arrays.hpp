#pragma once

// Device arrays that are made from a formula, and compared with one, by copies alone.

#include <cmath>

#include "../harness/device_memory.hpp"

namespace test {

template <class T>
using Array = Kokkos::View<T*>;

/// The View must have no gaps. `value` takes a place in memory.
template <AnyView V, std::invocable<std::size_t> Value>
V filled(const V& view, const Value& value) {
  std::vector<typename V::value_type> values(view.size());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<typename V::value_type>(value(i));
  upload(view.data(), values.data(), values.size() * sizeof values[0]);
  return view;
}

/// start, start + 1, and so on.
template <class T>
Array<T> ramp(std::size_t count, std::size_t start) {
  return filled(Array<T>(Kokkos::view_alloc(Kokkos::WithoutInitializing, "ramp"), count),
                [=](std::size_t i) { return start + i; });
}

template <AnyView V, std::invocable<std::size_t> Value>
std::size_t mismatches(const V& view, const Value& expected, double tolerance = 0) {
  const auto found = to_vector(view);
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < found.size(); ++i)
    wrong += std::abs(static_cast<double>(found[i]) - static_cast<double>(expected(i))) <= tolerance ? 0 : 1;
  return wrong;
}

/// How many elements differ from start, start + step, and so on.
template <AnyView V>
std::size_t off_ramp(const V& view, std::size_t start, std::size_t step = 1) {
  return mismatches(view, [=](std::size_t i) { return start + step * i; });
}

}  // namespace test
