#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "instruction.hpp"

namespace kohort::emulator {

/// PTX names a new register for every value, tens of thousands in a large kernel, and each thread needs a copy of
/// them. Most live only between two labels, and those share storage, which keeps a block's threads in the cache.
class RegisterAllocator {
 public:
  /// Returns the first of `count` new registers.
  std::uint32_t declare(std::size_t count) {
    _lives.resize(_lives.size() + count);
    return static_cast<std::uint32_t>(_lives.size() - count);
  }

  /// Control may arrive here from elsewhere.
  void note_label() { ++_stretch; }

  /// `overwrites` says that the instruction at `position` always writes the register.
  void note_use(std::uint32_t index, std::size_t position, bool overwrites) {
    Life& life = _lives[index];
    if (life.stretch == 0) life = {.stretch = _stretch, .first = position, .temporary = true};
    if (life.stretch != _stretch || (position == life.first && !overwrites)) life.temporary = false;
    life.last = position;
  }

  /// Renumbers the registers of `code`, and returns how many it then has.
  std::size_t assign(std::span<Instruction> code) {
    std::uint32_t count = fixed_registers;
    std::vector<std::uint32_t> spare, ending;
    for (std::size_t position = 0; position < code.size(); ++position) {
      for (Operand& operand : code[position].operands) {
        if (operand.index < fixed_registers) continue;
        Life& life = _lives[operand.index];
        if (life.assigned == 0 && life.temporary && !spare.empty()) {
          life.assigned = spare.back();
          spare.pop_back();
        }
        if (life.assigned == 0) life.assigned = count++;
        operand.index = life.assigned;
        if (life.temporary && life.last == position) {
          life.temporary = false;
          ending.push_back(life.assigned);
        }
      }
      // Only now, because a handler may write one operand before it reads another.
      spare.insert(spare.end(), ending.begin(), ending.end());
      ending.clear();
    }
    return count;
  }

 private:
  struct Life {
    std::size_t stretch = 0, first = 0, last = 0;
    bool temporary = false;
    std::uint32_t assigned = 0;
  };

  std::vector<Life> _lives = std::vector<Life>(fixed_registers);
  std::size_t _stretch = 1;
};

}  // namespace kohort::emulator
