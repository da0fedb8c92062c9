#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace kohort {

enum class ErrorCode : std::uint8_t {
  none,
  invalid_argument,  ///< This rank refused the call, and wrote nothing.
  invalid_setting,   ///< An option, an environment variable or a file is malformed.
  invalid_state,     ///< The call does not fit the state of the communicator or the process.
  mismatch,          ///< Ranks disagree on a call or a setting, or only some refused it.
  peer_lost,         ///< A rank ended, or destroyed its communicator.
  timeout,
  aborted,
  unavailable,  ///< The system, MPI or an engine cannot provide something.
};

class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message)
      : std::runtime_error(std::string("kohort: ").append(message)), code_(code) {}
  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace kohort
