#pragma once

// A MachineModel as a setting.

#include <fmt/format.h>

#include <array>
#include <bit>
#include <cmath>
#include <kohort/core/error.hpp>
#include <kohort/core/signature.hpp>
#include <kohort/core/text.hpp>
#include <kohort/platform/strict_math.hpp>
#include <kohort/schedule/machine.hpp>

namespace kohort::detail {

struct MachineFigure {
  std::string_view name;
  double& value;
};

inline std::array<MachineFigure, 7> figures_of(MachineModel& machine) {
  return {{{"shared.latency", machine.shared.latency},
           {"shared.overhead", machine.shared.overhead},
           {"shared.bandwidth", machine.shared.bandwidth},
           {"network.latency", machine.network.latency},
           {"network.overhead", machine.network.overhead},
           {"network.bandwidth", machine.network.bandwidth},
           {"fold_bandwidth", machine.fold_bandwidth}}};
}

/// The default model, changed by entries such as `network.latency=2e-6` with commas between.
KOHORT_LAZY
MachineModel parse_machine(const char* source, std::string_view text) {
  MachineModel machine;
  const auto figures = figures_of(machine);
  for (const std::string_view entry : split_text(text, ',')) {
    const auto sides = split_text(entry, '=');
    const auto figure = std::find_if(figures.begin(), figures.end(), [&](const auto& f) { return f.name == sides[0]; });
    if (figure == figures.end() || sides.size() != 2 || !read_number(sides[1], figure->value))
      throw Error(ErrorCode::invalid_setting,
                  fmt::format("{} has \"{}\", and each entry should be NAME=NUMBER, where NAME is fold_bandwidth, or "
                              "shared or network followed by .latency, .overhead or .bandwidth",
                              source, entry));
  }
  return machine;
}

/// A LinkModel whose bandwidth was left out has 1 byte a second, which is refused too.
KOHORT_LAZY
void check_machine(const char* source, MachineModel machine) {
  for (const auto& [name, value] : figures_of(machine)) {
    const bool rate = name.ends_with("bandwidth");
    if (!is_finite(value) || !(rate ? value > 1 : value >= 0))
      throw Error(ErrorCode::invalid_setting, fmt::format("{} has a {} of {}, which should be {}", source, name, value,
                                                          rate ? "a finite number of bytes a second, over 1"
                                                               : "a finite number of seconds, from 0"));
  }
}

/// Equal for equal models.
inline std::uint32_t hash_of_machine(MachineModel machine) {
  std::uint32_t hash = 0;
  for (const MachineFigure& figure : figures_of(machine)) {
    const auto bits = std::bit_cast<std::uint64_t>(figure.value + 0.0);  // which turns -0 into 0
    hash = mix(mix(hash, bits), bits >> 32);
  }
  return hash;
}

}  // namespace kohort::detail
