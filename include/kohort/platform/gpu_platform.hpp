#pragma once

#include <algorithm>
#include <cstring>
#include <functional>
#include <kohort/platform/platform.hpp>
#include <stdexcept>
#include <string>

namespace kohort::detail {

/// Throws unless a vendor's function gave success or `tolerated`. True for success.
template <class Vendor>
bool check_vendor(typename Vendor::Code code, const char* what, typename Vendor::Code tolerated = {}) {
  if (code == typename Vendor::Code{}) return true;
  Vendor::forget_error();
  if (code == tolerated) return false;
  throw std::runtime_error(std::string(Vendor::name) + " could not " + what + ": " + Vendor::describe(code));
}

/// Makes a device the calling thread's current one for a scope, and then gives the application's back.
template <class Vendor>
class DeviceGuard {
 public:
  explicit DeviceGuard(int device) : device_(device) {
    check_vendor<Vendor>(Vendor::current_device(previous_), "find its device");
    // Even if it is current, because a new thread has no context until it selects a device.
    check_vendor<Vendor>(Vendor::use_device(device_), "select its device");
  }
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard() {
    if (previous_ != device_ && Vendor::use_device(previous_) != typename Vendor::Code{}) Vendor::forget_error();
  }

 private:
  int device_;
  int previous_ = 0;
};

/// One device of a vendor from vendor/.
template <class Vendor>
class GpuPlatform final : public Platform {
 public:
  /// A `device` of -1 is the current one.
  explicit GpuPlatform(int device) : device_(device) {
    if (device_ < 0) check(Vendor::current_device(device_), "find its device");
    check(Vendor::bus_of(device_, bus_, sizeof bus_), "name its device");
    check(Vendor::can_flush(device_, flushes_), "read an attribute");
  }

  DeviceId device() const override {
    DeviceId id{.ordinal = device_};
    std::memcpy(id.bus, bus_, sizeof id.bus);
    return id;
  }

  std::shared_ptr<Block> allocate(Residence residence, std::size_t bytes) override {
    const DeviceGuard<Vendor> guard(device_);
    bytes = std::max<std::size_t>(bytes, 1);
    if (residence == Residence::pinned) {
      const std::shared_ptr<Block> memory = Segment::make_private(bytes);
      return std::make_shared<Allocation>(memory->data(), bytes, pin(memory, bytes));
    }
    // A handle exposes the whole of the large page that its memory lies in.
    constexpr std::size_t large_page = std::size_t{2} << 20;
    const std::size_t whole =
        residence == Residence::window ? (bytes + large_page - 1) / large_page * large_page : bytes;
    void* data = nullptr;
    check(Vendor::allocate(data, whole), "allocate memory");
    const auto block = std::make_shared<Allocation>(data, bytes, owner(data, Vendor::release));
    if (residence != Residence::scratch) check(Vendor::zero(data, whole), "clear memory");
    if (residence == Residence::window) {
      typename Vendor::Handle exported{};
      check(Vendor::export_memory(exported, data), "export memory");
      static_assert(sizeof exported <= sizeof block->exported.vendor);
      std::memcpy(block->exported.vendor, &exported, sizeof exported);
      std::memcpy(block->exported.bus, bus_, sizeof bus_);
    }
    return block;
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    const DeviceGuard<Vendor> guard(device_);
    check(Vendor::copy(to, from, bytes), "copy memory");
  }

  void bind_thread() override { check(Vendor::use_device(device_), "select its device"); }

  /// A device that this process cannot see may still be mapped, so `map` decides for those.
  bool reaches(const Block::Handle& window) override {
    const int peer = device_of(window);
    int can = 1;
    if (peer >= 0 && peer != device_) check(Vendor::can_reach(device_, peer, can), "ask for peer access");
    return can != 0;
  }

  std::shared_ptr<Block> map(const Block::Handle& window) override {
    const DeviceGuard<Vendor> guard(device_);
    // A process cannot open its own handles.
    if (window.pid == getpid()) {
      if (const int peer = device_of(window); peer != device_)
        check(Vendor::reach(peer), "enable peer access", Vendor::already_reached);
      return Block::of_this_process(window);
    }
    typename Vendor::Handle exported{};
    std::memcpy(&exported, window.vendor, sizeof exported);
    void* data = nullptr;
    check(Vendor::map(data, exported), "map a peer's memory");
    return std::make_shared<Allocation>(data, window.bytes, owner(data, Vendor::unmap));
  }

  /// Ranks that are threads pin the same blocks, so a pin lasts as long as its block.
  std::shared_ptr<void> pin(std::shared_ptr<Block> block, std::size_t bytes) override {
    const DeviceGuard<Vendor> guard(device_);
    if (check(Vendor::pin(block->data(), bytes), "pin memory", Vendor::already_pinned))
      block->pin = owner(block->data(), Vendor::unpin);
    void* address = nullptr;
    check(Vendor::device_address(address, block->data()), "find pinned memory");
    if (address != block->data()) throw std::runtime_error("the device sees pinned memory at another address");
    return block;
  }

  /// A user's kernel may take 256 registers a thread. It must leave room in shared memory itself.
  int resident_teams(int team_size) override {
    int processors = 0;
    int registers = 0;
    check(Vendor::processors(device_, processors), "read an attribute");
    check(Vendor::registers_each(device_, registers), "read an attribute");
    constexpr int warp = 64;  // the larger of the vendors'
    return team_size == 0 ? processors
                          : processors * std::max(registers / 256 / ((team_size + warp - 1) / warp * warp), 1);
  }

  void flush_remote_writes() override {
    if (flushes_ == 0) return;
    bind_thread();
    check(Vendor::flush_remote_writes(), "flush remote writes");
  }

 private:
  using Code = typename Vendor::Code;

  struct Allocation final : Block {
    Allocation(void* data, std::size_t bytes, std::shared_ptr<void> kept) : owned(std::move(kept)) {
      data_ = static_cast<std::byte*>(data);
      bytes_ = bytes;
    }

    Handle handle() override {
      const std::lock_guard publish(handover());
      exported.pid = getpid();
      exported.bytes = bytes_;
      exported.address = this;
      return exported;
    }

    std::shared_ptr<void> owned;
    Handle exported;
  };

  static bool check(Code code, const char* what, Code tolerated = {}) {
    return check_vendor<Vendor>(code, what, tolerated);
  }

  /// A destructor cannot report, and at the program's end the run time may be gone.
  std::shared_ptr<void> owner(void* data, Code (*end)(void*)) const {
    return {data, [end, device = device_](void* owned) {
              int previous = device;
              const bool switched = Vendor::current_device(previous) == Code{} && previous != device &&
                                    Vendor::use_device(device) == Code{};
              const bool ended = end(owned) == Code{};
              if ((switched && Vendor::use_device(previous) != Code{}) || !ended) Vendor::forget_error();
            }};
  }

  /// -1 if this process cannot see it.
  static int device_of(const Block::Handle& window) {
    int device = -1;
    if (Vendor::device_on(window.bus, device) == Code{}) return device;
    Vendor::forget_error();
    return -1;
  }

  int device_;
  int flushes_ = 0;
  char bus_[sizeof(Block::Handle::bus)] = {};
};

}  // namespace kohort::detail
