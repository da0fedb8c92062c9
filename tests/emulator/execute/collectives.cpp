// Instructions that several threads execute together. A thread stops at one, and the scheduler has it completed here
// when the others have arrived.

#include <bit>

#include "handlers.hpp"
#include "thread.hpp"

namespace kohort::emulator {
namespace {

enum class WarpOperation : std::uint8_t {
  up,
  down,
  butterfly,
  index,  // shfl
  ballot,
  any,
  all,
  uniform,  // vote
  match_any,
  match_all,  // match
  sum,
  least,
  greatest,
  bit_and,
  bit_or,
  bit_xor,  // redux
  barrier,
  active_mask
};

enum class BarrierOperation : std::uint8_t { count, all, any, plain };

using LaneMask = std::uint32_t;
using LaneValues = std::array<Word, warp_size>;

const Instruction* arrive_in_warp(const Instruction& instruction, Word*, Thread& thread) {
  return thread.suspend(State::at_warp_collective, instruction.next());
}

const Instruction* arrive_at_barrier(const Instruction& instruction, Word*, Thread& thread) {
  ++thread.tally.barriers;
  return thread.suspend(State::at_barrier, instruction.next());
}

WarpOperation operation_of(const Thread& lane) { return WarpOperation{lane.stopped_at().mode}; }

/// A warp instruction's `variant` is the operand that names its members.
LaneMask members_of(Thread& lane) {
  return static_cast<LaneMask>(lane.stopped_at().read(lane.registers(), lane.stopped_at().variant));
}

template <std::invocable<int> Visitor>
void for_each_lane(LaneMask mask, Visitor visit) {
  for (; mask != 0; mask &= mask - 1) visit(std::countr_zero(mask));
}

template <std::predicate<int> Predicate>
LaneMask lanes_where(LaneMask mask, Predicate holds) {
  LaneMask result = 0;
  for_each_lane(mask, [&](int lane) { result |= LaneMask{holds(lane)} << lane; });
  return result;
}

Word shuffle(const Instruction& instruction, Word* registers, int lane, const LaneValues& values) {
  const auto operand = static_cast<int>(instruction.read(registers, 2) & 31);
  const auto control = static_cast<int>(instruction.read(registers, 3));
  const int segment = control >> 8 & 31, first = lane & segment, bound = first | (control & 31 & ~segment);
  const int sources[] = {lane - operand, lane + operand, lane ^ operand, first | (operand & ~segment)};
  const int source = sources[instruction.mode];
  const bool within = WarpOperation{instruction.mode} == WarpOperation::up ? source >= bound : source <= bound;
  instruction.write(registers, Instruction::second_result, within);
  return values[within ? source : lane];
}

Word reduce_lanes(WarpOperation operation, LaneMask group, const LaneValues& values) {
  auto result = static_cast<std::int64_t>(values[std::countr_zero(group)]);
  for_each_lane(group & (group - 1), [&](int lane) {
    const auto value = static_cast<std::int64_t>(values[lane]);
    const std::int64_t results[] = {result + value, std::min(result, value), std::max(result, value),
                                    result & value, result | value,          result ^ value};
    result = results[static_cast<int>(operation) - static_cast<int>(WarpOperation::sum)];
  });
  return result;
}

void complete(std::span<Thread> lanes, LaneMask group) {
  // What a shuffle reads from a lane that takes no part is undefined.
  LaneValues values;
  values.fill(poison * Word{0x0101010101010101});
  for_each_lane(group, [&](int lane) {
    const Instruction& instruction = lanes[lane].stopped_at();
    values[lane] = extend(instruction.read(lanes[lane].registers(), 1), instruction.type);
  });
  const LaneMask votes = lanes_where(group, [&](int lane) { return (values[lane] & 1) != 0; });
  for_each_lane(group, [&](int lane) {
    const Instruction& instruction = lanes[lane].stopped_at();
    Word* const registers = lanes[lane].registers();
    const auto give = [&](Word result) { instruction.write(registers, 0, result); };
    const auto alike = [&] { return lanes_where(group, [&](int other) { return values[other] == values[lane]; }); };
    lanes[lane].state = State::running;
    using enum WarpOperation;
    switch (const WarpOperation operation = operation_of(lanes[lane])) {
      case up:
      case down:
      case butterfly:
      case index: return give(shuffle(instruction, registers, lane, values));
      case ballot: return give(votes);
      case any: return give(votes != 0);
      case all: return give(votes == group);
      case uniform: return give(votes == 0 || votes == group);
      case match_any: return give(alike());
      case match_all:
        instruction.write(registers, Instruction::second_result, alike() == group);
        return give(alike() == group ? group : 0);
      case barrier: return;
      case active_mask: return give(group);
      default: return give(reduce_lanes(operation, group, values));
    }
  });
}

Handler* choose_warp_operation(Mnemonic& mnemonic, Instruction& instruction, WarpOperation first,
                               std::optional<std::uint8_t> offset) {
  if (!offset) return nullptr;
  mnemonic.take("sync");
  instruction.mode = static_cast<std::uint8_t>(first) + *offset;
  instruction.variant = static_cast<std::uint8_t>(mnemonic.operand_count - 1);
  return arrive_in_warp;
}

/// A barrier's `variant` marks one that all threads must reach by the same instruction.
Handler* choose_barrier(Mnemonic& mnemonic, Instruction& instruction) {
  const auto reduction = mnemonic.take("red") ? mnemonic.take_one({"popc", "and", "or"}) : std::nullopt;
  instruction.mode = reduction.value_or(static_cast<std::uint8_t>(BarrierOperation::plain));
  instruction.variant = mnemonic.take("aligned") || mnemonic.name == "bar";
  mnemonic.ignore({"sync", "cta"});
  // One more operand would make it a barrier of part of the block.
  return mnemonic.operand_count == (reduction ? 3 : 1) ? arrive_at_barrier : nullptr;
}

}  // namespace

Handler* choose_collective(Mnemonic& mnemonic, Instruction& instruction) {
  const auto choose = [&](WarpOperation first, std::optional<std::uint8_t> offset) {
    return choose_warp_operation(mnemonic, instruction, first, offset);
  };
  using enum WarpOperation;
  const std::string_view name = mnemonic.name;
  if (name == "shfl") return choose(up, mnemonic.take_one({"up", "down", "bfly", "idx"}));
  if (name == "vote") return choose(ballot, mnemonic.take_one({"ballot", "any", "all", "uni"}));
  if (name == "match") return choose(match_any, mnemonic.take_one({"any", "all"}));
  if (name == "redux") return choose(sum, mnemonic.take_one({"add", "min", "max", "and", "or", "xor"}));
  if (name == "activemask") return choose(active_mask, 0);
  if (name == "bar" && mnemonic.take("warp")) return choose(barrier, 0);
  return name == "bar" || name == "barrier" ? choose_barrier(mnemonic, instruction) : nullptr;
}

bool release_warp(std::span<Thread> lanes) {
  const auto everyone = static_cast<LaneMask>(low_bits(~Word{0}, lanes.size()));
  const LaneMask arrived =
      lanes_where(everyone, [&](int lane) { return lanes[lane].state == State::at_warp_collective; });
  if (arrived == 0) return false;
  const LaneMask alive = lanes_where(everyone, [&](int lane) { return lanes[lane].state != State::ended; });
  const LaneMask asking =
      lanes_where(arrived, [&](int lane) { return operation_of(lanes[lane]) == WarpOperation::active_mask; });
  bool released = false;
  for (LaneMask left = arrived & ~asking; left != 0;) {
    const int leader = std::countr_zero(left);
    const LaneMask members = members_of(lanes[leader]);
    if ((members >> leader & 1) == 0) fault(lanes[leader], lanes[leader].stopped_at(), "a lane is not in its own mask");
    const LaneMask group = lanes_where(left & members, [&](int lane) {
      return members_of(lanes[lane]) == members && operation_of(lanes[lane]) == operation_of(lanes[leader]);
    });
    left &= ~group;
    if (group != (members & alive)) continue;
    complete(lanes, group);
    released = true;
  }
  if (released || asking == 0) return released;
  // No more lanes are about to catch up, so those at one `activemask` are the converged ones.
  const Instruction* const place = lanes[std::countr_zero(asking)].resume_at;
  complete(lanes, lanes_where(asking, [&](int lane) { return lanes[lane].resume_at == place; }));
  return true;
}

void release_barrier(std::span<Thread> threads) {
  const Thread* first = nullptr;
  Word present = 0, votes = 0;
  for (Thread& thread : threads) {
    if (thread.state != State::at_barrier) continue;
    const Instruction& instruction = thread.stopped_at();
    if (first == nullptr) first = &thread;
    if (thread.resume_at != first->resume_at && instruction.variant != 0) {
      fault(thread, instruction,
            fmt::format("divergent barrier: thread {} of the block waits at another", first->rank));
    }
    ++present;
    if (BarrierOperation{instruction.mode} != BarrierOperation::plain) votes += instruction.test(thread.registers(), 2);
  }
  const Word results[] = {votes, votes == present, votes != 0};
  for (Thread& thread : threads) {
    if (thread.state != State::at_barrier) continue;
    const Instruction& instruction = thread.stopped_at();
    thread.state = State::running;
    if (BarrierOperation{instruction.mode} != BarrierOperation::plain) {
      instruction.write(thread.registers(), 0, results[instruction.mode]);
    }
  }
}

}  // namespace kohort::emulator
