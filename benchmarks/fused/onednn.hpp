#pragma once

// The baseline's product: oneDNN 2 or 3, with the weight in whichever layout it chooses for the shape.

#include <dnnl.hpp>
#include <kohort/core/half.hpp>
#include <kohort/core/matrix_ref.hpp>
#include <optional>

namespace bench {

class OneDnnLayer {
 public:
  /// For inputs of `rows`, with a bias of N if one is given. Empty if oneDNN has no kernel for T on this processor.
  /// int8 is summed in int32, and the others in `float`.
  template <class T>
  static std::optional<OneDnnLayer> of(std::size_t rows, kohort::MatrixRef<T> w, const float* bias = nullptr) try {
    return OneDnnLayer(rows, w, bias);
  } catch (const dnnl::error& error) {
    if (error.status != dnnl_unimplemented) throw;
    return std::nullopt;
  }

  [[nodiscard]] const std::string& kernel() const { return kernel_; }

  /// Both have dense rows.
  void operator()(const void* x, void* y) const {
    arguments_.at(DNNL_ARG_SRC).set_data_handle(const_cast<void*>(x));
    arguments_.at(DNNL_ARG_DST).set_data_handle(y);
    product_.execute(stream(), arguments_);
    stream().wait();
  }

 private:
  using Memory = dnnl::memory;

  static const dnnl::engine& engine() {
    static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
    return cpu;
  }
  static dnnl::stream& stream() {
    static dnnl::stream only(engine());
    return only;
  }

  template <class T>
  OneDnnLayer(std::size_t rows, kohort::MatrixRef<T> w, const float* bias) {
    using Type = Memory::data_type;
    using Tag = Memory::format_tag;
    constexpr Type type = sizeof(T) == 4 ? Type::f32 : sizeof(T) == 2 ? Type::bf16 : Type::s8;
    const auto dims = [](std::size_t a, std::size_t b) {
      return Memory::dims{static_cast<Memory::dim>(a), static_cast<Memory::dim>(b)};
    };
    const Memory::desc x(dims(rows, w.rows), type, Tag::ab), any(dims(w.rows, w.columns), type, Tag::any),
        y(dims(rows, w.columns), type == Type::s8 ? Type::s32 : Type::f32, Tag::ab);
    const Memory::desc added = bias != nullptr ? Memory::desc(dims(1, w.columns), Type::f32, Tag::ab) : Memory::desc();
#if DNNL_VERSION_MAJOR >= 3
    const dnnl::matmul::primitive_desc chosen(engine(), x, any, added, y);
#else
    const dnnl::matmul::primitive_desc chosen(dnnl::matmul::desc(x, any, added, y), engine());
#endif
    Memory given({dims(w.rows, w.columns), type, dims(w.row_stride, w.column_stride)}, engine(),
                 const_cast<std::remove_const_t<T>*>(w.data));
    Memory packed(chosen.weights_desc(), engine());
    dnnl::reorder(given, packed).execute(stream(), given, packed);
    stream().wait();
    product_ = dnnl::matmul(chosen);
    kernel_ = chosen.impl_info_str();
    arguments_ = {{DNNL_ARG_SRC, Memory(x, engine(), nullptr)},
                  {DNNL_ARG_WEIGHTS, packed},
                  {DNNL_ARG_DST, Memory(y, engine(), nullptr)}};
    if (bias != nullptr) arguments_[DNNL_ARG_BIAS] = Memory(added, engine(), const_cast<float*>(bias));
  }

  dnnl::matmul product_;
  std::string kernel_;
  std::unordered_map<int, Memory> arguments_;
};

}  // namespace bench
