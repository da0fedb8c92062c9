// Runs a grid on one host thread, by giving turns to the threads of its resident blocks.

#include <sys/mman.h>

#include <chrono>
#include <cstring>
#include <random>
#include <thread>

#include "handlers.hpp"
#include "thread.hpp"

namespace kohort::emulator {
namespace {

/// Only the pages that are touched take memory.
class Pages {
 public:
  Pages() = default;
  Pages(const Pages&) = delete;
  ~Pages() { release(); }

  Address at_least(std::size_t bytes) {
    if (bytes > _bytes) {
      release();
      _begin = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      if (_begin == MAP_FAILED) stop("cannot map {} bytes for a block", bytes);
      _bytes = bytes;
      madvise(_begin, bytes, MADV_NOHUGEPAGE);
    }
    return address_of(_begin);
  }

 private:
  void release() const {
    if (_bytes != 0) munmap(_begin, _bytes);
  }

  void* _begin = nullptr;
  std::size_t _bytes = 0;
};

Shape unflatten(std::uint64_t position, const Shape& shape) {
  return {static_cast<unsigned>(position % shape[0]), static_cast<unsigned>(position / shape[0] % shape[1]),
          static_cast<unsigned>(position / shape[0] / shape[1])};
}

void take_turn(Thread& thread) {
  constexpr int loops_per_turn = 4096;
  thread.state = State::running;
  thread.fuel = loops_per_turn;
  std::uint64_t executed = 0;
  // A call or a return leaves the inner loop, because it changes the registers.
  while (thread.state == State::running) {
    Word* const registers = thread.registers();
    for (const Instruction* next = thread.resume_at; next != nullptr; ++executed) {
      next = next->handler(*next, registers, thread);
    }
  }
  thread.tally.instructions += executed;
  thread.tally.waits += thread.state == State::waiting;
}

class Block {
 public:
  enum class Status : std::uint8_t {
    working,
    preempted,  ///< A thread used up its turn, perhaps by spinning in a way that was not recognised.
    stalled,    ///< All threads wait for something outside the block.
    ended
  };

  void start(Grid& grid, std::uint64_t position) {
    const Launch& launch = *grid.launch;
    const Kernel& kernel = *launch.kernel;
    const std::size_t count = volume(launch.block);
    if (_pool.size() < count) _pool.resize(count);
    _threads = std::span(_pool).first(count);

    const SharedMemory shared{_shared.at_least(SharedMemory::extent), kernel.entry.module->static_shared_bytes(),
                              launch.dynamic_shared_bytes};
    const auto spoil = [&](Slot slot) {
      std::memset(reinterpret_cast<void*>(shared.base + slot.offset), poison, slot.bytes);
    };
    std::ranges::for_each(kernel.shared_variables, spoil);
    spoil({dynamic_shared_offset, shared.dynamic_bytes});

    // An odd number of units keeps the threads' frames out of the same sets of the cache.
    const std::size_t stride = kernel.stack_bytes | frame_alignment;
    const Address stacks = _stacks.at_least(count * stride);
    const Shape block_index = unflatten(position, launch.grid);
    for (unsigned rank = 0; rank < count; ++rank) {
      Thread& thread = _threads[rank];
      thread.grid = &grid;
      thread.stack = stacks + rank * stride;
      thread.stack_bytes = kernel.stack_bytes;
      thread.shared = shared;
      thread.rank = rank;
      thread.index = unflatten(rank, launch.block);
      thread.block_index = block_index;
      thread.tally = {};
      thread.polls.note_progress(grid);
      thread.frames.clear();
      thread.enter(kernel.entry, thread.stack, nullptr);
      thread.suspend(State::running, kernel.entry.code.data());
    }
    status = Status::working;
  }

  /// Gives each thread that can run one turn. The direction varies, so that a missing barrier shows either way.
  void advance(bool backwards) {
    std::array<std::size_t, static_cast<std::size_t>(State::ended) + 1> census{};
    for (std::size_t step = 0; step < _threads.size(); ++step) {
      Thread& thread = _threads[backwards ? _threads.size() - 1 - step : step];
      if (thread.state <= State::waiting) take_turn(thread);
      ++census[static_cast<std::size_t>(thread.state)];
    }
    const auto count = [&](State state) { return census[static_cast<std::size_t>(state)]; };
    if (count(State::ended) == _threads.size()) {
      status = Status::ended;
    } else if (count(State::ended) + count(State::at_barrier) == _threads.size()) {
      release_barrier(_threads);
      status = Status::working;
    } else if (count(State::at_warp_collective) != 0 && release_warps()) {
      status = Status::working;
    } else if (count(State::preempted) + count(State::waiting) != 0) {
      status = count(State::preempted) != 0 ? Status::preempted : Status::stalled;
    } else {
      const Thread& stuck = *std::ranges::find(_threads, State::at_warp_collective, &Thread::state);
      fault(stuck, stuck.stopped_at(), "divergent barrier: a lane in this instruction's mask waits elsewhere");
    }
  }

  void add_to(Counts& counts) const {
    for (const Thread& thread : _threads) {
      add(counts.all, thread.tally);
      if (thread.tally.instructions > counts.busiest.instructions) counts.busiest = thread.tally;
    }
  }

  Status status = Status::ended;

 private:
  bool release_warps() {
    bool released = false;
    for (std::size_t first = 0; first < _threads.size(); first += warp_size) {
      released |= release_warp(_threads.subspan(first, std::min<std::size_t>(warp_size, _threads.size() - first)));
    }
    return released;
  }

  std::vector<Thread> _pool;
  std::span<Thread> _threads;
  Pages _shared, _stacks;
};

/// Each stream's host thread has one, and keeps its blocks' memory from launch to launch.
class Scheduler {
 public:
  Counts run(const Launch& launch) {
    const Kernel& kernel = *launch.kernel;
    auto* const parameters = const_cast<std::byte*>(launch.parameters.data());
    _grid.launch = &launch;
    _grid.addresses.begin_launch(launch.device,
                                 {address_of(parameters), launch.parameters.size(), parameters, Memory::constant});
    _counts = {};
    _counts.launches = 1;
    _order.seed();
    _started = _ended = _resident = 0;
    _density = blocks_per_multiprocessor(static_cast<int>(volume(launch.block)), kernel.resources.registers,
                                         kernel.static_shared_bytes + launch.dynamic_shared_bytes);

    // Blocks that wait for nothing run fastest one at a time. More start only when those that run seem stuck.
    std::uint64_t wanted = 1;
    unsigned rounds_without_end = 0;
    for (unsigned idle_rounds = 0; _ended < volume(launch.grid);) {
      const bool checkpoint = ++rounds_without_end % rounds_per_checkpoint == 0;
      admit(wanted);
      const std::uint64_t ended_before = _ended;
      const bool moved = std::exchange(_grid.progressed, false);
      const auto [stalled, preempted] = advance(moved || checkpoint || _all_stalled);
      _all_stalled = stalled == _running.size() && _ended == ended_before;
      if (_ended != ended_before) rounds_without_end = 0;
      const bool more_fit = _running.size() < _resident;
      if (more_fit && _ended == ended_before && (_all_stalled || preempted || checkpoint)) {
        wanted = std::min(2 * wanted, _resident);
      } else if (_grid.progressed) {
        idle_rounds = 0;
      } else if (_all_stalled) {
        std::this_thread::sleep_for(std::chrono::microseconds(std::min(20 * ++idle_rounds, 1000U)));
      }
    }
    _spare.resize(std::min(_spare.size(), blocks_kept));
    return _counts;
  }

 private:
  static constexpr unsigned rounds_per_checkpoint = 256;
  static constexpr std::size_t blocks_kept = 16;

  struct Round {
    std::size_t stalled = 0;
    bool preempted = false;
  };

  /// Takes all the room on the device that a GPU would give the grid, and starts blocks until `wanted` run.
  void admit(std::uint64_t wanted) {
    const Launch& launch = *_grid.launch;
    _resident += device_at(launch.device).reserve(volume(launch.grid) - _ended - _resident, _density);
    while (_running.size() < std::min(wanted, _resident)) {
      if (_spare.empty()) _spare.push_back(std::make_unique<Block>());
      _running.push_back(std::move(_spare.back()));
      _spare.pop_back();
      _running.back()->start(_grid, _started++);
    }
  }

  Round advance(bool wake_stalled) {
    Round round;
    _grid.addresses.refresh();
    for (std::unique_ptr<Block>& block : _running) {
      if (wake_stalled || block->status != Block::Status::stalled) block->advance((_order() >> 8 & 1) != 0);
      round.stalled += block->status == Block::Status::stalled;
      round.preempted |= block->status == Block::Status::preempted;
      if (block->status == Block::Status::ended) retire(std::move(block));
    }
    std::erase(_running, nullptr);
    return round;
  }

  void retire(std::unique_ptr<Block> block) {
    block->add_to(_counts);
    _spare.push_back(std::move(block));
    if (_resident > volume(_grid.launch->grid) - ++_ended) {
      --_resident;
      device_at(_grid.launch->device).release(1, _density);
    }
  }

  Grid _grid;
  Counts _counts;
  std::minstd_rand _order;
  std::vector<std::unique_ptr<Block>> _running, _spare;
  std::uint64_t _started = 0, _ended = 0, _resident = 0;
  int _density = 0;
  bool _all_stalled = false;
};

}  // namespace

Counts execute(const Launch& launch) {
  thread_local Scheduler scheduler;
  return scheduler.run(launch);
}

void add(Tally& sum, const Tally& part) {
  for (const auto count : {&Tally::instructions, &Tally::calls, &Tally::barriers, &Tally::fences, &Tally::system_fences,
                           &Tally::acquires, &Tally::releases, &Tally::waits}) {
    sum.*count += part.*count;
  }
  for (std::size_t memory = 0; memory < memory_names.size(); ++memory) {
    sum.loads.by_memory[memory] += part.loads.by_memory[memory];
    sum.stores.by_memory[memory] += part.stores.by_memory[memory];
    sum.atomics.by_memory[memory] += part.atomics.by_memory[memory];
  }
}

}  // namespace kohort::emulator
