#pragma once

// Finds each rank's host, pod and device in the JSON of a rank table.

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <kohort/core/error.hpp>
#include <kohort/core/text.hpp>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

namespace kohort::detail {

struct RankEntry {
  int host = -1;
  int pod = 0;
  int device = 0;
};

/// A JSON value that knows its path, so that errors can name it.
class TableField {
 public:
  TableField(const nlohmann::json& value, const std::string& file, std::string path)
      : value_(&value), file_(&file), path_(std::move(path)) {}

  [[noreturn]] void fail(const std::string& problem) const {
    throw Error(ErrorCode::invalid_setting,
                fmt::format("{}: {} {}", *file_, path_.empty() ? "the top level" : path_, problem));
  }
  [[nodiscard]] const std::string& path() const { return path_; }

  /// A null counts as absent.
  [[nodiscard]] std::optional<TableField> find(const char* key) const {
    if (!value_->is_object()) fail("should be an object");
    const auto found = value_->find(key);
    if (found == value_->end() || found->is_null()) return std::nullopt;
    return TableField(*found, *file_, child(key));
  }
  TableField operator[](const char* key) const {
    if (const auto field = find(key)) return *field;
    TableField(*value_, *file_, child(key)).fail("is missing");
  }

  [[nodiscard]] std::vector<TableField> items() const {
    if (!value_->is_array()) fail("should be a list");
    std::vector<TableField> all;
    for (const nlohmann::json& item : *value_) all.emplace_back(item, *file_, fmt::format("{}[{}]", path_, all.size()));
    return all;
  }

  /// A string without the blanks around it, or a number as it would be written in one.
  [[nodiscard]] std::string text() const {
    if (value_->is_number()) return value_->dump();
    if (!value_->is_string()) fail("should be a string or a number");
    return std::string(trimmed(value_->get_ref<const std::string&>()));
  }

  [[nodiscard]] int integer() const {
    const std::string digits = text();
    double number = -1;
    const char* end = digits.data() + digits.size();
    if (std::from_chars(digits.data(), end, number).ptr != end || !(number >= 0 && number < 0x1p31) ||
        number != std::floor(number))
      fail(fmt::format("is \"{:.40}\", and should be a whole number from 0", digits));
    return static_cast<int>(number);
  }

  /// If the count is there, it must be right.
  void check_count(const char* key, std::size_t actual) const {
    if (const auto count = find(key); count && static_cast<std::size_t>(count->integer()) != actual)
      count->fail(fmt::format("is {}, and {} are listed", count->integer(), actual));
  }

 private:
  [[nodiscard]] std::string child(const char* key) const { return path_.empty() ? key : path_ + "." + key; }

  const nlohmann::json* value_;
  const std::string* file_;
  std::string path_;
};

class RankTableReader {
 public:
  /// Hosts and pods are numbered from 0 in the order of their lowest ranks, so the file's order does not matter.
  static std::vector<RankEntry> read(const TableField& top) {
    if (const auto status = top.find("status"); status && status->text() != "completed")
      status->fail(fmt::format(R"(is "{:.40}", not "completed": the table is unfinished)", status->text()));
    RankTableReader reader;
    const auto version = top.find("version");
    const std::string number = version ? version->text() : "";
    if (number == "1" || number == "1.0" || number == "1.1" || number == "1.2") reader.read_servers(top);
    else if (number == "2" || number == "2.0") reader.read_levels(top);
    else if (version) version->fail(fmt::format(R"(is "{:.40}", and should be 1.0, 1.1, 1.2 or 2.0)", number));
    else if (top.find("group_list")) reader.read_groups(top);
    else top.fail("has neither version nor group_list, so this is not a rank table");
    return reader.arrange(top);
  }

 private:
  struct Listed {
    TableField where;
    int rank;
    std::string host;
    std::string pod;
    int device;
  };

  static std::string label(const TableField& field) {
    if (field.text().empty()) field.fail("is empty");
    return field.text();
  }

  void read_servers(const TableField& top) {
    const std::vector<TableField> servers = top["server_list"].items();
    top.check_count("server_count", servers.size());
    std::map<std::string, std::optional<std::string>> pod_of_server;
    for (const TableField& server : servers) pod_of_server[label(server["server_id"])];
    const auto pods = top.find("super_pod_list");
    const std::vector<TableField> pod_list = pods ? pods->items() : std::vector<TableField>();
    for (const TableField& pod : pod_list)
      for (const TableField& server : pod["server_list"].items()) {
        const TableField id = server["server_id"];
        const auto known = pod_of_server.find(label(id));
        if (known == pod_of_server.end()) id.fail(fmt::format("names \"{}\", which is not in server_list", id.text()));
        if (known->second && known->second != label(pod["super_pod_id"]))
          id.fail(fmt::format("puts \"{}\" in a second pod", id.text()));
        known->second = label(pod["super_pod_id"]);
      }
    std::map<std::pair<std::string, int>, const TableField*> server_of_device;
    for (const TableField& server : servers) {
      const TableField id = server["server_id"];
      const std::optional<std::string>& pod = pod_of_server[id.text()];
      if (!pod && !pod_list.empty()) id.fail(fmt::format("is \"{}\", which super_pod_list puts in no pod", id.text()));
      for (const TableField& device : server["device"].items()) {
        listed_.push_back({device["rank_id"], device["rank_id"].integer(), id.text(), pod.value_or(""),
                           device["device_id"].integer()});
        // One host may be listed in parts. Parts with a device in common are two hosts that were given one name.
        const int number = listed_.back().device;
        if (const TableField* first = server_of_device.try_emplace({id.text(), number}, &server).first->second;
            first != &server)
          id.fail(
              fmt::format("is \"{}\", as that of {} is, and both list device {}", id.text(), first->path(), number));
      }
    }
  }

  /// Layer 0 is the host, and the next layer up the pod.
  void read_levels(const TableField& top) {
    const std::vector<TableField> ranks = top["rank_list"].items();
    top.check_count("rank_count", ranks.size());
    for (const TableField& rank : ranks) {
      std::map<int, std::string> layers;
      for (const TableField& level : rank["level_list"].items()) {
        const std::string group = label(level["net_instance_id"]);
        if (layers.try_emplace(level["net_layer"].integer(), group).first->second != group)
          level["net_layer"].fail("repeats a layer with another group");
      }
      if (!layers.contains(0)) rank["level_list"].fail("has no net_layer 0, which is the host");
      const auto above = layers.upper_bound(0);
      listed_.push_back({rank["rank_id"], rank["rank_id"].integer(), layers[0],
                         above != layers.end() ? above->second : "", rank["device_id"].integer()});
    }
  }

  /// An instance's `rank_id` is its first device's; a device may have its own.
  void read_groups(const TableField& top) {
    const std::vector<TableField> groups = top["group_list"].items();
    top.check_count("group_count", groups.size());
    for (const TableField& group : groups) {
      const std::vector<TableField> instances = group["instance_list"].items();
      group.check_count("instance_count", instances.size());
      const std::size_t before = listed_.size();
      for (const TableField& instance : instances) {
        const auto first = instance.find("rank_id");
        std::size_t rank = first ? first->integer() : listed_.size();
        for (const TableField& device : instance["devices"].items()) {
          const auto own = device.find("rank_id");
          listed_.push_back({own     ? *own
                             : first ? *first
                                     : device,
                             own ? own->integer() : static_cast<int>(std::min<std::size_t>(rank++, 0x7FFFFFFF)),
                             label(instance["server_id"]), "", device["device_id"].integer()});
        }
      }
      group.check_count("device_count", listed_.size() - before);
    }
  }

  [[nodiscard]] std::vector<RankEntry> arrange(const TableField& top) const {
    if (listed_.empty()) top.fail("lists no ranks");
    std::vector<const Listed*> by_rank(listed_.size());
    const Listed* stray = nullptr;
    for (const Listed& entry : listed_) {
      if (static_cast<std::size_t>(entry.rank) >= by_rank.size()) stray = &entry;
      else if (const Listed* other = std::exchange(by_rank[entry.rank], &entry))
        entry.where.fail(
            fmt::format(R"(repeats rank {}, which is on both "{}" and "{}")", entry.rank, other->host, entry.host));
    }
    if (stray != nullptr)
      stray->where.fail(fmt::format("is {}, in a table of {} ranks; rank {} is missing", stray->rank, by_rank.size(),
                                    std::find(by_rank.begin(), by_rank.end(), nullptr) - by_rank.begin()));
    std::map<std::string, RankEntry> hosts;
    std::map<std::string, int> pods;
    std::vector<RankEntry> entries;
    for (const Listed* entry : by_rank) {
      const int pod = pods.try_emplace(entry->pod, static_cast<int>(pods.size())).first->second;
      const RankEntry host =
          hosts.try_emplace(entry->host, RankEntry{static_cast<int>(hosts.size()), pod}).first->second;
      if (host.pod != pod)
        top.fail(fmt::format("puts host \"{}\" in pod \"{}\" for rank {}, and in pod \"{}\" for a lower rank",
                             entry->host, entry->pod, entry->rank,
                             std::ranges::find(pods, host.pod, &decltype(pods)::value_type::second)->first));
      entries.push_back({host.host, pod, entry->device});
    }
    return entries;
  }

  std::vector<Listed> listed_;
};

}  // namespace kohort::detail
