// loops check | count | time: a line for each hot loop and each instruction set that this processor has.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <kohort/platform/vector/dispatch.hpp>
#include <list>
#include <random>
#include <string_view>

#include "loops.hpp"

namespace loops {

void fill_randomly(void* data, std::size_t bytes, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::generate_n(static_cast<std::byte*>(data), bytes, [&] { return static_cast<std::byte>(random()); });
}

float ordinary_value(std::size_t index, std::uint64_t seed) {
  return static_cast<float>((index + 1) * 0x9E3779B97F4A7C15 * (2 * seed + 1) >> 57) / 16 - 4;
}

std::size_t differences(const void* a, const void* b, std::size_t bytes) {
  std::size_t count = 0;
  for (std::size_t i = 0; i < bytes; ++i)
    count += static_cast<const std::byte*>(a)[i] != static_cast<const std::byte*>(b)[i] ? 1 : 0;
  return count;
}

std::byte* new_lines(std::size_t bytes) {
  struct alignas(64) Line {
    std::byte bytes[64];
  };
  static std::list<std::vector<Line>> kept;
  return kept.emplace_back(bytes / sizeof(Line) + 1).front().bytes;
}

}  // namespace loops

namespace {

volatile std::sig_atomic_t steps = 0;

/// Exact, on any x86-64 processor and with no privilege: the trap flag raises a signal after each instruction.
double instructions([[maybe_unused]] const loops::Loop& loop) {
#if defined(__x86_64__)
  std::signal(SIGTRAP, [](int) { steps = steps + 1; });
  loop.run();  // which binds the library functions that it calls
  steps = 0;
  // The stack pointer steps over the red zone first.
  asm volatile("lea -128(%%rsp), %%rsp; pushfq; orq $0x100, (%%rsp); popfq; lea 128(%%rsp), %%rsp" ::: "memory", "cc");
  loop.run();
  asm volatile("lea -128(%%rsp), %%rsp; pushfq; andq $~0x100, (%%rsp); popfq; lea 128(%%rsp), %%rsp" ::
                   : "memory", "cc");
  return steps;
#else
  throw std::runtime_error("instructions can be counted only on x86-64");
#endif
}

/// The least of many short samples, since other work on the machine can only add to one.
double nanoseconds(const loops::Loop& loop) {
  constexpr int repeats = 16;
  double least = 1e18;
  for (int sample = 0; sample < 30; ++sample) {
    const auto began = std::chrono::steady_clock::now();
    for (int i = 0; i < repeats; ++i) loop.run();
    least = std::min(least, std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - began).count());
  }
  return least / repeats;
}

}  // namespace

int main(int argc, char** argv) {
  using kohort::detail::VectorLevel;
  const std::string_view mode = argc == 2 ? argv[1] : "";
  if (mode != "check" && mode != "count" && mode != "time") {
    fmt::print(stderr, "Usage: loops check | count | time\n");
    return 2;
  }
  // Counting an instruction takes microseconds.
  const std::size_t bytes = mode == "count" ? loops::most_bytes / 2 : loops::most_bytes;
  loops::Loops all;
  loops::add_folds(all, bytes);
  loops::add_codecs(all, bytes);
  loops::add_layers(all, bytes);

  const VectorLevel offered = kohort::detail::detect_vector_level();
  bool failed = false;
  const auto on = [&](const char* set, VectorLevel needed, VectorLevel level) {
    if (offered < needed) return;
    kohort::detail::vector_level = level;
    for (const loops::Loop& loop : all) {
      if (mode != "check") {
        const double cost = mode == "count" ? instructions(loop) : nanoseconds(loop);
        fmt::print("{} {} {:.4f}\n", loop.name, set, cost / static_cast<double>(loop.bytes));
      } else if (const std::size_t wrong = loop.wrong()) {
        fmt::print("{} on {} gives {} wrong results\n", loop.name, set, wrong);
        failed = true;
      }
    }
    if (mode == "check" && !failed) fmt::print("{} loops are right on {}\n", all.size(), set);
  };
  on("portable", VectorLevel::portable, VectorLevel::portable);
  on("avx2", VectorLevel::avx2, VectorLevel::avx2);
  on("avx512", VectorLevel::throttled_avx512, VectorLevel::avx512);
  return failed ? 1 : 0;
}
