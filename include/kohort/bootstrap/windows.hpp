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

/// Collective, inside a `Setup`. If `action` throws on any rank, all throw, with its words.
template <std::invocable Action>
void attempt_together(const Exchange& exchange, int ranks, const char* subject, const Action& action,
                      ErrorCode code = ErrorCode::unavailable) {
  ErrorText<120> problem;
  try {
    action();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    problem.set(error.what());
  }
  const auto problems = exchange_all(exchange, ranks, problem);
  for (int rank = 0; rank < ranks; ++rank)
    if (problems[rank]) throw Error(code, fmt::format("{}: on rank {}, {}", subject, rank, problems[rank].text));
}

/// Why ranks could not share memory. All know the same `text`.
struct SharingProblem {
  std::string text;
  std::exception_ptr own = nullptr;  ///< Set on the ranks that caused it.

  explicit operator bool() const { return !text.empty(); }
};

/// Collective, in two exchanges. `make` returns the block that this rank offers, or null, and `map` gets each rank's
/// handle and that block. The handle of a rank that offers none has no address.
KOHORT_LAZY
SharingProblem share_blocks(const Exchange& exchange, int ranks, const std::function<std::shared_ptr<Block>()>& make,
                            const std::function<void(std::span<const Block::Handle>, std::shared_ptr<Block>)>& map) {
  std::exception_ptr own_problem;
  ErrorText<120> problem;
  const auto attempt = [&](const auto& action) {
    try {
      if (!problem) action();
    } catch (const std::exception& error) {
      problem.set(error.what());
      own_problem = std::current_exception();
    }
  };
  // Nothing may throw between the exchanges, while peers map this rank's block.
  std::vector<ErrorText<120>> problems(ranks);
  std::shared_ptr<Block> own;
  attempt([&] { own = make(); });
  const auto handles = exchange_all(exchange, ranks, own ? own->handle() : Block::Handle{});
  attempt([&] { map(handles, own); });
  exchange(&problem, problems.data(), sizeof problem);
  if (own) own->seal();
  for (int rank = 0; rank < ranks; ++rank)
    if (problems[rank])
      return {fmt::format("rank {} has no shared memory ({})", rank, problems[rank].text), own_problem};
  return {};
}

/// One segment that all of a host's ranks have mapped, unless there is a problem.
struct HostWindow {
  std::shared_ptr<Block> block;
  SharingProblem problem;

  /// Collective. The host's first rank makes it, unless all of them have the same `spare` one.
  KOHORT_LAZY
  static HostWindow share(const Exchange& exchange, int rank, int ranks, std::span<const LocalPeer> local_peers,
                          std::size_t bytes, const std::shared_ptr<Block>& spare = nullptr) {
    const int maker = local_peers.front().rank;
    HostWindow window;
    window.problem = share_blocks(
        exchange, ranks,
        [&]() -> std::shared_ptr<Block> {
          if (rank != maker || spare) return nullptr;
          return local_peers.size() > 1 ? Segment::make_shared(bytes) : Segment::make_private(bytes);
        },
        [&](std::span<const Block::Handle> handles, std::shared_ptr<Block> own) {
          if (own) window.block = std::move(own);
          else if (spare) window.block = spare;
          else if (handles[maker].address != nullptr) window.block = Segment::map(handles[maker]);
        });
    if (window.problem) window.block = nullptr;
    return window;
  }
};

/// A block of each local peer's, mapped here, unless there is a problem.
struct Windows {
  std::vector<std::shared_ptr<Block>> of_local_peer;
  SharingProblem problem;

  /// Unmaps all, and returns this rank's own if there was one.
  std::shared_ptr<Block> keep_own(int own) {
    const auto all = std::exchange(of_local_peer, {});
    return all.empty() ? nullptr : all[own];
  }

  /// Collective. `make` returns this rank's block.
  KOHORT_LAZY
  static Windows share(const Exchange& exchange, int ranks, std::span<const LocalPeer> local_peers, Platform& platform,
                       const std::function<std::shared_ptr<Block>()>& make) {
    Windows windows;
    windows.problem =
        share_blocks(exchange, ranks, make, [&](std::span<const Block::Handle> handles, std::shared_ptr<Block> own) {
          if (local_peers.size() == 1) return windows.of_local_peer.push_back(std::move(own));
          for (const LocalPeer& local_peer : local_peers) {
            const Block::Handle& handle = handles[local_peer.rank];
            if (handle.address == nullptr) continue;
            if (!platform.reaches(handle))
              throw std::runtime_error(fmt::format("its device cannot reach that of rank {}", local_peer.rank));
            windows.of_local_peer.push_back(platform.map(handle));
          }
        });
    if (windows.problem) windows.of_local_peer.clear();
    return windows;
  }
};

}  // namespace kohort::detail
