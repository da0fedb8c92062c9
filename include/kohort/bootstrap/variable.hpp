#pragma once

#include <fmt/format.h>

#include <cstdlib>
#include <kohort/bootstrap/options.hpp>
#include <kohort/core/error.hpp>
#include <kohort/core/text.hpp>

namespace kohort::detail {

/// One environment variable. An empty one counts as unset.
KOHORT_LAZY
class Variable {
 public:
  explicit Variable(const char* name) : name_(name) {
    if (const char* value = std::getenv(name)) text_ = value;
    if (trimmed(text_).empty()) text_ = {};
  }

  explicit operator bool() const { return !text_.empty(); }
  [[nodiscard]] std::string text() const { return std::string(text_); }

  [[nodiscard]] bool flag() const {
    for (const char* no : {"", "0", "false", "off", "no"})
      if (word() == no) return false;
    for (const char* yes : {"1", "true", "on", "yes"})
      if (word() == yes) return true;
    fail("0 or 1");
  }

  [[nodiscard]] double seconds() const {
    double value = 0;
    if (!read_number(word(), value) || !(value >= 0)) fail("a number of seconds, or 0 for never");
    return value;
  }

  [[nodiscard]] int count() const {
    int value = 0;
    if (!read_number(word(), value) || value < 0) fail("a whole number");
    return value;
  }

  [[nodiscard]] std::size_t bytes() const {
    std::string digits = word();
    const std::size_t suffix = digits.empty() ? std::string::npos : std::string_view("kmg").find(digits.back());
    const std::size_t shift = suffix == std::string::npos ? 0 : 10 * (suffix + 1);
    if (shift != 0) digits.pop_back();
    std::size_t value = 0;
    if (!read_number(digits, value) || (value << shift) >> shift != value)
      fail("a number of bytes, which may end in K, M or G");
    return value << shift;
  }

  [[nodiscard]] std::vector<int> labels() const {
    std::vector<int> labels;
    for (const std::string_view piece : split_text(text_, ','))
      if (!read_number(piece, labels.emplace_back())) fail("an integer for each rank, with commas between");
    return labels;
  }

  [[nodiscard]] EngineChoice engine() const {
    if (word() == "shared") return EngineChoice::shared;
    if (word() == "mpi") return EngineChoice::mpi;
    if (word() != "automatic") fail("automatic, shared or mpi");
    return EngineChoice::automatic;
  }

 private:
  /// In lower case, without the blanks around it.
  [[nodiscard]] std::string word() const {
    std::string result(trimmed(text_));
    for (char& c : result)
      if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
    return result;
  }

  [[noreturn]] void fail(const char* expected) const {
    throw Error(ErrorCode::invalid_setting, fmt::format("{} is \"{}\", and should be {}", name_, text_, expected));
  }

  const char* name_;
  std::string_view text_;
};

}  // namespace kohort::detail
