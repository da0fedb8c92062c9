#pragma once

#include <fmt/format.h>

#include <filesystem>
#include <kohort/core/error.hpp>
#include <kohort/platform/text_file.hpp>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <vector>

namespace kohort::detail {

/// A first pass that stops at what would make the real parse slow or ambiguous.
class JsonGuard final : public nlohmann::json_sax<nlohmann::json> {
 public:
  static constexpr std::size_t max_depth = 64;
  std::string problem;

  bool start_object(std::size_t /*size*/) override { return open(); }
  bool start_array(std::size_t /*size*/) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  /// Repeated keys are an error only if they are among those that are read.
  bool key(string_t& name) override {
    if (!significant_.contains(name) || keys_.back().insert(name).second) return true;
    problem = fmt::format("an object has \"{}\" twice", name);
    return false;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    const std::string text = error.what();
    problem = "it is not valid JSON, or is unfinished: " + text.substr(text.find("] ") + 2, 200);
    return false;
  }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }

  explicit JsonGuard(const std::set<std::string>& significant) : significant_(significant) {}

 private:
  bool open() {
    keys_.emplace_back();
    if (keys_.size() > max_depth) problem = fmt::format("it is nested more than {} levels deep", max_depth);
    return problem.empty();
  }
  bool close() {
    keys_.pop_back();
    return true;
  }

  const std::set<std::string>& significant_;
  std::vector<std::set<std::string>> keys_;
};

/// Reads JSON that may have a byte-order mark and comments. `significant` are the keys that the caller reads.
inline nlohmann::json load_json(const std::filesystem::path& path, const std::set<std::string>& significant) {
  const auto fail = [&](const std::string& problem) {
    throw Error(ErrorCode::invalid_setting, fmt::format("{}: {}", path.string(), problem));
  };
  std::string text;
  try {
    text = read_text(path.c_str(), 64);
  } catch (const std::runtime_error& error) {
    fail(error.what());
  }

  JsonGuard guard(significant);
  if (!nlohmann::json::sax_parse(text, &guard, nlohmann::json::input_format_t::json, true, true)) fail(guard.problem);
  return nlohmann::json::parse(text, nullptr, true, true);
}

}  // namespace kohort::detail
