#pragma once

// Reading settings.

#include <algorithm>
#include <charconv>

#include <kohort/platform/lazy.hpp>
#include <string_view>
#include <vector>

namespace kohort::detail {

inline std::string_view trimmed(std::string_view text) {
  constexpr const char* blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

/// Whether `given` is `name`, which is in snake_case, in any case and with or without its underscores.
inline bool spells(std::string_view given, std::string_view name) {
  for (const char letter : name) {
    if (!given.empty() && (given[0] == letter || (letter >= 'a' && given[0] == letter - 'a' + 'A')))
      given.remove_prefix(1);
    else if (letter != '_') return false;
  }
  return given.empty();
}

/// The pieces of `text` between separators, without the blanks around them.
KOHORT_LAZY
std::vector<std::string_view> split_text(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (std::size_t begin = 0; begin <= text.size();) {
    const std::size_t end = std::min(text.find(separator, begin), text.size());
    pieces.push_back(trimmed(text.substr(begin, end - begin)));
    begin = end + 1;
  }
  return pieces;
}

/// False unless the whole text is a number that fits.
template <class T>
bool read_number(std::string_view text, T& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

}  // namespace kohort::detail
