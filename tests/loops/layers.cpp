// The portable product, and the epilogue with its norm. The oracles are plain loops in double.

#include <cmath>
#include <kohort/fused/epilogue.hpp>
#include <kohort/fused/portable_product.hpp>

#include "loops.hpp"

namespace loops {
namespace {

using namespace kohort;
using namespace kohort::detail;

template <class T>
MatrixRef<T> new_matrix(std::size_t rows, std::size_t columns, std::uint64_t seed) {
  return {new_ordinary_values<T>(rows * columns, seed), rows, columns};
}

/// The values make every sum exact, so the result is the same in any order.
template <class X, class W, class Out = float>
void add_product(Loops& loops, std::size_t bytes, const std::string& name, std::size_t rows, bool transposed) {
  // Counts have a shallow product, and times a whole block.
  const std::size_t depth = bytes < most_bytes ? 32 : 256;
  constexpr std::size_t columns = 32;
  using Product = PortableProduct<X, Weight<W>, Out>;
  static auto* const workspace = reinterpret_cast<float*>(new_lines(Product::workspace_floats * sizeof(float)));
  const auto product_of = [=](std::size_t m, std::size_t k, std::size_t n) {
    const MatrixRef<W> w = transposed ? new_matrix<W>(n, k, 2).transposed() : new_matrix<W>(k, n, 2);
    return Product{
        new_matrix<X>(m, k, 1).as_const(), {w.as_const()}, new_matrix<Out>(m, n, 3), {0, k}, false, workspace};
  };
  const Product usual = product_of(rows, depth, columns);
  const Product ragged = product_of(rows + 1, 301, 53);
  loops.push_back({"product/" + name, depth * columns * sizeof(W), [=] { usual(ThreadGroup()); },
                   [=] {
                     ragged(ThreadGroup());
                     std::size_t wrong = 0;
                     for (std::size_t i = 0; i < ragged.out.rows; ++i)
                       for (std::size_t j = 0; j < ragged.out.columns; ++j) {
                         double total = 0;
                         for (std::size_t k = 0; k < ragged.depth.count; ++k)
                           total += static_cast<double>(ragged.x(i, k)) * static_cast<double>(ragged.w.values(k, j));
                         wrong += ragged.out(i, j) != total ? 1 : 0;
                       }
                     return wrong;
                   }});
}

template <class T>
void add_norm(Loops& loops, std::size_t bytes, const std::string& name, double precision) {
  using Finish = Epilogue<T, T, T, T, T>;
  const std::size_t columns = bytes / sizeof(float);
  const auto finish_of = [](std::size_t n) {
    return Finish{new_matrix<T>(1, n, 1),
                  new_matrix<T>(1, n, 2).as_const(),
                  new_matrix<T>(1, n, 3).as_const(),
                  new_matrix<T>(1, n, 4).as_const(),
                  new_matrix<T>(1, n, 5),
                  0.5F,
                  true,
                  {}};
  };
  const MatrixRef<const float> sums = new_matrix<float>(1, columns, 6).as_const();
  const Finish usual = finish_of(columns);
  const Finish ragged = finish_of(333);
  loops.push_back(
      {"add_norm/" + name, bytes, [=] { usual(ThreadGroup(), sums, 0, 0); },
       [=] {
         const std::size_t n = ragged.y.columns;
         ragged(ThreadGroup(), sums.block(0, 0, 1, n), 0, 0);
         const auto y = [&](std::size_t j) -> double { return sums(0, j) + ragged.bias(0, j) + ragged.residual(0, j); };
         double squares = 0;
         for (std::size_t j = 0; j < n; ++j) squares += y(j) * y(j);
         std::size_t wrong = 0;
         for (std::size_t j = 0; j < n; ++j) {
           const double normed = ragged.gamma(0, j) * y(j) / std::sqrt(squares / static_cast<double>(n) + 0.5);
           const bool close = std::abs(ragged.normed(0, j) - normed) <= precision * std::abs(normed);
           wrong += ragged.y(0, j) == y(j) && close ? 0 : 1;
         }
         return wrong;
       }});
}

}  // namespace

void add_layers(Loops& loops, std::size_t bytes) {
  add_product<float, float>(loops, bytes, "float/12_rows", 12, false);
  add_product<float, float>(loops, bytes, "float/12_rows_transposed", 12, true);
  add_product<float, float>(loops, bytes, "float/1_row", 1, false);
  add_product<float, float>(loops, bytes, "float/1_row_transposed", 1, true);
  add_product<Half, BFloat16>(loops, bytes, "bfloat16/12_rows", 12, false);
  add_product<Half, BFloat16>(loops, bytes, "bfloat16/1_row_transposed", 1, true);
  add_product<std::int8_t, std::int8_t, std::int32_t>(loops, bytes, "int8/12_rows", 12, false);
  add_product<std::int8_t, std::int8_t, std::int32_t>(loops, bytes, "int8/1_row", 1, false);
  add_norm<float>(loops, bytes, "float", 0x1p-21);
  add_norm<BFloat16>(loops, bytes, "bfloat16", 0x1.1p-8);
}

}  // namespace loops
