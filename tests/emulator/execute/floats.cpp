// Floating-point arithmetic. Approximate instructions get the host's result, which is within their error.

#include "float_formats.hpp"
#include "handlers.hpp"

namespace kohort::emulator {
namespace {

/// In the order of the names in `choose_float`.
enum class FloatOperation : std::uint8_t {
  add,
  sub,
  mul,
  fma,
  div,
  min,
  max,
  sqrt,
  rcp,
  rsqrt,
  ex2,
  lg2,
  sin,
  cos,
  tanh
};

template <std::floating_point Real>
[[gnu::always_inline]] inline Real evaluate(FloatOperation operation, Real a, Real b, Real c) {
  using enum FloatOperation;
  switch (operation) {
    case add: return a + b;
    case sub: return a - b;
    case mul: return a * b;
    case fma: return std::fma(a, b, c);
    case div: return a / b;
    // Unlike C, PTX puts -0 below +0.
    case min: return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
    case max: return std::isnan(b) || a > b || (a == b && std::signbit(b)) ? a : b;
    case sqrt: return std::sqrt(a);
    case rcp: return 1 / a;
    case rsqrt: return 1 / std::sqrt(a);
    case ex2: return std::exp2(a);
    case lg2: return std::log2(a);
    case sin: return std::sin(a);
    case cos: return std::cos(a);
    default: return std::tanh(a);
  }
}

/// The usual case: single or double precision, rounded to nearest.
template <std::floating_point Real, FloatOperation operation>
const Instruction* plain_float(const Instruction& instruction, Word* registers, Thread&) {
  const auto source = [&](int operand) { return real_of<Real>(instruction.read(registers, operand)); };
  return instruction.yield(registers, word_of(evaluate(operation, source(1), source(2), source(3))));
}

template <std::floating_point Real>
double evaluate_rounded(FloatOperation operation, Rounding rounding, double a, double b, double c) {
  const ScopedRounding scope(rounding);
  // Volatile keeps the arithmetic between the two changes of mode.
  const volatile Real first = static_cast<Real>(a);
  const volatile Real result = evaluate<Real>(operation, first, static_cast<Real>(b), static_cast<Real>(c));
  return result;
}

/// The product of two 16-bit floats is exact, and Knuth's two-sum gives the error of the addition.
double narrow_fma(double a, double b, double c) {
  const double product = a * b, sum = product + c, part = sum - product;
  return round_to_odd(sum, (product - (sum - part)) + (c - part));
}

const Instruction* general_float(const Instruction& instruction, Word* registers, Thread&) {
  const Type type = instruction.type;
  const auto operation = static_cast<FloatOperation>(instruction.mode);
  const auto flushed = [&](double value) { return instruction.flush ? flush_subnormal(value, type) : value; };
  Word packed = 0;
  for (int lane = 0; lane < type.lanes; ++lane) {
    const auto source = [&](int operand) { return flushed(widen(instruction.read(registers, operand), type, lane)); };
    const double a = source(1), b = source(2), c = source(3);
    double result = type == f32 ? evaluate_rounded<float>(operation, instruction.rounding, a, b, c)
                    : type.bits == 16 && operation == FloatOperation::fma
                        ? narrow_fma(a, b, c)
                        : evaluate_rounded<double>(operation, instruction.rounding, a, b, c);
    if (instruction.propagate_nan && std::isunordered(a, b)) result = a + b;
    if (instruction.saturate) result = clamp_to_unit(result);
    packed |= narrow(flushed(result), type) << lane * type.bits;
  }
  return instruction.yield(registers, packed);
}

enum class SignOperation : std::uint8_t { neg, abs, copysign };

const Instruction* change_sign(const Instruction& instruction, Word* registers, Thread&) {
  const Type type = instruction.type;
  const Word signs = Word{1} << (type.bits - 1) | Word{1} << (type.bits * type.lanes - 1);
  Word a = instruction.read(registers, 1);
  for (int lane = 0; instruction.flush && lane < type.lanes; ++lane) {
    if (flush_subnormal(widen(a, type, lane), type) == 0) a &= ~(low_bits(~Word{0}, type.bits - 1) << lane * type.bits);
  }
  switch (static_cast<SignOperation>(instruction.mode)) {
    case SignOperation::neg: return instruction.yield(registers, a ^ signs);
    case SignOperation::abs: return instruction.yield(registers, a & ~signs);
    default: return instruction.yield(registers, (a & signs) | (instruction.read(registers, 2) & ~signs));
  }
}

template <std::floating_point Real>
Handler* choose_plain_float(FloatOperation operation) {
  using enum FloatOperation;
  switch (operation) {
    case add: return plain_float<Real, add>;
    case sub: return plain_float<Real, sub>;
    case mul: return plain_float<Real, mul>;
    case fma: return plain_float<Real, fma>;
    case div: return plain_float<Real, div>;
    case min: return plain_float<Real, min>;
    case max: return plain_float<Real, max>;
    default: return general_float;
  }
}

}  // namespace

Handler* choose_float(Mnemonic& mnemonic, Instruction& instruction) {
  instruction.flush = mnemonic.take("ftz");
  if (const auto operation = mnemonic.name_among({"neg", "abs", "copysign"})) {
    instruction.mode = *operation;
    return change_sign;
  }
  if (mnemonic.name == "mad") mnemonic.name = "fma";
  const auto operation = mnemonic.name_among(
      {"add", "sub", "mul", "fma", "div", "min", "max", "sqrt", "rcp", "rsqrt", "ex2", "lg2", "sin", "cos", "tanh"});
  if (!operation) return nullptr;
  instruction.mode = *operation;
  instruction.rounding = take_rounding(mnemonic);
  instruction.saturate = mnemonic.take("sat");
  instruction.propagate_nan = mnemonic.take("NaN");
  mnemonic.ignore({"approx", "full"});
  if (instruction.type.bits < 32 || instruction.rounding != Rounding::nearest || instruction.flush ||
      instruction.saturate || instruction.propagate_nan) {
    return general_float;
  }
  return (instruction.type == f32 ? choose_plain_float<float> : choose_plain_float<double>)(FloatOperation{*operation});
}

}  // namespace kohort::emulator
