#pragma once

#include <stdexcept>
#include <string>

/// The tours state each call's result with this, so that they check themselves.
inline void expect(bool holds, int line = __builtin_LINE()) {
  if (!holds) throw std::logic_error("the result on line " + std::to_string(line) + " is wrong");
}
