#include <kohort/rank_table.hpp>

#include "harness/processes.hpp"

using namespace test;
using kohort::RankTable;

namespace {

/// "host/pod/device" for each rank.
std::string reading(std::string_view json) {
  const TemporaryFolder folder;
  const RankTable table = RankTable::load(folder.write("table.json", json));
  std::string text;
  for (int r = 0; r < table.size(); ++r)
    text += fmt::format("{}{}/{}/{}", r > 0 ? " " : "", table.host_of(r), table.pod_of(r), table.device_of(r));
  return text;
}

std::string servers(std::string_view devices, std::string_view more = "") {
  return fmt::format(R"({{"version": "1.0", {} "server_list": [{{"server_id": "east", "device": [{}]}}]}})", more,
                     devices);
}

const char* const one_device = R"({"device_id": "0", "rank_id": "0"})";

}  // namespace

TEST_CASE("each layout of rank table", "[rank_table]") {
  CHECK(reading(R"({"status": "completed", "version": "1.2", "server_count": "3", "server_list": [
      {"server_id": "c", "device": [{"device_id": "7", "rank_id": "3"}]},
      {"server_id": "a", "device": [{"device_id": "4", "rank_id": "2"}, {"device_id": "5", "rank_id": "0"}]},
      {"server_id": "b", "device": [{"device_id": "6", "rank_id": "1"}]}],
    "super_pod_list": [{"super_pod_id": "9", "server_list": [{"server_id": "b"}]},
                       {"super_pod_id": "8", "server_list": [{"server_id": "a"}, {"server_id": "c"}]}]})") ==
        "0/0/5 1/1/6 0/0/4 2/0/7");
  CHECK(reading(R"({"version": "2.0", "rank_count": 2, "rank_list": [
      {"rank_id": 1, "device_id": 3, "level_list": [{"net_layer": 1, "net_instance_id": "q"}, {"net_layer": 0, "net_instance_id": "y"}]},
      {"rank_id": 0, "device_id": 2, "level_list": [{"net_layer": 0, "net_instance_id": "x"}, {"net_layer": 1, "net_instance_id": "p"}]}]})") ==
        "0/0/2 1/1/3");
  CHECK(
      reading(R"({"group_list": [{"instance_list": [{"server_id": "a", "devices": [{"device_id": 1}, {"device_id": 2}]},
                                                       {"server_id": "b", "devices": [{"device_id": 0}]}]}]})") ==
      "0/0/1 0/0/2 1/0/0");
  CHECK(reading(R"({"group_list": [{"instance_list": [{"rank_id": "1", "server_id": "a", "devices": [{"device_id": 1}]},
                                                       {"rank_id": "0", "server_id": "a", "devices": [{"device_id": 6}]}]}]})") ==
        "0/0/6 0/0/1");
}

TEST_CASE("spelling makes no difference to a rank table", "[rank_table]") {
  CHECK(
      reading(
          "\xEF\xBB\xBF// a comment\r\n{\"unknown\": [1, {\"a\": 1, \"a\": 2}], /* another */ \"version\": 1.1,\r\n"
          R"("server_list": [{"device": [{"rank_id": 0, "device_ip": "x.x.x.x", "device_id": " 4"}], "server_id": 10},)"
          R"({"server_id": "10", "device": [{"rank_id": "1", "device_id": 5.0}]}]})") == "0/0/4 0/0/5");
}

TEST_CASE("a bad rank table is refused with the file and the field", "[rank_table]") {
  const std::pair<std::string, const char*> bad[] = {
      {servers(R"({"device_id": 0, "rank_id": 0}, {"device_id": 1, "rank_id": 0})"),
       "server_list[0].device[1].rank_id repeats rank 0"},
      {servers(R"({"device_id": 0, "rank_id": 0}, {"device_id": 1, "rank_id": 2})"), "rank 1 is missing"},
      {servers(R"({"rank_id": 0})"), "server_list[0].device[0].device_id is missing"},
      {servers(R"({"device_id": 0, "rank_id": "-1"})"), "rank_id is \"-1\""},
      {servers(R"({"device_id": 0, "rank_id": ""})"), "rank_id is \"\""},
      {servers(R"({"device_id": 0.5, "rank_id": 0})"), "device_id is \"0.5\""},
      {servers(R"({"device_id": 1e30, "rank_id": 0})"), "whole number"},
      {servers(R"({"device_id": 1e999, "rank_id": 0})"), "not valid JSON"},
      {servers(R"({"device_id": 0, "rank_id": 1, "rank_id": 0})"), "\"rank_id\" twice"},
      {servers(R"({"device_id": 0, "rank_id": 0}]}, {"server_id": "east", "device": [{"device_id": 0, "rank_id": 1})"),
       "server_list[1].server_id is \"east\", as that of server_list[0] is, and both list device 0"},
      {servers("7"), "device[0] should be an object"},
      {servers(""), "lists no ranks"},
      {servers(one_device, R"("server_count": 2,)"), "server_count is 2, and 1 are listed"},
      {servers(one_device, R"("status": "initializing",)"), "status is \"initializing\""},
      {servers(one_device, R"("super_pod_list": [{"super_pod_id": 0, "server_list": [{"server_id": "west"}]}],)"),
       "not in server_list"},
      {servers(one_device).substr(0, 50), "unfinished"},
      {servers(one_device) + std::string(1, '\0') + "more", "NUL"},
      {R"({"version": "2.0", "rank_count": 2, "rank_list": []})", "rank_count is 2"},
      {R"({"version": "2.0", "rank_list": [
         {"rank_id": 0, "device_id": 0, "level_list": [{"net_layer": 0, "net_instance_id": "h"},
                                                       {"net_layer": 1, "net_instance_id": "east"}]},
         {"rank_id": 1, "device_id": 1, "level_list": [{"net_layer": 0, "net_instance_id": "h"},
                                                       {"net_layer": 1, "net_instance_id": "eats"}]}]})",
       R"(host "h" in pod "eats" for rank 1, and in pod "east")"},
      {R"({"version": "3.0"})", "version is \"3.0\""},
      {R"({"name": "a package"})", "not a rank table"},
      {"[]", "should be an object"},
      {"", "not valid JSON"},
      {std::string(100000, '['), "64 levels"}};
  for (const auto& entry : bad) EXPECT_ERROR(reading(entry.first), invalid_setting, "table.json", entry.second);

  const TemporaryFolder folder;
  EXPECT_ERROR(RankTable::load(folder.path("absent.json")), invalid_setting, "absent.json", "No such file");
  EXPECT_ERROR(RankTable::load(folder.path("")), invalid_setting, "directory");
  std::filesystem::resize_file(folder.write("large.json", "{"), (64 << 20) + 1);
  EXPECT_ERROR(RankTable::load(folder.path("large.json")), invalid_setting, "64 MiB");
  EXPECT_ERROR(RankTable::load(folder.write("fine.json", servers(one_device))).host_of(1), invalid_argument,
               "no rank 1");
  require_expectations_met();
}

TEST_CASE("a table of 65,536 ranks", "[rank_table]") {
  std::string json = R"({"version": "1.0", "server_list": [)";
  for (int r = 65535; r >= 0; --r)
    json += fmt::format(R"({{"server_id": "h{}", "device": [{{"device_id": {}, "rank_id": {}}}]}}{})", r / 8, r % 8, r,
                        r > 0 ? "," : "]}");
  const TemporaryFolder folder;
  const RankTable table = RankTable::load(folder.write("table.json", json));
  CHECK((table.size() == 65536 && table.host_of(65535) == 8191 && table.device_of(65533) == 5));
}
