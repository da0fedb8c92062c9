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
  static Code can_flush(int, int& can) { return answer(can, 1); }
  static Code flush_remote_writes() { return turn(); }
  static Code allocate(void*& data, std::size_t bytes) {
    if (turn() == broken) return broken;
    held.insert(data = std::memset(std::malloc(bytes), 0x5A, bytes));
    return success;
  }
  static Code release(void* data) { return drop(data), std::free(data), success; }
  static Code zero(void* data, std::size_t bytes) { return std::memset(data, 0, bytes), turn(); }
  static Code copy(void* to, const void* from, std::size_t bytes) { return std::memcpy(to, from, bytes), turn(); }
  static Code pin(void* data, std::size_t) { return held.contains(data) ? already_pinned : hold(data); }
  static Code device_address(void*& address, void* pinned) { return address = pinned, turn(); }
  static Code unpin(void* data) { return drop(data); }
  static Code export_memory(Handle& handle, void* data) { return handle = data, turn(); }
  static Code map(void*& data, const Handle& handle) { return hold(data = handle); }
  static Code unmap(void* data) { return drop(data); }
};

/// A block of three threads, which one thread of the host plays in turn.
struct PlayedBlock {
  static inline int playing = 0;
  static int rank() { return playing; }
  static int size() { return 3; }

  static void run(const std::function<void()>& body) {
    for (playing = 0; playing < size(); ++playing) body();
  }
};

void use_platform() {
  using detail::Residence;
  detail::GpuPlatform<MockVendor> platform(-1);
  for (const Residence residence : {Residence::device, Residence::pinned}) {
    const auto block = platform.allocate(residence, 100);
    auto last = std::byte{1};
    platform.copy(&last, block->data() + 99, 1);
    CHECK(last == std::byte{0});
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

TEST_CASE("The inline executor's copies and folds are right at every alignment, as packets and plain", "[device]") {
  using detail::Slot;
  const auto bytes_of = [](auto* data) { return reinterpret_cast<std::byte*>(data); };
  std::size_t wrong = 0;
  for (std::size_t skews = 0; skews < 2 * 9 * 9; ++skews)
    for (const unsigned n : {0, 1, 8, 11, 333}) {
      const std::size_t to = skews / 9 % 9, from = skews % 9;
      alignas(16) std::int16_t theirs[350], own[350], copy[350] = {}, sums[350] = {}, wire[700] = {};
      std::iota(theirs, theirs + 350, 1);
      std::iota(own, own + 350, 1000);
      const Slot slot(bytes_of(wire), skews < 9 * 9 ? 0 : 7);
      PlayedBlock::run([&] { detail::copy_flat<PlayedBlock>(slot, bytes_of(theirs + from), 2 * n); });
      PlayedBlock::run([&] {
        detail::copy_flat<PlayedBlock>(bytes_of(copy + to), slot, 2 * n);
        detail::fold_flat<PlayedBlock>(detail::Reducer<std::int16_t, detail::Average>{}, bytes_of(sums + to),
                                       {&slot, bytes_of(own + from), 2, 0}, 2 * n, 2);
      });
      for (std::size_t i = 0; i < 350; ++i) {
        const bool inside = i >= to && i < to + n;
        wrong += copy[i] != (inside ? theirs[i - to + from] : 0) ? 1 : 0;
        wrong += sums[i] != (inside ? (theirs[i - to + from] + own[i - to + from]) / 2 : 0) ? 1 : 0;
      }
    }
  CHECK(wrong == 0);
}

TEST_CASE("No packet is left until its flag comes round again", "[device]") {
  using namespace detail;
  constexpr std::size_t slot_bytes = 256;
  const auto memory =
      Segment::make_private(SlotRing::footprint(slot_bytes) + ring_depth * PacketLink::pitch(slot_bytes));
  const SlotRing ring(memory->data(), slot_bytes);
  std::byte* const packets = memory->data() + SlotRing::footprint(slot_bytes);
  Connection to_itself{.out = ring, .in = ring, .packets_out = packets, .packets_in = packets};
  const Endpoint endpoint{
      .slot_bytes = slot_bytes, .packet_pitch = PacketLink::pitch(slot_bytes), .connections = &to_itself};
  const PacketLink link(endpoint, 0);
  // Whether the piece's second quad seemed to be there before it was stored.
  const auto pass = [&](std::size_t quads) {
    const Piece piece{.envelope = {to_itself.sent, {}}, .bytes = quads * sizeof(Quad)};
    const Slot slot = link.acquire(0, piece);
    const PacketData data(slot.data, slot.packet_flag);
    std::uint64_t ignored = 0;
    const bool stale = data.pairs[2].missing(ignored, slot.packet_flag) == 0;
    for (std::size_t i = 0; i < quads; ++i) data.store(i, {{1, 2, 3, 4}});
    CHECK(link.wait(0, piece).data == nullptr);
    link.post(0, piece);
    CHECK(link.wait(0, piece).envelope == piece.envelope);
    link.release(0, piece);
    return stale;
  };
  const auto skip_to = [&](std::uint64_t count) {
    ring.taken() = static_cast<std::uint32_t>(to_itself.sent = to_itself.received = to_itself.acknowledged = count);
  };
  CHECK_FALSE(pass(2));
  for (const std::uint64_t count : {1ULL << 30, 1ULL << 31}) {
    skip_to(count - 2 * ring_depth);
    while (to_itself.sent < count) pass(1);
  }
  CHECK_FALSE(pass(2));
}

TEST_CASE("A pair of packets counts only when both have arrived", "[device]") {
  detail::PacketPair old{}, fresh{};
  old.send(0x1111111122222222, 0xFFFFFFF8);
  fresh.send(0x0123456789ABCDEF, 0x80000000);
  std::uint64_t data = 0;
  for (int late = 0; late < 2; ++late) {
    detail::PacketPair torn = fresh;
    torn.packets[late] = old.packets[late];
    CHECK(torn.missing(data, 0x80000000) != 0);
  }
  CHECK((fresh.missing(data, 0x80000000) == 0 && data == 0x0123456789ABCDEF));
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
