#pragma once

#include <kohort/platform/heap_block.hpp>
#include <kohort/platform/platform.hpp>

namespace kohort::detail {

/// Memory that the host sets up and kernels work in. The host cannot touch a device's, so it works in an image of it,
/// which holds the device's addresses. For kernels of the host the two are one.
class KernelMemory {
 public:
  KernelMemory() = default;
  /// Both start as zeros.
  KernelMemory(Platform& platform, std::size_t bytes, bool is_device)
      : platform_(&platform),
        block_(is_device || bytes > most_from_heap ? platform.allocate(Residence::device, bytes)
                                                   : std::make_shared<HeapBlock>(bytes, true)),
        image_(is_device ? Segment::make_private(bytes) : block_) {}

  /// The address that kernels use.
  [[nodiscard]] std::byte* data() const { return block_->data(); }

  template <class T>
  [[nodiscard]] T* in_image(T* address) const {
    return address == nullptr ? nullptr : reinterpret_cast<T*>(image_->data() + offset_in(*block_, address));
  }

  /// No kernel may be using it.
  void upload() const { upload(image_->data(), block_->size()); }

  /// These take a part of the image, and wait for no kernel.
  template <class T>
  void upload(const T* part, std::size_t count = 1) const {
    if (image_ != block_) platform_->copy(block_->data() + offset_in(*image_, part), part, count * sizeof(T));
  }
  template <class T>
  void download(T* part, std::size_t count = 1) const {
    if (image_ != block_) platform_->copy(part, block_->data() + offset_in(*image_, part), count * sizeof(T));
  }

 private:
  /// Much of a larger one may never be touched, and a mapping's pages cost nothing until they are.
  static constexpr std::size_t most_from_heap = std::size_t{32} << 10;

  static std::ptrdiff_t offset_in(const Block& block, const void* address) {
    return static_cast<const std::byte*>(address) - block.data();
  }

  Platform* platform_ = nullptr;
  std::shared_ptr<Block> block_;
  std::shared_ptr<Block> image_;
};

}  // namespace kohort::detail
