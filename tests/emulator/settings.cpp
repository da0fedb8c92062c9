#include "settings.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <string_view>

#include "stop.hpp"

namespace kohort::emulator {
namespace {

std::optional<int> parse_within(std::string_view text, int least, int most) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || end != text.end() || value < least || value > most) return std::nullopt;
  return value;
}

int read_variable(const char* name, int fallback, int least, int most) {
  const char* const text = std::getenv(name);
  if (text == nullptr || *text == '\0') return fallback;
  if (const auto value = parse_within(text, least, most)) return *value;
  stop("{} is \"{}\", and should be a number from {} to {}", name, text, least, most);
}

/// As in CUDA, the list ends at its first invalid entry, and a repeated entry hides every device.
std::vector<int> visible_devices(int installed) {
  std::vector<int> devices;
  const char* const variable = std::getenv("CUDA_VISIBLE_DEVICES");
  if (variable == nullptr) {
    devices.resize(installed);
    std::iota(devices.begin(), devices.end(), 0);
    return devices;
  }
  for (std::string_view rest = variable; !rest.empty();) {
    const std::string_view entry = rest.substr(0, rest.find(','));
    const auto device = parse_within(entry, 0, installed - 1);
    if (!device) break;
    if (std::ranges::count(devices, *device) != 0) return {};
    devices.push_back(*device);
    rest.remove_prefix(std::min(rest.size(), entry.size() + 1));
  }
  return devices;
}

bool loads_eagerly() {
  const char* const mode = std::getenv("CUDA_MODULE_LOADING");
  return mode != nullptr && std::string_view(mode) == "EAGER";
}

}  // namespace

Settings::Settings()
    : visible(visible_devices(read_variable("KOHORT_EMULATOR_DEVICES", 1, 1, max_devices))),
      peer_access(read_variable("KOHORT_EMULATOR_PEER_ACCESS", 1, 0, 1) != 0),
      multiprocessors(read_variable("KOHORT_EMULATOR_MULTIPROCESSORS", 132, 1, 1024)),
      assumed_registers(read_variable("KOHORT_EMULATOR_REGISTERS", 64, 16, 255)),
      lazy_loading(read_variable("KOHORT_EMULATOR_LAZY_LOADING", 0, 0, 1) != 0 && !loads_eagerly()),
      print_counts(read_variable("KOHORT_EMULATOR_COUNTS", 0, 0, 1) != 0) {}

const Settings& settings() { return immortal<Settings>(); }

}  // namespace kohort::emulator
