#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <string>
#include <utility>

namespace kohort::emulator {

inline constexpr int stopped_status = 99;

/// Ends the process without its destructors, which could wait for the kernel that failed.
template <class... Arguments>
[[noreturn, gnu::cold]] void stop(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  const std::string message = fmt::format(format, std::forward<Arguments>(arguments)...);
  std::fflush(stdout);
  std::fprintf(stderr, "emulator: %s\n", message.c_str());
  _exit(stopped_status);
}

/// The one `T` of the process. It is never destroyed, since programs call CUDA from their static destructors.
template <class T>
T& immortal() {
  static T* const object = new T;
  return *object;
}

}  // namespace kohort::emulator
