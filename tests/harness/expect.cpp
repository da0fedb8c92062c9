#include "expect.hpp"

#include <sys/mman.h>

#include <atomic>

namespace test {

Tally& tally() {
  static auto* shared =
      static_cast<Tally*>(mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  return *shared;
}

bool record(bool passed, std::string_view what, const char* file, int line) {
  std::atomic_ref(tally().checks).fetch_add(1, std::memory_order_relaxed);
  if (!passed && std::atomic_ref(tally().failures).fetch_add(1, std::memory_order_relaxed) < 10)
    fmt::print(stderr, "{}:{}: failed: {}\n", file, line, what);
  return passed;
}

void expect_error(const std::function<void()>& call, kohort::ErrorCode code,
                  std::initializer_list<std::string_view> words, const char* file, int line) {
  try {
    call();
    record(false, "it did not throw", file, line);
  } catch (const kohort::Error& error) {
    const std::string_view text = error.what();
    record(error.code() == code, fmt::format("code {} for: {}", static_cast<int>(error.code()), text), file, line);
    for (const std::string_view word : words)
      record(text.find(word) != std::string_view::npos, fmt::format("no \"{}\" in: {}", word, text), file, line);
  }
}

}  // namespace test
