// What a rank holds and sends in large jobs, held to budgets. The tests print their figures.

#include <numeric>

#include "harness/large_job.hpp"
#include "harness/processes.hpp"
#include "harness/resources.hpp"

using namespace test;
using namespace kohort;

namespace {

constexpr double mebibyte = 1 << 20;

void expect_at_most(const char* what, double found, double budget) {
  fmt::print(stderr, "{}: {:.1f}, of a budget of {}\n", what, found, budget);
  EXPECT(found <= budget);
}

/// The MiB that all ranks add while they run `work`, without and with their page tables. Pages that a first call of
/// each kind touches in any case, such as those of its code, are left out.
void expect_host_adds(Comm& comm, const char* what, double budget, double with_tables,
                      const std::function<void(Comm&, int)>& work) {
  const auto held = [&] {
    barrier(comm, algorithm::Direct{});
    std::array<std::size_t, 2> bytes{proportional_bytes(), status_bytes("VmPTE:")};
    all_reduce(comm, bytes, sum, algorithm::Direct{});
    return std::pair(static_cast<double>(bytes[0]) / mebibyte, static_cast<double>(bytes[1]) / mebibyte);
  };
  Comm warm = comm.dup();
  work(warm, 1);
  held();
  const auto before = held();
  Comm measured = comm.dup();
  work(measured, 20);
  const auto after = held();
  if (comm.rank() != 0 || sanitized) return;
  expect_at_most(what, after.first - before.first, budget);
  expect_at_most("  with page tables", after.first + after.second - before.first - before.second, with_tables);
}

struct CountedBarrier {
  static constexpr const char* name = "counted_barrier";
  std::size_t* emitted = nullptr;

  void schedule(Barrier tag, const Call& c, Steps& step) const {
    auto counting = [&](const Step& one) { ++*emitted, step(one); };
    algorithm::Ring{}.schedule(tag, c, counting);
  }
};

/// Counts the bytes that a device would take, and the pinned ones.
struct CountingPlatform : detail::HostPlatform<> {
  std::size_t bytes = 0;

  std::shared_ptr<detail::Block> allocate(detail::Residence /*residence*/, std::size_t size) override {
    bytes += size;
    return detail::Segment::make_private(size);
  }
};

}  // namespace

TEST_CASE("96 ranks of a host exchange blocks in little memory", "[scale]") {
  constexpr int ranks = 96;
  on_ranks({ranks}, [](Comm& comm) {
    for (const auto& [bytes, budget] : {std::pair(200, 32), std::pair(20000, 120)}) {
      const int block = bytes / 4;
      std::vector<int> in(std::size_t{ranks} * block), out(in.size());
      for (int peer = 0; peer < ranks; ++peer)
        in[peer * block] = in[(peer + 1) * block - 1] = comm.rank() * ranks + peer;
      const std::string what = fmt::format("MiB that 96 ranks add, with blocks of {} B", bytes);
      expect_host_adds(comm, what.c_str(), budget, budget, [&](Comm& on, int calls) {
        for (int call = 0; call < calls; ++call) all_to_all(on, in, out, algorithm::Direct{});
      });
      for (int peer = 0; peer < ranks; ++peer)
        EXPECT(out[peer * block] == peer * ranks + comm.rank() && out[(peer + 1) * block - 1] == out[peer * block]);
    }
  });
}

TEST_CASE("40 communicators of 16 ranks take little memory", "[scale]") {
  on_ranks({16}, [](Comm& comm) {
    std::vector<Comm> copies;
    expect_host_adds(comm, "MiB that 40 dups of 16 ranks add", 24, 32, [&](Comm& on, int calls) {
      std::vector<double> data(32);
      for (int copy = 0; copy < 2 * calls; ++copy)
        for (Comm& made = copy == 0 ? on : copies.emplace_back(on.dup());
             const std::size_t count : {1, 32, 2, 8, 4, 16, 1, 32, 3, 32}) {
          std::ranges::fill(data, copy);
          all_reduce(made, std::span(data).first(count), sum);
          EXPECT_EQ(data[count - 1], 16.0 * copy);
        }
    });
  });
}

TEST_CASE("a rank among 256 on its host takes little address space and few mappings", "[scale]") {
  fork_each(1, [](int) {
    constexpr int count = 10;
    const Comm first = first_rank_of(256, 256, nullptr);  // which loads hwloc
    const std::size_t space = status_bytes("VmSize:");
    const int before = mappings();
    std::vector<Comm> all(count);
    for (Comm& comm : all) comm = first_rank_of(256, 256, nullptr);
    expect_at_most("MiB of address space for a communicator of 256 ranks on a host",
                   static_cast<double>(status_bytes("VmSize:") - space) / count / mebibyte, 2048);
    // vm.max_map_count is 65,530 by default. Placing ring headers on a NUMA node would add up to eight.
    expect_at_most("  its mappings", static_cast<double>(mappings() - before) / count, 8);
  });
  require_expectations_met();
}

TEST_CASE("a GPU among 16,384 takes little memory for its remote peers", "[scale]") {
  fork_each(1, [](int) {
    const auto bytes_for = [](int ranks) {
      const auto network = std::make_shared<MirrorNetwork>();
      Comm comm = first_rank_of(ranks, 8, network);
      detail::State& state = detail::Access::state(comm);
      CountingPlatform platform;
      const detail::StagingLayout layout{.model = detail::model_channel(state, {.networked = ranks > 8}, true),
                                         .sizes = {32 << 10, state.host->memory.scratch_bytes},
                                         .platform = &platform,
                                         .locals = &state.locals,
                                         .channels = 16,
                                         .in_kernel = true,
                                         .as_device = true,
                                         .relays_from_device = true};
      detail::Windows windows;
      windows.of_local_peer.assign(8, detail::Segment::make_private(16 * layout.device_channel_bytes()));
      const detail::DeviceTables tables(platform, state.locals, state.tiers, nullptr, state.channel_set->window());
      const detail::ChannelSet set(layout, state.channel_set->window(),
                                   ranks > 8 ? network->relay(MirrorNetwork::Use::port) : nullptr, windows);
      return static_cast<double>(platform.bytes);
    };
    expect_at_most("MiB of device and pinned memory for a GPU's 16,383 peers, with 16 teams",
                   (bytes_for(16384) - bytes_for(8)) / mebibyte, 128);
  });
  require_expectations_met();
}

TEST_CASE("an all-to-all on 4,096 hosts holds few slots", "[scale]") {
  fork_each(1, [](int) {
    constexpr std::size_t ranks = 4096, longest = 20000;
    const auto network = std::make_shared<MirrorNetwork>();
    std::vector<int> in(ranks * longest), out(in.size());
    for (std::size_t i = 0; i < in.size(); i += 97) in[i] = static_cast<int>(i);
    const std::size_t before = resident_bytes();
    Comm comm = first_rank_of(ranks, 1, network);
    // In slots; in several slots; lent, and straight to their places.
    for (const std::size_t block : {std::size_t{50}, std::size_t{12000}, longest}) {
      const auto sent = std::span(in).first(ranks * block), received = std::span(out).first(ranks * block);
      all_to_all(comm, sent, received, algorithm::Direct{});
      EXPECT(std::memcmp(sent.data(), received.data(), sent.size_bytes()) == 0);
    }
    all_to_all(comm, out, algorithm::Direct{});
    EXPECT(in == out);
    if (!sanitized)
      expect_at_most("MiB that an all-to-all on 4,096 hosts adds to a rank",
                     static_cast<double>(resident_bytes() - before) / mebibyte, 64);
    expect_at_most("  its messages under way", static_cast<double>(network->most_under_way), 512);
  });
  require_expectations_met();
}

TEST_CASE("a rank among 16,384 pays for the peers that it talks to", "[scale]") {
  fork_each(1, [](int) {
    constexpr int ranks = 16384, log = 14;
    const auto network = std::make_shared<MirrorNetwork>();
    const std::size_t before = resident_bytes();
    Comm comm = first_rank_of(ranks, 1, network);
    const auto messages_of = [&](const std::function<void()>& call) {
      network->messages = network->polls = 0;
      call();
      EXPECT(network->polls <= 8 * network->messages);
      return static_cast<double>(network->messages);
    };

    expect_at_most("messages of a rank's short sum on 16,384 hosts",
                   messages_of([&] { EXPECT_EQ(all_reduce(comm, 1, sum), ranks); }), log);
    std::vector<std::size_t> counts(ranks);
    std::vector<int> in(26), out(26);
    std::iota(in.begin(), in.end(), 1);
    for (int k = 0; k < 26; ++k) counts[1 + 600 * k] = 1;
    EXPECT_EQ(messages_of([&] { all_to_all_v(comm, in, counts, out, counts); }), 26.0);
    EXPECT_EQ(messages_of([&] { all_to_all_v(comm.async(), in, counts, out, counts).wait(); }), 26.0);
    EXPECT(in == out);

    network->mirror = [](int peer) { return ranks - peer; };
    expect_at_most("  of its barrier", messages_of([&] { barrier(comm); }), log);
    std::size_t steps = 0;
    EXPECT_EQ(messages_of([&] { barrier(comm, CountedBarrier{&steps}); }), ranks - 1.0);
    expect_at_most("  steps that its ring emits for each that it runs", static_cast<double>(steps) / (ranks - 1), 8);
    if (!sanitized)
      expect_at_most("  MiB that it holds", static_cast<double>(resident_bytes() - before) / mebibyte, 32);

    EXPECT_ERROR(first_rank_of((1 << 21) + 1, 1, network), invalid_argument, "can have 2097152");
    EXPECT_ERROR(broadcast(comm, in, ranks), invalid_argument, "root");
    expect_at_most("  notices of its refusal", static_cast<double>(network->notices_sent.size()), 2 * log);
  });
  require_expectations_met();
}

TEST_CASE("a notice reaches every rank that listens, and each passes it on once", "[scale]") {
  constexpr int ranks = 300, log = 9;
  const std::vector<int> remote{0};
  const detail::Signature refused = detail::signature_of(detail::OpCode::split).set(detail::Signature::refused(), 1);
  const auto spread = [&](const std::function<void(detail::Notices<>&, int)>& start) {
    std::vector<MirrorNetwork> networks(ranks);
    std::vector<detail::Notices<>> notices(ranks);
    for (int rank = 0; rank < ranks; ++rank) notices[rank].open(&networks[rank], rank, ranks, remote);
    for (int rank = 0; rank < ranks; ++rank) start(notices[rank], rank);
    const auto listens = [](int rank) { return rank % 3 != 1; };
    std::size_t sent = 0;
    for (bool moved = true; std::exchange(moved, false);)
      for (int rank = 0; rank < ranks; ++rank) {
        while (listens(rank) && notices[rank].listen(false, 0)) moved = true;
        for (const auto& [to, notice] : std::exchange(networks[rank].notices_sent, {})) {
          networks[to].notices_due.push_back(notice);
          ++sent;
          moved = true;
        }
      }
    for (int rank = 0; rank < ranks; ++rank)
      if (listens(rank)) CHECK(notices[rank].read([](auto heard) { return !heard.empty(); }));
    CHECK(sent <= std::size_t{2} * log * ranks);
  };
  for (const int every : {1, ranks}) {
    spread([&](detail::Notices<>& own, int rank) {
      if (rank % every == 0) own.tell_refusal(detail::Incident{detail::Cause::bad_root, rank, rank, -1, 0, 5, refused});
    });
    spread([&](detail::Notices<>& own, int rank) {
      if (rank % every == 0) own.tell_failure(detail::Incident{detail::Cause::timeout, rank});
    });
    spread([&](detail::Notices<>& own, int rank) {
      if (rank == 0) own.tell_farewell(detail::Incident{detail::Cause::left, rank, rank}, true, {});
    });
  }
}

TEST_CASE("a wait asks after a few processes at a time, and after all in the end", "[scale]") {
  std::vector<int> indices(256);
  std::iota(indices.begin(), indices.end(), 0);
  const detail::LocalPeers locals{.local_peer_count = 256, .local_index_of_rank = indices.data(), .registered = {}};
  std::set<int> asked;
  for (detail::Nanoseconds waited = 0; waited < 4 * detail::second; waited += 50 * detail::millisecond) {
    const auto is_due = [&](int n) { return detail::is_due_a_look(n, locals, 77, waited); };
    CHECK(std::ranges::count_if(indices, is_due) == 8);
    std::ranges::copy_if(indices, std::inserter(asked, asked.end()), is_due);
  }
  CHECK(asked.size() == 256);
}

TEST_CASE("a long message goes to MPI in large parts", "[scale]") {
  fork_each(1, [](int) {
    const auto network = std::make_shared<MirrorNetwork>();
    Comm comm = first_rank_of(2, 1, network);
    std::vector<int> in(16 << 20), out(in.size());
    for (std::size_t i = 0; i < in.size(); i += 97) in[i] = static_cast<int>(i);
    Request sending = kohort::send(comm.async(), in, 1);
    kohort::recv(comm, out, 1);
    sending.wait();
    EXPECT(std::memcmp(in.data(), out.data(), in.size() * sizeof(int)) == 0);
    expect_at_most("MPI messages for a send of 64 MiB", static_cast<double>(network->messages), 66);
    EXPECT(network->longest <= 1 << 20);
  });
  require_expectations_met();
}
