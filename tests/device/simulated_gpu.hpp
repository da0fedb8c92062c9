#pragma once

// A GPU that is simulated on the host: an execution space whose kernels run later, on a thread, and can be captured
// and replayed; a memory space; and a vendor. Device memory is mapped only while a kernel or a copy runs, so a host
// that touches it at another time crashes.

#include <sys/mman.h>

#include <condition_variable>
#include <deque>
#include <kohort/kohort.hpp>
#include <map>

namespace test {

/// The process's one stream, and its device.
class Gpu {
 public:
  using Kernel = std::function<void()>;
  using Graph = std::vector<Kernel>;
  enum Code : std::uint8_t { success, busy, capturing, lost, already_pinned, already_reached };

  /// It is made on first use, in a rank, and ends with the process.
  static Gpu& instance() {
    static auto* const gpu = new Gpu;
    return *gpu;
  }

  void push(Kernel kernel) {
    const std::lock_guard lock(mutex_);
    if (graph_) graph_->push_back(std::move(kernel));
    else queue_.push_back(std::move(kernel));
    changed_.notify_all();
  }

  Code query() {
    const std::lock_guard lock(mutex_);
    return graph_ ? capturing : lost_ ? lost : queue_.empty() ? success : busy;
  }

  void synchronise() {
    std::unique_lock lock(mutex_);
    if (graph_ || held_) throw std::logic_error("the host waits for a stream that cannot run");
    changed_.wait(lock, [&] { return queue_.empty() || lost_; });
  }

  /// No kernel starts while it is held.
  void hold(bool held) {
    const std::lock_guard lock(mutex_);
    held_ = held;
    changed_.notify_all();
  }

  /// As after a fault in a kernel: it runs nothing more.
  void lose() {
    const std::lock_guard lock(mutex_);
    lost_ = true;
  }

  void begin_capture() {
    const std::lock_guard lock(mutex_);
    graph_.emplace();
  }
  [[nodiscard]] bool is_capturing() {
    const std::lock_guard lock(mutex_);
    return graph_.has_value();
  }
  Graph end_capture() {
    const std::lock_guard lock(mutex_);
    return std::exchange(graph_, std::nullopt).value();
  }
  void replay(const Graph& graph) {
    for (const Kernel& kernel : graph) push(kernel);
  }

  void* adopt(const std::shared_ptr<kohort::detail::Block>& block, bool managed) {
    const std::lock_guard lock(mutex_);
    memory_[block->data()] = {block, managed};
    expose(running_);
    return block->data();
  }
  std::shared_ptr<kohort::detail::Block> block_at(void* data) {
    const std::lock_guard lock(mutex_);
    return memory_.at(data).block;
  }
  void release(void* data) {
    const std::lock_guard lock(mutex_);
    memory_.erase(data);
  }

 private:
  struct Allocation {
    std::shared_ptr<kohort::detail::Block> block;
    bool managed;
  };

  Gpu() {
    std::thread([this] { work(); }).detach();
  }

  void expose(bool exposed) {
    running_ = exposed;
    for (const auto& [data, allocation] : memory_)
      if (!allocation.managed) mprotect(data, allocation.block->size(), exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
  }

  [[noreturn]] void work() {
    for (std::unique_lock lock(mutex_);; changed_.notify_all()) {
      changed_.wait(lock, [&] { return !queue_.empty() && !held_ && !lost_; });
      const Kernel kernel = queue_.front();
      expose(true);
      lock.unlock();
      kernel();
      lock.lock();
      expose(false);
      queue_.pop_front();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Kernel> queue_;
  std::optional<Graph> graph_;
  std::map<void*, Allocation> memory_;
  bool held_ = false;
  bool lost_ = false;
  bool running_ = false;
};

struct Stream;

struct GpuMemory {
  using memory_space = GpuMemory;
  using execution_space = Stream;
  using device_type = Kokkos::Device<Stream, GpuMemory>;
  using size_type = std::size_t;
  static constexpr const char* name() { return "simulated memory"; }
};

struct Stream {
  using execution_space = Stream;
  using memory_space = GpuMemory;
  using device_type = GpuMemory::device_type;
  using array_layout = Kokkos::LayoutRight;
  using scratch_memory_space = Kokkos::DefaultHostExecutionSpace::scratch_memory_space;
  using size_type = std::size_t;

  static int concurrency() { return 1; }
  static void fence(const char* /*label*/ = nullptr) { Gpu::instance().synchronise(); }
  bool operator==(const Stream&) const = default;
};

struct SimulatedVendor {
  using Code = Gpu::Code;
  using Segment = kohort::detail::Segment;
  struct Handle {
    int pid;
    int fd;
    std::size_t bytes;
  };
  static constexpr const char* name = "The simulation";
  static constexpr Code busy = Gpu::busy;
  static constexpr Code already_pinned = Gpu::already_pinned;
  static constexpr Code already_reached = Gpu::already_reached;
  static inline int devices = 1;

  template <class T>
  static Code answer(T& to, T value) {
    return to = value, Gpu::success;
  }

  static const char* describe(Code code) { return code == Gpu::lost ? "the device is lost" : "it is being captured"; }
  static void forget_error() {}
  static Code count_devices(int& count) { return answer(count, devices); }
  static Code current_device(int& device) { return answer(device, 0); }
  static Code use_device(int) { return Gpu::success; }
  static Code bus_of(int, char* bus, int) { return answer(*bus, '0'); }
  static Code device_on(const char*, int& device) { return answer(device, 0); }
  static Code can_reach(int, int, int& can) { return answer(can, 1); }
  static Code reach(int) { return Gpu::success; }
  static Code processors(int, int& count) { return answer(count, 3); }
  static Code registers_each(int, int& count) { return answer(count, 65536); }
  static Code shares_managed(int, int& does) { return answer(does, 1); }
  static Code can_flush(int, int& can) { return answer(can, 0); }
  static Code flush_remote_writes() { return Gpu::success; }

  static Code allocate(void*& data, std::size_t bytes) {
    return answer(data, Gpu::instance().adopt(Segment::make_shared(bytes), false));
  }
  static Code allocate_managed(void*& data, std::size_t bytes) {
    return answer(data, Gpu::instance().adopt(Segment::make_private(bytes), true));
  }
  static Code release(void* data) { return Gpu::instance().release(data), Gpu::success; }
  static Code zero(void*, std::size_t) { return Gpu::success; }
  static Code pin(void*, std::size_t) { return Gpu::success; }
  static Code device_address(void*& address, void* pinned) { return answer(address, pinned); }
  static Code unpin(void*) { return Gpu::success; }
  static Code export_memory(Handle& handle, void* data) {
    const auto own = Gpu::instance().block_at(data)->handle();
    return answer(handle, {own.pid, own.fd, own.bytes});
  }
  static Code map(void*& data, const Handle& handle) {
    return answer(data, Gpu::instance().adopt(Segment::map({handle.pid, handle.fd, handle.bytes}), false));
  }
  static Code unmap(void* data) { return release(data); }

  static Code query(const Stream&) { return Gpu::instance().query(); }
  static Code is_capturing(const Stream&, bool& capturing) { return answer(capturing, Gpu::instance().is_capturing()); }
};

}  // namespace test

namespace kohort::detail {

template <>
struct VendorOf<test::Stream> {
  using Type = test::SimulatedVendor;
};

template <>
inline constexpr int reach_of_space<test::GpuMemory> = device_bit;

/// Each team has one thread, and they run in turn.
template <>
struct DeviceQueue<test::Stream> {
  struct Member {
    int team;
    [[nodiscard]] int league_rank() const { return team; }
    static int team_rank() { return 0; }
    static int team_size() { return 1; }
    static void team_barrier() {}
  };

  template <int MostThreads, class Functor>
  static void push(const test::Stream&, const char* /*label*/, int teams, int /*team_size*/, const Functor& functor) {
    static_assert(sizeof functor <= 4096, "CUDA's limit on the arguments of a kernel");
    test::Gpu::instance().push([=] {
      for (int team = 0; team < teams; ++team) functor(Member{team});
    });
  }
};

}  // namespace kohort::detail
