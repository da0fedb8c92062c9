#pragma once

// Runs a test's body on several ranks. One program spawns them. The other is an MPI program, and uses the first
// ranks of its world; tests tagged [any] run in both.

#include <chrono>
#include <cstdlib>
#include <functional>
#include <kohort/kohort.hpp>
#include <thread>
#include <vector>

#include "catch.hpp"
#include "kernels.hpp"

namespace test {

using Comm = kohort::Communicator<>;

using Body = std::function<void(Comm&)>;

/// Fails the test case unless every rank ends well, and some checked something.
void on_ranks(const std::vector<int>& counts, const Body& body, const kohort::Options& options = {});

/// Whether every pair of ranks shares memory.
bool shares_memory(Comm& comm);

int run_session(int argc, char** argv);

inline void sleep_ms(int milliseconds) { std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds)); }

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - began_).count();
  }

 private:
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
};

/// Sets an environment variable for a scope.
class WithVariable {
 public:
  WithVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value.c_str(), 1);
  }
  WithVariable(const WithVariable&) = delete;
  WithVariable& operator=(const WithVariable&) = delete;
  ~WithVariable() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

}  // namespace test
