// Arithmetic on integers, bits and predicates.

#include <algorithm>
#include <bit>
#include <concepts>
#include <functional>

#include "handlers.hpp"
#include "thread.hpp"

namespace kohort::emulator {
namespace {

__extension__ using Wide = __int128;
__extension__ using UnsignedWide = unsigned __int128;

/// The operands that an instruction reads. Those that an operation does not use cost nothing.
struct Sources {
  /// As they are, which suits operations whose low bits do not depend on the high ones.
  Word raw(int operand) const { return instruction.read(registers, operand); }
  Word extended(int operand) const { return extend(raw(operand), instruction.type); }
  Wide exact(int operand) const {
    return is_signed() ? Wide{static_cast<std::int64_t>(extended(operand))} : Wide{extended(operand)};
  }
  unsigned count(int operand) const { return static_cast<std::uint32_t>(raw(operand)); }
  bool is_signed() const { return instruction.type.is_signed(); }
  unsigned bits() const { return instruction.type.bits; }

  const Instruction& instruction;
  const Word* registers;
};

template <std::invocable<Sources> auto operation>
const Instruction* compute(const Instruction& instruction, Word* registers, Thread&) {
  return instruction.yield(registers, static_cast<Word>(operation(Sources{instruction, registers})));
}

Word high_product(Sources in) {
  return static_cast<Word>(static_cast<UnsignedWide>(in.exact(1)) * static_cast<UnsignedWide>(in.exact(2)) >>
                           in.bits());
}

/// PTX leaves the result of a division by zero open, and does not trap.
template <class Operation>
Word divide(Sources in) {
  const Word dividend = in.extended(1), divisor = in.extended(2);
  if (divisor == 0) return ~Word{0};
  return in.is_signed() ? static_cast<Word>(Operation{}(in.exact(1), in.exact(2))) : Operation{}(dividend, divisor);
}

Word shift_down(Sources in, unsigned distance) {
  if (in.is_signed()) return static_cast<std::int64_t>(in.extended(1)) >> std::min(distance, 63U);
  return distance > 63 ? 0 : in.extended(1) >> distance;
}

Word extract_field(Sources in) {
  const auto length = static_cast<std::uint8_t>(std::min(in.count(3) & 0xff, 64U));
  return length == 0 ? 0 : extend(shift_down(in, in.count(2) & 0xff), {in.instruction.type.family, length});
}

Word insert_field(Sources in) {
  const unsigned position = in.count(3) & 0xff;
  if (position > 63) return in.raw(2);
  const Word mask = low_bits(~Word{0}, in.count(4) & 0xff) << position;
  return (in.raw(2) & ~mask) | (in.raw(1) << position & mask);
}

Word reverse_bits(Sources in) {
  Word reversed = 0;
  for (unsigned bit = 0; bit < in.bits(); ++bit) reversed = reversed << 1 | (in.raw(1) >> bit & 1);
  return reversed;
}

/// The highest bit that is not a sign; `mode` asks for its distance from the top.
Word find_bit(Sources in) {
  const Word width = std::bit_width(in.exact(1) < 0 ? ~in.extended(1) : in.extended(1));
  return width != 0 && in.instruction.mode != 0 ? in.bits() - width : width - 1;
}

Word joined(Sources in) { return in.raw(2) << 32 | in.count(1); }

Word permute_bytes(Sources in) {
  Word result = 0;
  for (int place = 0; place < 4; ++place) {
    const Word selector = in.raw(3) >> 4 * place;
    Word byte = joined(in) >> 8 * (selector & 7) & 0xff;
    if ((selector & 8) != 0) byte = (byte >> 7) * 0xff;
    result |= byte << 8 * place;
  }
  return result;
}

/// `mode` shifts left, and `saturate` clamps the distance.
Word funnel_shift(Sources in) {
  const unsigned distance = in.instruction.saturate ? std::min(in.count(3), 32U) : in.count(3) % 32;
  return joined(in) >> (in.instruction.mode != 0 ? 32 - distance : distance);
}

Word look_up_logic(Sources in) {
  Word result = 0;
  for (unsigned row = 0; row < 8; ++row) {
    const auto term = [&](int operand, unsigned bit) { return (row & bit) != 0 ? in.raw(operand) : ~in.raw(operand); };
    if ((in.raw(4) >> row & 1) != 0) result |= term(1, 4) & term(2, 2) & term(3, 1);
  }
  return result;
}

Word dot_bytes(Sources in) {
  Word sum = in.raw(3);
  for (int shift = 0; shift < 32; shift += 8) {
    sum += extend(in.raw(1) >> shift, {in.instruction.type.family, 8}) *
           extend(in.raw(2) >> shift, {in.instruction.source_type.family, 8});
  }
  return sum;
}

enum class Chain : std::uint8_t { add, subtract, low_product, high_product };
constexpr std::uint8_t carry_in = 1, carry_out = 2;

/// One link of arithmetic on numbers wider than a register.
const Instruction* carry_chain(const Instruction& instruction, Word* registers, Thread& thread) {
  const Sources in{instruction, registers};
  const auto chain = static_cast<Chain>(instruction.mode);
  const bool product = chain >= Chain::low_product;
  const Word first = !product ? in.raw(1) : chain == Chain::low_product ? in.raw(1) * in.raw(2) : high_product(in);
  const Wide left = low_bits(first, in.bits());
  const Wide right =
      Wide{low_bits(in.raw(product ? 3 : 2), in.bits())} + ((instruction.variant & carry_in) && thread.carry);
  const Wide result = chain == Chain::subtract ? left - right : left + right;
  if ((instruction.variant & carry_out) != 0) thread.carry = (result >> in.bits() & 1) != 0;
  return instruction.yield(registers, static_cast<Word>(result));
}

Handler* choose_carry_chain(Mnemonic& mnemonic, Instruction& instruction) {
  const auto position = mnemonic.name_among({"add", "addc", "sub", "subc", "mad", "madc"});
  if (!position) return nullptr;
  instruction.variant = (*position % 2 != 0 ? carry_in : 0) | (mnemonic.take("cc") ? carry_out : 0);
  if (instruction.variant == 0) return nullptr;
  instruction.mode = *position / 2 + mnemonic.take_one({"lo", "hi"}).value_or(0);
  return carry_chain;
}

struct IntegerOperation {
  std::string_view name, modifier;
  Handler* handler;
};

// clang-format off
constexpr IntegerOperation integer_operations[] = {
    {"add", "",     compute<[](Sources in) { return in.raw(1) + in.raw(2); }>},
    {"sub", "",     compute<[](Sources in) { return in.raw(1) - in.raw(2); }>},
    {"and", "",     compute<[](Sources in) { return in.raw(1) & in.raw(2); }>},
    {"or", "",      compute<[](Sources in) { return in.raw(1) | in.raw(2); }>},
    {"xor", "",     compute<[](Sources in) { return in.raw(1) ^ in.raw(2); }>},
    {"not", "",     compute<[](Sources in) { return ~in.raw(1); }>},
    {"neg", "",     compute<[](Sources in) { return -in.raw(1); }>},
    {"shl", "",     compute<[](Sources in) { return in.count(2) < 64 ? in.raw(1) << in.count(2) : 0; }>},
    {"shr", "",     compute<[](Sources in) { return shift_down(in, in.count(2)); }>},
    {"mul", "lo",   compute<[](Sources in) { return in.raw(1) * in.raw(2); }>},
    {"mul", "wide", compute<[](Sources in) { return in.extended(1) * in.extended(2); }>},
    {"mul", "hi",   compute<high_product>},
    {"mad", "lo",   compute<[](Sources in) { return in.raw(1) * in.raw(2) + in.raw(3); }>},
    {"mad", "wide", compute<[](Sources in) { return in.extended(1) * in.extended(2) + in.raw(3); }>},
    {"mad", "hi",   compute<[](Sources in) { return high_product(in) + in.raw(3); }>},
    {"div", "",     compute<divide<std::divides<>>>},
    {"rem", "",     compute<divide<std::modulus<>>>},
    {"min", "",     compute<[](Sources in) { return std::min(in.exact(1), in.exact(2)); }>},
    {"max", "",     compute<[](Sources in) { return std::max(in.exact(1), in.exact(2)); }>},
    {"abs", "",     compute<[](Sources in) { return in.exact(1) < 0 ? -in.raw(1) : in.raw(1); }>},
    {"cnot", "",    compute<[](Sources in) { return in.extended(1) == 0; }>},
    {"popc", "",    compute<[](Sources in) { return std::popcount(in.extended(1)); }>},
    {"clz", "",     compute<[](Sources in) { return in.bits() - std::bit_width(in.extended(1)); }>},
    {"brev", "",    compute<reverse_bits>},
    {"bfind", "",   compute<find_bit>},
    {"bfe", "",     compute<extract_field>},
    {"bfi", "",     compute<insert_field>},
    {"prmt", "",    compute<permute_bytes>},
    {"shf", "",     compute<funnel_shift>},
    {"lop3", "",    compute<look_up_logic>},
    {"dp4a", "",    compute<dot_bytes>}};
// clang-format on

}  // namespace

Handler* choose_integer(Mnemonic& mnemonic, Instruction& instruction) {
  if (Handler* const handler = choose_carry_chain(mnemonic, instruction)) return handler;
  if (mnemonic.name == "bfind") instruction.mode = mnemonic.take("shiftamt");
  if (mnemonic.name == "shf") {
    instruction.mode = mnemonic.take_one({"r", "l"}).value_or(0);
    instruction.saturate = mnemonic.take_one({"wrap", "clamp"}) == 1;
  }
  for (const auto& [name, modifier, handler] : integer_operations) {
    if (name == mnemonic.name && (modifier.empty() || mnemonic.take(modifier))) return handler;
  }
  return nullptr;
}

}  // namespace kohort::emulator
