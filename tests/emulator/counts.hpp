#pragma once

// What a program may ask of the emulator. It finds it at run time, so the same binary also runs on a real GPU.

#include <dlfcn.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <stdexcept>

namespace kohort::emulator {

/// `peer` is another device's memory, and `constant` includes a kernel's parameters when read through a pointer.
enum class Memory : std::uint8_t { local, shared, constant, device, peer, managed, pinned };
inline constexpr std::array memory_names{"local", "shared", "constant", "device", "peer", "managed", "pinned"};

/// A vector access counts once.
struct Accesses {
  std::array<std::uint64_t, memory_names.size()> by_memory{};

  std::uint64_t& operator[](Memory memory) { return by_memory[static_cast<std::size_t>(memory)]; }
  std::uint64_t operator[](Memory memory) const { return by_memory[static_cast<std::size_t>(memory)]; }
};

/// What one thread did, or the sum over several.
struct Tally {
  std::uint64_t instructions = 0;   ///< Of PTX, including those that a predicate turned off.
  std::uint64_t calls = 0;          ///< Of functions that were not inlined.
  std::uint64_t barriers = 0;       ///< Over the block.
  std::uint64_t fences = 0;         ///< Of any scope.
  std::uint64_t system_fences = 0;  ///< Those among `fences` of system scope.
  std::uint64_t acquires = 0;       ///< Loads and atomics that acquire.
  std::uint64_t releases = 0;       ///< Stores and atomics that release.
  std::uint64_t waits = 0;          ///< Turns given up to sleep or poll. If there are any, counts depend on timing.
  Accesses loads, stores, atomics;
};

struct Counts {
  std::uint64_t launches = 0;
  Tally busiest;  ///< The one thread, of any launch, with the most instructions.
  Tally all;
  // These two belong to no stream, and are zero in a stream's counts.
  std::uint64_t legacy_stream_uses = 0;       ///< Work on the legacy stream, and waits for it.
  std::uint64_t device_synchronizations = 0;  ///< Explicit ones, and those of `cudaFree` and its like.
};

namespace detail {
using ReadCounts = void(Counts* counts, const void* const* stream);
using ResetCounts = void();

template <class Signature>
Signature* entry_point(const char* name) {
  void* const address = dlsym(RTLD_DEFAULT, name);
  if (address == nullptr) throw std::logic_error("only a run on the CUDA emulator has counts");
  return reinterpret_cast<Signature*>(address);
}
}  // namespace detail

inline bool emulated() { return dlsym(RTLD_DEFAULT, "kohort_emulator_read_counts") != nullptr; }

/// This process's counts since the last reset. A launch is added when it ends, so synchronise first.
inline Counts counts() {
  Counts result;
  detail::entry_point<detail::ReadCounts>("kohort_emulator_read_counts")(&result, nullptr);
  return result;
}

/// The same, for the launches on one `cudaStream_t`.
inline Counts counts(const void* stream) {
  Counts result;
  detail::entry_point<detail::ReadCounts>("kohort_emulator_read_counts")(&result, &stream);
  return result;
}

inline void reset_counts() { detail::entry_point<detail::ResetCounts>("kohort_emulator_reset_counts")(); }

}  // namespace kohort::emulator
