#pragma once

// The product of one tile, and the policy that says who computes it.

#include <kohort/fused/pipeline.hpp>
#include <kohort/fused/portable_product.hpp>
#include <kohort/platform/blas.hpp>

namespace kohort {
namespace gemm {

/// Kohort's own kernel. Derive from it, and add `bool multiply(x, w, out, add) const` for the `MatrixRef`s that you
/// want to take in host calls. It computes `out = x w`, or adds that, or returns false to leave it to this kernel.
struct Portable {};

/// The default: the libraries of the CMake target kohort::blas, if the program links it.
struct Automatic : Portable {
  static bool multiply(MatrixRef<const float> x, MatrixRef<const float> w, MatrixRef<float> out, bool add) {
    return detail::blas_multiply(x, w, out, add);
  }

  /// oneDNN would copy the weight, which takes longer than a few rows do.
  static bool multiply(MatrixRef<const std::int8_t> x, MatrixRef<const std::int8_t> w, MatrixRef<std::int32_t> out,
                       bool add) {
    return out.rows > 4 && detail::dnnl_multiply(x, w, out, add);
  }
};

}  // namespace gemm

template <class P>
concept TileProduct = std::derived_from<P, gemm::Portable>;

namespace detail {

/// Multiplies tiles of an input by tiles of a weight. It ends with a team barrier.
template <class In, class W, TileProduct Product>
class Multiplier {
 public:
  /// `area` bounds the size of a result.
  KOKKOS_FUNCTION Multiplier(CallContext& context, const Product& product, std::size_t area)
      : context_(context),
        product_(product),
        packs_(context.take<float>(Kernel::workspace_floats)),
        integers_(context.take<std::int32_t>(In::coded ? area : 0)) {}

  /// `out` has dense rows.
  KOHORT_OUTLINE void operator()(const In& x, const W& w, const MatrixRef<float>& out, Progress progress) const {
    if (out.rows == 0 || out.columns == 0) return;
    if constexpr (In::coded) {
      const MatrixRef<std::int32_t> sums{integers_, out.rows, out.columns, out.columns, 1};
      const std::size_t length = w.group_length();
      for (std::size_t k = 0; k < x.values.columns || k == 0; k += length) {
        accumulate(x, w, sums, {k, lesser(length, x.values.columns)}, progress);
        rescale(x, w, k / length, sums, out);
      }
    } else {
      accumulate(x, w, out, {0, x.values.columns}, progress);
    }
  }

 private:
  using Sum = std::conditional_t<In::coded, std::int32_t, float>;
  using Kernel = PortableProduct<typename In::Element, W, Sum>;

  /// Between hosts it pauses about every millisecond, to keep the link busy. A product cuts K anyway.
  KOKKOS_FUNCTION void accumulate(const In& x, const W& w, const MatrixRef<Sum>& out, Share depth,
                                  Progress progress) const {
    constexpr std::size_t between_polls = std::size_t{1} << 25;
    const bool polls = context_.networked() && progress;
    const std::size_t step =
        polls ? round_up<std::size_t>(between_polls / (out.rows * out.columns) + 1, 256) : depth.count;
    std::size_t done = 0;
    do {
      Share ks{depth.first + done, lesser(step, depth.count - done)};
      if (!by_library(x, w, out, ks, done > 0)) {
        if (In::coded) ks.count = lesser(ks.count, +Kernel::exact_depth);
        const Kernel kernel{x.values, w, out, ks, done > 0, packs_};
        // Waking other threads costs about as much as this many terms.
        if (out.rows * out.columns * ks.count < std::size_t{1} << 18) kernel(context_.threads());
        else context_.with_threads(kernel);
      }
      done += ks.count;
      if (polls) progress();
    } while (done < depth.count);
  }

  KOKKOS_FUNCTION bool by_library([[maybe_unused]] const In& x, [[maybe_unused]] const W& w,
                                  [[maybe_unused]] const MatrixRef<Sum>& out, [[maybe_unused]] Share ks,
                                  [[maybe_unused]] bool add) const {
#if !KOHORT_DEVICE_PASS
    if constexpr (In::coded == W::coded && requires { product_.multiply(x.values, w.values, out, add); })
      return context_.on_host() && ks.count > 0 &&
             product_.multiply(x.values.block(0, ks.first, out.rows, ks.count),
                               w.values.block(ks.first, 0, ks.count, out.columns), out, add);
#endif
    return false;
  }

  KOKKOS_FUNCTION void rescale(const In& x, const W& w, std::size_t group, const MatrixRef<std::int32_t>& sums,
                               const MatrixRef<float>& out) const {
    for (std::size_t i = 0; i < out.rows; ++i) {
      const float row_scale = x.scale.at(0, i);
      for (const std::size_t j : context_.threads().spread(out.columns)) {
        const auto sum = static_cast<float>(sums(i, j) + w.offset.template at<double>(group, j));
        out(i, j) = (group > 0 ? out(i, j) : 0) + sum * w.scale.at(group, j) * row_scale;
      }
    }
    context_.threads().sync();
  }

  const CallContext& context_;
  const Product& product_;
  float* packs_;
  std::int32_t* integers_;
};

}  // namespace detail
}  // namespace kohort
