#pragma once

#include <fmt/core.h>

#include <cstring>
#include <functional>
#include <kohort/engine/channel.hpp>
#include <kohort/platform/segment.hpp>
#include <span>
#include <string>
#include <vector>

namespace kohort::detail {

/// An all-gather of a few bytes, by whatever means the ranks have: `(mine, everyone's, bytes each)`.
using Exchange = std::function<void(const void*, void*, std::size_t)>;

template <class T>
std::vector<T> exchange_all(const Exchange& exchange, int ranks, const T& mine) {
  std::vector<T> all(ranks);
  exchange(&mine, all.data(), sizeof(T));
  return all;
}

/// A message short enough to exchange. Empty if there is no problem.
template <std::size_t N>
struct Complaint {
  char text[N] = {};

  void set(const char* message) {
    const std::string_view prefix = "kohort: ";
    if (std::string_view(message).starts_with(prefix)) message += prefix.size();
    std::strncpy(text, message, N - 1);
  }
  explicit operator bool() const { return text[0] != 0; }
};

/// A segment of each neighbour's, mapped here. All ranks have theirs, or all know the same `problem`.
struct Windows {
  std::vector<std::shared_ptr<Segment>> of_neighbour;
  std::string problem;

  /// Collective, in two exchanges. `make` returns this rank's segment.
  KOHORT_LAZY
  static Windows share(const Exchange& exchange, int ranks, std::span<const Neighbour> neighbours,
                       const std::function<std::shared_ptr<Segment>()>& make) {
    Windows windows;
    std::shared_ptr<Segment> own;
    Complaint<64> problem;
    const auto attempt = [&](const auto& action) {
      try {
        if (!problem) action();
      } catch (const std::exception& error) {
        problem.set(error.what());
      }
    };
    attempt([&] { own = make(); });
    const auto handles = exchange_all(exchange, ranks, own ? own->handle() : Segment::Handle{});
    for (const Neighbour& neighbour : neighbours)
      if (const Segment::Handle& handle = handles[neighbour.rank]; handle.address != nullptr)
        attempt([&] { windows.of_neighbour.push_back(Segment::map(handle)); });

    const auto problems = exchange_all(exchange, ranks, problem);
    if (own) own->seal();
    for (int rank = 0; rank < ranks; ++rank)
      if (problems[rank]) return {{}, fmt::format("rank {} has no shared memory ({})", rank, problems[rank].text)};
    return windows;
  }
};

}  // namespace kohort::detail
