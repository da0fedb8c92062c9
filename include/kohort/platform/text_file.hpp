#pragma once

#include <fcntl.h>

#include <cstring>
#include <kohort/platform/descriptor.hpp>
#include <kohort/platform/lazy.hpp>
#include <stdexcept>
#include <string>

namespace kohort::detail {

/// The contents of a UTF-8 file or pipe, without any byte-order mark. What it throws says why not.
KOHORT_LAZY
std::string read_text(const char* path, std::size_t most_mebibytes) {
  const Descriptor file(open(path, O_RDONLY | O_CLOEXEC));
  if (!file) throw std::runtime_error(std::strerror(errno));
  std::string text;
  for (std::string block(1 << 16, 0);;) {
    const ssize_t got = read(file.get(), block.data(), block.size());
    if (got == 0) break;
    if (got < 0 && errno != EINTR) throw std::runtime_error(std::strerror(errno));
    if (got > 0) text.append(block, 0, got);
    if (text.size() > most_mebibytes << 20)
      throw std::runtime_error("it is larger than " + std::to_string(most_mebibytes) + " MiB");
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    throw std::runtime_error("it is UTF-16; save it as UTF-8");
  if (text.find('\0') != std::string::npos) throw std::runtime_error("it holds a NUL byte, so it is not UTF-8 text");
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

}  // namespace kohort::detail
