#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "address_space.hpp"
#include "launch.hpp"

namespace kohort::emulator {

/// What the threads of one launch have in common.
struct Grid {
  const Launch* launch = nullptr;
  AddressSpace addresses;
  /// Something has happened that a waiting thread may be waiting for.
  bool progressed = false;
};

/// A block's shared memory. Its addresses are offsets from `base`.
struct SharedMemory {
  static constexpr std::size_t extent = dynamic_shared_offset + limits::opt_in_shared_bytes;

  bool holds(Address offset, std::size_t bytes) const {
    return offset + bytes <= (offset < dynamic_shared_offset ? static_bytes : dynamic_shared_offset + dynamic_bytes);
  }

  Address base = 0;
  std::size_t static_bytes = 0, dynamic_bytes = 0;
};

enum class State : std::uint8_t {
  running,
  preempted,  ///< It has used up its turn.
  waiting,    ///< It sleeps or polls, and needs no turn until something changes.
  at_barrier,
  at_warp_collective,
  ended
};

/// Tells a thread that spins from one that works, by the values that its volatile and atomic loads see.
class PollDetector {
 public:
  /// Returns whether the thread has seen nothing new for so long that it should give up its turn.
  bool is_spinning(Address address, Word value, Grid& grid) {
    Sample& sample = _samples[address * 0x9e3779b97f4a7c15 >> 60];
    if (sample.address == address && sample.value == value) return ++_repeats % patience == 0;
    if (sample.address == address) note_progress(grid);
    sample = {address, value};
    return false;
  }

  void note_progress(Grid& grid) {
    _repeats = 0;
    grid.progressed = true;
  }

 private:
  static constexpr unsigned patience = 8;
  struct Sample {
    Address address = 0;
    Word value = 0;
  };

  unsigned _repeats = 0;
  std::array<Sample, 16> _samples;
};

struct Thread {
  struct Frame {
    const Function* function;
    std::size_t first_register;
    const Instruction* call;  ///< In the caller.
  };

  Word* registers() { return register_stack.data() + frames.back().first_register; }
  /// The barrier or collective at which it stopped.
  const Instruction& stopped_at() const { return resume_at[-1]; }

  /// For a handler to return.
  const Instruction* suspend(State reason, const Instruction* next) {
    state = reason;
    resume_at = next;
    return nullptr;
  }

  /// Begins a call, whose local variables lie at `frame`.
  void enter(const Function& function, Address frame, const Instruction* from);

  State state = State::ended;
  bool carry = false;
  int fuel = 0;  ///< Backward branches left in this turn.
  const Instruction* resume_at = nullptr;
  Grid* grid = nullptr;
  Address stack = 0;
  std::size_t stack_bytes = 0;
  SharedMemory shared;
  std::vector<Frame> frames;
  std::vector<Word> register_stack;
  Shape index{}, block_index{};
  unsigned rank = 0;  ///< In its block.
  Tally tally;
  PollDetector polls;
};

/// Stops the process, saying which thread failed, at which instruction, and through which calls.
[[noreturn, gnu::cold]] void fault(const Thread& thread, const Instruction& instruction, std::string_view cause);

/// Where the bytes of an access are, after checking it.
struct Location {
  std::byte* bytes;
  Memory memory;

  bool is_global() const { return memory >= Memory::device; }
};

[[noreturn, gnu::cold]] void fault_at(const Thread& thread, const Instruction& instruction, Address address,
                                      std::size_t bytes);

[[gnu::always_inline]] inline Location locate(Thread& thread, const Instruction& instruction, Space space,
                                              Address address, std::size_t bytes) {
  if (space == Space::shared) address = thread.shared.base + static_cast<std::uint32_t>(address);
  auto* const direct = reinterpret_cast<std::byte*>(address);
  if ((address & (bytes - 1)) == 0) {
    if (space != Space::shared && address - thread.stack < thread.stack_bytes) return {direct, Memory::local};
    if (const Address offset = address - thread.shared.base; offset < SharedMemory::extent) {
      if (thread.shared.holds(offset, bytes)) return {direct, Memory::shared};
    } else if (space != Space::shared) {
      if (const Region* region = thread.grid->addresses.find(address, bytes)) {
        return {region->at(address), region->memory};
      }
    }
  }
  fault_at(thread, instruction, address, bytes);
}

}  // namespace kohort::emulator
