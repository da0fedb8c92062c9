#pragma once

// The vendors' products of plain matrices, on the host. The CMake target kohort::blas defines these two macros for what
// it finds.

#if defined(KOHORT_HAVE_CBLAS)
#include <cblas.h>
#endif
#if defined(KOHORT_HAVE_DNNL)
#include <dnnl.h>
#endif

#include <climits>
#include <cstddef>
#include <cstdint>
#include <kohort/platform/vector/dispatch.hpp>

namespace kohort::detail {

/// How a row-major library sees a matrix. `leading` is 0 if it cannot.
struct BlasLayout {
  int leading = 0;
  bool transposed = false;

  template <class Matrix>
  explicit BlasLayout(const Matrix& m) {
    transposed = m.columns > 1 && m.column_stride != 1;
    const std::size_t lines = transposed ? m.columns : m.rows;
    const std::size_t length = transposed ? m.rows : m.columns;
    const std::size_t pitch = lines == 1 ? length : transposed ? m.column_stride : m.row_stride;
    if ((!transposed || m.rows == 1 || m.row_stride == 1) && length > 0 && pitch >= length &&
        (pitch | lines) <= INT_MAX)
      leading = static_cast<int>(pitch);
  }
};

/// `out = x w`, or `out += x w`. False if there is no library for it.
///
/// oneDNN chooses its kernels by the processor's features. A CBLAS may choose by its model, and run at half of our own
/// rate on one that it does not know, so it serves only where we have no wide vectors.
template <class In, class Out>
bool blas_multiply(const In& x, const In& w, const Out& out, [[maybe_unused]] bool add) {
  const BlasLayout a(x), b(w), c(out);
  if (a.leading == 0 || b.leading == 0 || c.leading == 0 || c.transposed) return false;
  [[maybe_unused]] const auto m = static_cast<int>(out.rows), n = static_cast<int>(out.columns),
                              k = static_cast<int>(x.columns);
#if defined(KOHORT_HAVE_DNNL)
  if (vector_level != VectorLevel::portable)
    return dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', m, n, k, 1, x.data, a.leading, w.data,
                      b.leading, add ? 1 : 0, out.data, c.leading) == dnnl_success;
#endif
#if defined(KOHORT_HAVE_CBLAS)
  if (vector_level == VectorLevel::portable) {
    cblas_sgemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans, b.transposed ? CblasTrans : CblasNoTrans, m, n,
                k, 1, x.data, a.leading, w.data, b.leading, add ? 1 : 0, out.data, c.leading);
    return true;
  }
#endif
  return false;
}

#if defined(KOHORT_HAVE_DNNL)
inline bool onednn_has(dnnl_cpu_isa_t wanted) {
  static const unsigned isa = dnnl_get_effective_cpu_isa();
  return (isa & wanted) == static_cast<unsigned>(wanted);
}

/// Without VNNI, oneDNN adds pairs of int8 products in 16 bits, which saturate.
inline bool onednn_is_exact() {
  return onednn_has(dnnl_cpu_isa_avx512_core_vnni) || onednn_has(dnnl_cpu_isa_avx2_vnni);
}
#endif

/// The same for int8.
template <class In, class Out>
bool dnnl_multiply([[maybe_unused]] const In& x, [[maybe_unused]] const In& w, [[maybe_unused]] const Out& out,
                   [[maybe_unused]] bool add) {
#if defined(KOHORT_HAVE_DNNL)
  const BlasLayout a(x), b(w), c(out);
  if (!onednn_is_exact() || a.leading == 0 || b.leading == 0 || c.leading == 0 || c.transposed) return false;
  const std::int32_t zero = 0;
  return dnnl_gemm_s8s8s32(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', 'F', static_cast<dnnl_dim_t>(out.rows),
                           static_cast<dnnl_dim_t>(out.columns), static_cast<dnnl_dim_t>(x.columns), 1, x.data,
                           a.leading, 0, w.data, b.leading, 0, add ? 1 : 0, out.data, c.leading, &zero) == dnnl_success;
#else
  return false;
#endif
}

}  // namespace kohort::detail
