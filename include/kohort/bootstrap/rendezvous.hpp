#pragma once

#include <fmt/format.h>

#include <kohort/bootstrap/windows.hpp>
#include <kohort/core/error.hpp>
#include <kohort/platform/clock.hpp>
#include <kohort/platform/socket.hpp>
#include <string>
#include <vector>

namespace kohort::detail {

/// An exchange among processes of one host that know only a name. Rank 0 is the hub.
KOHORT_LAZY
class Rendezvous {
 public:
  Rendezvous(const std::string& name, int rank, int size, Nanoseconds timeout)
      : rank_(rank), size_(size), timeout_(timeout), peers_(size) {
    try {
      if (size == 1) return;
      if (rank == 0) gather_guests(name);
      else join(name);
    } catch (const std::system_error& error) {
      if (error.code().value() == EADDRINUSE)
        throw Error(ErrorCode::invalid_argument, "connect: another process is already rank 0 of this job");
      throw Error(ErrorCode::unavailable, fmt::format("connect: {}", error.what()));
    }
  }

  void exchange(const void* mine, void* all, std::size_t bytes) {
    auto* blocks = static_cast<std::byte*>(all);
    std::memcpy(blocks + rank_ * bytes, mine, bytes);
    began_ = now();
    if (rank_ != 0) {
      offer(0, blocks + rank_ * bytes, bytes);
      hear_verdict();
      take(0, blocks, bytes * size_);
      return;
    }
    as_hub([&] {
      for (int peer = 1; peer < size_; ++peer) take(peer, blocks + peer * bytes, bytes);
    });
    for (int peer = 1; peer < size_; ++peer) offer(peer, blocks, bytes * size_);
  }

 private:
  struct Hello {
    int rank = 0;
    int size = 0;
    Nanoseconds deadline = 0;  ///< 0 for none.
  };
  struct Verdict {
    ErrorCode code = ErrorCode::none;
    ErrorText<240> problem;

    static Verdict of(const Error& error) {
      Verdict verdict{error.code(), {}};
      verdict.problem.set(error.what());
      return verdict;
    }
  };

  [[nodiscard]] Nanoseconds deadline() const { return timeout_ == 0 ? 0 : began_ + timeout_; }

  /// The hub gives up at the first deadline of any rank, so that it can say who is missing. Once a guest is lost, the
  /// others are told at once, but the hub stays for those yet to come, who would otherwise wait for it and blame it.
  KOHORT_SET_UP void gather_guests(const std::string& name) {
    const LocalSocket door = LocalSocket::listen_at(name);
    Nanoseconds until = deadline();
    as_hub([&] {
      int lost = 0;
      int nameless = 0;  // callers that went away before they said who they were
      for (int arrived = 1; arrived + nameless < size_;) {
        if (until != 0 && now() > until)
          throw lost != 0 ? went_away(lost) : Error(ErrorCode::timeout, "connect timed out; not arrived: " + missing());
        peers_[0] = door.readable(10) ? door.try_accept() : LocalSocket();
        if (!peers_[0]) {
          if (lost == 0) lost = dismiss_if_one_is_lost();
          continue;
        }
        Hello hello;
        if (!try_move(0, &hello, sizeof hello, false)) {
          ++nameless;
          continue;
        }
        if (hello.size != size_)
          throw Error(ErrorCode::mismatch, fmt::format("connect: rank 0 expects {} ranks, and rank {} expects {}",
                                                       size_, hello.rank, hello.size));
        if (hello.rank < 1 || hello.rank >= size_ || peers_[hello.rank])
          throw Error(ErrorCode::mismatch, fmt::format("connect: two processes claim to be rank {}", hello.rank));
        if (hello.deadline != 0) until = until == 0 ? hello.deadline : lesser(until, hello.deadline);
        peers_[hello.rank] = std::exchange(peers_[0], LocalSocket());
        if (lost != 0) tell(peers_[hello.rank], Verdict::of(went_away(lost)));
        ++arrived;
      }
      if (lost != 0) throw went_away(lost);
      if (nameless != 0) throw Error(ErrorCode::peer_lost, fmt::format("connect: {} went away", missing()));
    });
  }

  /// Returns the guest that is lost, or 0. Guests are silent until the first verdict, so only an end can be read.
  int dismiss_if_one_is_lost() {
    for (int rank = 1; rank < size_; ++rank) {
      if (!peers_[rank] || !peers_[rank].readable(0)) continue;
      for (const LocalSocket& peer : peers_) tell(peer, Verdict::of(went_away(rank)));
      return rank;
    }
    return 0;
  }

  void join(const std::string& name) {
    while (!(peers_[0] = LocalSocket::try_connect(name))) {
      if (deadline() != 0 && now() > deadline())
        throw Error(ErrorCode::timeout, "connect timed out; not arrived: rank 0");
      stand_aside(now() - began_);
    }
    Hello hello{rank_, size_, deadline()};
    offer(0, &hello, sizeof hello);
    hear_verdict();
  }

  /// Runs one of the hub's tasks, and tells everyone how it went.
  template <class Action>
  void as_hub(Action&& action) {
    Verdict verdict;
    try {
      action();
    } catch (const Error& error) {
      verdict = Verdict::of(error);
    }
    for (const LocalSocket& peer : peers_) tell(peer, verdict);
    if (verdict.problem) throw Error(verdict.code, verdict.problem.text);
  }

  static void tell(const LocalSocket& peer, const Verdict& verdict) {
    if (peer) static_cast<void>(peer.write_some(reinterpret_cast<const std::byte*>(&verdict), sizeof verdict, 100));
  }

  void hear_verdict() {
    Verdict verdict;
    take(0, &verdict, sizeof verdict);
    if (verdict.problem) throw Error(verdict.code, verdict.problem.text);
  }

  static Error went_away(int rank) { return {ErrorCode::peer_lost, fmt::format("connect: rank {} went away", rank)}; }

  void take(int peer, void* data, std::size_t bytes) {
    if (!try_move(peer, data, bytes, false)) throw went_away(peer);
  }

  /// A closed end shows at the next read. Until then the hub must serve the other guests, and a guest may have the
  /// hub's verdict waiting.
  void offer(int peer, void* data, std::size_t bytes) { static_cast<void>(try_move(peer, data, bytes, true)); }

  /// False if the other end has closed.
  [[nodiscard]] bool try_move(int peer, void* data, std::size_t bytes, bool writing) {
    const Nanoseconds grace = rank_ == 0 ? 0 : second;  // for the hub's verdict to come first
    for (auto* next = static_cast<std::byte*>(data); bytes > 0;) {
      const std::ptrdiff_t moved =
          writing ? peers_[peer].write_some(next, bytes, 10) : peers_[peer].read_some(next, bytes, 10);
      const auto who = [&] { return peer == rank_ ? std::string("a rank") : fmt::format("rank {}", peer); };
      if (moved < 0) return false;
      if (moved == 0 && deadline() != 0 && now() > deadline() + grace)
        throw Error(ErrorCode::timeout, fmt::format("connect timed out waiting for {}", who()));
      next += moved;
      bytes -= moved;
    }
    return true;
  }

  [[nodiscard]] std::string missing() const {
    std::string text;
    int count = 0;
    for (int rank = 1; rank < size_; ++rank)
      if (!peers_[rank] && ++count <= 12) text += fmt::format("{}rank {}", count > 1 ? ", " : "", rank);
    return count > 12 ? fmt::format("{} and {} more", text, count - 12) : text;
  }

  int rank_;
  int size_;
  Nanoseconds timeout_;
  Nanoseconds began_ = now();
  std::vector<LocalSocket> peers_;  ///< At the hub, entry 0 is the latest caller until it has said who it is.
};

}  // namespace kohort::detail
