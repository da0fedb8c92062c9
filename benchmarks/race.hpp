#pragma once

// Times several ways of doing one thing, in turns.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <kohort/mpi.hpp>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "touch.hpp"

namespace bench {

struct Setting {
  kohort::Communicator<>& comm;
  std::vector<std::size_t> numbers;  ///< Sizes or a shape, in place of the suite's own.
  int samples;
  std::string model{};  ///< A folder, for the suite that runs one.
  int wrong = 0;

  template <class... Args>
  void print(fmt::format_string<Args...> format, Args&&... args) const {
    if (comm.rank() == 0) fmt::print(format, std::forward<Args>(args)...);
  }

  /// Notes a result that is further from the baseline's than `allowed`, relative to the baseline's largest value.
  template <class Found, class Expected>
  void check(const char* what, const Found& found, const Expected& expected, double allowed) {
    double error = 0;
    double largest = 0;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const double gap = std::abs(static_cast<double>(found.data()[i]) - static_cast<double>(expected.data()[i]));
      error = gap <= error ? error : std::isnan(gap) ? INFINITY : gap;
      largest = std::max(largest, std::abs(static_cast<double>(expected.data()[i])));
    }
    if (error <= allowed * largest) return;
    fmt::print(stderr, "rank {}: {} is wrong by {:g} of its largest value\n", comm.rank(), what, error / largest);
    ++wrong;
  }
};

using Suite = void (*)(Setting&);

inline std::map<std::string, Suite>& suites() {
  static std::map<std::string, Suite> all;
  return all;
}

template <class T>
void fill_normal(T&& buffer, int seed) {
  std::minstd_rand random(seed + 1);
  std::normal_distribution<float> normal;
  for (std::size_t i = 0; i < buffer.size(); ++i) buffer.data()[i] = normal(random);
}

/// Rewrites each cache line of an input with what it holds.
template <class B>
void touch_input(B&& buffer) {
  rewrite_lines(std::as_writable_bytes(std::span(buffer.data(), buffer.size())));
}

template <class B>
void touch_output(const B& buffer) {
  read_lines(std::span(reinterpret_cast<const unsigned char*>(buffer.data()), buffer.size() * sizeof(*buffer.data())));
}

/// For each contestant, the median over samples of the slowest rank's microseconds a call.
inline std::vector<double> race(const Setting& setting, const std::vector<std::function<void()>>& contestants) {
  const auto time = [](const std::function<void()>& run, int iterations) {
    MPI_Barrier(MPI_COMM_WORLD);
    const auto began = std::chrono::steady_clock::now();
    for (int i = 0; i < iterations; ++i) run();
    double micros = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count();
    MPI_Allreduce(MPI_IN_PLACE, &micros, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return micros / iterations;
  };
  std::vector<int> iterations;
  for (const auto& run : contestants) {
    time(run, 1);
    iterations.push_back(std::clamp(static_cast<int>(20000 / time(run, 1)), 1, 5000));
  }
  std::vector<std::vector<double>> samples(contestants.size());
  for (int sample = 0; sample < setting.samples; ++sample)
    for (std::size_t k = 0; k < contestants.size(); ++k) samples[k].push_back(time(contestants[k], iterations[k]));
  std::vector<double> medians;
  for (std::vector<double>& times : samples) {
    std::sort(times.begin(), times.end());
    medians.push_back(times[times.size() / 2]);
  }
  return medians;
}

}  // namespace bench
