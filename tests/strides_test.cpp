// Strided memory, against lists of its addresses.

#include <random>
#include <set>

#include "harness/ranks.hpp"

using namespace test;
using namespace kohort;

namespace {

/// Bytes of an arena, as the library is told of them and as a list.
struct Pattern {
  struct Step {
    std::size_t extent, stride;
  };
  detail::Memory memory{};
  std::vector<std::byte*> bytes;

  Pattern(std::byte* first, std::size_t element_bytes, const std::vector<Step>& steps) : bytes{first} {
    const auto repeat = [&](Step step) {
      std::vector<std::byte*> longer;
      for (std::byte* start : bytes)
        for (std::size_t i = 0; i < step.extent; ++i) longer.push_back(start + i * step.stride);
      bytes = longer;
    };
    for (const Step step : steps) repeat({step.extent, step.stride * element_bytes});
    memory.set_flat(first, bytes.size(), element_bytes);
    repeat({element_bytes, 1});
    for (const Step step : steps) {
      memory.extent[memory.axes] = step.extent;
      memory.stride_bytes[memory.axes++] = step.stride * element_bytes;
    }
    memory.find_runs();
  }
};

class Patterns {
 public:
  std::vector<std::byte> arena = std::vector<std::byte>(1 << 20);

  std::size_t below(std::size_t bound) { return random_() % bound; }

  /// Makes an array whose axes lie in memory in any order, with some padding.
  void new_array(std::size_t axes, std::size_t longest) {
    array_.clear();
    for (std::size_t stride = 1; array_.size() < axes; stride = stride * array_.back().extent + below(3) / 2)
      array_.push_back({1 + below(longest), stride});
    for (std::size_t k = 1; k < axes; ++k) std::swap(array_[k], array_[below(k + 1)]);
  }

  Pattern subview(std::size_t element_bytes) {
    std::vector<Pattern::Step> steps;
    std::size_t offset = 0;
    for (const Pattern::Step& axis : array_) {
      const std::size_t kind = below(4);
      const std::size_t first = kind == 0 ? 0 : below(axis.extent);
      offset += first * axis.stride;
      if (kind != 1) steps.push_back({kind == 0 ? axis.extent : 1 + below(axis.extent - first), axis.stride});
    }
    return {&arena[offset * element_bytes], element_bytes, steps};
  }

  /// Its strides are any, so it may overlap itself.
  Pattern any(std::byte* first, std::size_t element_bytes, std::size_t widest) {
    std::vector<Pattern::Step> steps(below(4));
    for (Pattern::Step& step : steps) step = {below(40) == 0 ? 0 : 1 + below(4), below(widest)};
    return {first, element_bytes, steps};
  }

 private:
  std::mt19937 random_{15};
  std::vector<Pattern::Step> array_;
};

}  // namespace

TEST_CASE("overlap and aliases agree with lists of addresses", "[buffers]") {
  Patterns patterns;
  int wrong = 0, interleaved = 0, aliased = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    patterns.new_array(1 + trial % 4, 5);
    const bool subviews = trial % 3 == 0;
    const auto anywhere = [&] { return patterns.any(&patterns.arena[patterns.below(40)], 1 + patterns.below(3), 30); };
    const Pattern a = subviews ? patterns.subview(2) : anywhere();
    const Pattern b = trial % 3 < 2 ? patterns.subview(2) : anywhere();
    const std::set<std::byte*> of_a(a.bytes.begin(), a.bytes.end());
    const bool shared = std::any_of(b.bytes.begin(), b.bytes.end(), [&](std::byte* at) { return of_a.contains(at); });
    wrong += overlap(a.memory, b.memory) != shared || overlap(b.memory, a.memory) != shared ? 1 : 0;
    wrong += repeats_elements(a.memory) != (of_a.size() < a.bytes.size()) ? 1 : 0;
    interleaved += !shared && a.memory.footprint().meets(b.memory.footprint()) ? 1 : 0;

    // Small strides often reach the same elements by other axes.
    const Pattern whole = subviews ? a : patterns.any(patterns.arena.data(), 2, 5);
    if (whole.bytes.empty()) continue;
    const std::size_t start = patterns.below(whole.memory.size);
    const Pattern part = subviews ? b : patterns.any(whole.bytes[2 * start], 2, 5);
    for (std::size_t first = 0; first + part.memory.size <= whole.memory.size; ++first) {
      const bool same = std::equal(part.bytes.begin(), part.bytes.end(), whole.bytes.begin() + 2 * first);
      wrong += aliases(part.memory, whole.memory, first) != same ? 1 : 0;
      aliased += same && !part.memory.contiguous() ? 1 : 0;
    }
  }
  CHECK(wrong == 0);
  CHECK((interleaved > 1000 && aliased > 200));
}

TEST_CASE("subviews of a vast array are compared without going through them", "[buffers]") {
  // The addresses are never read. Row by row, this would take hours.
  constexpr std::size_t n = 1 << 14;
  for (const bool left : {false, true}) {
    const auto box = [&](std::size_t offset, std::array<std::size_t, 4> extents) {
      detail::Memory memory{};
      memory.set_flat(reinterpret_cast<void*>(8 + offset), extents[0] * extents[1] * extents[2] * extents[3], 1);
      memory.axes = 4;
      for (std::size_t k = 0, stride = 1; k < 4; ++k, stride *= n)
        memory.extent[left ? k : 3 - k] = extents[k], memory.stride_bytes[left ? k : 3 - k] = stride;
      memory.find_runs();
      return memory;
    };
    const std::size_t m = n - 2;
    CHECK(!overlap(box(0, {1, m, m, m}), box(n - 1, {1, m, m, m})));
    CHECK(!overlap(box(0, {m, 1, m, m}), box(n, {1, m, m, m})));
    CHECK(overlap(box(0, {m, m, m, m}), box((m - 1) * (1 + n + n * n + n * n * n), {2, 2, 2, 2})));
    CHECK(aliases(box(0, {m, m, m, m}), box(0, {m, m, m, m}), 0));
    CHECK(!aliases(box(0, {m, m - 1, m, m - 1}), box(0, {m, m, m, m}), 0));
  }
}

TEST_CASE("any stretch of a strided buffer is packed and unpacked in logical order", "[buffers]") {
  Patterns patterns;
  for (std::byte& byte : patterns.arena) byte = static_cast<std::byte>(patterns.below(256));
  int wrong = 0;
  for (int trial = 0; trial < 2400; ++trial) {
    constexpr std::size_t widths[] = {1, 2, 4, 8, 16, 3, 40, 64};
    constexpr std::size_t longest[] = {300, 40, 14, 6};
    patterns.new_array(1 + trial / 8 % 4, longest[trial / 8 % 4]);
    const Pattern pattern = patterns.subview(widths[trial % 8]);
    const std::size_t first = trial % 5 == 0 ? 0 : patterns.below(pattern.bytes.size());
    const std::size_t count =
        pattern.bytes.size() - first - (trial % 3 == 0 ? 0 : patterns.below(pattern.bytes.size() - first));
    const bool streaming = trial % 7 == 0;
    std::vector<std::byte> packed(count + 1), expected(count + 1);
    for (std::size_t i = 0; i < count; ++i) expected[i] = *pattern.bytes[first + i];
    pattern.memory.transfer<true>(first, count, packed.data(), streaming);
    wrong += packed != expected ? 1 : 0;

    std::vector<std::byte> after(patterns.arena.data(), pattern.bytes.back() + 200);
    for (std::size_t i = 0; i < count; ++i)
      after[pattern.bytes[first + i] - patterns.arena.data()] = packed[i] = ~packed[i];
    pattern.memory.transfer<false>(first, count, packed.data(), streaming);
    wrong += std::equal(after.begin(), after.end(), patterns.arena.begin()) ? 0 : 1;
  }
  CHECK(wrong == 0);
}
