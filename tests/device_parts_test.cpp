// The parts of the device path that can be tried on their own, on the host.

#include <csignal>
#include <kohort/platform/gpu_platform.hpp>
#include <numeric>
#include <set>

#include "harness/processes.hpp"

using namespace kohort;
using namespace test;

namespace {

/// A vendor whose n-th call fails, and which knows what is still held.
struct MockVendor {
  enum Code : std::uint8_t { success, broken, already_pinned, already_reached };
  using Handle = void*;
  static constexpr const char* name = "Mock";

  static inline int calls_left = -1;
  static inline int reachable = 1;
  static inline std::multiset<void*> held;

  static Code turn() { return calls_left-- == 0 ? broken : success; }
  static Code answer(int& to, int value) { return to = value, turn(); }
  static Code hold(void* data) { return turn() == broken ? broken : (held.insert(data), success); }
  static Code drop(void* data) { return held.erase(held.find(data)), success; }

  static const char* describe(Code) { return "it is broken"; }
  static void forget_error() {}
  static Code current_device(int& device) { return device = 0, success; }
  static Code use_device(int) { return turn(); }
  static Code bus_of(int, char* bus, int) { return bus[0] = '0', turn(); }
  static Code device_on(const char* bus, int& device) { return device = bus[0] - '0', success; }
  static Code can_reach(int, int, int& can) { return answer(can, reachable); }
  static Code reach(int) { return already_reached; }
  static Code processors(int, int& count) { return answer(count, 10); }
  static Code registers_each(int, int& count) { return answer(count, 65536); }
  static Code shares_managed(int, int& does) { return answer(does, 1); }
  static Code can_flush(int, int& can) { return answer(can, 1); }
  static Code flush_remote_writes() { return turn(); }
  static Code allocate(void*& data, std::size_t bytes) {
    if (turn() == broken) return broken;
    held.insert(data = std::memset(std::malloc(bytes), 0x5A, bytes));
    return success;
  }
  static Code allocate_managed(void*& data, std::size_t bytes) { return allocate(data, bytes); }
  static Code release(void* data) { return drop(data), std::free(data), success; }
  static Code zero(void* data, std::size_t bytes) { return std::memset(data, 0, bytes), turn(); }
  static Code pin(void* data, std::size_t) { return held.contains(data) ? already_pinned : hold(data); }
  static Code device_address(void*& address, void* pinned) { return address = pinned, turn(); }
  static Code unpin(void* data) { return drop(data); }
  static Code export_memory(Handle& handle, void* data) { return handle = data, turn(); }
  static Code map(void*& data, const Handle& handle) { return hold(data = handle); }
  static Code unmap(void* data) { return drop(data); }
};

void use_platform() {
  using detail::Residence;
  detail::GpuPlatform<MockVendor> platform(-1);
  for (const Residence residence : {Residence::device, Residence::local, Residence::pinned}) {
    const auto block = platform.allocate(residence, 100);
    CHECK(block->data()[99] == std::byte{0});
  }
  const auto window = platform.allocate(Residence::window, 100);
  detail::Block::Handle handle = window->handle();
  const auto own = platform.map(handle);
  CHECK(own == window);
  handle.pid += 1;
  handle.bus[0] = '1';
  const auto mapped = platform.map(handle);
  CHECK(mapped->data() == window->data());
  for (const int reachable : {0, 1}) {
    MockVendor::reachable = reachable;
    const bool reaches = platform.reaches(handle);
    CHECK(reaches == (reachable == 1));
  }
  const auto segment = detail::Segment::make_private(100);
  const auto once = platform.pin(segment, 100), twice = platform.pin(segment, 100);
  const int teams[] = {platform.resident_teams(0), platform.resident_teams(32), platform.resident_teams(1024)};
  CHECK((teams[0] == 10 && teams[1] == 40 && teams[2] == 10));
  platform.flush_remote_writes();
}

}  // namespace

TEST_CASE("A vendor's every failure is reported, and leaks nothing", "[device]") {
  MockVendor::calls_left = -1;
  use_platform();
  const int calls = -1 - MockVendor::calls_left;
  CHECK(calls > 25);
  for (int failing = 0; failing < calls; ++failing) {
    MockVendor::calls_left = failing;
    std::string message;
    try {
      use_platform();
    } catch (const std::runtime_error& error) {
      message = error.what();
    }
    CHECK((message.starts_with("Mock could not ") && message.ends_with(": it is broken")));
    CHECK(MockVendor::held.empty());
  }
}

TEST_CASE("A GPU's copies and folds are right at every alignment", "[device]") {
  constexpr int threads = 3;
  std::size_t wrong = 0;
  for (std::size_t skews = 0; skews < 20 * 20; ++skews)
    for (const std::size_t n : {0, 3, 16, 101}) {
      alignas(16) std::int16_t a[128], b[128], sums[128] = {};
      alignas(16) std::byte copy[128] = {};
      std::iota(a, a + 128, 1);
      std::iota(b, b + 128, 1000);
      const std::size_t to = skews / 20, from = skews % 20;
      const auto* source = reinterpret_cast<const std::byte*>(a);
      const std::byte* operands[] = {source + 2 * from, reinterpret_cast<const std::byte*>(b)};
      for (int thread = 0; thread < threads; ++thread) {
        detail::copy_interleaved(copy + to, source + from, n, thread, threads);
        detail::fold_interleaved(detail::Reducer<std::int16_t, detail::Average>{}, sums + to,
                                 {.messages = operands, .message_count = 2, .finish_for_ranks = 2}, n, thread, threads);
      }
      for (std::size_t i = 0; i < 128; ++i) {
        const bool inside = i >= to && i < to + n;
        wrong += copy[i] != (inside ? source[i - to + from] : std::byte{0}) ? 1 : 0;
        wrong += sums[i] != (inside ? (a[i - to + from] + b[i - to]) / 2 : 0) ? 1 : 0;
      }
    }
  CHECK(wrong == 0);
}

TEST_CASE("A header's packets count only when all have arrived", "[device]") {
  std::byte sent[56], received[56];
  std::iota(reinterpret_cast<unsigned char*>(sent), reinterpret_cast<unsigned char*>(sent) + 56, 1);
  detail::Packets old{}, fresh{};
  old.send(sent, 0xFFFFFFF8);
  fresh.send(sent, 0);
  for (int late = 0; late < detail::Packets::count; ++late) {
    detail::Packets torn = fresh;
    torn.words[late] = old.words[late];
    CHECK(!torn.receive(received, 0));
  }
  CHECK((fresh.receive(received, 0) && std::equal(sent, sent + 56, received)));
}

TEST_CASE("A rank's threads share its large calls", "[device]") {
  const WithVariable threads("OMP_NUM_THREADS", "2");
  on_ranks({2},
           [](Comm& comm) {
             const auto channels = detail::Access::state(comm).own_port->channels();
             const auto pieces = [&] { return channels[1]->endpoint.connection(0, 1 - comm.rank()).sent; };
             for (const std::size_t n : {1000, 300001}) {
               // Ranks may still differ in the kind of buffer.
               std::vector<int> range(n);
               std::iota(range.begin(), range.end(), comm.rank());
               if (comm.rank() == 0) all_reduce(comm, range, sum);
               else all_reduce(comm, Kokkos::View<int*>(range.data(), n), sum);
               std::size_t wrong = 0;
               for (std::size_t i = 0; i < n; ++i) wrong += range[i] != static_cast<int>(2 * i + 1) ? 1 : 0;
               EXPECT_EQ(wrong, 0U);
               EXPECT_EQ(pieces() > 0, n > 1000);
             }
           },
           {.teams = 2});
}
