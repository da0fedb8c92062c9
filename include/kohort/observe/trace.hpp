#pragma once

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <cstring>
#include <kohort/core/error.hpp>
#include <kohort/platform/clock.hpp>
#include <kohort/platform/descriptor.hpp>
#include <string>
#include <string_view>

namespace kohort::detail {

/// The inside of a JSON string. Bytes that are not UTF-8 become U+FFFD.
KOHORT_LAZY
std::string json_escaped(std::string_view text) {
  const auto sequence_at = [&](std::size_t i) -> std::size_t {
    const auto lead = static_cast<unsigned char>(text[i]);
    const std::size_t length = lead >= 0xF5 ? 0 : lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : lead >= 0xC2 ? 2 : 0;
    if (i + length > text.size()) return 0;
    for (std::size_t k = 1; k < length; ++k) {
      const auto next = static_cast<unsigned char>(text[i + k]);
      const unsigned low = k == 1 && lead == 0xE0 ? 0xA0 : k == 1 && lead == 0xF0 ? 0x90 : 0x80;
      const unsigned high = k == 1 && lead == 0xED ? 0x9F : k == 1 && lead == 0xF4 ? 0x8F : 0xBF;
      if (next < low || next > high) return 0;
    }
    return length;
  };
  std::string result;
  for (std::size_t i = 0; i < text.size();) {
    const auto c = static_cast<unsigned char>(text[i]);
    const std::size_t length = c < 0x80 ? 1 : sequence_at(i);
    if (length == 0) result += "\\ufffd";
    else if (c < 0x20 || c == '"' || c == '\\') result += fmt::format("\\u{:04x}", static_cast<unsigned>(c));
    else result += text.substr(i, length);
    i += greater<std::size_t>(length, 1);
  }
  return result;
}

/// A timeline in Chrome's trace format. All ranks and communicators add to one file under a lock, and it is
/// valid JSON after each addition.
KOHORT_LAZY
class Trace {
 public:
  /// Refuses a file that holds anything but a trace.
  explicit Trace(const std::string& path) : file_(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
    const auto refuse = [&](const char* why) {
      throw Error(ErrorCode::invalid_setting,
                  fmt::format("KOHORT_TRACE or Options::trace names \"{}\": {}", path, why));
    };
    if (!file_) refuse(std::strerror(errno));
    if (!lock()) refuse("its file system cannot lock it, so ranks would overwrite each other");
    const off_t size = lseek(file_.get(), 0, SEEK_END);
    const bool usable = size == 0 ? write_at(std::string(head) + std::string(tail), 0)
                                  : holds(head, 0) && holds(tail, size - static_cast<off_t>(tail.size()));
    flock(file_.get(), LOCK_UN);
    if (!usable) refuse(size == 0 ? "it cannot be written" : "it exists and is not a trace, so it is left alone");
  }
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace() { flush(); }

  /// Takes one JSON object.
  void add(std::string_view event) {
    events_.append(",\n").append(event);
    if (events_.size() > (256U << 10)) flush();
  }

  void flush() noexcept {
    if (events_.empty()) return;
    if (!lock()) return events_.clear();
    const off_t end = lseek(file_.get(), 0, SEEK_END) - static_cast<off_t>(tail.size());
    // On a full disk the events are dropped and the file is closed again as it was.
    if (!(write_at(events_, end) && write_at(tail, end + static_cast<off_t>(events_.size()))) && write_at(tail, end))
      static_cast<void>(ftruncate(file_.get(), end + static_cast<off_t>(tail.size())) == 0);
    flock(file_.get(), LOCK_UN);
    events_.clear();
  }

 private:
  static constexpr std::string_view head =
      "{\"kohort_trace_version\":1,\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n"
      R"({"name":"process_sort_index","ph":"M","pid":0,"args":{"sort_index":0}})";
  static constexpr std::string_view tail = "\n]}\n";

  [[nodiscard]] bool lock() const {
    while (flock(file_.get(), LOCK_EX) != 0)
      if (errno != EINTR) return false;
    return true;
  }
  [[nodiscard]] bool write_at(std::string_view text, off_t offset) const {
    return pwrite(file_.get(), text.data(), text.size(), offset) == static_cast<ssize_t>(text.size());
  }
  [[nodiscard]] bool holds(std::string_view text, off_t offset) const {
    std::string found(text.size(), '\0');
    return pread(file_.get(), found.data(), found.size(), offset) > 0 && found == text;
  }

  Descriptor file_;
  std::string events_;
};

}  // namespace kohort::detail
