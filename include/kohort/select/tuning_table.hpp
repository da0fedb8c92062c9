#pragma once

// A tuning table's text. docs/reference.md gives the format.

#include <algorithm>
#include <kohort/platform/text_file.hpp>
#include <kohort/select/names.hpp>
#include <kohort/select/tuning.hpp>

namespace kohort::detail {

KOHORT_LAZY
class TuningTable {
 public:
  static constexpr std::string_view version_field = "kohort_tuning_version";

  /// An error names the file and the line.
  static TuningTable load(const std::string& path) {
    try {
      return parse(read_text(path.c_str(), 1));
    } catch (const std::runtime_error& error) {
      throw Error(ErrorCode::invalid_setting, fmt::format("the tuning table {}: {}", path, error.what()));
    }
  }

  /// False if there is a rule for that size already.
  bool add(const TuningRule& rule) {
    const auto key = [](TuningRule r) { return r.algorithm = -1, r; };
    const auto place = std::lower_bound(rules_.begin(), rules_.end(), key(rule));
    if (place != rules_.end() && key(*place) == key(rule)) return false;
    rules_.insert(place, rule);
    return true;
  }

  void forget(int ranks, int hosts, Collective collective) {
    std::erase_if(rules_, [&](const TuningRule& r) {
      return r.ranks == ranks && r.hosts == hosts && r.collective == collective;
    });
  }

  [[nodiscard]] const std::vector<TuningRule>& rules() const { return rules_; }

  [[nodiscard]] Tuning for_layout(int ranks, int hosts) const {
    const auto from = [&](int h) {
      return std::lower_bound(rules_.begin(), rules_.end(), TuningRule{ranks, h}) - rules_.begin();
    };
    return {rules_.data() + from(hosts), static_cast<int>(from(hosts + 1) - from(hosts))};
  }

  [[nodiscard]] KOHORT_SET_UP std::string to_string() const {
    std::string text = fmt::format("{} 1\n# ranks hosts collective from_bytes algorithm\n", version_field);
    for (const TuningRule& r : rules_)
      text += fmt::format("{} {} {} {} {}\n", r.ranks, r.hosts, name_of(r.collective), r.from_bytes,
                          name_of_choice(r.algorithm));
    return text + fmt::format("end {}\n", rules_.size());
  }

 private:
  using Words = std::vector<std::string_view>;

  KOHORT_SET_UP static TuningTable parse(std::string text) {
    std::replace(text.begin(), text.end(), '\t', ' ');
    if (text.find('\n') == std::string::npos) std::replace(text.begin(), text.end(), '\r', '\n');
    TuningTable table;
    bool begun = false;
    bool ended = false;
    int number = 0;
    for (const std::string_view line : split_text(text, '\n')) {
      ++number;
      Words words = split_text(line.substr(0, line.find('#')), ' ');
      std::erase(words, "");
      if (words.empty()) continue;
      try {
        if (ended) fail("there is more after the line \"end\"");
        if (!begun) check_version(words);
        else if ((ended = words[0] == "end")) table.check_count(words);
        else if (!table.add(rule_of(words))) fail("there is a rule for that size already");
        begun = true;
      } catch (const std::runtime_error& error) {
        fail(fmt::format("line {}: {}", number, error.what()));
      }
    }
    if (!ended) fail(begun ? "it is cut short: the line \"end\" is missing" : "it is empty");
    return table;
  }

  static void check_version(const Words& words) {
    if (words.size() != 2 || words[0] != version_field)
      fail(fmt::format("a table begins with \"{} 1\"", version_field));
    if (words[1] != "1") fail(fmt::format("it has version {:.20}, and this Kohort reads version 1", words[1]));
  }

  void check_count(const Words& words) const {
    if (words.size() != 2 || number_of<std::size_t>(words[1], "the count", 0) != rules_.size())
      fail(fmt::format("there are {0} rules, so it should be \"end {0}\"; some may be lost", rules_.size()));
  }

  static TuningRule rule_of(const Words& words) {
    if (words.size() != 5) fail("a rule is \"ranks hosts collective from_bytes algorithm\"");
    const AlgorithmParser<> names(nullptr);
    if (words[4] == "direct") fail("direct is a selector; name one_shot or two_shot");
    const std::int8_t algorithm = names.index_of(words[4], catalogue.size());
    const TuningRule rule{number_of(words[0], "ranks", 1), number_of(words[1], "hosts", 1),
                          static_cast<Collective>(names.collective_served_by(words[2], algorithm)),
                          number_of<std::size_t>(words[3], "from_bytes", 0), algorithm};
    if (algorithm == requested_mpi && !only_moves(rule.collective))
      fail("a table may name mpi only where data just moves");
    if (rule.hosts > rule.ranks) fail("there are more hosts than ranks");
    return rule;
  }

  template <class T>
  static T number_of(std::string_view word, const char* field, T least) {
    T value = 0;
    if (!read_number(word, value) || value < least)
      fail(fmt::format("{} is \"{:.40}\", and should be a whole number from {} up", field, word, least));
    return value;
  }

  [[noreturn]] static void fail(const std::string& problem) { throw std::runtime_error(problem); }

  std::vector<TuningRule> rules_;
};

}  // namespace kohort::detail
