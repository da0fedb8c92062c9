#pragma once

#include <cstddef>
#include <cstdint>
#include <kohort/platform/lazy.hpp>
#include <memory>
#include <mutex>

namespace kohort::detail {

/// Memory in some space, which this process owns or has mapped.
class Block : public std::enable_shared_from_this<Block> {
 public:
  /// What another process of the same user and host needs to map it, until the owner calls seal().
  struct Handle {
    int pid = 0;
    int fd = -1;
    std::size_t bytes = 0;
    Block* address = nullptr;
    std::uint64_t inode = 0;  ///< Of the file behind `fd`.
    char bus[16] = {};        ///< Of its device, if it has one.
    std::byte vendor[64] = {};
  };

  Block() = default;
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  virtual ~Block() = default;

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return bytes_; }
  [[nodiscard]] virtual Handle handle() = 0;
  virtual void seal() {}
  /// Takes the memory now, so that a shortage is an error here and not a signal later.
  virtual void commit() {}

  /// Ranks that are threads use one mapping, which also lets ThreadSanitizer follow the protocol.
  static std::shared_ptr<Block> of_this_process(const Handle& handle) {
    const std::lock_guard acquire(handover());
    return handle.address->shared_from_this();
  }

  /// Held by whoever pinned it, and ended before the memory is.
  std::shared_ptr<void> pin;

 protected:
  KOHORT_PROCESS_WIDE static std::mutex& handover() {
    static std::mutex mutex;
    return mutex;
  }

  std::byte* data_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace kohort::detail
