#pragma once

#include <cstddef>
#include <vector>

#include "fatbin.hpp"
#include "module.hpp"

namespace kohort::emulator {

/// An entry point, with what it and its callees need.
struct Kernel {
  Kernel(Function& function, const Fatbin& fatbin);

  const Function& entry;
  std::vector<Slot> shared_variables;
  std::size_t static_shared_bytes = 0;
  std::size_t parameter_bytes = 0;
  std::size_t stack_bytes = 0;  ///< What the interpreter needs for each thread.
  KernelResources resources;    ///< What a GPU would need.
  int max_threads = 0;
};

}  // namespace kohort::emulator
