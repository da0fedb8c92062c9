#pragma once

#include <deque>

#include "ranks.hpp"
#include "trial.hpp"

namespace test {

inline std::size_t stress_setting(const char* name, std::size_t otherwise) {
  const kohort::detail::Variable variable(name);
  return variable ? variable.bytes() : otherwise;
}

/// Random collectives, sizes, layouts and ways of calling, on communicators taken at random, with delays.
inline void mix_calls(const std::vector<Comm*>& communicators, std::uint64_t seed, std::size_t calls) {
  std::deque<Trials> trials;
  for (Comm* comm : communicators) trials.emplace_back(*comm, 8 << 20, 1);
  std::mt19937_64 shared(seed);
  std::mt19937_64 own(seed + 1 + communicators.front()->rank());
  for (std::size_t i = 0; i < calls; ++i) {
    Trials& chosen = trials[shared() % trials.size()];
    if (own() % 200 == 0) std::this_thread::sleep_for(std::chrono::microseconds(own() % 3000));
    chosen.run(chosen.random(shared, own, 12000));
  }
}

}  // namespace test
