#pragma once

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>

namespace bench {

/// Throws unless `path` can be written, and is new or holds earlier results, which have the field `version_key`.
inline void check_results_path(const std::string& path, const char* version_key) {
  const bool existed = std::filesystem::exists(path);
  if (existed && std::filesystem::is_regular_file(path) && std::filesystem::file_size(path) != 0) {
    const auto old = nlohmann::json::parse(std::ifstream(path), nullptr, false);
    if (!old.is_object() || !old.contains(version_key))
      throw std::runtime_error(path + " exists and does not hold benchmark results, so it is left alone");
  }
  if (!std::ofstream(path, std::ios::app)) throw std::runtime_error(path + " cannot be written");
  if (!existed) std::filesystem::remove(path);
}

}  // namespace bench
