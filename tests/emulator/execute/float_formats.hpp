#pragma once

// Every floating-point format of PTX, to and from double.

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <concepts>
#include <limits>

#include "../ptx/instruction.hpp"

namespace kohort::emulator {

template <std::floating_point Real>
Real real_of(Word word) {
  if constexpr (std::same_as<Real, float>) return std::bit_cast<float>(static_cast<std::uint32_t>(word));
  else return std::bit_cast<double>(word);
}

/// Arithmetic on a GPU gives only one NaN of single precision.
inline Word word_of(float value) { return std::isnan(value) ? 0x7fffffff : std::bit_cast<std::uint32_t>(value); }
inline Word word_of(double value) { return std::bit_cast<Word>(value); }

/// Makes the host round as an instruction asks.
class ScopedRounding {
 public:
  explicit ScopedRounding(Rounding rounding) : _changed(rounding != Rounding::nearest) {
    constexpr int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    if (_changed) std::fesetround(modes[static_cast<int>(rounding)]);
  }
  ScopedRounding(const ScopedRounding&) = delete;
  ~ScopedRounding() {
    if (_changed) std::fesetround(FE_TONEAREST);
  }

 private:
  bool _changed;
};

inline double round_to_integer(double value, Rounding rounding) {
  switch (rounding) {
    case Rounding::zero: return std::trunc(value);
    case Rounding::down: return std::floor(value);
    case Rounding::up: return std::ceil(value);
    default: return std::nearbyint(value);
  }
}

/// A format of 16 bits or fewer.
class NarrowFormat {
 public:
  explicit NarrowFormat(Type type)
      : _fraction_bits(type.family == Family::ieee     ? 10
                       : type.family == Family::bfloat ? 7
                       : type.family == Family::e4m3   ? 3
                                                       : 2),
        _sign(Word{1} << (type.bits - 1)),
        _least_exponent(2 - (1 << (type.bits - 2 - _fraction_bits))),
        _beyond_finite(type.family == Family::e4m3 ? _sign - 1 : _sign - (Word{1} << _fraction_bits)) {}

  double widen(Word word) const {
    const Word magnitude = word & (_sign - 1);
    if (magnitude > _beyond_finite || magnitude == _sign - 1) return std::numeric_limits<double>::quiet_NaN();
    const Word binade = std::max<Word>(magnitude >> _fraction_bits, 1) - 1;
    const double value = magnitude == _beyond_finite
                             ? std::numeric_limits<double>::infinity()
                             : static_cast<double>(magnitude - (binade << _fraction_bits)) *
                                   power_of_two(static_cast<int>(binade) + _least_exponent - _fraction_bits);
    return (word & _sign) != 0 ? -value : value;
  }

  /// `finite` turns an overflow into the largest number.
  Word narrow(double value, Rounding rounding, bool finite) const {
    if (std::isnan(value)) return _sign - 1;
    const bool negative = std::signbit(value);
    Word magnitude = _beyond_finite;
    if (std::isfinite(value)) {
      const int exponent = std::max(static_cast<int>(word_of(value) >> 52 & 0x7ff) - 1023, _least_exponent);
      const double units = round_to_integer(value * power_of_two(_fraction_bits - exponent), rounding);
      // A carry out of the fraction steps into the next exponent by itself.
      magnitude =
          (static_cast<Word>(exponent - _least_exponent) << _fraction_bits) + static_cast<Word>(std::abs(units));
      finite = finite || rounding == Rounding::zero || rounding == (negative ? Rounding::up : Rounding::down);
    }
    return (negative ? _sign : 0) | std::min(magnitude, _beyond_finite - (finite ? 1 : 0));
  }

 private:
  static double power_of_two(int exponent) { return real_of<double>(static_cast<Word>(exponent + 1023) << 52); }

  int _fraction_bits;
  Word _sign;
  int _least_exponent;
  Word _beyond_finite;
};

/// The value in one lane of a register.
inline double widen(Word word, Type type, int lane = 0) {
  if (type.bits >= 32) return type.bits == 32 ? real_of<float>(word) : real_of<double>(word);
  return NarrowFormat(type).widen(word >> lane * type.bits);
}

inline Word narrow(double value, Type type, Rounding rounding = Rounding::nearest, bool finite = false) {
  if (type.bits == 64) return word_of(value);
  if (type.bits < 32) return NarrowFormat(type).narrow(value, rounding, finite);
  const ScopedRounding scope(rounding);
  // Volatile keeps the conversion between the two changes of mode.
  const volatile double wide = value;
  const volatile float single = static_cast<float>(wide);
  return word_of(single);
}

/// What `.ftz` does to operands and results.
inline double flush_subnormal(double value, Type type) {
  const double least = type.family == Family::ieee && type.bits == 16 ? 0x1p-14
                       : type.bits == 64                              ? 0x1p-1022
                                                                      : 0x1p-126;
  return std::abs(value) < least ? std::copysign(0.0, value) : value;
}

/// What `.sat` does, which also turns NaN into zero.
inline double clamp_to_unit(double value) { return value > 0 ? std::min(value, 1.0) : 0.0; }

/// Moves an inexact `rounded` to its odd neighbour on the side of the `error`, so that it can be rounded again.
inline double round_to_odd(double rounded, double error) {
  if (error == 0 || !std::isfinite(rounded) || (word_of(rounded) & 1) != 0) return rounded;
  return std::nextafter(rounded, std::copysign(std::numeric_limits<double>::infinity(), error));
}

inline Rounding take_rounding(Mnemonic& mnemonic) {
  return static_cast<Rounding>(mnemonic.take_one({"rn", "rz", "rm", "rp"}).value_or(0));
}

}  // namespace kohort::emulator
