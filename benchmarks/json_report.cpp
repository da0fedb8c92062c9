#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "json_path.hpp"
#include "settings.hpp"

namespace bench {

void check_json_path(const std::string& path) { check_results_path(path, "kohort_bench_version"); }

void write_json(const Settings& s, int ranks, const std::string& mpi_version, const std::vector<Row>& rows) {
  using Json = nlohmann::ordered_json;
  Json results = Json::array();
  for (const Row& row : rows)
    results.push_back({{"bytes", row.bytes},
                       {"count", row.count},
                       {"algorithm", row.algorithm},
                       {"kohort_us", row.kohort},
                       {"mpi_us", row.mpi},
                       {"floor_us", row.floor > 0 ? Json(row.floor) : Json()},
                       {"nccl_us", row.nccl > 0 ? Json(row.nccl) : Json()},
                       {"algbw_gb_s", row.algorithm_bandwidth},
                       {"busbw_gb_s", row.bus_bandwidth},
                       {"wrong", row.wrong}});
  const Json report{{"kohort_bench_version", 1},
                    {"collective", s.collective},
                    {"type", s.type},
                    {"op", s.op},
                    {"ranks", ranks},
                    {"engine", s.engine},
                    {"buffers", s.buffers},
                    {"idle", s.idle},
                    {"samples", s.samples},
                    {"mpi", mpi_version},
                    {"results", results}};
  std::ofstream file(s.json);
  if (!(file << report.dump(2) << '\n' << std::flush)) throw std::runtime_error(s.json + " cannot be written");
}

}  // namespace bench
