// `cvt`. Its `type` is the destination's.

#include "float_formats.hpp"
#include "handlers.hpp"

namespace kohort::emulator {
namespace {

Word largest_of(Type type) { return low_bits(~Word{0}, type.bits - (type.is_signed() ? 1 : 0)); }
Word least_of(Type type) { return type.is_signed() ? ~largest_of(type) : 0; }

const Instruction* resize_integer(const Instruction& instruction, Word* registers, Thread&) {
  return instruction.yield(registers,
                           extend(extend(instruction.read(registers, 1), instruction.source_type), instruction.type));
}

const Instruction* clamp_integer(const Instruction& instruction, Word* registers, Thread&) {
  const Word value = extend(instruction.read(registers, 1), instruction.source_type);
  const auto as_signed = static_cast<std::int64_t>(value);
  return instruction.yield(registers, instruction.source_type.is_signed() && as_signed < 0
                                          ? std::max(as_signed, static_cast<std::int64_t>(least_of(instruction.type)))
                                          : std::min(value, largest_of(instruction.type)));
}

const Instruction* integer_to_float(const Instruction& instruction, Word* registers, Thread&) {
  static_assert(std::numeric_limits<long double>::digits >= 64, "A long double must hold any integer.");
  const Word word = extend(instruction.read(registers, 1), instruction.source_type);
  const volatile long double exact = instruction.source_type.is_signed()
                                         ? static_cast<long double>(static_cast<std::int64_t>(word))
                                         : static_cast<long double>(word);
  volatile double value = 0;
  {
    const ScopedRounding scope(instruction.rounding);
    value = static_cast<double>(exact);
  }
  if (instruction.type != f64) value = round_to_odd(value, static_cast<double>(exact - value));
  if (instruction.saturate) value = clamp_to_unit(value);
  return instruction.yield(registers, narrow(value, instruction.type, instruction.rounding));
}

/// `.ftz` concerns single precision only.
double flush_single(const Instruction& instruction, double value, Type type) {
  return instruction.flush && type == f32 ? flush_subnormal(value, type) : value;
}

const Instruction* float_to_integer(const Instruction& instruction, Word* registers, Thread&) {
  const Type type = instruction.type, source = instruction.source_type;
  const double value = round_to_integer(
      flush_single(instruction, widen(instruction.read(registers, 1), source), source), instruction.rounding);
  // PTX's rule: NaN becomes zero, unless either type has 64 bits.
  if (std::isnan(value)) {
    return instruction.yield(registers,
                             source == f64 || type.bits == 64 ? extend(Word{1} << (type.bits - 1), type) : 0);
  }
  if (value >= static_cast<double>(largest_of(type))) return instruction.yield(registers, largest_of(type));
  if (value <= static_cast<double>(static_cast<std::int64_t>(least_of(type)))) {
    return instruction.yield(registers, least_of(type));
  }
  return instruction.yield(registers, value < 0 ? static_cast<std::int64_t>(value) : static_cast<Word>(value));
}

constexpr std::uint8_t to_integral = 1, to_finite = 2, to_positive = 4;

const Instruction* float_to_float(const Instruction& instruction, Word* registers, Thread&) {
  const Type type = instruction.type, source = instruction.source_type;
  Word packed = 0;
  for (int lane = 0; lane < type.lanes; ++lane) {
    // Of two separate sources, the first goes to the upper lane.
    double value = source.lanes == 2 ? widen(instruction.read(registers, 1), source, lane)
                                     : widen(instruction.read(registers, type.lanes - lane), source);
    value = flush_single(instruction, flush_single(instruction, value, source), type);
    if ((instruction.mode & to_integral) != 0) value = round_to_integer(value, instruction.rounding);
    if ((instruction.mode & to_positive) != 0 && value <= 0) value = 0;
    if (instruction.saturate) value = clamp_to_unit(value);
    packed |= narrow(value, type, instruction.rounding, (instruction.mode & to_finite) != 0) << lane * type.bits;
  }
  return instruction.yield(registers, packed);
}

}  // namespace

Handler* choose_conversion(Mnemonic& mnemonic, Instruction& instruction) {
  const bool to_float = instruction.type.is_float(), from_float = instruction.source_type.is_float();
  instruction.saturate = mnemonic.take("sat");
  if (!to_float && !from_float) return instruction.saturate ? clamp_integer : resize_integer;
  instruction.flush = mnemonic.take("ftz");
  const auto integral = mnemonic.take_one({"rni", "rzi", "rmi", "rpi"});
  instruction.rounding = integral ? Rounding{*integral} : take_rounding(mnemonic);
  if (!from_float) return integer_to_float;
  if (!to_float) return float_to_integer;
  instruction.mode = (integral ? to_integral : 0) | (mnemonic.take("satfinite") ? to_finite : 0) |
                     (mnemonic.take("relu") ? to_positive : 0);
  return float_to_float;
}

}  // namespace kohort::emulator
