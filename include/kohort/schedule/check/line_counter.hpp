#pragma once

#include <algorithm>
#include <kohort/platform/simd.hpp>
#include <kohort/schedule/check/report.hpp>

namespace kohort::detail {

/// Counts the cache lines of messages. Each receiver of a message counts, and an empty one has its flag's line.
class LineCounter {
 public:
  LineCounter(const DomainMap* domains, std::size_t unit_bytes) : domains_(domains), unit_bytes_(unit_bytes) {}

  void message(int from, int to, std::size_t length) {
    const std::size_t lines = std::max<std::size_t>(divide_up(length * unit_bytes_, cache_line), 1);
    counts_.between_ranks += lines;
    if (domains_ == nullptr) return;
    if (domains_->cache_of(from) != domains_->cache_of(to)) counts_.between_caches += lines;
    if (domains_->node_of(from) != domains_->node_of(to)) counts_.between_nodes += lines;
  }

  [[nodiscard]] const LineCounts& counts() const { return counts_; }

 private:
  const DomainMap* domains_;
  std::size_t unit_bytes_;
  LineCounts counts_;
};

}  // namespace kohort::detail
