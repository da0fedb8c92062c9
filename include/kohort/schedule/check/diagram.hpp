#pragma once

// A schedule as text, with a column for each rank and a row for each step.

#include <kohort/schedule/check/matching.hpp>
#include <string>

namespace kohort::detail {

class Diagram {
 public:
  /// Steps that run together share a row. A schedule that cannot go on ends with the reason.
  Diagram(Scenario& scenario, const EmitFunction& emit) : rows_{{"step"}} {
    for (int rank = 0; rank < scenario.ranks(); ++rank) rows_[0].push_back(fmt::format("rank {}", rank));
    try {
      for (Matching matching(scenario, emit);;) {
        const std::vector<Position*>& round = matching.runnable();
        if (round.empty()) break;
        std::vector<std::string> row(rows_[0].size());
        row[0] = std::to_string(rows_.size());
        for (Position* p : round) {
          append(row[p->rank + 1], " & ", describe(*p));
          matching.complete(*p);
        }
        rows_.push_back(std::move(row));
      }
    } catch (Finding& finding) {
      ending_ = CheckReport{.finding = std::move(finding)}.to_string() + "\n";
    }
  }

  [[nodiscard]] std::string to_string() const {
    std::vector<std::size_t> widths(rows_[0].size());
    for (const auto& row : rows_)
      for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
    std::string text;
    for (const auto& row : rows_) {
      for (std::size_t i = 0; i < row.size(); ++i)
        text += fmt::format("{}{:{}}", i > 0 ? " | " : "", row[i], widths[i]);
      text.erase(text.find_last_not_of(' ') + 1) += '\n';
    }
    return text + ending_;
  }

 private:
  static void append(std::string& text, const char* separator, const std::string& more) {
    if (!more.empty()) text += (text.empty() ? "" : separator) + more;
  }

  static std::string describe(const Position& p) {
    const Step& step = p.current().step;
    std::string text = p.to.empty() ? "" : name(step.send) + ">" + list(p.to);
    std::string operands = name(step.with);
    if (!p.from.empty()) append(operands, step.into.per_peer ? "," : "+", "<" + list(p.from));
    if (!operands.empty()) append(text, " ", step.into ? name(step.into) + "=" + operands : operands);
    return text;
  }

  static std::string list(const std::vector<Position::Peer>& peers) {
    std::string text;
    for (const Position::Peer& peer : peers) append(text, ",", std::to_string(peer.rank));
    return text;
  }

  static std::string name(const Chunks& chunks) {
    if (!chunks) return "";
    std::string store = chunks.store == Store::in ? "in" : chunks.store == Store::out ? "out" : "tmp";
    if (chunks.per_peer) return store + "[*]";
    if (chunks.count == chunks.parts && chunks.first == 0 && !chunks.backwards) return store;
    std::string indices;
    for (int i = 0; i < chunks.count; ++i) append(indices, ",", std::to_string(chunks.index(i)));
    return store + "[" + indices + "]";
  }

  std::vector<std::vector<std::string>> rows_;
  std::string ending_;
};

}  // namespace kohort::detail
