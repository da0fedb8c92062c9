#pragma once

#include <map>
#include <string>

namespace kohort::emulator {

/// What ptxas gave a kernel, including its callees.
struct KernelResources {
  int registers = 0;
  int stack_bytes = 0;
};

/// The contents of the container that nvcc embeds for each source file.
struct Fatbin {
  explicit Fatbin(const void* container);

  std::string ptx;
  /// By mangled name; empty unless there is machine code for the emulated architecture.
  std::map<std::string, KernelResources, std::less<>> resources;
};

}  // namespace kohort::emulator
