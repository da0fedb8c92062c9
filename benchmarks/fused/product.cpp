// One rank's layer beside oneDNN's product on a prepacked weight.

#include "matrices.hpp"

namespace bench {
namespace {

template <class To, class From>
Matrix<To> converted(const Matrix<From>& from) {
  const Matrix<To> to("converted", from.extent(0), from.extent(1));
  std::transform(from.data(), from.data() + from.size(), to.data(), [](From value) { return static_cast<To>(value); });
  return to;
}

/// Where oneDNN has no kernel for T, its baseline is the same numbers as `float`.
template <class T>
void product_case(Setting& setting, const char* type, const LayerShape& s) {
  using kohort::detail::matrix_of;
  const Matrix<T> x = random_matrix<T>(s.m, s.k, 1), w = random_matrix<T>(s.n, s.k, 2);
  const Matrix<float> y("y", s.m, s.n), wide_x = converted<float>(x), wide_w = converted<float>(w);
  const Matrix<std::conditional_t<std::integral<T>, std::int32_t, float>> expected("expected", s.m, s.n);
  const auto native = OneDnnLayer::of(s.m, matrix_of(w).transposed());
  const OneDnnLayer baseline = native ? *native : OneDnnLayer::of(s.m, matrix_of(wide_w).transposed()).value();
  const auto with = [&](const auto& weight) -> std::function<void()> {
    return [&, weight] { touch_input(x), kohort::linear(x, weight, y), touch_output(y); };
  };
  const auto times =
      race(setting, {[&] {
                       touch_input(x);
                       baseline(native ? static_cast<const void*>(x.data()) : wide_x.data(), expected.data());
                       touch_output(expected);
                     },
                     with(kohort::transposed(w)), with(kohort::prepack(kohort::transposed(w)))});
  setting.check(type, y, expected, 1e-4);
  setting.print("{:>10}{:>20}{:>29}{:>10.0f}{:>10.2f}{:>11.2f}\n", type, fmt::format("{} x {} x {}", s.m, s.k, s.n),
                baseline.kernel() + (native ? "" : ", float"), 2e-3 * static_cast<double>(s.m * s.k * s.n) / times[0],
                times[0] / times[1], times[0] / times[2]);
}

void product_suite(Setting& setting) {
  setting.print("kohort::linear's rate as a share of oneDNN {}.{}'s, whose own is in 10^9 operations a second\n",
                dnnl_version()->major, dnnl_version()->minor);
  setting.print("{:>10}{:>20}{:>29}{:>10}{:>10}{:>11}\n", "type", "M x K x N", "its kernel", "its rate", "N x K",
                "prepacked");
  const auto shapes = shapes_of(setting, {{1, 1024, 2816}, {6, 1024, 2816}, {48, 1024, 2816}, {300, 1024, 2816}});
  for (const LayerShape& shape : shapes) product_case<float>(setting, "float", shape);
  for (const LayerShape& shape : shapes) product_case<kohort::BFloat16>(setting, "BFloat16", shape);
  for (const LayerShape& shape : shapes) product_case<std::int8_t>(setting, "int8", shape);
}

/// A `float` input, and weights with a scale for each 128 of K.
void coded_weights_suite(Setting& setting) {
  const LayerShape s = shapes_of(setting, {{1, 2048, 4096}})[0];
  if (s.k % 2 != 0) throw std::invalid_argument("K must be even");
  const std::size_t groups = s.k % 128 == 0 ? s.k / 128 : 1;
  const Matrix<float> x = random_matrix(s.m, s.k, 1), scales = random_matrix(groups, s.n, 2), w("w", s.k, s.n);
  const Matrix<float> y("y", s.m, s.n), expected("expected", s.m, s.n);
  const Matrix<std::int8_t> codes = random_matrix<std::int8_t>(s.k, s.n, 3);
  const Matrix<kohort::Int4Pair> pairs("pairs", s.k / 2, s.n);
  for (std::size_t k = 0; k < s.k; ++k)
    for (std::size_t j = 0; j < s.n; ++j) {
      w(k, j) = static_cast<float>(codes(k, j) /= 8) * scales(k * groups / s.k, j);
      if (k % 2 == 1) pairs(k / 2, j) = {codes(k - 1, j), codes(k, j)};
    }
  const OneDnnLayer baseline = onednn_layer(s.m, w);
  baseline(x.data(), expected.data());
  const auto with = [&](const auto& stored) -> std::function<void()> {
    auto run = [&, weight = kohort::prepack(kohort::dequantized(stored, scales))] {
      touch_input(x), kohort::linear(x, weight, y), touch_output(y);
    };
    run();
    setting.check("a weight of codes", y, expected, 1e-4);
    return run;
  };
  const auto times =
      race(setting, {[&] { touch_input(x), baseline(x.data(), y.data()), touch_output(y); }, with(codes), with(pairs)});
  setting.print("oneDNN in float {:.0f} us; speed-up with an int8 weight {:.2f}, and with int4 {:.2f}\n", times[0],
                times[0] / times[1], times[0] / times[2]);
}

const bool product_suites_listed = (suites().insert({{"product", product_suite}, {"int8", coded_weights_suite}}), true);

}  // namespace
}  // namespace bench
