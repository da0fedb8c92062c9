#pragma once

// Seeded matrices that any rank can make for any other, and their comparison with a reference in double.

#include <cmath>
#include <random>

#include "../harness/ranks.hpp"

namespace test {

template <class T>
using Grid = Kokkos::View<T**, Kokkos::LayoutRight>;
template <class T>
using Line = Kokkos::View<T*>;
template <class T>
using HostGrid = Kokkos::View<T**, Kokkos::LayoutRight, Kokkos::HostSpace>;

template <class T>
T drawn(std::minstd_rand& random) {
  if constexpr (std::integral<T>) return static_cast<T>(random() >> 8);
  else return T(static_cast<float>(random() % 2001) / 1000 - 1);
}

template <class T>
HostGrid<T> random_grid(std::size_t rows, std::size_t columns, unsigned seed) {
  const HostGrid<T> grid("grid", rows, columns);
  std::minstd_rand random(seed * 7919 + 1);
  for (std::size_t i = 0; i < grid.size(); ++i) grid.data()[i] = drawn<T>(random);
  return grid;
}

template <class T>
std::vector<T> random_line(std::size_t n, unsigned seed) {
  std::vector<T> line(n);
  std::minstd_rand random(seed * 104729 + 1);
  for (T& value : line) value = drawn<T>(random);
  return line;
}

template <class T>
Grid<T> random_on_device(std::size_t rows, std::size_t columns, unsigned seed) {
  return to_device(random_grid<T>(rows, columns, seed));
}

template <class T>
double wide(T value) {
  if constexpr (std::is_arithmetic_v<T>) return static_cast<double>(value);
  else return static_cast<float>(value);
}

/// `x(i, k)` by `w(k, j)` in double, added to `to`.
template <class X, class W>
void add_product(const HostGrid<double>& to, const X& x, const W& w, std::size_t depth) {
  for (std::size_t i = 0; i < to.extent(0); ++i)
    for (std::size_t k = 0; k < depth; ++k) {
      const double factor = wide(x(i, k));
      for (std::size_t j = 0; j < to.extent(1); ++j) to(i, j) += factor * wide(w(k, j));
    }
}

template <class T>
Grid<T> turned(const HostGrid<T>& w) {
  const HostGrid<T> result("turned", w.extent(1), w.extent(0));
  for (std::size_t i = 0; i < w.extent(0); ++i)
    for (std::size_t j = 0; j < w.extent(1); ++j) result(j, i) = w(i, j);
  return to_device(result);
}

template <AnyView V>
V rows_of(const V& whole, kohort::Share rows) {
  return V(whole.data() + rows.first * whole.extent(1), rows.count, whole.extent(1));
}

/// Whether two Views of one type hold the same bits.
template <class A, class B>
bool same_elements(const A& a, const B& b) {
  const auto first = to_vector(a), other = to_vector(b);
  return std::ranges::equal(std::as_bytes(std::span(first)), std::as_bytes(std::span(other)));
}

/// Elements that are further from `expected(i, j)` than `absolute`, and `relative` of that value.
template <class V, class Expected>
std::size_t count_wrong(const V& view, const Expected& expected, double absolute, double relative = 0) {
  const auto found = to_host(view);
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < found.extent(0); ++i)
    for (std::size_t j = 0; j < found.extent(1); ++j) {
      const double value = expected(i, j);
      wrong += std::abs(wide(found(i, j)) - value) <= absolute + relative * std::abs(value) ? 0 : 1;
    }
  return wrong;
}

}  // namespace test
