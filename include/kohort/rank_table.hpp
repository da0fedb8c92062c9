#pragma once

// Reads the rank tables that cluster launchers write. It needs nlohmann-json, and not Kokkos.

#include <filesystem>
#include <kohort/bootstrap/json_file.hpp>
#include <kohort/bootstrap/rank_table_reader.hpp>
#include <kohort/bootstrap/unique_id.hpp>
#include <vector>

namespace kohort {

class RankTable {
 public:
  /// Throws an Error that names the file and the field.
  static RankTable load(const std::filesystem::path& path) {
    const nlohmann::json json =
        detail::load_json(path, {"version", "status", "server_count", "server_list", "server_id", "device", "device_id",
                                 "rank_id", "super_pod_list", "super_pod_id", "rank_count", "rank_list", "level_list",
                                 "net_layer", "net_instance_id", "group_list", "instance_list", "devices"});
    const std::string name = path.string();
    RankTable table;
    table.entries_ = detail::RankTableReader::read(detail::TableField(json, name, ""));
    std::error_code ignored;
    const std::uint64_t words[] = {std::hash<std::string>{}(json.dump()),
                                   std::hash<std::string>{}(std::filesystem::canonical(path, ignored).string()) | 1U};
    table.id_ = UniqueId::from_bytes(std::as_bytes(std::span(words)));
    return table;
  }

  [[nodiscard]] int size() const { return static_cast<int>(entries_.size()); }
  /// Hosts and pods are numbered from 0, in the order of their lowest ranks.
  [[nodiscard]] int host_of(int rank) const { return entry(rank).host; }
  [[nodiscard]] int pod_of(int rank) const { return entry(rank).pod; }
  [[nodiscard]] int device_of(int rank) const { return entry(rank).device; }

  /// Where the table's ranks meet. It follows from the file's place and contents, so two jobs that connect at
  /// the same moment need a file each.
  [[nodiscard]] UniqueId id() const { return id_; }

 private:
  RankTable() = default;

  [[nodiscard]] const detail::RankEntry& entry(int rank) const {
    if (rank < 0 || rank >= size())
      throw Error(ErrorCode::invalid_argument, fmt::format("there is no rank {} in a table of {}", rank, size()));
    return entries_[rank];
  }

  std::vector<detail::RankEntry> entries_;
  UniqueId id_;
};

}  // namespace kohort
