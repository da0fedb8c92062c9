#pragma once

#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace kohort::detail {

[[noreturn]] inline void throw_errno(const char* what, int number = errno) {
  throw std::system_error(number, std::generic_category(), what);
}

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_;
};

}  // namespace kohort::detail
