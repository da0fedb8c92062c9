#pragma once

// The automatic selector's candidates by name, for KOHORT_ALGORITHM and for messages.

#include <fmt/format.h>

#include <array>
#include <kohort/core/error.hpp>
#include <kohort/core/text.hpp>
#include <kohort/select/automatic.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace kohort::detail {

struct Listing {
  const char* name;
  std::uint32_t served;
};

template <class... As>
constexpr std::array<Listing, sizeof...(As)> list_of(Candidates<As...>) {
  return {Listing{As::name, served<As>}...};
}
inline constexpr auto catalogue = list_of(algorithm::Automatic::Candidates{});

/// The collectives that MPI's own may serve without a change to any bit.
inline constexpr bool only_moves(Collective c) {
  return c == Collective::broadcast || c == Collective::gather || c == Collective::scatter ||
         c == Collective::all_gather || c == Collective::all_to_all;
}

/// A candidate, -1 or `requested_mpi`.
inline const char* name_of_choice(int choice) {
  return choice < 0 ? "automatic" : choice == requested_mpi ? "mpi" : catalogue[choice].name;
}

using RequestedAlgorithms = std::array<Requested, collective_count>;

/// Reads `[collective=]algorithm[:level...]` entries, separated by commas. `source`, if any, is named in errors.
KOHORT_LAZY
class AlgorithmParser {
 public:
  explicit AlgorithmParser(const char* source) : source_(source) {}

  [[nodiscard]] RequestedAlgorithms parse(std::string_view text) const {
    RequestedAlgorithms result{};
    if (text.empty()) return result;
    const std::vector<std::string_view> entries = split_text(text, ',');
    // Entries for one collective win over general ones, wherever they stand.
    for (const bool specific : {false, true}) {
      for (const std::string_view entry : entries) {
        const std::vector<std::string_view> sides = split_text(entry, '=');
        if (sides.size() > 2) fail(fmt::format("\"{}\" has more than one '='", entry));
        if ((sides.size() == 2) != specific) continue;
        const Requested requested = parse_choice(sides.back());
        if (specific) result[collective_served_by(sides.front(), requested.call)] = requested;
        // MPI gets a sum only by name, because it may round differently.
        for (int c = 0; !specific && c < collective_count; ++c)
          if (requested.call != requested_mpi || only_moves(static_cast<Collective>(c))) result[c] = requested;
      }
    }
    return result;
  }

  [[nodiscard]] std::int8_t index_of(std::string_view name, std::size_t among) const {
    if (spells(name, "automatic")) return -1;
    if (spells(name, "direct")) return requested_direct;
    const bool whole = among == catalogue.size();
    if (spells(name, "mpi") && whole) return requested_mpi;
    std::string known = whole ? "automatic, direct, mpi" : "automatic, direct";
    for (std::size_t i = 0; i < among; ++i) {
      if (spells(name, catalogue[i].name)) return static_cast<std::int8_t>(i);
      known += fmt::format(", {}", catalogue[i].name);
    }
    fail(fmt::format("\"{}\" is not one of {}", name, known));
  }

  [[nodiscard]] int collective_served_by(std::string_view name, int algorithm) const {
    for (int c = 0; c < collective_count; ++c) {
      if (!spells(name, name_of(static_cast<Collective>(c)))) continue;
      if (!is_served(static_cast<Collective>(c), algorithm))
        fail(fmt::format("{} has no {}", name_of_choice(algorithm), name));
      return c;
    }
    fail(fmt::format("\"{}\" is not a collective", name));
  }

 private:
  static bool is_served(Collective c, int algorithm) {
    if (algorithm == requested_mpi) return only_moves(c) || c == Collective::reduce || c == Collective::all_reduce;
    return algorithm < 0 || algorithm == requested_direct ||
           ((catalogue[algorithm].served >> static_cast<int>(c)) & 1U) != 0;
  }

  [[noreturn]] void fail(const std::string& problem) const {
    throw Error(ErrorCode::invalid_setting, source_ != nullptr ? fmt::format("{}: {}", source_, problem) : problem);
  }

  [[nodiscard]] Requested parse_choice(std::string_view text) const {
    const std::vector<std::string_view> names = split_text(text, ':');
    Requested requested{.call = index_of(names[0], catalogue.size())};
    const bool composed = requested.call >= CheapestFlat::Candidates::size && requested.call < requested_direct;
    if (names.size() > (composed ? std::size(requested.level) + 1 : 1))
      fail(fmt::format("{} takes {} levels", names[0], composed ? "at most three" : "no"));
    for (std::size_t i = 1; i < names.size(); ++i)
      requested.level[i - 1] = index_of(names[i], CheapestFlat::Candidates::size);
    return requested;
  }

  const char* source_;
};

}  // namespace kohort::detail
