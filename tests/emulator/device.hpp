#pragma once

// The emulated GPU has the limits of an H100.

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "settings.hpp"
#include "stop.hpp"

namespace kohort::emulator {

inline constexpr int warp_size = 32;

namespace limits {
inline constexpr int architecture = 90;
inline constexpr int block_threads = 1024;
inline constexpr std::array<unsigned, 3> block_shape{1024, 1024, 64};
inline constexpr std::array<unsigned, 3> grid_shape{0x7fffffff, 65535, 65535};
inline constexpr int default_shared_bytes = 48 << 10;
inline constexpr int opt_in_shared_bytes = 227 << 10;
inline constexpr int reserved_shared_bytes = 1 << 10;
inline constexpr std::size_t memory_bytes = std::size_t{8} << 30;
// For each multiprocessor:
inline constexpr int registers = 64 << 10;
inline constexpr int threads = 2048;
inline constexpr int blocks = 32;
inline constexpr int shared_bytes = 228 << 10;
}  // namespace limits

constexpr std::size_t round_up(std::size_t value, std::size_t unit) { return (value + unit - 1) / unit * unit; }

/// Each quarter of a multiprocessor has its own registers, and gives them to warps in units of 256.
constexpr int warps_that_fit(int registers_per_thread) {
  return 4 * static_cast<int>(limits::registers / 4 / round_up(registers_per_thread * warp_size, 256));
}

constexpr int blocks_per_multiprocessor(int threads, int registers_per_thread, std::size_t shared_bytes) {
  const int warps = (threads + warp_size - 1) / warp_size;
  const std::size_t shared_taken = round_up(shared_bytes + limits::reserved_shared_bytes, 128);
  return std::min({limits::blocks, limits::threads / warp_size / warps, warps_that_fit(registers_per_thread) / warps,
                   static_cast<int>(limits::shared_bytes / shared_taken)});
}

class Device {
 public:
  /// Makes room for up to `wanted` blocks, of which `density` fill a multiprocessor. Returns for how many.
  std::uint64_t reserve(std::uint64_t wanted, int density) {
    std::uint64_t room = _room, granted = 0;
    do {
      granted = std::min(wanted, room / (multiprocessor / density));
    } while (!_room.compare_exchange_weak(room, room - granted * (multiprocessor / density)));
    return granted;
  }
  void release(std::uint64_t blocks, int density) { _room += blocks * (multiprocessor / density); }

  std::array<std::atomic<bool>, max_devices> peer_enabled{};

 private:
  /// The least number that every density divides.
  static constexpr std::uint64_t multiprocessor = 144'403'552'893'600;
  std::atomic<std::uint64_t> _room = multiprocessor * settings().multiprocessors;
};

inline Device& device_at(int ordinal) { return immortal<std::array<Device, max_devices>>()[ordinal]; }

}  // namespace kohort::emulator
