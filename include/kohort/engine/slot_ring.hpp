#pragma once

// The memory of one direction of a link: a count, and slots that each have a header and a buffer.

#include <cstddef>
#include <cstdint>
#include <kohort/core/signature.hpp>
#include <kohort/engine/packets.hpp>
#include <kohort/platform/simd.hpp>

namespace kohort::detail {

inline constexpr unsigned ring_depth = 8;

/// Where a piece of a message is.
enum class Carriage : std::uint8_t {
  staged,   ///< Beside the flag, or in the buffer that the header names.
  offered,  ///< The same, and the receiver may keep that buffer.
  apart,    ///< In a multicast slot or the spillway; the header holds the distance to it.
  lent,     ///< The whole message, in memory from `allocate`; the header holds a RegisteredRef.
};

/// What every piece of a call must carry.
struct CallId {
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
  KOHORT_INLINE void describe(const CallId& call_id, std::size_t length, Carriage carriage) {
    envelope = envelope_of(call_id.call, length, carriage);
    signature = call_id.signature;
  }
  [[nodiscard]] KOHORT_INLINE Carriage carriage() const {
    return static_cast<Carriage>((envelope & carriage_mask) >> call_bits);
  }
  [[nodiscard]] KOHORT_INLINE bool matches(const CallId& call_id, std::size_t length) const {
    return (envelope & ~carriage_mask) == envelope_of(call_id.call, length, Carriage::staged) &&
           signature == call_id.signature;
  }

  /// All but the flag and the count, which packets replace.
  KOHORT_INLINE std::byte* contents() { return reinterpret_cast<std::byte*>(&envelope); }

  /// A piece that is too long for the payload leaves room there for the number of its buffer.
  [[nodiscard]] KOHORT_INLINE unsigned buffer() const { return static_cast<unsigned>(payload[0]); }
  KOHORT_INLINE void set_buffer(unsigned number) { payload[0] = static_cast<std::byte>(number); }

  /// For a piece that lies apart, in the sender's window as this header does.
  KOHORT_INLINE void point_to(const std::byte* place) {
    const std::ptrdiff_t distance = place - payload;
    __builtin_memcpy(payload, &distance, sizeof distance);
  }
  [[nodiscard]] KOHORT_INLINE std::ptrdiff_t distance() const {
    std::ptrdiff_t result = 0;
    __builtin_memcpy(&result, payload, sizeof result);
    return result;
  }
};
static_assert(sizeof(Header) == cache_line);
static_assert(sizeof(Header) - offsetof(Header, envelope) == Packets::count * sizeof(std::uint32_t));

class SlotRing {
 public:
  SlotRing() = default;
  /// A relay keeps the count apart from the slots, which it never touches itself.
  KOHORT_INLINE SlotRing(std::byte* base, std::size_t slot_bytes, std::uint32_t* count = nullptr)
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
  /// The buffer that follows a slot's header.
  [[nodiscard]] KOHORT_INLINE std::byte* buffer(std::uint64_t sequence) const {
    return reinterpret_cast<std::byte*>(&slot(sequence) + 1);
  }

 private:
  // Two lines, because processors fetch them in pairs.
  static constexpr std::size_t control_bytes = 2 * cache_line;

  std::byte* base_ = nullptr;
  std::size_t pitch_ = 0;
  std::uint32_t* taken_ = nullptr;
};

}  // namespace kohort::detail
