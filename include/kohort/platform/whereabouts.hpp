#pragma once

#include <kohort/platform/process.hpp>

namespace kohort::detail {

/// Where a rank runs. It takes system calls to find, so a communicator that is made from another keeps that one's.
struct Whereabouts {
  std::uint64_t host = 0;
  Process process;
  cpu_set_t cores{};

  static Whereabouts find() { return {host_key(), Process::self(), cores_of_process()}; }
};

}  // namespace kohort::detail
