#pragma once

// Checks for code that runs on a rank. Unlike REQUIRE they never leave the function, which would strand the
// other ranks in their next collective.

#include <fmt/format.h>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <kohort/core/error.hpp>
#include <string>
#include <string_view>

namespace test {

/// Shared with the processes that this one forks.
struct Tally {
  std::uint64_t checks;
  std::uint64_t failures;
};
Tally& tally();

bool record(bool passed, std::string_view what, const char* file, int line);

/// Runs `call`, which must throw an Error with this code and all these words.
void expect_error(const std::function<void()>& call, kohort::ErrorCode code,
                  std::initializer_list<std::string_view> words, const char* file, int line);

template <class A, class B>
bool expect_equal(const A& found, const B& expected, const char* text, const char* file, int line) {
  if (found == expected) return record(true, text, file, line);
  if constexpr (fmt::is_formattable<A>::value && fmt::is_formattable<B>::value)
    return record(false, fmt::format("{} is {}, and should be {}", text, found, expected), file, line);
  else return record(false, text, file, line);
}

}  // namespace test

#define EXPECT(...) ::test::record(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
#define EXPECT_EQ(found, ...) ::test::expect_equal(found, __VA_ARGS__, #found, __FILE__, __LINE__)
#define EXPECT_ERROR(call, code, ...) \
  ::test::expect_error([&] { static_cast<void>(call); }, ::kohort::ErrorCode::code, {__VA_ARGS__}, __FILE__, __LINE__)
