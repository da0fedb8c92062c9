#pragma once

// The protocol between two ranks. Each direction is a ring of slots in the sender's memory. The sender fills a
// slot and releases its sequence number; the receiver acquires that, reads the slot, and releases its count of
// slots taken, which the sender acquires before it fills that slot again. tests/model/ checks this.

#include <cstddef>
#include <cstdint>
#include <kohort/core/signature.hpp>
#include <kohort/engine/packets.hpp>
#include <kohort/engine/shared/slot_stores.hpp>
#include <kohort/platform/atomic.hpp>
#include <kohort/platform/simd.hpp>

namespace kohort::detail {

inline constexpr unsigned ring_depth = 8;

/// Where a piece of a message is.
enum class Carriage : std::uint8_t {
  staged,     ///< In its slot.
  multicast,  ///< In a slot that several peers read; the header holds the distance to it.
  lent,       ///< The whole message, in memory from `allocate`; the header holds a Loan.
};

/// What every piece of a call must carry.
struct Stamp {
  std::uint64_t call = 0;  ///< Counted from 1; 0 for point-to-point messages.
  Signature signature{};
};

/// The first line of a slot. A message of up to 32 bytes fits beside the flag, so it costs one line transfer.
struct alignas(cache_line) Header {
  static constexpr std::size_t inline_bytes = 32;
  static constexpr int call_bits = 20;
  static constexpr int length_shift = call_bits + 2;
  static constexpr std::uint64_t call_mask = (1ULL << call_bits) - 1;
  static constexpr std::uint64_t carriage_mask = 3ULL << call_bits;

  std::uint32_t sequence;
  std::uint32_t taken;     ///< The sender's count for the opposite ring, which saves reading that line.
  std::uint64_t envelope;  ///< The message's length, its carriage, and the low bits of the call's number.
  Signature signature;
  std::byte payload[inline_bytes];

  KOHORT_INLINE static std::uint64_t envelope_of(std::uint64_t call, std::size_t length, Carriage carriage) {
    return (length << length_shift) | (static_cast<std::uint64_t>(carriage) << call_bits) | (call & call_mask);
  }
  [[nodiscard]] KOHORT_INLINE Carriage carriage() const {
    return static_cast<Carriage>((envelope & carriage_mask) >> call_bits);
  }
  [[nodiscard]] KOHORT_INLINE bool matches(const Stamp& stamp, std::size_t length) const {
    return (envelope & ~carriage_mask) == envelope_of(stamp.call, length, Carriage::staged) &&
           signature == stamp.signature;
  }

  /// All but the flag and the count, which packets replace.
  KOHORT_INLINE std::byte* contents() { return reinterpret_cast<std::byte*>(&envelope); }

  /// A longer piece starts on the next line.
  KOHORT_INLINE std::byte* data(std::size_t bytes) {
    return bytes <= inline_bytes ? payload : reinterpret_cast<std::byte*>(this + 1);
  }
};
static_assert(sizeof(Header) == cache_line);
static_assert(sizeof(Header) - offsetof(Header, envelope) == Packets::count * sizeof(std::uint32_t));

class Ring {
 public:
  Ring() = default;
  /// A relay keeps the count apart from the slots, which it never touches itself.
  KOHORT_INLINE Ring(std::byte* base, std::size_t slot_bytes, std::uint32_t* count = nullptr)
      : base_(base),
        pitch_(sizeof(Header) + slot_bytes),
        taken_(count != nullptr ? count : reinterpret_cast<std::uint32_t*>(base)) {}

  static constexpr std::size_t footprint(std::size_t slot_bytes) {
    return control_bytes + ring_depth * (sizeof(Header) + slot_bytes);
  }

  [[nodiscard]] KOHORT_INLINE std::uint32_t& taken() const { return *taken_; }
  [[nodiscard]] KOHORT_INLINE Header& slot(std::uint64_t sequence) const {
    return *reinterpret_cast<Header*>(base_ + control_bytes + sequence % ring_depth * pitch_);
  }

 private:
  // Two lines, because processors fetch them in pairs.
  static constexpr std::size_t control_bytes = 2 * cache_line;

  std::byte* base_ = nullptr;
  std::size_t pitch_ = 0;
  std::uint32_t* taken_ = nullptr;
};

/// One rank's end of the two rings. Only 32 bits of each count are shared, and they may wrap.
struct Link {
  Ring out;
  Ring in;
  Header* outgoing = &out.slot(1);  ///< The slots that follow `sent` and `received`, worked out ahead of need.
  Header* incoming = &in.slot(1);
  std::uint64_t sent = 0;
  std::uint64_t acknowledged = 0;  ///< The last that we saw of the peer's count.
  std::uint64_t received = 0;
  std::uint64_t requested = 0;  ///< Pieces that the relay has been asked to receive.
  bool relayed = false;         ///< The rings are private, and a relay carries their slots.
  bool indirect = false;        ///< It is relayed or sends packets, so a header's own flag is not used.
  bool lending = false;         ///< The message in progress is lent.
  /// Orders the point-to-point messages that are in progress, for sends and for receives.
  std::uint32_t tickets_issued[2] = {};
  std::uint32_t tickets_served[2] = {};
  Packets* packets_out = nullptr;  ///< For each slot, in the receiver's memory.
  const Packets* packets_in = nullptr;
  Header* unpacked = nullptr;
  SlotStores stores{};

  KOHORT_INLINE void acknowledge(std::uint32_t taken) {
    const std::uint32_t outstanding = static_cast<std::uint32_t>(sent) - taken;
    if (outstanding < sent - acknowledged) acknowledged = sent - outstanding;
  }

  /// Whether the peer is done with the first `count` pieces.
  KOHORT_INLINE bool has_taken(std::uint64_t count) {
    if (acknowledged >= count) [[likely]]
      return true;
    acknowledge(load_acquire(out.taken()));
    return acknowledged >= count;
  }

  KOHORT_INLINE bool can_send() { return sent < ring_depth || has_taken(sent + 1 - ring_depth); }
  [[nodiscard]] KOHORT_INLINE Header& next_out() const { return *outgoing; }

  KOHORT_INLINE void publish(const Stamp& stamp, std::size_t length, Carriage carriage) {
    Header& header = next_out();
    header.taken = static_cast<std::uint32_t>(received);
    header.envelope = Header::envelope_of(stamp.call, length, carriage);
    header.signature = stamp.signature;
    store_release(header.sequence, static_cast<std::uint32_t>(++sent));
    outgoing = &out.slot(sent + 1);
  }

  /// The same on any link. `beside_flag`: the receiver needs nothing but the header.
  KOHORT_INLINE void announce(const Stamp& stamp, std::size_t length, Carriage carriage, bool beside_flag) {
    if (packets_out == nullptr) return publish(stamp, length, carriage);
    Header& header = next_out();
    header.envelope = Header::envelope_of(stamp.call, length, carriage);
    header.signature = stamp.signature;
    if (!beside_flag) store_fence();  // pairs with the one in Courier::peek
    ++sent;
    packets_out[sent % ring_depth].send(header.contents(), static_cast<std::uint32_t>(sent));
    outgoing = &out.slot(sent + 1);
  }

  [[nodiscard]] KOHORT_INLINE Header& next_in() const { return *incoming; }

  [[nodiscard]] KOHORT_INLINE bool has_arrived() const {
    const auto expected = static_cast<std::uint32_t>(received + 1);
    if (!indirect) [[likely]]
      return load_acquire(next_in().sequence) == expected;
    if (relayed) return load_acquire(in.taken()) != expected - 1;
    return packets_in[(received + 1) % ring_depth].receive(unpacked->contents(), expected);
  }

  /// The header of the piece that has arrived.
  [[nodiscard]] KOHORT_INLINE Header& arrived() const { return unpacked != nullptr ? *unpacked : next_in(); }

  /// Reads the peer's count from the piece that has arrived, whose line is here already.
  KOHORT_INLINE void take_credits() {
    if (sent - acknowledged >= ring_depth / 2 && !indirect) acknowledge(next_in().taken);
  }

  KOHORT_INLINE void release() {
    incoming = &in.slot(++received + 1);
    if (!relayed) store_release(in.taken(), static_cast<std::uint32_t>(received));
  }
};

}  // namespace kohort::detail
