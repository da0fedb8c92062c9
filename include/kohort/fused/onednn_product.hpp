#pragma once

// oneDNN's product on a prepacked weight, whose panels are a blocked layout of its own. Versions 2 and 3 serve.

#include <kohort/core/matrix_ref.hpp>
#include <kohort/fused/panels.hpp>
#include <kohort/platform/blas.hpp>
#include <kohort/platform/lazy.hpp>
#include <kohort/platform/vector/dispatch.hpp>

#if defined(KOHORT_HAVE_DNNL)

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

namespace kohort::detail {

/// Whether oneDNN's kernels for W are wider or cleverer than ours on this processor. With AVX2 alone, ours are faster.
template <class W>
bool onednn_is_faster() {
  if constexpr (std::same_as<W, float>) return onednn_has(dnnl_cpu_isa_avx512_core);
  else if constexpr (std::same_as<W, BFloat16>) return onednn_has(dnnl_cpu_isa_avx512_core_bf16);
  else if constexpr (std::same_as<W, std::int8_t>) return onednn_is_exact();
  else return false;
}

/// Tests set it, to reach oneDNN with whichever kernel it has.
inline bool onednn_takes_all = false;

/// A product of one shape, ready to run. oneDNN generates code for each.
class OneDnnPrimitive {
 public:
  struct Shape {
    dnnl_data_type_t x, w, out;
    dnnl_format_tag_t layout;
    dnnl_dim_t rows, depth, columns, x_pitch, out_pitch;

    auto operator<=>(const Shape&) const = default;
  };

  /// Null if oneDNN would use its reference loops.
  static const OneDnnPrimitive* of(const Shape& shape) {
    constexpr std::size_t most_kept = 1024;
    thread_local std::map<Shape, OneDnnPrimitive> known;
    if (known.size() >= most_kept && !known.contains(shape)) known.clear();
    const OneDnnPrimitive& found = known.try_emplace(shape, shape).first->second;
    return found.primitive_ ? &found : nullptr;
  }

  explicit OneDnnPrimitive(const Shape& s) {
    const dnnl_dims_t x_dims{s.rows, s.depth}, w_dims{s.depth, s.columns}, out_dims{s.rows, s.columns};
    const dnnl_dims_t x_strides{s.x_pitch, 1}, out_strides{s.out_pitch, 1};
    dnnl_primitive_desc_t made = nullptr;
#if DNNL_VERSION_MAJOR >= 3
    std::array<dnnl_memory_desc_t, 3> parts{};
    dnnl_memory_desc_create_with_strides(parts.data(), 2, x_dims, s.x, x_strides);
    dnnl_memory_desc_create_with_tag(&parts[1], 2, w_dims, s.w, s.layout);
    dnnl_memory_desc_create_with_strides(&parts[2], 2, out_dims, s.out, out_strides);
    dnnl_matmul_primitive_desc_create(&made, engine(), parts[0], parts[1], nullptr, parts[2], nullptr);
    std::ranges::for_each(parts, dnnl_memory_desc_destroy);
#else
    std::array<dnnl_memory_desc_t, 3> parts{};
    dnnl_matmul_desc_t product{};
    dnnl_memory_desc_init_by_strides(parts.data(), 2, x_dims, s.x, x_strides);
    dnnl_memory_desc_init_by_tag(&parts[1], 2, w_dims, s.w, s.layout);
    dnnl_memory_desc_init_by_strides(&parts[2], 2, out_dims, s.out, out_strides);
    if (dnnl_matmul_desc_init(&product, parts.data(), &parts[1], nullptr, &parts[2]) == dnnl_success)
      dnnl_primitive_desc_create(&made, &product, nullptr, engine(), nullptr);
#endif
    const Owned<dnnl_primitive_desc, dnnl_primitive_desc_destroy> chosen(made);
    const char* name = "";
    if (!chosen ||
        dnnl_primitive_desc_query(made, dnnl_query_impl_info_str, 0, static_cast<void*>(&name)) != dnnl_success)
      return;
    if (!std::string_view(name).starts_with("brg") && !onednn_takes_all) return;
    constexpr dnnl_query_t queries[] = {dnnl_query_src_md, dnnl_query_weights_md, dnnl_query_dst_md};
    for (std::size_t i = 0; i < memories_.size(); ++i) {
      dnnl_memory_t memory = nullptr;
      if (dnnl_memory_create(&memory, dnnl_primitive_desc_query_md(made, queries[i], 0), engine(), DNNL_MEMORY_NONE) !=
          dnnl_success)
        return;
      memories_[i].reset(memory);
    }
    dnnl_stream_t stream = nullptr;
    dnnl_primitive_t primitive = nullptr;
    if (dnnl_stream_create(&stream, engine(), dnnl_stream_default_flags) == dnnl_success)
      dnnl_primitive_create(&primitive, made);
    stream_.reset(stream);
    primitive_.reset(primitive);
  }

  bool operator()(const void* x, const void* w, void* out) const {
    const std::array<dnnl_exec_arg_t, 3> arguments{{{DNNL_ARG_SRC, memories_[0].get()},
                                                    {DNNL_ARG_WEIGHTS, memories_[1].get()},
                                                    {DNNL_ARG_DST, memories_[2].get()}}};
    const std::array<const void*, 3> data{x, w, out};
    for (std::size_t i = 0; i < data.size(); ++i)
      dnnl_memory_set_data_handle(memories_[i].get(), const_cast<void*>(data[i]));
    return dnnl_primitive_execute(primitive_.get(), stream_.get(), arguments.size(), arguments.data()) ==
               dnnl_success &&
           dnnl_stream_wait(stream_.get()) == dnnl_success;
  }

 private:
  template <auto Destroy>
  struct Destroyer {
    void operator()(auto* object) const { Destroy(object); }
  };
  template <class T, auto Destroy>
  using Owned = std::unique_ptr<T, Destroyer<Destroy>>;

  /// Never destroyed, because other threads' primitives may outlive this one's statics.
  static dnnl_engine_t engine() {
    static auto* const cpu = [] {
      dnnl_engine_t made = nullptr;
      dnnl_engine_create(&made, dnnl_cpu, 0);
      return made;
    }();
    return cpu;
  }

  std::array<Owned<dnnl_memory, dnnl_memory_destroy>, 3> memories_;
  Owned<dnnl_stream, dnnl_stream_destroy> stream_;
  Owned<dnnl_primitive, dnnl_primitive_destroy> primitive_;
};

/// Whether it is worth offering a product to `onednn_multiply`.
template <class X, class W>
bool onednn_wants([[maybe_unused]] const MatrixRef<const X>& x, [[maybe_unused]] const Panels<W>& w) {
  if constexpr (std::same_as<X, W> && OneOf<W, float, BFloat16, std::int8_t>)
    return (onednn_is_faster<W>() || onednn_takes_all) && w.rows > 0 && w.first_column % panel_width == 0 &&
           x.column_stride == 1 && (x.rows == 1 || x.row_stride >= x.columns);
  else return false;
}

/// oneDNN's kernels take an unsigned input. Returns dense rows of `x + 128`, which last until this thread's next call.
KOHORT_LAZY
const std::uint8_t* raise_to_unsigned(const MatrixRef<const std::int8_t>& x) {
  thread_local std::vector<std::uint8_t> room;
  room.resize(std::max(room.size(), x.rows * x.columns + cache_line));
  std::uint8_t* const raised = room.data() + -reinterpret_cast<std::uintptr_t>(room.data()) % cache_line;
  with_best_vectors([x, raised](auto set) KOHORT_INLINED {
    using Words = Pack<std::uint32_t, decltype(set)>;
    for (std::size_t i = 0; i < x.rows; ++i) {
      const std::int8_t* const from = &x(i, 0);
      std::uint8_t* const to = raised + i * x.columns;
      std::size_t k = 0;
      for (; k + sizeof(Words) <= x.columns; k += sizeof(Words)) (Words::load(from + k) ^ 0x80808080U).store(to + k);
      KOHORT_KEEP_ROLLED
      for (; k < x.columns; ++k) to[k] = static_cast<std::uint8_t>(from[k] + 128);
    }
  });
  return raised;
}

/// Raising the input has added 128 times each column's sum.
KOHORT_LAZY
void subtract_raise(const MatrixRef<std::int32_t>& out, const std::int32_t* column_sums) {
  with_best_vectors([out, column_sums](auto set) KOHORT_INLINED {
    using Words = Pack<std::uint32_t, decltype(set)>;
    for (std::size_t i = 0; i < out.rows; ++i) {
      std::int32_t* const row = &out(i, 0);
      std::size_t j = 0;
      for (; j + Words::lanes <= out.columns; j += Words::lanes)
        (Words::load(row + j) - (Words::load(column_sums + j) << 7)).store(row + j);
      KOHORT_KEEP_ROLLED
      for (; j < out.columns; ++j) row[j] -= 128 * column_sums[j];
    }
  });
}

/// `out = x w`, over all of K. False if oneDNN has no fast kernel for the shape.
template <class X, class W, class Sum>
bool onednn_multiply(const MatrixRef<const X>& x, const Panels<W>& w, const MatrixRef<Sum>& out) {
  constexpr bool bytes = std::same_as<W, std::int8_t>;
  constexpr dnnl_data_type_t type = bytes ? dnnl_s8 : sizeof(W) == 2 ? dnnl_bf16 : dnnl_f32;
  const auto dim = [](std::size_t n) { return static_cast<dnnl_dim_t>(n); };
  const OneDnnPrimitive* const product = OneDnnPrimitive::of({bytes ? dnnl_u8 : type, type, bytes ? dnnl_s32 : dnnl_f32,
                                                              bytes            ? dnnl_BA16a64b4a
                                                              : sizeof(W) == 2 ? dnnl_BA16a64b2a
                                                                               : dnnl_BA16a64b,
                                                              dim(x.rows), dim(w.rows), dim(w.columns),
                                                              dim(bytes || x.rows == 1 ? x.columns : x.row_stride),
                                                              dim(out.rows == 1 ? out.columns : out.row_stride)});
  if (product == nullptr) return false;
  if constexpr (bytes && std::same_as<X, W> && std::same_as<Sum, std::int32_t>) {
    if (!(*product)(raise_to_unsigned(x), &w(0, 0), out.data)) return false;
    subtract_raise(out, w.column_sums + w.first_column);
    return true;
  } else {
    return (*product)(x.data, &w(0, 0), out.data);
  }
}

}  // namespace kohort::detail

#else

namespace kohort::detail {

template <class X, class W>
bool onednn_wants(const MatrixRef<const X>& /*x*/, const Panels<W>& /*w*/) {
  return false;
}

template <class X, class W, class Sum>
bool onednn_multiply(const MatrixRef<const X>& /*x*/, const Panels<W>& /*w*/, const MatrixRef<Sum>& /*out*/) {
  return false;
}

}  // namespace kohort::detail

#endif
