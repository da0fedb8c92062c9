// `setp`, `set` and `testp`. A comparison's `mode` is the set of relations that make it true.

#include "float_formats.hpp"
#include "handlers.hpp"

namespace kohort::emulator {
namespace {

constexpr std::uint8_t below = 1, same = 2, above = 4, unordered = 8;

template <std::totally_ordered T>
bool satisfies(std::uint8_t relations, T a, T b) {
  const int position = int{a >= b} + int{a > b} + (std::floating_point<T> && !(a < b) && !(a >= b) ? 3 : 0);
  return (relations >> position & 1) != 0;
}

template <std::integral T>
const Instruction* compare_integers(const Instruction& instruction, Word* registers, Thread&) {
  return instruction.yield(registers, satisfies(instruction.mode, static_cast<T>(instruction.read(registers, 1)),
                                                static_cast<T>(instruction.read(registers, 2))));
}

template <std::floating_point Real>
const Instruction* compare_floats(const Instruction& instruction, Word* registers, Thread&) {
  return instruction.yield(registers, satisfies(instruction.mode, real_of<Real>(instruction.read(registers, 1)),
                                                real_of<Real>(instruction.read(registers, 2))));
}

bool compare_lane(const Instruction& instruction, const Word* registers, Type type, int lane) {
  const Word a = instruction.read(registers, 1), b = instruction.read(registers, 2);
  if (type.is_float()) {
    const auto value = [&](Word word) {
      return instruction.flush ? flush_subnormal(widen(word, type, lane), type) : widen(word, type, lane);
    };
    return satisfies(instruction.mode, value(a), value(b));
  }
  const Word bias = type.is_signed() ? Word{1} << 63 : 0;
  return satisfies(instruction.mode, extend(a, type) + bias, extend(b, type) + bias);
}

enum class Connective : std::uint8_t { conjunction, disjunction, exclusion, none };

bool connect(const Instruction& instruction, const Word* registers, bool outcome) {
  switch (static_cast<Connective>(instruction.variant)) {
    case Connective::conjunction: return outcome && instruction.test(registers, 3);
    case Connective::disjunction: return outcome || instruction.test(registers, 3);
    case Connective::exclusion: return outcome != instruction.test(registers, 3);
    default: return outcome;
  }
}

/// The second result is the upper lane's outcome, or else the opposite of the first.
const Instruction* set_predicates(const Instruction& instruction, Word* registers, Thread&) {
  const Type type = instruction.type;
  const bool outcome = compare_lane(instruction, registers, type, 0);
  const bool first = connect(instruction, registers, outcome);
  const bool second = type.lanes == 2 ? compare_lane(instruction, registers, type, 1) : !outcome;
  instruction.write(registers, Instruction::second_result, connect(instruction, registers, second));
  return instruction.yield(registers, first);
}

/// Truth is 1.0 in a float, and all ones in an integer.
const Instruction* set_value(const Instruction& instruction, Word* registers, Thread&) {
  const Type source = instruction.source_type;
  const unsigned bits = instruction.type.bytes() * 8 / source.lanes;
  const Word truth = instruction.type.is_float() ? narrow(1, instruction.type) : low_bits(~Word{0}, bits);
  Word packed = 0;
  for (int lane = 0; lane < source.lanes; ++lane) {
    if (connect(instruction, registers, compare_lane(instruction, registers, source, lane)))
      packed |= truth << lane * bits;
  }
  return instruction.yield(registers, packed);
}

const Instruction* test_class(const Instruction& instruction, Word* registers, Thread&) {
  const double value = widen(instruction.read(registers, 1), instruction.type);
  const bool subnormal = value != 0 && flush_subnormal(value, instruction.type) == 0;
  const bool classes[] = {std::isfinite(value),
                          std::isinf(value),
                          !std::isnan(value),
                          std::isnan(value),
                          std::isfinite(value) && !subnormal,
                          subnormal};
  return instruction.yield(registers, classes[instruction.mode]);
}

std::optional<std::uint8_t> take_relations(Mnemonic& mnemonic) {
  constexpr std::uint8_t sets[] = {same,         below | above,        below, below | same, above,
                                   above | same, below | same | above, 0};
  if (const auto found = mnemonic.take_one({"eq", "ne", "lt", "le", "gt", "ge", "num"})) return sets[*found];
  if (const auto found = mnemonic.take_one({"lo", "ls", "hi", "hs"})) return sets[2 + *found];
  if (const auto found = mnemonic.take_one({"equ", "neu", "ltu", "leu", "gtu", "geu"})) return sets[*found] | unordered;
  return mnemonic.take("nan") ? std::optional(unordered) : std::nullopt;
}

}  // namespace

Handler* choose_comparison(Mnemonic& mnemonic, Instruction& instruction) {
  const auto mode = mnemonic.name == "testp"
                        ? mnemonic.take_one({"finite", "infinite", "number", "notanumber", "normal", "subnormal"})
                        : take_relations(mnemonic);
  if (!mode) return nullptr;
  instruction.mode = *mode;
  if (mnemonic.name == "testp") return test_class;
  const auto connective = mnemonic.take_one({"and", "or", "xor"});
  instruction.variant = connective.value_or(static_cast<std::uint8_t>(Connective::none));
  instruction.flush = mnemonic.take("ftz");
  if (mnemonic.name == "set") return set_value;
  const Type type = instruction.type;
  if (connective || instruction.flush || mnemonic.has_second_result) return set_predicates;
  if (type.is_float())
    return type == f32 ? compare_floats<float> : type == f64 ? compare_floats<double> : set_predicates;
  switch (type.bits) {
    case 16: return type.is_signed() ? compare_integers<std::int16_t> : compare_integers<std::uint16_t>;
    case 32: return type.is_signed() ? compare_integers<std::int32_t> : compare_integers<std::uint32_t>;
    default: return type.is_signed() ? compare_integers<std::int64_t> : compare_integers<std::uint64_t>;
  }
}

}  // namespace kohort::emulator
