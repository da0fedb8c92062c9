#pragma once

#include <kohort/platform/heap_block.hpp>
#include <memory>
#include <vector>

namespace kohort::detail {

/// Memory that the calling thread keeps from one use to the next. Uses may nest.
template <class T>
class ThreadScratch {
 public:
  ThreadScratch() {
    if (spare().empty()) {
      block_ = std::make_unique<HeapBlock>(sizeof(T), true);
    } else {
      block_ = std::move(spare().back());
      spare().pop_back();
    }
  }
  ThreadScratch(const ThreadScratch&) = delete;
  ThreadScratch& operator=(const ThreadScratch&) = delete;
  ~ThreadScratch() { spare().push_back(std::move(block_)); }

  T& operator*() const { return *reinterpret_cast<T*>(block_->data()); }
  T* operator->() const { return &**this; }

 private:
  static std::vector<std::unique_ptr<HeapBlock>>& spare() {
    thread_local std::vector<std::unique_ptr<HeapBlock>> blocks;
    return blocks;
  }

  std::unique_ptr<HeapBlock> block_;
};

}  // namespace kohort::detail
