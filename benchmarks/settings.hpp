#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace bench {

struct Settings {
  std::string collective;
  std::string type = "float";
  std::string op = "sum";
  std::string algorithm;
  std::string engine = "automatic";
  std::string buffers = "ordinary";
  std::string json;
  std::vector<std::size_t> sizes;
  int iterations = 0;  ///< 0 for enough to fill a few milliseconds.
  int warmup = 5;
  int samples = 15;
  bool idle = false;
  bool floor = true;
};

/// Empty if the program should end with `status`. Only the rank that `speaks` prints.
std::optional<Settings> parse_command_line(int argc, char** argv, bool speaks, int& status);

/// One size. Times are medians in microseconds, and 0 for a contestant that did not run.
struct Row {
  std::size_t bytes = 0;
  std::size_t count = 0;
  std::string algorithm;
  double kohort = 0;
  double mpi = 0;
  double floor = 0;
  double nccl = 0;
  double algorithm_bandwidth = 0;  ///< GB/s.
  double bus_bandwidth = 0;
  std::size_t wrong = 0;
};

/// Throws unless `path` can be written, and is new or holds earlier results.
void check_json_path(const std::string& path);
void write_json(const Settings& settings, int ranks, const std::string& mpi_version, const std::vector<Row>& rows);

}  // namespace bench
