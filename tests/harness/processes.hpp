#pragma once

// For tests that start, lose and connect processes themselves. Only the spawning program has these.

#include <filesystem>

#include "ranks.hpp"

namespace test {

/// kohort::spawn and kohort::connect, compiled once.
int spawn(int ranks, const Body& body, const kohort::Options& options = {});
Comm connect(const kohort::UniqueId& id, int rank, int size, const kohort::Options& options = {});
Comm connect(const kohort::UniqueId& id, int rank, int size, const Kokkos::DefaultExecutionSpace& space,
             const kohort::Options& options);

/// Forks processes that have neither Kokkos nor a communicator, and returns their wait statuses.
std::vector<int> fork_each(int processes, const std::function<void(int)>& body);

/// Fails the test case if an EXPECT has failed since the last call, or none ran.
void require_expectations_met();

class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] std::string path(const char* name) const { return folder_ / name; }
  std::string write(const char* name, std::string_view contents) const;
  [[nodiscard]] std::string read(const char* name) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace test
