#pragma once

#include <cstring>
#include <kohort/platform/block.hpp>
#include <new>

namespace kohort::detail {

/// Private memory from the heap, which takes no mapping of its own if it is small, and is quick to get again.
class HeapBlock final : public Block {
 public:
  HeapBlock(std::size_t bytes, bool zeroed) {
    bytes_ = bytes;
    data_ = static_cast<std::byte*>(::operator new(bytes, alignment));
    if (zeroed) std::memset(data_, 0, bytes);
  }
  ~HeapBlock() override { ::operator delete(data_, alignment); }

  [[nodiscard]] Handle handle() override { return {}; }

 private:
  static constexpr std::align_val_t alignment{128};
};

}  // namespace kohort::detail
