#include <cstring>
#include <string>

#include "handlers.hpp"
#include "thread.hpp"

namespace kohort::emulator {
namespace {

std::string one_line(const Instruction& instruction) {
  std::string line;
  for (const char letter : std::string_view(instruction.text, std::strcspn(instruction.text, ";"))) {
    if (letter > ' ') line += letter;
    else if (!line.ends_with(' ')) line += ' ';
  }
  return line;
}

std::string why_illegal(const Thread& thread, Address address, std::size_t bytes) {
  if (address - thread.shared.base < SharedMemory::extent) return "outside the block's shared memory";
  const auto region = find_region(address);
  if (!region) return "in no memory that a device can reach";
  if (!region->holds(address, bytes)) return fmt::format("past the end of an allocation of {} bytes", region->size);
  return fmt::format("on device {}, to which device {} has no peer access", region->device,
                     thread.grid->launch->device);
}

}  // namespace

void fault(const Thread& thread, const Instruction& instruction, std::string_view cause) {
  std::string calls;
  for (auto frame = thread.frames.rbegin(); frame != thread.frames.rend(); ++frame) {
    calls += "\n  in " + demangled(frame->function->name);
  }
  const Shape &index = thread.index, &block = thread.block_index;
  stop("{}\n  at `{}`, thread ({},{},{}) of block ({},{},{}){}", cause, one_line(instruction), index[0], index[1],
       index[2], block[0], block[1], block[2], calls);
}

void fault_at(const Thread& thread, const Instruction& instruction, Address address, std::size_t bytes) {
  fault(thread, instruction,
        address % bytes != 0
            ? fmt::format("misaligned address {:#x} for {} bytes", address, bytes)
            : fmt::format("illegal address {:#x}: {} bytes {}", address, bytes, why_illegal(thread, address, bytes)));
}

const Instruction* unknown(const Instruction& instruction, Word*, Thread& thread) {
  fault(thread, instruction, "this instruction is not emulated");
}

}  // namespace kohort::emulator
