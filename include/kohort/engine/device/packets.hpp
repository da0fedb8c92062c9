#pragma once

// How short data travels between devices. A packet is 8 bytes that are stored at once: four of data, and a flag. The
// receiver polls the data itself, so neither side needs a fence.

#include <cstddef>
#include <cstdint>
#include <kohort/platform/atomic.hpp>
#include <kohort/platform/wide_copy.hpp>

namespace kohort::detail {

/// Two packets, which one instruction moves. Each may arrive without the other.
struct alignas(16) PacketPair {
  std::uint64_t packets[2];

  KOHORT_INLINE void send(std::uint32_t low, std::uint32_t high, std::uint32_t flag) {
    Here::store_relaxed_pair(packets, joined(low, flag), joined(high, flag));
  }
  KOHORT_INLINE void send(std::uint64_t data, std::uint32_t flag) { send(low_half(data), high_half(data), flag); }

  /// 0 if both have arrived. If not, the data is undefined.
  [[nodiscard]] KOHORT_INLINE std::uint32_t missing(std::uint32_t& low, std::uint32_t& high, std::uint32_t flag) const {
    std::uint64_t first = 0;
    std::uint64_t last = 0;
    Here::load_relaxed_pair(packets, first, last);
    low = low_half(first);
    high = low_half(last);
    return (high_half(first) ^ flag) | (high_half(last) ^ flag);
  }
  [[nodiscard]] KOHORT_INLINE std::uint32_t missing(std::uint64_t& data, std::uint32_t flag) const {
    std::uint32_t low = 0;
    std::uint32_t high = 0;
    const std::uint32_t result = missing(low, high, flag);
    data = joined(low, high);
    return result;
  }

  KOHORT_INLINE static std::uint64_t joined(std::uint32_t low, std::uint32_t high) {
    return std::uint64_t{high} << 32 | low;
  }
  KOHORT_INLINE static std::uint32_t low_half(std::uint64_t word) { return static_cast<std::uint32_t>(word); }
  KOHORT_INLINE static std::uint32_t high_half(std::uint64_t word) { return static_cast<std::uint32_t>(word >> 32); }
};

/// The data of a piece, as packets. It moves 16 bytes at a time, so the end of a piece is padded to that.
struct PacketData {
  PacketPair* pairs;
  std::uint32_t flag;

  KOHORT_INLINE PacketData(std::byte* data, std::uint32_t packet_flag)
      : pairs(reinterpret_cast<PacketPair*>(data)), flag(packet_flag) {}

  KOHORT_INLINE void store(std::uint32_t index, const Quad& quad) const {
    pairs[2 * index].send(quad.words[0], quad.words[1], flag);
    pairs[2 * index + 1].send(quad.words[2], quad.words[3], flag);
  }

  [[nodiscard]] KOHORT_INLINE Quad load(std::uint32_t index) const {
    Quad quad;
    poll([&] {
      const std::uint32_t first = pairs[2 * index].missing(quad.words[0], quad.words[1], flag);
      return (first | pairs[2 * index + 1].missing(quad.words[2], quad.words[3], flag)) == 0;
    });
    return quad;
  }

  [[nodiscard]] KOHORT_INLINE std::uint32_t load_word(std::uint32_t index) const {
    std::uint64_t packet = 0;
    poll([&] { return PacketPair::high_half(packet = load_relaxed(pairs[index / 2].packets[index % 2])) == flag; });
    return PacketPair::low_half(packet);
  }

 private:
  /// Data is read only once its envelope has arrived, and was stored before that. So it can be late only by the time
  /// that a store takes, and a device that loses one has failed.
  template <std::predicate HasArrived>
  KOHORT_INLINE static void poll(const HasArrived& has_arrived) {
    KOHORT_ROLLED_ON_DEVICE
    for (std::uint32_t polls = 1U << 26; !has_arrived();)
      if (--polls == 0) Here::trap();
  }
};

}  // namespace kohort::detail
