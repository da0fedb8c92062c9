#include "kernel.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "../device.hpp"

namespace kohort::emulator {
namespace {

/// For recursion and for calls through pointers, whose depth is not known.
constexpr std::size_t spare_stack_bytes = 64 << 10;

/// Decodes all that `function` can be seen to call, and returns the deepest stack that it needs.
std::size_t visit_callees(Function& function, std::unordered_map<Function*, std::size_t>& depths) {
  if (const auto [known, added] = depths.try_emplace(&function, spare_stack_bytes); !added) return known->second;
  decode(function);
  std::size_t deepest = function.calls_indirectly ? spare_stack_bytes : 0;
  for (Function* const callee : function.callees) deepest = std::max(deepest, visit_callees(*callee, depths));
  return depths[&function] = function.frame_bytes + deepest;
}

/// ptxas would keep within the kernel's launch bounds, so the assumption does too.
int assume_registers(const Function& entry) {
  int registers = settings().assumed_registers;
  if (entry.max_registers != 0) registers = std::min(registers, entry.max_registers);
  const int warps = (entry.max_threads + warp_size - 1) / warp_size * entry.min_blocks;
  while (registers > 16 && warps_that_fit(registers) < warps) --registers;
  return registers;
}

}  // namespace

Kernel::Kernel(Function& function, const Fatbin& fatbin) : entry(function) {
  std::unordered_map<Function*, std::size_t> depths;
  stack_bytes = visit_callees(function, depths);
  for (const auto& [callee, depth] : depths) {
    for (const Slot& variable : callee->shared_variables) {
      if (std::ranges::count(shared_variables, variable) != 0) continue;
      shared_variables.push_back(variable);
      static_shared_bytes += variable.bytes;
    }
  }
  if (!entry.parameters.empty()) parameter_bytes = entry.parameters.back().offset + entry.parameters.back().bytes;

  if (const auto found = fatbin.resources.find(entry.name); found != fatbin.resources.end()) resources = found->second;
  if (resources.registers == 0) resources = {assume_registers(entry), static_cast<int>(entry.frame_bytes)};
  max_threads = std::min(limits::block_threads, warps_that_fit(resources.registers) * warp_size);
  if (entry.max_threads != 0) max_threads = std::min(max_threads, entry.max_threads);
}

}  // namespace kohort::emulator
