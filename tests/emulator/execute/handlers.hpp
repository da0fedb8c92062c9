#pragma once

#include <cstdint>
#include <span>

#include "../ptx/instruction.hpp"

namespace kohort::emulator {

/// Fills in what the handler needs of `instruction`. Gives `unknown` rather than fail, as most code never runs.
Handler* choose_handler(Mnemonic& mnemonic, Instruction& instruction);

// Its parts, each of which gives null for a name that is not its own.
Handler* choose_access(Mnemonic& mnemonic, Instruction& instruction);
Handler* choose_collective(Mnemonic& mnemonic, Instruction& instruction);
Handler* choose_comparison(Mnemonic& mnemonic, Instruction& instruction);
Handler* choose_conversion(Mnemonic& mnemonic, Instruction& instruction);
Handler* choose_float(Mnemonic& mnemonic, Instruction& instruction);
Handler* choose_integer(Mnemonic& mnemonic, Instruction& instruction);

// The handlers that the decoder picks itself.
Handler unknown;
Handler guard;            ///< Executes or skips the next instruction, by operand 0.
Handler branch;           ///< Goes operand 0 instructions ahead if operand 1 holds.
Handler branch_by_index;  ///< Takes one of the operand 1 branches that follow.
Handler call;             ///< Operand 0 is a `Function` and operand 1 a `CallSite`.
Handler return_from_call;

struct CallSite;
struct Function;
/// Serves a function that the driver would supply, such as `vprintf`.
void call_library(const Function& callee, const CallSite& site, const Instruction& instruction, Thread& thread);

/// Lets the lanes go on whose shuffle, vote or warp barrier is complete. Returns whether there were any.
bool release_warp(std::span<Thread> lanes);
/// Lets a block's threads go on, all of which have ended or are at a barrier.
void release_barrier(std::span<Thread> threads);

}  // namespace kohort::emulator
