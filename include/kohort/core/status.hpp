#pragma once

#include <kohort/core/error.hpp>
#include <kohort/platform/compiler.hpp>

namespace kohort {

/// The outcome of a call inside a kernel. The whole team sees the same one; `comm.fence()` throws the details.
class Status {
 public:
  Status() = default;
  KOKKOS_FUNCTION constexpr explicit Status(ErrorCode code) : code_(code) {}

  [[nodiscard]] KOKKOS_FUNCTION constexpr ErrorCode code() const { return code_; }
  [[nodiscard]] KOKKOS_FUNCTION constexpr bool ok() const { return code_ == ErrorCode::none; }
  KOKKOS_FUNCTION constexpr explicit operator bool() const { return ok(); }

 private:
  ErrorCode code_ = ErrorCode::none;
};

}  // namespace kohort
