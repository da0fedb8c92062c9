#include <fstream>
#include <sstream>

#include "processes.hpp"

namespace test {

int spawn(int ranks, const Body& body, const kohort::Options& options) { return kohort::spawn(ranks, body, options); }

Comm connect(const kohort::UniqueId& id, int rank, int size, const kohort::Options& options) {
  return kohort::connect(id, rank, size, options);
}

Comm connect(const kohort::UniqueId& id, int rank, int size, const Kokkos::DefaultExecutionSpace& space,
             const kohort::Options& options) {
  return kohort::connect(id, rank, size, space, options);
}

bool shares_memory(Comm& /*comm*/) { return true; }

void require_expectations_met() {
  const Tally result = std::exchange(tally(), {});
  REQUIRE(result.failures == 0);
  REQUIRE(result.checks > 0);
}

void on_ranks(const std::vector<int>& counts, const Body& body, const kohort::Options& options) {
  for (const int ranks : counts) {
    CAPTURE(ranks);
    CHECK(test::spawn(ranks, body, options) == 0);
    require_expectations_met();
  }
}

std::vector<int> fork_each(int processes, const std::function<void(int)>& body) {
  std::vector<int> children;
  std::fflush(nullptr);
  for (int i = 0; i < processes; ++i) {
    children.push_back(fork());
    if (children.back() != 0) continue;
    try {
      body(i);
    } catch (const std::exception& error) {
      record(false, error.what(), __FILE__, __LINE__);
    }
    _exit(0);
  }
  for (int& child : children) waitpid(child, &child, 0);
  return children;
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "kohort-test-XXXXXX";
  REQUIRE(mkdtemp(pattern.data()) != nullptr);
  folder_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

std::string TemporaryFolder::write(const char* name, std::string_view contents) const {
  std::ofstream(path(name), std::ios::binary) << contents;
  return path(name);
}

std::string TemporaryFolder::read(const char* name) const {
  return (std::ostringstream() << std::ifstream(path(name)).rdbuf()).str();
}

}  // namespace test

int main(int argc, char** argv) {
  test::tally();
  // A test that would hang fails instead.
  setenv("KOHORT_TIMEOUT", "60", 0);
  return test::run_session(argc, argv);
}
