#pragma once

// The private slots in which pieces wait for a relay. A channel's remote peers share them.

#include <kohort/engine/relay/queue.hpp>

namespace kohort::detail {

/// Slots in the order of their arrival. A relay carries a header from its envelope on, so the bytes before that, which
/// hold the flag in shared memory, link the slots. They form a circle, so that one pointer gives both ends.
class SlotList {
 public:
  [[nodiscard]] KOHORT_INLINE bool empty() const { return last_ == nullptr; }
  [[nodiscard]] KOHORT_INLINE Header& front() const { return *next(*last_); }

  KOHORT_INLINE void push_front(Header& slot) {
    link(slot, empty() ? &slot : &front());
    if (empty()) last_ = &slot;
    else link(*last_, &slot);
  }
  KOHORT_INLINE void push_back(Header& slot) {
    push_front(slot);
    last_ = &slot;
  }
  KOHORT_INLINE Header& pop_front() {
    Header& first = front();
    if (&first == last_) last_ = nullptr;
    else link(*last_, next(first));
    return first;
  }

  template <std::invocable<Header&> Visit>
  void for_each(const Visit& visit) const {
    for (Header* slot = last_; slot != nullptr; slot = next(*slot) != last_ ? next(*slot) : nullptr) visit(*slot);
  }

 private:
  static_assert(offsetof(Header, head) >= sizeof(std::uintptr_t));

  KOHORT_INLINE static Header* next(const Header& slot) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<Header*>(static_cast<std::uintptr_t>(std::uint64_t{slot.taken} << 32 | slot.sequence));
  }
  KOHORT_INLINE static void link(Header& slot, const Header* following) {
    const std::uint64_t address = reinterpret_cast<std::uintptr_t>(following);
    slot.sequence = static_cast<std::uint32_t>(address);
    slot.taken = static_cast<std::uint32_t>(address >> 32);
  }

  Header* last_ = nullptr;
};

/// What a relay's link keeps for one peer on one lane. All zeros is one that has not been used. The counts wrap.
struct RemoteConnection {
  SlotList out;  ///< Those of the pieces from `freed` to `sent`.
  SlotList in;   ///< Those from `received` to `requested`.
  std::uint32_t sent = 0;
  std::uint32_t freed = 0;
  std::uint32_t requested = 0;
  std::uint32_t received = 0;
};

/// The slot that was freed last is used first. When none is free the relay is asked for a batch, so a piece that is
/// needed now always gets a slot. Running ahead is allowed only while few are in use.
class RelaySlots {
 public:
  static constexpr std::uint32_t batch_slots = 64;

  /// How many slots may be in use, if one more is to be had.
  enum class Urgency : std::uint32_t {
    spare = batch_slots * 3 / 4,  ///< The connection has one already.
    soon = 4 * batch_slots,       ///< It is for the first piece from a peer whose turn has not come.
    now = ~0U,
  };

  KOHORT_INLINE static constexpr std::size_t pitch(std::size_t slot_bytes) { return sizeof(Header) + slot_bytes; }

  /// The slot that `take` will give. Null while there is none.
  [[nodiscard]] KOHORT_INLINE Header* peek(ProxyQueue& queue, std::size_t slot_bytes, Urgency urgency) {
    if (in_use_ >= static_cast<std::uint32_t>(urgency)) return nullptr;
    if (!free_.empty()) return &free_.front();
    if (untouched_count_ == 0) {
      untouched_ = queue.batch(batches_ + 1);
      if (untouched_ == nullptr) return nullptr;
      ++batches_;
      untouched_count_ = batch_slots;
    }
    free_.push_front(*reinterpret_cast<Header*>(untouched_ + --untouched_count_ * pitch(slot_bytes)));
    return &free_.front();
  }

  KOHORT_INLINE Header& take() {
    ++in_use_;
    return free_.pop_front();
  }

  KOHORT_INLINE void give_back(Header& slot) {
    --in_use_;
    free_.push_front(slot);
  }

  [[nodiscard]] const SlotList& free_slots() const { return free_; }

 private:
  SlotList free_;
  std::byte* untouched_ = nullptr;
  std::uint32_t untouched_count_ = 0;
  std::uint32_t batches_ = 0;
  std::uint32_t in_use_ = 0;
};

}  // namespace kohort::detail
