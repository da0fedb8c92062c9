#pragma once

// PTX is decoded once, into instructions that each name the function which executes them.

#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "type.hpp"

namespace kohort::emulator {

struct Thread;
struct Instruction;

/// Every call has these registers before its own.
enum FixedRegister : std::uint8_t {
  zero_register,
  frame_register,       ///< The address of the call's local variables and parameters.
  parameters_register,  ///< The address of the kernel's parameters.
  sink_register,        ///< Takes results that nobody wants.
  fixed_registers
};

/// A register plus a constant. That one form also covers constants, addresses and negated predicates.
struct Operand {
  std::uint32_t index = zero_register;
  Word constant = 0;
};

/// Returns the next instruction, or null if the thread has set its own state and must leave the dispatch loop.
using Handler = const Instruction*(const Instruction& instruction, Word* registers, Thread& thread);

enum class Rounding : std::uint8_t { nearest, zero, down, up };
enum class Space : std::uint8_t { generic, shared, parameter };

struct Instruction {
  /// Where `b` is kept when the destination is written `a|b`.
  static constexpr int second_result = 5;

  Word read(const Word* registers, int operand) const {
    return registers[operands[operand].index] + operands[operand].constant;
  }
  bool test(const Word* registers, int operand) const { return (read(registers, operand) & 1) != 0; }
  void write(Word* registers, int operand, Word value) const { registers[operands[operand].index] = value; }
  const Instruction* next() const { return this + 1; }
  /// Writes the first operand, and goes on.
  const Instruction* yield(Word* registers, Word value) const {
    write(registers, 0, value);
    return next();
  }

  Handler* handler = nullptr;
  std::array<Operand, 6> operands;  ///< As written, with vectors flattened.
  const char* text = nullptr;       ///< For messages.
  Type type, source_type;
  std::uint8_t mode = 0;     ///< The handler's choice among variants.
  std::uint8_t variant = 0;  ///< A second such choice.
  std::uint8_t length = 1;   ///< Of the vector operand.
  Rounding rounding = Rounding::nearest;
  Space space = Space::generic;
  bool saturate : 1 = false, flush : 1 = false, propagate_nan : 1 = false, acquire : 1 = false, release : 1 = false;
};

/// An instruction's name and modifiers, such as `ld` and `.global.u32`. Choosing a handler takes the modifiers that
/// it honours, and any that are left over make the instruction unknown.
struct Mnemonic {
  bool take(std::string_view modifier) { return std::erase(modifiers, modifier) != 0; }

  /// The position among `choices` of the one that is there.
  std::optional<std::uint8_t> take_one(std::initializer_list<std::string_view> choices) {
    for (const std::string_view& choice : choices) {
      if (take(choice)) return static_cast<std::uint8_t>(&choice - choices.begin());
    }
    return std::nullopt;
  }

  void ignore(std::initializer_list<std::string_view> hints) {
    for (const std::string_view hint : hints) take(hint);
  }

  /// The position of the name among `choices`.
  std::optional<std::uint8_t> name_among(std::initializer_list<std::string_view> choices) const {
    for (const std::string_view& choice : choices) {
      if (choice == name) return static_cast<std::uint8_t>(&choice - choices.begin());
    }
    return std::nullopt;
  }

  std::string_view name;
  std::vector<std::string_view> modifiers;  ///< Without the types.
  int operand_count = 0;
  int vector_position = -1;  ///< The first operand within braces.
  bool has_second_result = false;
  std::string_view special_register;  ///< Such as `%tid.x`, if one is read.
};

}  // namespace kohort::emulator
