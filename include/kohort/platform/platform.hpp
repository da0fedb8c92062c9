#pragma once

// What a communicator's host code needs of a memory space. The part for kernels is in atomic.hpp and clock.hpp.

#include <climits>
#include <cstring>
#include <kohort/platform/heap_block.hpp>
#include <kohort/platform/segment.hpp>

namespace kohort::detail {

/// Who works in a block. All but scratch memory is zeroed.
enum class Residence : std::uint8_t {
  window,   ///< Kernels, of this rank and of those that map it.
  device,   ///< This rank's kernels, and an MPI that takes their pointers.
  scratch,  ///< This rank's kernels, which write it before they read it.
  pinned,   ///< The host and kernels at once.
};

struct DeviceId {
  int ordinal = -1;                           ///< In this process; -1 for the host.
  char bus[sizeof(Block::Handle::bus)] = {};  ///< The same in all the processes of a host.
};

/// Failures are exceptions.
class Platform {
 public:
  virtual ~Platform() = default;

  [[nodiscard]] virtual DeviceId device() const { return {}; }
  [[nodiscard]] virtual std::shared_ptr<Block> allocate(Residence residence, std::size_t bytes) = 0;
  /// Between the host's memory and this platform's. It waits for no kernel, and spoils no capture.
  virtual void copy(void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); }
  /// For Kohort's own threads, which have no device of the application's to go back to.
  virtual void bind_thread() {}
  [[nodiscard]] virtual bool reaches(const Block::Handle& window) = 0;
  [[nodiscard]] virtual std::shared_ptr<Block> map(const Block::Handle& window) = 0;
  /// Kernels can use a block of the host's, at the same address, while the result lives.
  [[nodiscard]] virtual std::shared_ptr<void> pin(std::shared_ptr<Block> block, std::size_t bytes) = 0;
  /// How many teams are sure to run side by side. A `team_size` of 0 is any.
  [[nodiscard]] virtual int resident_teams(int team_size) = 0;
  /// Makes what MPI has received into device memory visible to running kernels. It is for the proxy's thread.
  virtual void flush_remote_writes() {}
};

KOHORT_LAZY
class HostPlatform : public Platform {
 public:
  std::shared_ptr<Block> allocate(Residence residence, std::size_t bytes) override {
    if (residence == Residence::window) return Segment::make_shared(bytes, true);
    // The heap would map a larger block too, and touch a page of it.
    if (residence == Residence::scratch && bytes < (std::size_t{2} << 20))
      return std::make_shared<HeapBlock>(bytes, false);
    return Segment::make_private(bytes, residence == Residence::device);
  }
  bool reaches(const Block::Handle& /*window*/) override { return true; }
  std::shared_ptr<Block> map(const Block::Handle& window) override { return Segment::map(window, true); }
  std::shared_ptr<void> pin(std::shared_ptr<Block> block, std::size_t /*bytes*/) override { return block; }
  /// Teams of the host wait for each other in the same order on all ranks, so they need not.
  int resident_teams(int /*team_size*/) override { return INT_MAX; }
};

}  // namespace kohort::detail
