#pragma once

// What a host call needs to multiply on a GPU: a second stream, room for tiles, and the vendor's library.

#include <kohort/execute/kokkos_runtime.hpp>
#include <kohort/fused/product.hpp>
#include <kohort/host/gpu_launch.hpp>
#include <kohort/platform/vendor/cublaslt.hpp>
#include <map>

namespace kohort::detail {

template <class In, class W>
struct ReferenceElement {
  In x;
  W w;
  MatrixRef<float> out;

  KOKKOS_FUNCTION void operator()(std::size_t e) const {
    out(e / out.columns, e % out.columns) = reference_product(x, w, e / out.columns, e % out.columns);
  }
};

/// Turns an int32 sum into a `float` where it lies.
template <class In, class W>
struct RescaleElement : ReferenceElement<In, W> {
  KOKKOS_FUNCTION void operator()(std::size_t e) const {
    const std::size_t i = e / this->out.columns, j = e % this->out.columns;
    float& element = this->out(i, j);
    element = scaled_sum(this->w, 0, j, bit_cast<std::int32_t>(element), 0) * this->x.scale.at(0, i);
  }
};

/// There is one for each stream that has run a layer, until Kokkos ends.
template <GpuSpace Space>
class DeviceProducts final : public Attachment {
 public:
  using Vendor = typename VendorOf<Space>::Type;
  using Stream = StreamOf<Space>;
  static constexpr std::size_t buffer_bytes = std::size_t{16} << 20;

  static DeviceProducts& of(const Space& space) {
    static std::mutex mutex;
    static auto* const all = new std::map<std::pair<int, Stream>, std::shared_ptr<DeviceProducts>>;
    const std::lock_guard lock(mutex);
    auto& entry = (*all)[{device_of(space), Vendor::stream_of(space)}];
    if (!entry) {
      entry = std::make_shared<DeviceProducts>(space);
      enlist(entry);
    }
    return *entry;
  }

  explicit DeviceProducts(const Space& space) try : device_(device_of(space)), main_(Vendor::stream_of(space)) {
    const DeviceGuard<Vendor> guard(device_);
    std::size_t bytes = buffers * buffer_bytes;
#if defined(KOHORT_HAVE_CUBLASLT) && defined(__CUDACC__)
    check_vendor<Vendor>(Vendor::beside_captures([&] { return library_.emplace(), typename Vendor::Code{}; }),
                         "start cuBLASLt");
    bytes += CublasLt::workspace_bytes;
#endif
    memory_ = GpuPlatform<Vendor>(device_).allocate(Residence::scratch, bytes);
    check_vendor<Vendor>(Vendor::create(side_), "create a stream");
    check_vendor<Vendor>(Vendor::create(event_), "create an event");
  } catch (const std::runtime_error& error) {
    throw Error(ErrorCode::unavailable, error.what());
  }

  void release() override {
#if defined(KOHORT_HAVE_CUBLASLT) && defined(__CUDACC__)
    library_.reset();
#endif
    static_cast<void>(Vendor::destroy(event_));
    static_cast<void>(Vendor::destroy(side_));
    memory_.reset();
  }

  /// Held while a layer is queued, whose kernels hand tiles to each other in the buffers.
  [[nodiscard]] std::unique_lock<std::mutex> reserve() const { return std::unique_lock(in_use_); }

  /// The instance's own.
  [[nodiscard]] Stream main() const { return main_; }
  [[nodiscard]] Stream side() const { return side_; }

  /// One of three.
  template <class T>
  [[nodiscard]] T* buffer(std::size_t index) const {
    return reinterpret_cast<T*>(memory_->data() + index * buffer_bytes);
  }

  /// What is queued on `later` from now on follows what has been queued on `earlier`.
  void order(Stream earlier, Stream later) const {
    if (earlier == later) return;
    const DeviceGuard<Vendor> guard(device_);
    check_vendor<Vendor>(Vendor::record(event_, earlier), "record an event");
    check_vendor<Vendor>(Vendor::follow(later, event_), "wait for an event");
  }

  /// Queues `out = x w`. `out` has dense rows.
  template <class In, class W>
  void multiply(const Space& space, Stream stream, [[maybe_unused]] bool by_library, const In& x, const W& w,
                const MatrixRef<float>& out) const {
    if (out.rows == 0 || out.columns == 0) return;
#if defined(KOHORT_HAVE_CUBLASLT) && defined(__CUDACC__)
    using X = typename In::Element;
    if constexpr (std::same_as<X, typename W::Element> && !W::packed) {
      constexpr cudaDataType_t type = In::coded               ? CUDA_R_8I
                                      : sizeof(X) == 4        ? CUDA_R_32F
                                      : std::same_as<X, Half> ? CUDA_R_16F
                                                              : CUDA_R_16BF;
      const bool one_sum = !In::coded || (w.group_length() == w.depth() && w.depth() <= 1U << 16 && !w.zero_point);
      const DeviceGuard<Vendor> guard(device_);
      if (by_library && one_sum && x.values.is_matrix() &&
          library_->multiply(type, x.values.matrix(), w.values, out, buffer<std::byte>(buffers), stream)) {
        if constexpr (In::coded)
          launch_range(space, "kohort::rescale", out.rows * out.columns, RescaleElement<In, W>{{x, w, out}}, stream);
        return;
      }
    }
#endif
    launch_range(space, "kohort::product", out.rows * out.columns, ReferenceElement<In, W>{x, w, out}, stream);
  }

 private:
  static constexpr std::size_t buffers = 3;

  mutable std::mutex in_use_;
  int device_;
  Stream main_;
  Stream side_{};
  typename Vendor::Event event_{};
  std::shared_ptr<Block> memory_;
#if defined(KOHORT_HAVE_CUBLASLT) && defined(__CUDACC__)
  std::optional<CublasLt> library_;
#endif
};

}  // namespace kohort::detail
