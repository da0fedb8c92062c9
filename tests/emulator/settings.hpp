#pragma once

#include <vector>

namespace kohort::emulator {

inline constexpr int max_devices = 8;

/// What the environment asks for; see docs/emulator.md.
struct Settings {
  Settings();

  std::vector<int> visible;  ///< The machine's number for each device that this process sees.
  bool peer_access;
  int multiprocessors;
  int assumed_registers;  ///< For a kernel that comes with no machine code.
  bool lazy_loading;
  bool print_counts;
};

const Settings& settings();

}  // namespace kohort::emulator
