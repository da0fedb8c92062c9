#pragma once

// What this process holds, from /proc.

#include <sys/resource.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>

namespace test {

/// AddressSanitizer holds on to freed memory.
#if defined(__SANITIZE_ADDRESS__)
inline constexpr bool sanitized = true;
#else
inline constexpr bool sanitized = false;
#endif

inline int descriptors_open() {
  return static_cast<int>(std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}));
}

inline std::size_t resident_bytes() {
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * 4096;
}

/// A figure of /proc/self that is given in kB.
inline std::size_t status_bytes(std::string_view label, const char* file = "/proc/self/status") {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);)
    if (line.starts_with(label)) return std::stoull(line.substr(label.size())) << 10;
  throw std::runtime_error(std::string(file) + " has no " + std::string(label));
}

/// With each shared page divided among the processes that have touched it.
inline std::size_t proportional_bytes() { return status_bytes("Pss:", "/proc/self/smaps_rollup"); }

inline int mappings() {
  std::ifstream maps("/proc/self/maps");
  return static_cast<int>(std::count(std::istreambuf_iterator(maps), {}, '\n'));
}

template <class Visit>
void for_each_segment(Visit visit) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);)
    if (line.find("memfd:kohort") != std::string::npos)
      visit(std::stoull(line.substr(line.find('-') + 1), nullptr, 16) - std::stoull(line, nullptr, 16));
}

inline int segments_mapped() {
  int count = 0;
  for_each_segment([&](std::size_t) { ++count; });
  return count;
}

inline std::size_t segment_bytes_mapped() {
  std::size_t total = 0;
  for_each_segment([&](std::size_t bytes) { total += bytes; });
  return total;
}

/// Limits the size of files, which shared segments are, or lifts that limit.
inline void refuse_shared_memory(bool refuse) {
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  limit.rlim_cur = refuse ? 100000 : limit.rlim_max;
  setrlimit(RLIMIT_FSIZE, &limit);
}

}  // namespace test
