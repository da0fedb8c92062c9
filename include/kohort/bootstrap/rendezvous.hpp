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
      move(0, blocks + rank_ * bytes, bytes, true);
      hear_verdict();
      move(0, blocks, bytes * size_, false);
      return;
    }
    as_hub([&] {
      for (int peer = 1; peer < size_; ++peer) move(peer, blocks + peer * bytes, bytes, false);
    });
    for (int peer = 1; peer < size_; ++peer) move(peer, blocks, bytes * size_, true);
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
  };

  [[nodiscard]] Nanoseconds deadline() const { return timeout_ == 0 ? 0 : began_ + timeout_; }

  /// The hub gives up at the first deadline of any rank, so that it can say who is missing.
  void gather_guests(const std::string& name) {
    const LocalSocket door = LocalSocket::listen_at(name);
    Nanoseconds until = deadline();
    as_hub([&] {
      for (int arrived = 1; arrived < size_;) {
        if (until != 0 && now() > until)
          throw Error(ErrorCode::timeout, "connect timed out; not arrived: " + missing());
        peers_[0] = door.readable(10) ? door.try_accept() : LocalSocket();
        if (!peers_[0]) continue;
        Hello hello;
        move(0, &hello, sizeof hello, false);
        if (hello.size != size_)
          throw Error(ErrorCode::mismatch, fmt::format("connect: rank 0 expects {} ranks, and rank {} expects {}",
                                                       size_, hello.rank, hello.size));
        if (hello.rank < 1 || hello.rank >= size_ || peers_[hello.rank])
          throw Error(ErrorCode::mismatch, fmt::format("connect: two processes claim to be rank {}", hello.rank));
        if (hello.deadline != 0) until = until == 0 ? hello.deadline : lesser(until, hello.deadline);
        peers_[hello.rank] = std::exchange(peers_[0], LocalSocket());
        ++arrived;
      }
    });
  }

  void join(const std::string& name) {
    while (!(peers_[0] = LocalSocket::try_connect(name))) {
      if (deadline() != 0 && now() > deadline())
        throw Error(ErrorCode::timeout, "connect timed out; not arrived: rank 0");
      stand_aside(now() - began_);
    }
    Hello hello{rank_, size_, deadline()};
    move(0, &hello, sizeof hello, true);
    hear_verdict();
  }

  /// Runs one of the hub's tasks, and tells everyone how it went.
  template <class Action>
  void as_hub(Action&& action) {
    Verdict verdict;
    try {
      action();
    } catch (const Error& error) {
      verdict.code = error.code();
      verdict.problem.set(error.what());
    }
    for (const LocalSocket& peer : peers_)
      if (peer) static_cast<void>(peer.write_some(reinterpret_cast<const std::byte*>(&verdict), sizeof verdict, 100));
    if (verdict.problem) throw Error(verdict.code, verdict.problem.text);
  }

  void hear_verdict() {
    Verdict verdict;
    move(0, &verdict, sizeof verdict, false);
    if (verdict.problem) throw Error(verdict.code, verdict.problem.text);
  }

  void move(int peer, void* data, std::size_t bytes, bool writing) {
    const Nanoseconds grace = rank_ == 0 ? 0 : second;  // for the hub's verdict to come first
    for (auto* next = static_cast<std::byte*>(data); bytes > 0;) {
      const std::ptrdiff_t moved =
          writing ? peers_[peer].write_some(next, bytes, 10) : peers_[peer].read_some(next, bytes, 10);
      const auto who = [&] { return peer == rank_ ? std::string("a rank") : fmt::format("rank {}", peer); };
      if (moved < 0) throw Error(ErrorCode::peer_lost, fmt::format("connect: {} went away", who()));
      if (moved == 0 && deadline() != 0 && now() > deadline() + grace)
        throw Error(ErrorCode::timeout, fmt::format("connect timed out waiting for {}", who()));
      next += moved;
      bytes -= moved;
    }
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
