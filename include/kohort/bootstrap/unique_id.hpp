#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <kohort/core/error.hpp>
#include <kohort/core/text.hpp>
#include <kohort/platform/process.hpp>
#include <span>
#include <string>
#include <string_view>

namespace kohort {

/// Names a meeting of processes on one host. It is random bytes, so making one needs nothing set up.
class UniqueId {
 public:
  static constexpr std::size_t size = 16;

  /// All zeros, which `connect` refuses; something to receive an id into.
  UniqueId() = default;

  static UniqueId generate() {
    const std::uint64_t words[] = {detail::random_word(), detail::random_word() | 1U};
    return from_bytes(std::as_bytes(std::span(words)));
  }

  static UniqueId from_bytes(std::span<const std::byte> bytes) {
    if (bytes.size() != size)
      throw Error(ErrorCode::invalid_argument,
                  "a UniqueId has 16 bytes, and " + std::to_string(bytes.size()) + " were given");
    UniqueId id;
    std::memcpy(id.bytes_.data(), bytes.data(), size);
    return id;
  }

  /// Blanks around the text do not matter.
  static UniqueId from_string(std::string_view text) {
    const std::string_view digits = detail::trimmed(text);
    if (digits.size() != 2 * size || digits.find_first_not_of("0123456789abcdefABCDEF") != std::string_view::npos)
      throw Error(ErrorCode::invalid_argument,
                  "a UniqueId is 32 hexadecimal digits, and \"" + std::string(text) + "\" is not");
    UniqueId id;
    for (std::size_t i = 0; i < size; ++i)
      id.bytes_[i] = static_cast<std::byte>(std::stoi(std::string(digits.substr(2 * i, 2)), nullptr, 16));
    return id;
  }

  [[nodiscard]] const std::array<std::byte, size>& bytes() const { return bytes_; }

  [[nodiscard]] std::string to_string() const {
    std::string text;
    for (const std::byte byte : bytes_)
      for (const int shift : {4, 0}) text += "0123456789abcdef"[(std::to_integer<int>(byte) >> shift) & 15];
    return text;
  }

  bool operator==(const UniqueId&) const = default;

 private:
  std::array<std::byte, size> bytes_{};
};

}  // namespace kohort
