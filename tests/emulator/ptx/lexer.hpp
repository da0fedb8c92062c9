#pragma once

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstddef>
#include <string_view>

#include "../stop.hpp"
#include "type.hpp"

namespace kohort::emulator {

/// A variable or a parameter: `.align 8 .b8 name[16]`.
struct Declaration {
  std::string_view name;
  std::size_t element_bytes = 1, alignment = 1;
  std::size_t bytes = 0;  ///< Zero for an array of unstated length.
};

/// Splits PTX into words, strings and single marks, with one token of look-ahead. At the end the token is empty.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : _rest(text) { advance(); }

  std::string_view peek() const { return _token; }
  bool at_directive() const { return _token.starts_with('.'); }
  bool at_number() const { return !_token.empty() && (is_digit(_token[0]) || _token[0] == '-'); }

  std::string_view next() {
    if (_token.empty()) stop("the PTX ends too soon");
    const std::string_view token = _token;
    advance();
    return token;
  }

  bool accept(std::string_view token) {
    if (_token != token) return false;
    advance();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail(token);
  }

  void skip_past(std::string_view token) {
    while (next() != token) {
    }
  }

  void skip_line() {
    _rest.remove_prefix(std::min(_rest.size(), _rest.find('\n')));
    advance();
  }

  /// Skips from an opening brace past its partner. Most functions never run, so this makes no tokens.
  void skip_braces() {
    std::size_t at = 0;
    for (int depth = 1; depth > 0; ++at) {
      if (at == _rest.size()) fail("}");
      depth += int{_rest[at] == '{'} - int{_rest[at] == '}'};
    }
    _rest.remove_prefix(at);
    advance();
  }

  /// The bits of a constant. `0f` and `0d` introduce those of a float and of a double.
  Word number() {
    const bool negative = accept("-");
    std::string_view digits = _token;
    if (digits.ends_with('U')) digits.remove_suffix(1);
    int base = digits.starts_with('0') ? 8 : 10;
    if (base == 8 && digits.size() > 2 && !is_digit(digits[1])) {
      base = digits[1] == 'b' ? 2 : 16;
      digits.remove_prefix(2);
    }
    Word value = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
    if (error != std::errc{} || end != digits.end()) fail("a number");
    advance();
    return negative ? -value : value;
  }

  Declaration declaration() {
    Declaration result;
    while (at_directive()) {
      const std::string_view word = next();
      if (word == ".align") {
        result.alignment = number();
      } else if (word == ".attribute") {
        skip_past(")");
      } else if (word == ".ptr") {
        // What follows describes the memory pointed to, and not the parameter.
        while (at_directive() || at_number()) next();
      } else if (const auto type = parse_type(word.substr(1))) {
        result.element_bytes = type->bytes();
      }
    }
    result.name = next();
    result.alignment = std::max(result.alignment, result.element_bytes);
    result.bytes = result.element_bytes;
    while (accept("[")) {
      result.bytes *= at_number() ? number() : 0;
      expect("]");
    }
    return result;
  }

  static constexpr bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

 private:
  static constexpr bool is_in_word(char letter) {
    const char lower = static_cast<char>(letter | ' ');
    return (lower >= 'a' && lower <= 'z') || is_digit(letter) || letter == '_' || letter == '.' || letter == '%' ||
           letter == '$';
  }

  [[noreturn]] void fail(std::string_view expected) const {
    stop("cannot parse the PTX: expected {} at \"{}{}\"", expected, _token, _rest.substr(0, _rest.find('\n')));
  }

  void skip_blanks() {
    while (!_rest.empty()) {
      if (_rest[0] <= ' ') {
        _rest.remove_prefix(1);
      } else if (_rest.starts_with("//") || _rest.starts_with("/*")) {
        const std::string_view closer = _rest[1] == '/' ? "\n" : "*/";
        const std::size_t end = _rest.find(closer, 2);
        _rest.remove_prefix(end == std::string_view::npos ? _rest.size() : end + closer.size());
      } else {
        return;
      }
    }
  }

  void advance() {
    skip_blanks();
    std::size_t length = 0;
    while (length < _rest.size()) {
      if (is_in_word(_rest[length])) length += 1;
      else if (_rest[length] == ':' && _rest.substr(length).starts_with("::")) length += 2;
      else break;
    }
    if (_rest.starts_with('"')) length = _rest.find('"', 1) + 1;
    _token = _rest.substr(0, std::max<std::size_t>(length, 1));
    _rest.remove_prefix(_token.size());
  }

  std::string_view _token, _rest;
};

}  // namespace kohort::emulator
