// Branches, calls, moves and special registers, and the choice among all handlers.

#include <chrono>
#include <cstring>

#include "handlers.hpp"
#include "thread.hpp"

namespace kohort::emulator {
namespace {

void copy_slot(Address to_frame, Slot to, Address from_frame, Slot from) {
  std::memcpy(reinterpret_cast<void*>(to_frame + to.offset), reinterpret_cast<void*>(from_frame + from.offset),
              std::min(to.bytes, from.bytes));
}

const CallSite& site_of(const Instruction& instruction) {
  return *reinterpret_cast<const CallSite*>(instruction.operands[1].constant);
}

const Instruction* end_thread(const Instruction&, Word*, Thread& thread) {
  return thread.suspend(State::ended, nullptr);
}

const Instruction* trap(const Instruction& instruction, Word*, Thread& thread) { fault(thread, instruction, "trap"); }

const Instruction* nap(const Instruction& instruction, Word*, Thread& thread) {
  return thread.suspend(State::waiting, instruction.next());
}

const Instruction* move_value(const Instruction& instruction, Word* registers, Thread&) {
  return instruction.yield(registers, instruction.read(registers, 1));
}

const Instruction* select_value(const Instruction& instruction, Word* registers, Thread&) {
  return instruction.yield(registers, instruction.read(registers, instruction.test(registers, 3) ? 1 : 2));
}

const Instruction* pack(const Instruction& instruction, Word* registers, Thread&) {
  const unsigned bits = instruction.type.bits / instruction.length;
  Word packed = 0;
  for (int part = 0; part < instruction.length; ++part) {
    packed |= low_bits(instruction.read(registers, 1 + part), bits) << part * bits;
  }
  return instruction.yield(registers, packed);
}

const Instruction* unpack(const Instruction& instruction, Word* registers, Thread&) {
  const unsigned bits = instruction.type.bits / instruction.length;
  const Word packed = instruction.read(registers, instruction.length);
  for (int part = 0; part < instruction.length; ++part) instruction.write(registers, part, packed >> part * bits);
  return instruction.next();
}

struct SpecialRegister {
  std::string_view name;
  Word (*read)(const Thread& thread, int axis);
};

Word lane_bit(const Thread& thread) { return Word{1} << thread.rank % warp_size; }

/// Every clock counts the host's nanoseconds, so that a kernel's time-outs end.
Word read_clock(const Thread&, int) {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

constexpr SpecialRegister special_registers[] = {
    {"%tid", [](const Thread& thread, int axis) -> Word { return thread.index[axis]; }},
    {"%ctaid", [](const Thread& thread, int axis) -> Word { return thread.block_index[axis]; }},
    {"%ntid", [](const Thread& thread, int axis) -> Word { return thread.grid->launch->block[axis]; }},
    {"%nctaid", [](const Thread& thread, int axis) -> Word { return thread.grid->launch->grid[axis]; }},
    {"%laneid", [](const Thread& thread, int) -> Word { return thread.rank % warp_size; }},
    {"%warpid", [](const Thread& thread, int) -> Word { return thread.rank / warp_size; }},
    {"%lanemask_eq", [](const Thread& thread, int) { return lane_bit(thread); }},
    {"%lanemask_lt", [](const Thread& thread, int) { return lane_bit(thread) - 1; }},
    {"%lanemask_le", [](const Thread& thread, int) { return 2 * lane_bit(thread) - 1; }},
    {"%lanemask_ge", [](const Thread& thread, int) { return -lane_bit(thread); }},
    {"%lanemask_gt", [](const Thread& thread, int) { return -(2 * lane_bit(thread)); }},
    {"%dynamic_smem_size", [](const Thread& thread, int) -> Word { return thread.shared.dynamic_bytes; }},
    {"%globaltimer", read_clock},
    {"%clock64", read_clock},
    {"%clock", read_clock}};

const Instruction* read_special(const Instruction& instruction, Word* registers, Thread& thread) {
  return instruction.yield(registers, special_registers[instruction.mode].read(thread, instruction.variant));
}

Handler* choose_special(std::string_view name, Instruction& instruction) {
  const std::string_view stem = name.substr(0, name.find('.'));
  const auto* const found = std::ranges::find(special_registers, stem, &SpecialRegister::name);
  if (found == std::end(special_registers)) return nullptr;
  instruction.mode = static_cast<std::uint8_t>(found - special_registers);
  instruction.variant = name.ends_with(".y") ? 1 : name.ends_with(".z") ? 2 : 0;
  return read_special;
}

Handler* choose_any(Mnemonic& mnemonic, Instruction& instruction) {
  const std::string_view name = mnemonic.name;
  if (!mnemonic.special_register.empty()) {
    return name == "mov" ? choose_special(mnemonic.special_register, instruction) : nullptr;
  }
  if (name == "mov") return mnemonic.vector_position < 0 ? move_value : mnemonic.vector_position == 0 ? unpack : pack;
  if (name == "selp") return select_value;
  if (name == "cvt") return choose_conversion(mnemonic, instruction);
  if (name == "setp" || name == "set" || name == "testp") return choose_comparison(mnemonic, instruction);
  if (name == "ret") return mnemonic.take("uni"), return_from_call;
  if (name == "exit") return end_thread;
  if (name == "trap" || name == "brkpt") return trap;
  if (name == "nanosleep") return nap;
  if (Handler* const handler = choose_access(mnemonic, instruction)) return handler;
  if (Handler* const handler = choose_collective(mnemonic, instruction)) return handler;
  return instruction.type.is_float() ? choose_float(mnemonic, instruction) : choose_integer(mnemonic, instruction);
}

}  // namespace

Handler* choose_handler(Mnemonic& mnemonic, Instruction& instruction) {
  Handler* const handler = choose_any(mnemonic, instruction);
  return handler != nullptr && mnemonic.modifiers.empty() ? handler : unknown;
}

const Instruction* guard(const Instruction& instruction, Word* registers, Thread& thread) {
  const Instruction& guarded = *instruction.next();
  return instruction.test(registers, 0) ? guarded.handler(guarded, registers, thread) : guarded.next();
}

const Instruction* branch(const Instruction& instruction, Word* registers, Thread& thread) {
  if (!instruction.test(registers, 1)) return instruction.next();
  const auto distance = static_cast<std::ptrdiff_t>(instruction.operands[0].constant);
  const Instruction* const target = &instruction + distance;
  return distance <= 0 && --thread.fuel < 0 ? thread.suspend(State::preempted, target) : target;
}

const Instruction* branch_by_index(const Instruction& instruction, Word* registers, Thread& thread) {
  const Word index = low_bits(instruction.read(registers, 0), 32);
  if (index >= instruction.operands[1].constant) fault(thread, instruction, "a branch's index is out of range");
  return branch(instruction.next()[index], registers, thread);
}

void Thread::enter(const Function& function, Address frame, const Instruction* from) {
  const std::size_t first = frames.empty() ? 0 : frames.back().first_register + frames.back().function->registers;
  frames.push_back({&function, first, from});
  if (register_stack.size() < first + function.registers) register_stack.resize(first + function.registers);
  Word* const fixed = registers();
  fixed[zero_register] = 0;
  fixed[frame_register] = frame;
  fixed[parameters_register] = address_of(grid->launch->parameters.data());
}

const Instruction* call(const Instruction& instruction, Word* registers, Thread& thread) {
  constexpr std::size_t deepest_recursion = 4096;
  auto* const callee = reinterpret_cast<Function*>(instruction.read(registers, 0));
  const CallSite& site = site_of(instruction);
  if (callee == nullptr) fault(thread, instruction, "illegal address: a call through a null pointer");
  ++thread.tally.calls;
  if (callee->source.empty()) {
    call_library(*callee, site, instruction, thread);
    return instruction.next();
  }
  if (instruction.operands[0].index != zero_register) decode(*callee);
  const Address caller_frame = registers[frame_register];
  const Address frame = caller_frame + thread.frames.back().function->frame_bytes;
  if (frame + callee->frame_bytes > thread.stack + thread.stack_bytes || thread.frames.size() == deepest_recursion) {
    fault(thread, instruction, "stack overflow");
  }
  if (site.arguments.size() != callee->parameters.size()) fault(thread, instruction, "wrong number of arguments");
  for (std::size_t index = 0; index < site.arguments.size(); ++index) {
    copy_slot(frame, callee->parameters[index], caller_frame, site.arguments[index]);
  }
  thread.enter(*callee, frame, &instruction);
  return thread.suspend(State::running, callee->code.data());
}

const Instruction* return_from_call(const Instruction& instruction, Word* registers, Thread& thread) {
  const Thread::Frame callee = thread.frames.back();
  if (callee.call == nullptr) return end_thread(instruction, registers, thread);
  thread.frames.pop_back();
  copy_slot(thread.registers()[frame_register], site_of(*callee.call).result, registers[frame_register],
            callee.function->result);
  return thread.suspend(State::running, callee.call->next());
}

}  // namespace kohort::emulator
