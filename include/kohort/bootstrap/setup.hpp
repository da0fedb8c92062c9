#pragma once

// Makes a call that sets something up fail on all its ranks, wherever in it one of them throws.

#include <kohort/bootstrap/windows.hpp>
#include <new>
#include <system_error>

namespace kohort::detail {

/// How a rank has fared since the last exchange.
struct Vote {
  ErrorCode code = ErrorCode::none;
  std::uint8_t system_error = 0;  ///< An errno, if that is the cause.
};

/// Made while there is memory, for when there is none to make an error with. A copy shares its text.
KOHORT_LAZY
const Error& spare_error() {
  static const auto* error = new Error(ErrorCode::unavailable, "a rank has run out of memory");
  return *error;
}

/// Ranks vote before each exchange, and at the end. All votes look alike and need no new memory, so a rank that has
/// thrown can meet the others at their next one, wherever that is.
KOHORT_LAZY
class Setup {
 public:
  /// `votes` has room for one from each rank. `exchange` must not allocate.
  Setup(const char* subject, int rank, std::span<Vote> votes, const Exchange& exchange)
      : subject_(subject), rank_(rank), votes_(votes), exchange_(exchange) {
    static_cast<void>(spare_error());
  }

  /// `body` gets the exchange to use, in which no bytes means a vote alone. Whatever it throws becomes an `Error`.
  template <std::invocable<const Exchange&> Body>
  void run(const Body& body) try {
    const Exchange exchange = [this](const void* mine, void* all, std::size_t bytes) {
      vote();
      if (bytes != 0) meet(mine, all, bytes);
    };
    try {
      body(exchange);
    } catch (const std::exception&) {
      if (over_) throw;
      give_up();
    }
    vote();
  } catch (const std::bad_alloc&) {
    throw Error(spare_error());
  }

 private:
  void meet(const void* mine, void* all, std::size_t bytes) {
    over_ = true;
    exchange_(mine, all, bytes);
    over_ = false;
  }

  void vote() {
    const Vote content;
    meet(&content, votes_.data(), sizeof(Vote));
    for (std::size_t rank = 0; rank < votes_.size(); ++rank) {
      const auto [code, number] = votes_[rank];
      if (code == ErrorCode::none) continue;
      over_ = true;
      throw Error(code, fmt::format("{}: on rank {}, {}", subject_, rank,
                                    number != 0 ? std::generic_category().message(number) : "it failed"));
    }
  }

  /// If a rank has died, which is one way to make others throw, the vote reports that instead.
  [[noreturn]] void give_up() {
    const auto vote_against = [&](ErrorCode code, int number) {
      const Vote against{code, static_cast<std::uint8_t>(number)};
      meet(&against, votes_.data(), sizeof(Vote));
    };
    const auto shortage = [&](int number, const char* what) {
      vote_against(ErrorCode::unavailable, number);
      return Error(ErrorCode::unavailable, fmt::format("{}: on rank {}, {}", subject_, rank_, what));
    };
    try {
      throw;
    } catch (const Error& error) {
      vote_against(error.code(), 0);
      throw;
    } catch (const std::bad_alloc&) {
      throw shortage(ENOMEM, "there is no memory left");
    } catch (const std::system_error& error) {
      throw shortage(error.code().value(), error.what());
    } catch (const std::exception& error) {
      throw shortage(0, error.what());
    }
  }

  const char* subject_;
  int rank_;
  std::span<Vote> votes_;
  const Exchange& exchange_;
  bool over_ = false;  ///< The exchange is broken or a vote was lost, so nobody will come to another.
};

}  // namespace kohort::detail
