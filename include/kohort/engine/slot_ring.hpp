#pragma once

// The memory of one direction of a link: a count, and slots that each have a header and a buffer.

#include <cstddef>
#include <cstdint>
#include <kohort/engine/link.hpp>
#include <kohort/engine/shared/registered_buffers.hpp>
#include <kohort/platform/simd.hpp>

namespace kohort::detail {

inline constexpr unsigned ring_depth = 8;

/// Where a piece of a message is.
enum class Carriage : std::uint8_t {
  staged,   ///< Beside the flag, after the header, or in the buffer that the header names.
  offered,  ///< The same, and the receiver may keep that buffer.
  apart,    ///< In a multicast slot, the spillway or a pool; the header holds the distance to it.
  lent,     ///< The whole message, in the sender's own memory. In shared memory, the header holds a RegisteredRef.
};

/// The first line of a slot. A message of up to 32 bytes fits beside the flag, so it costs one line transfer.
struct alignas(cache_line) Header {
  static constexpr std::size_t inline_bytes = 32;
  static constexpr std::uint64_t carriage_mask = 3ULL << Envelope::call_bits;

  std::uint32_t sequence;
  std::uint32_t taken;  ///< The sender's count for the opposite ring, which saves reading that line.
  std::uint64_t head;   ///< The envelope's, with the carriage.
  Signature signature;
  std::byte payload[inline_bytes];

  [[nodiscard]] KOHORT_INLINE std::byte* adjacent() { return reinterpret_cast<std::byte*>(this + 1); }

  KOHORT_INLINE void describe(const Envelope& envelope, Carriage carriage) {
    head = envelope.head | static_cast<std::uint64_t>(carriage) << Envelope::call_bits;
    signature = envelope.signature;
  }
  [[nodiscard]] KOHORT_INLINE Envelope envelope() const { return {head & ~carriage_mask, signature}; }
  [[nodiscard]] KOHORT_INLINE Carriage carriage() const {
    return static_cast<Carriage>((head & carriage_mask) >> Envelope::call_bits);
  }

  void set_loan(const RegisteredRef& loan) { __builtin_memcpy(payload, &loan, sizeof loan); }
  [[nodiscard]] RegisteredRef loan() const {
    RegisteredRef result;
    __builtin_memcpy(static_cast<void*>(&result), payload, sizeof result);
    return result;
  }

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

class SlotRing {
 public:
  /// A piece of up to this many bytes lies right after its header.
  static constexpr std::size_t adjacent_bytes = 256;

  SlotRing() = default;
  /// Headers and buffers alternate. Between GPUs, the count lies apart from the slots.
  KOHORT_INLINE SlotRing(std::byte* base, std::size_t slot_bytes, std::uint32_t* count = nullptr)
      : base_(base),
        buffers_(base + control_bytes + sizeof(Header)),
        taken_(count != nullptr ? count : reinterpret_cast<std::uint32_t*>(base)),
        pitch_(static_cast<std::uint32_t>(sizeof(Header) + slot_bytes)),
        buffer_pitch_(pitch_) {}

  static constexpr std::size_t footprint(std::size_t slot_bytes) {
    return control_bytes + ring_depth * (sizeof(Header) + slot_bytes);
  }

  // In the host's shared memory a ring has two parts. Its headers, with room for short pieces, share pages with those
  // of other rings. Its buffers lie apart, and cost nothing until a longer piece touches them.

  static SlotRing split(std::byte* headers, std::byte* buffers, std::size_t slot_bytes) {
    SlotRing ring(headers, lesser(slot_bytes, +adjacent_bytes));
    if (slot_bytes <= adjacent_bytes) return ring;
    ring.buffers_ = buffers;
    ring.buffer_pitch_ = static_cast<std::uint32_t>(buffer_pitch(slot_bytes));
    return ring;
  }
  static constexpr std::size_t headers_footprint(std::size_t slot_bytes) {
    return footprint(lesser(slot_bytes, +adjacent_bytes));
  }
  /// A line between buffers keeps them out of each other's cache sets.
  static constexpr std::size_t buffer_pitch(std::size_t slot_bytes) { return slot_bytes + cache_line; }
  static constexpr std::size_t buffers_footprint(std::size_t slot_bytes) {
    return slot_bytes <= adjacent_bytes ? 0 : ring_depth * buffer_pitch(slot_bytes);
  }

  // A ring whose buffers come from a pool is bare headers, and rooms that short pieces take in turn. Ranks that keep
  // pace with each other need no more than two.

  static constexpr unsigned short_rooms = 2;

  static SlotRing pooled(std::byte* base) {
    SlotRing ring(base, 0);
    ring.buffers_ = base + footprint(0);
    ring.buffer_pitch_ = adjacent_bytes;
    return ring;
  }
  static constexpr std::size_t pooled_footprint() { return footprint(0) + short_rooms * adjacent_bytes; }

  [[nodiscard]] KOHORT_INLINE std::uint32_t& taken() const { return *taken_; }

  /// In the host's shared memory, a reader's prefetcher would run on into the next slot, and take lines that the writer
  /// has claimed. So slots that follow each other lie apart.
  [[nodiscard]] KOHORT_INLINE Header& slot(std::uint64_t sequence) const {
    return *reinterpret_cast<Header*>(base_ + control_bytes + sequence * 5 % ring_depth * pitch_);
  }

  [[nodiscard]] KOHORT_INLINE std::byte* buffer(std::uint64_t sequence) const {
    return buffers_ + sequence % ring_depth * buffer_pitch_;
  }

 private:
  // Two lines, because processors fetch them in pairs.
  static constexpr std::size_t control_bytes = 2 * cache_line;

  std::byte* base_ = nullptr;
  std::byte* buffers_ = nullptr;
  std::uint32_t* taken_ = nullptr;
  std::uint32_t pitch_ = 0;
  std::uint32_t buffer_pitch_ = 0;
};

}  // namespace kohort::detail
