#pragma once

#include <fmt/format.h>

#include <cstring>
#include <exception>
#include <functional>
#include <kohort/core/error.hpp>
#include <kohort/engine/endpoint.hpp>
#include <kohort/platform/platform.hpp>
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
struct ErrorText {
  char text[N] = {};

  void set(const char* message) {
    const std::string_view prefix = "kohort: ";
    if (std::string_view(message).starts_with(prefix)) message += prefix.size();
    std::strncpy(text, message, N - 1);
  }
  explicit operator bool() const { return text[0] != 0; }
};

/// Collective. If `action` throws on any rank, all throw.
template <std::invocable Action>
void attempt_together(const Exchange& exchange, int ranks, const char* subject, const Action& action,
                      ErrorCode code = ErrorCode::unavailable) {
  ErrorText<120> problem;
  try {
    action();
  } catch (const std::exception& error) {
    problem.set(error.what());
  }
  const auto problems = exchange_all(exchange, ranks, problem);
  for (int rank = 0; rank < ranks; ++rank)
    if (problems[rank]) throw Error(code, fmt::format("{}: on rank {}, {}", subject, rank, problems[rank].text));
}

/// A block of each local peer's, mapped here. All ranks have theirs, or all know the same `problem`.
struct Windows {
  std::vector<std::shared_ptr<Block>> of_local_peer;
  std::string problem;
  std::exception_ptr own_problem = nullptr;  ///< Set on the ranks that caused it.

  /// Unmaps all, and returns this rank's own if there was one.
  std::shared_ptr<Block> keep_own(int own) {
    const auto all = std::exchange(of_local_peer, {});
    return all.empty() ? nullptr : all[own];
  }

  /// Collective, in two exchanges. `make` returns this rank's segment.
  KOHORT_LAZY
  static Windows share(const Exchange& exchange, int ranks, std::span<const LocalPeer> local_peers, Platform& platform,
                       const std::function<std::shared_ptr<Block>()>& make) {
    Windows windows;
    std::shared_ptr<Block> own;
    ErrorText<120> problem;
    const auto attempt = [&](const auto& action) {
      try {
        if (!problem) action();
      } catch (const std::exception& error) {
        problem.set(error.what());
        windows.own_problem = std::current_exception();
      }
    };
    // Nothing may throw between the exchanges, while peers map this rank's block.
    std::vector<ErrorText<120>> problems(ranks);
    attempt([&] { own = make(); });
    const auto handles = exchange_all(exchange, ranks, own ? own->handle() : Block::Handle{});
    for (const LocalPeer& local_peer : local_peers)
      if (const Block::Handle& handle = handles[local_peer.rank]; handle.address != nullptr)
        attempt([&] {
          if (local_peers.size() == 1) return windows.of_local_peer.push_back(own);
          if (!platform.reaches(handle))
            throw std::runtime_error(fmt::format("its device cannot reach that of rank {}", local_peer.rank));
          windows.of_local_peer.push_back(platform.map(handle));
        });

    exchange(&problem, problems.data(), sizeof problem);
    if (own) own->seal();
    for (int rank = 0; rank < ranks; ++rank)
      if (problems[rank])
        return {{}, fmt::format("rank {} has no shared memory ({})", rank, problems[rank].text), windows.own_problem};
    return windows;
  }
};

}  // namespace kohort::detail
