// The portable product, and the epilogue with its norm. The oracles are plain loops in double.

#include <cmath>
#include <kohort/fused/epilogue.hpp>
#include <kohort/fused/host_product.hpp>

#include "loops.hpp"

namespace loops {
namespace {

using namespace kohort;
using namespace kohort::detail;

template <class T>
MatrixRef<T> new_matrix(std::size_t rows, std::size_t columns, std::uint64_t seed) {
  return {new_ordinary_values<T>(rows * columns, seed), rows, columns};
}

enum class Stored : std::uint8_t { plain, transposed, packed };

/// The values make every sum exact, so the result is the same in any order.
template <class X, class W, Stored How, class Out = float>
void add_product(Loops& loops, std::size_t bytes, const std::string& name, std::size_t rows) {
  // Counts have a shallow product, and times a whole block.
  const std::size_t depth = bytes < most_bytes ? 32 : 256;
  constexpr std::size_t columns = 64;
  using Laid = Weight<W, float, float, How == Stored::packed>;
  struct Product {
    MatrixRef<X> x;
    MatrixRef<W> given;
    Laid w;
    MatrixRef<Out> out;

    Product(std::size_t m, std::size_t k, std::size_t n)
        : x(new_matrix<X>(m, k, 1)),
          given(How == Stored::transposed ? new_matrix<W>(n, k, 2).transposed() : new_matrix<W>(k, n, 2)),
          out(new_matrix<Out>(m, n, 3)) {
      if constexpr (Laid::packed) {
        w.values = {nullptr, nullptr, k, n};
        auto* const panels = reinterpret_cast<W*>(new_lines(w.values.elements() * sizeof(W)));
        std::fill_n(panels, w.values.elements(), W(0));
        for (std::size_t e = 0; e < k * n; ++e) panels[w.values.place(e / n, e % n)] = given(e / n, e % n);
        w.values.data = panels;
      } else {
        w.values = given.as_const();
      }
    }

    void operator()() const {
      const ThreadScratch<ProductScratch> scratch;
      HostProduct<X, Laid, Out>(w, *scratch)(rows_in(x).as_const(), out, {0, x.columns}, false);
    }
  };
  const Product usual(rows, depth, columns), ragged(rows + 1, 301, 117);
  usual();  // which allocates the scratch memory
  loops.push_back({"product/" + name, depth * columns * sizeof(W), usual, [=] {
                     ragged();
                     std::size_t wrong = 0;
                     for (std::size_t i = 0; i < ragged.out.rows; ++i)
                       for (std::size_t j = 0; j < ragged.out.columns; ++j) {
                         double total = 0;
                         for (std::size_t k = 0; k < ragged.x.columns; ++k)
                           total += static_cast<double>(ragged.x(i, k)) * static_cast<double>(ragged.given(k, j));
                         wrong += ragged.out(i, j) != total ? 1 : 0;
                       }
                     return wrong;
                   }});
}

template <class T>
void add_norm(Loops& loops, std::size_t bytes, const std::string& name, double precision) {
  using Finish = Epilogue<T, T, T, NoFunction, RowNorm<NormKind::rms, T, T, T>, RowCodes<float, float>>;
  const std::size_t columns = bytes / sizeof(float);
  const auto finish_of = [](std::size_t n) {
    const auto row = [=](std::uint64_t seed) { return rows_in(new_matrix<T>(1, n, seed)); };
    return Finish{row(1), row(2).as_const(), row(3).as_const(), {}, {row(4).as_const(), row(5), {}, 0.5F}, {}, 1, true};
  };
  const MatrixRef<const float> sums = new_matrix<float>(1, columns, 6).as_const();
  const Finish usual = finish_of(columns);
  const Finish ragged = finish_of(333);
  loops.push_back({"add_norm/" + name, bytes, [=] { usual(Workers{}, sums, 0, 0); },
                   [=] {
                     const std::size_t n = ragged.y.columns;
                     ragged(Workers{}, sums.block(0, 0, 1, n), 0, 0);
                     const auto y = [&](std::size_t j) -> double {
                       return sums(0, j) + ragged.bias.data[j] + ragged.residual.data[j];
                     };
                     double squares = 0;
                     for (std::size_t j = 0; j < n; ++j) squares += y(j) * y(j);
                     std::size_t wrong = 0;
                     for (std::size_t j = 0; j < n; ++j) {
                       const double normed =
                           ragged.norm.gamma.data[j] * y(j) / std::sqrt(squares / static_cast<double>(n) + 0.5);
                       const bool close = std::abs(ragged.norm.out.data[j] - normed) <= precision * std::abs(normed);
                       wrong += ragged.y.data[j] == y(j) && close ? 0 : 1;
                     }
                     return wrong;
                   }});
}

}  // namespace

void add_layers(Loops& loops, std::size_t bytes) {
  using Byte = std::int8_t;
  add_product<float, float, Stored::plain>(loops, bytes, "float/18_rows", 18);
  add_product<float, float, Stored::transposed>(loops, bytes, "float/12_rows_transposed", 12);
  add_product<float, float, Stored::plain>(loops, bytes, "float/1_row", 1);
  add_product<float, float, Stored::transposed>(loops, bytes, "float/1_row_transposed", 1);
  add_product<Half, BFloat16, Stored::packed>(loops, bytes, "bfloat16/18_rows_packed", 18);
  add_product<Half, BFloat16, Stored::packed>(loops, bytes, "bfloat16/1_row_packed", 1);
  add_product<Byte, Byte, Stored::packed, std::int32_t>(loops, bytes, "int8/18_rows_packed", 18);
  add_product<Byte, Byte, Stored::packed, std::int32_t>(loops, bytes, "int8/1_row_packed", 1);
  add_norm<float>(loops, bytes, "float", 0x1p-21);
  add_norm<BFloat16>(loops, bytes, "bfloat16", 0x1.1p-8);
}

}  // namespace loops
