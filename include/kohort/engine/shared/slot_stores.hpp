#pragma once

#include <cstddef>
#include <cstdint>
#include <kohort/platform/clock.hpp>
#include <kohort/platform/simd.hpp>

namespace kohort::detail {

/// Decides how a sender fills one peer's slots. Where the two share a cache, ordinary stores are quickest. Where they
/// do not, taking each line back from the reader costs more than sending it through memory with non-temporal stores.
/// Ranks move, under a hypervisor unseen, so now and then one piece of each kind is timed. The reader need not know.
class SlotStores {
 public:
  /// Non-temporal stores take too long to drain for a smaller piece to gain by them.
  static constexpr std::size_t least_timed = 2048;

  /// `fill(streaming)` stores `bytes` into a slot.
  template <class Fill, class Clock = Nanoseconds (*)()>
  void operator()(std::size_t bytes, const Fill& fill, Clock clock = now) {
    if (rest_ > 0) {
      --rest_;
      return fill(streams());
    }
    const bool second_of_pair = ordinary_ >= 0;
    drain_stores();
    const Nanoseconds began = clock();
    fill(second_of_pair);
    drain_stores();
    const float per_line = static_cast<float>((clock() - began) * cache_line) / static_cast<float>(bytes);
    if (second_of_pair) vote(ordinary_ - per_line > margin);
    ordinary_ = second_of_pair ? -1 : per_line;
  }

  /// Whether the peer should read a cached message in place. For a distant one that costs as ordinary stores do, and
  /// now and then a message must use the slots for the timing to go on.
  [[nodiscard]] bool allows_loan(std::size_t bytes) {
    if (streams() || credit_ == 0) return false;
    credit_ -= lesser<std::size_t>(credit_, bytes);
    if (credit_ == 0) rest_ = 16;  // slots that have lain idle are slow whoever reads them
    return true;
  }

 private:
  [[nodiscard]] bool streams() const { return votes_ > unanimous / 2; }

  /// Nanoseconds a line that the sender must save, since the reader then fetches from memory.
  static constexpr float margin = 4.5F;
  static constexpr std::uint8_t unanimous = 5;

  void vote(bool for_streaming) {
    if (for_streaming ? votes_ < unanimous : votes_ > 0) votes_ += for_streaming ? 1 : -1;
    rest_ = votes_ == 0 || votes_ == unanimous ? 61 : 0;
    if (votes_ == 0) credit_ = 32 << 20;
  }

  float ordinary_ = -1;             ///< Negative unless a pair is half timed.
  std::uint32_t credit_ = 1 << 20;  ///< Bytes to lend until the slots get a turn.
  std::uint8_t votes_ = 0;
  std::uint8_t rest_ = 16;  ///< Pieces until the next pair.
};

}  // namespace kohort::detail
