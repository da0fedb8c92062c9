// Loads, stores, atomics and fences. Every load acquires and every store releases, whatever the PTX asks, so a
// missing fence changes the counts and not the result.

#include <atomic>
#include <cstring>

#include "float_formats.hpp"
#include "handlers.hpp"
#include "thread.hpp"

namespace kohort::emulator {
namespace {

template <std::integral T>
T load_from(std::byte* bytes) {
  return std::atomic_ref(*reinterpret_cast<T*>(bytes)).load(std::memory_order_acquire);
}

template <std::integral T>
void store_to(std::byte* bytes, Word value) {
  std::atomic_ref(*reinterpret_cast<T*>(bytes)).store(static_cast<T>(value), std::memory_order_release);
}

/// Calls `visit` with an unsigned integer of that many bytes.
template <std::invocable<Word> Visitor>
[[gnu::always_inline]] inline auto with_width(unsigned bytes, Visitor visit) {
  switch (bytes) {
    case 1: return visit(std::uint8_t{});
    case 2: return visit(std::uint16_t{});
    case 4: return visit(std::uint32_t{});
    default: return visit(std::uint64_t{});
  }
}

/// Parameters are registers or constants on a GPU, so their accesses are not counted.
[[gnu::always_inline]] inline Location locate_operand(const Instruction& instruction, const Word* registers,
                                                      Thread& thread, Space space, int operand, std::size_t bytes,
                                                      Accesses& count) {
  const Address address = instruction.read(registers, operand);
  if (space == Space::parameter) return {reinterpret_cast<std::byte*>(address), Memory::constant};
  const Location location = locate(thread, instruction, space, address, bytes);
  ++count[location.memory];
  return location;
}

template <std::integral T, Space space>
const Instruction* load_scalar(const Instruction& instruction, Word* registers, Thread& thread) {
  const Location from = locate_operand(instruction, registers, thread, space, 1, sizeof(T), thread.tally.loads);
  return instruction.yield(registers, static_cast<Word>(load_from<T>(from.bytes)));
}

template <std::integral T, Space space>
const Instruction* store_scalar(const Instruction& instruction, Word* registers, Thread& thread) {
  const Location to = locate_operand(instruction, registers, thread, space, 0, sizeof(T), thread.tally.stores);
  store_to<T>(to.bytes, instruction.read(registers, 1));
  if (to.is_global()) thread.polls.note_progress(*thread.grid);
  return instruction.next();
}

const Instruction* after_poll(const Instruction& instruction, Thread& thread, Location location, Word value) {
  const bool spinning =
      location.is_global() && thread.polls.is_spinning(address_of(location.bytes), value, *thread.grid);
  return spinning ? thread.suspend(State::waiting, instruction.next()) : instruction.next();
}

/// Vectors, and loads that may poll, which `mode` marks. As on a GPU, each eight bytes of a vector move as one.
const Instruction* load_general(const Instruction& instruction, Word* registers, Thread& thread) {
  const unsigned element = instruction.type.bytes(), bytes = element * instruction.length;
  const Location from =
      locate_operand(instruction, registers, thread, instruction.space, instruction.length, bytes, thread.tally.loads);
  Word word = 0, digest = 0;
  for (unsigned part = 0, offset = 0; offset < bytes; ++part, offset += element) {
    if (offset % sizeof(Word) == 0) {
      word = with_width(bytes, [&]<class T>(T) -> Word { return load_from<T>(from.bytes + offset); });
      digest += word;
    }
    const Type type{instruction.type.family, static_cast<std::uint8_t>(8 * element)};
    instruction.write(registers, static_cast<int>(part), extend(word >> offset % sizeof(Word) * 8, type));
  }
  thread.tally.acquires += instruction.acquire;
  return instruction.mode != 0 ? after_poll(instruction, thread, from, digest) : instruction.next();
}

const Instruction* store_general(const Instruction& instruction, Word* registers, Thread& thread) {
  const unsigned element = instruction.type.bytes(), bytes = element * instruction.length;
  const Location to = locate_operand(instruction, registers, thread, instruction.space, 0, bytes, thread.tally.stores);
  int operand = 1;
  for (unsigned offset = 0; offset < bytes; offset += sizeof(Word)) {
    Word word = 0;
    for (unsigned bit = 0; bit < std::min(64U, 8 * bytes); bit += 8 * element) {
      word |= low_bits(instruction.read(registers, operand++), 8 * element) << bit;
    }
    with_width(bytes, [&]<class T>(T) { store_to<T>(to.bytes + offset, word); });
  }
  thread.tally.releases += instruction.release;
  if (to.is_global()) thread.polls.note_progress(*thread.grid);
  return instruction.next();
}

/// In the order of the names in `choose_atomic`.
enum class AtomicOperation : std::uint8_t { cas, exch, add, min, max, bit_and, bit_or, bit_xor, inc, dec };

Word add_floats(Word a, Word b, Type type) {
  Word packed = 0;
  for (int lane = 0; lane < type.lanes; ++lane) {
    packed |= narrow(widen(a, type, lane) + widen(b, type, lane), type) << lane * type.bits;
  }
  return packed;
}

Word updated(const Instruction& instruction, const Word* registers, Word old) {
  const Type type = instruction.type;
  const Word given = low_bits(instruction.read(registers, 2), 8 * type.bytes());
  const bool less = type.is_signed()
                        ? static_cast<std::int64_t>(extend(old, type)) < static_cast<std::int64_t>(extend(given, type))
                        : old < given;
  using enum AtomicOperation;
  switch (static_cast<AtomicOperation>(instruction.mode)) {
    case cas: return old == given ? instruction.read(registers, 3) : old;
    case exch: return given;
    case add: return type.is_float() ? add_floats(old, given, type) : old + given;
    case min: return less ? old : given;
    case max: return less ? given : old;
    case bit_and: return old & given;
    case bit_or: return old | given;
    case bit_xor: return old ^ given;
    case inc: return less ? old + 1 : 0;
    default: return old == 0 || old > given ? given : old - 1;
  }
}

const Instruction* update_atomically(const Instruction& instruction, Word* registers, Thread& thread) {
  const unsigned bytes = instruction.type.bytes();
  const Location at = locate_operand(instruction, registers, thread, instruction.space, 1, bytes, thread.tally.atomics);
  const auto [old, changed] = with_width(bytes, [&]<class T>(T wanted) {
    const std::atomic_ref word(*reinterpret_cast<T*>(at.bytes));
    T seen = word.load();
    do {
      wanted = static_cast<T>(updated(instruction, registers, seen));
    } while (!word.compare_exchange_weak(seen, wanted));
    return std::pair<Word, bool>(seen, seen != wanted);
  });
  thread.tally.acquires += instruction.acquire;
  thread.tally.releases += instruction.release;
  instruction.write(registers, 0, old);
  if (!changed) return after_poll(instruction, thread, at, old);
  if (at.is_global()) thread.polls.note_progress(*thread.grid);
  return instruction.next();
}

/// `mode` marks system scope.
const Instruction* fence(const Instruction& instruction, Word*, Thread& thread) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  ++thread.tally.fences;
  thread.tally.system_fences += instruction.mode;
  return instruction.next();
}

/// Only shared memory has addresses of its own. `mode` marks the conversion to them.
const Instruction* convert_address(const Instruction& instruction, Word* registers, Thread& thread) {
  const Address address = instruction.read(registers, 1);
  if (instruction.space != Space::shared) return instruction.yield(registers, address);
  return instruction.yield(registers, instruction.mode != 0 ? address - thread.shared.base
                                                            : thread.shared.base + static_cast<std::uint32_t>(address));
}

/// `mode` is local, shared, constant or device, which stands for all global memory.
const Instruction* test_space(const Instruction& instruction, Word* registers, Thread& thread) {
  const Address address = instruction.read(registers, 1);
  const Region* const region = thread.grid->addresses.find(address, 1);
  const Memory memory = address - thread.stack < thread.stack_bytes           ? Memory::local
                        : address - thread.shared.base < SharedMemory::extent ? Memory::shared
                        : region != nullptr                                   ? std::min(region->memory, Memory::device)
                                                                              : Memory::device;
  return instruction.yield(registers, memory == Memory{instruction.mode});
}

const Instruction* do_nothing(const Instruction& instruction, Word*, Thread&) { return instruction.next(); }

Space take_space(Mnemonic& mnemonic) {
  if (mnemonic.take_one({"global", "local", "const"})) return Space::generic;
  if (mnemonic.take_one({"param", "param::entry", "param::func"})) return Space::parameter;
  return mnemonic.take_one({"shared", "shared::cta"}) ? Space::shared : Space::generic;
}

/// Returns whether the access is one by which threads may communicate.
bool take_order(Mnemonic& mnemonic, Instruction& instruction) {
  if (mnemonic.modifiers.empty()) return false;
  const bool both = mnemonic.take("acq_rel");
  instruction.acquire = both || mnemonic.take("acquire");
  instruction.release = both || mnemonic.take("release");
  const bool relaxed = mnemonic.take_one({"relaxed", "volatile", "cv"}).has_value();
  mnemonic.ignore({"v2", "v4", "nc", "weak", "mmio", "cta", "gpu", "sys", "ca", "cg", "cs", "lu", "wb", "wt"});
  std::erase_if(mnemonic.modifiers,
                [](std::string_view hint) { return hint.starts_with("L1::") || hint.starts_with("L2::"); });
  return relaxed || instruction.acquire || instruction.release;
}

template <Space space>
Handler* choose_scalar(bool loads, Type type) {
  return with_width(type.bytes(), [&]<class T>(T) -> Handler* {
    if (!loads) return store_scalar<T, space>;
    return type.is_signed() ? load_scalar<std::make_signed_t<T>, space> : load_scalar<T, space>;
  });
}

Handler* choose_transfer(Mnemonic& mnemonic, Instruction& instruction) {
  const bool loads = mnemonic.name != "st";
  instruction.space = take_space(mnemonic);
  instruction.mode = take_order(mnemonic, instruction);
  if (instruction.mode != 0 || instruction.length > 1) return loads ? load_general : store_general;
  switch (instruction.space) {
    case Space::shared: return choose_scalar<Space::shared>(loads, instruction.type);
    case Space::parameter: return choose_scalar<Space::parameter>(loads, instruction.type);
    default: return choose_scalar<Space::generic>(loads, instruction.type);
  }
}

Handler* choose_atomic(Mnemonic& mnemonic, Instruction& instruction) {
  const auto operation = mnemonic.take_one({"cas", "exch", "add", "min", "max", "and", "or", "xor", "inc", "dec"});
  if (!operation || instruction.length > 1) return nullptr;
  if (instruction.type.is_float() && AtomicOperation{*operation} != AtomicOperation::add) return nullptr;
  instruction.mode = *operation;
  instruction.space = take_space(mnemonic);
  take_order(mnemonic, instruction);
  mnemonic.take("noftz");
  auto& operands = instruction.operands;
  if (mnemonic.name == "red") operands = {Operand{sink_register}, operands[0], operands[1]};
  return update_atomically;
}

}  // namespace

Handler* choose_access(Mnemonic& mnemonic, Instruction& instruction) {
  if (mnemonic.name_among({"ld", "st", "ldu"})) return choose_transfer(mnemonic, instruction);
  if (mnemonic.name_among({"atom", "red"})) return choose_atomic(mnemonic, instruction);
  if (mnemonic.name_among({"fence", "membar"})) {
    instruction.mode = mnemonic.take("sys");
    mnemonic.ignore({"sc", "acq_rel", "acquire", "release", "cta", "gpu", "gl"});
    return fence;
  }
  if (mnemonic.name == "cvta") {
    instruction.mode = mnemonic.take("to");
    instruction.space = take_space(mnemonic);
    return convert_address;
  }
  if (mnemonic.name == "isspacep") {
    instruction.mode = mnemonic.take_one({"local", "shared", "const", "global"}).value_or(0);
    return test_space;
  }
  if (mnemonic.name_among({"prefetch", "prefetchu"})) {
    mnemonic.modifiers.clear();
    return do_nothing;
  }
  return nullptr;
}

}  // namespace kohort::emulator
