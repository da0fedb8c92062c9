// A tuning table as the source of a constexpr selector.

#include <kohort/select/tuning_table.hpp>

namespace bench {

inline constexpr std::string_view selector_heading = "// Written by kohort-tune --emit.";

inline std::string type_of_candidate(std::string_view name) {
  std::string type;
  for (const std::string_view word : kohort::detail::split_text(name, '_'))
    type.append(1, static_cast<char>(word[0] - 'a' + 'A')).append(word.substr(1));
  if (name == "scatter_gather") return type + "<>";
  if (name == "two_axis") return type + "<AutomaticFlat, AutomaticFlat>";
  if (name == "level_by_level" || name == "pipelined")
    return type + "<AutomaticFlat, LevelByLevel<AutomaticFlat, AutomaticFlat>>";
  return type;
}

inline std::string source_of_choice(int algorithm) {
  // A selector cannot hand a call to MPI.
  if (algorithm < 0 || algorithm == kohort::detail::requested_mpi) return "-1";
  return fmt::format("{}Candidates::index<{}>", kohort::detail::keeps_order(algorithm) ? "" : "q.ordered ? -1 : ",
                     type_of_candidate(kohort::detail::catalogue[algorithm].name));
}

inline std::string selector_source(const kohort::detail::TuningTable<>& table) {
  std::string body;
  std::string open_condition;
  for (auto rule = table.rules().rbegin(); rule != table.rules().rend(); ++rule) {
    const std::string condition =
        fmt::format("q.ranks == {} && q.groups == {} && q.collective == kohort::Collective::{}", rule->ranks,
                    rule->hosts, name_of(rule->collective));
    if (condition != open_condition)
      body += fmt::format("{}    if ({}) {{\n", body.empty() ? "" : "    }\n", condition);
    open_condition = condition;
    const std::string guard = rule->from_bytes > 0 ? fmt::format("if (q.bytes >= {}U) ", rule->from_bytes) : "";
    body += fmt::format("      {}return {};\n", guard, source_of_choice(rule->algorithm));
  }
  if (!body.empty()) body += "    }\n";
  return fmt::format(R"({0} Pass Tuned{{}} to a call as its policy.
// {2} off
#pragma once

#include <kohort/kohort.hpp>

struct Tuned {{
  using Candidates = kohort::algorithm::Automatic::Candidates;

  KOKKOS_FUNCTION static constexpr int select(kohort::Query q) {{
    if (q.requested < 0 && !q.groups_networked) q.requested = measured(q);
    return kohort::algorithm::Automatic::select(q);
  }}

 private:
  KOKKOS_FUNCTION static constexpr int measured([[maybe_unused]] const kohort::Query& q) {{
    using namespace kohort::algorithm;
{1}    return -1;
  }}
}};
// {2} on
)",
                     selector_heading, body, "clang-format");
}

}  // namespace bench
