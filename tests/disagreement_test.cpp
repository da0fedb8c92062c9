// Ranks that disagree get an error that names the field and both values, and no wrong data.

#include "harness/ranks.hpp"

using namespace test;
using namespace kohort;
using Direct = Policy<topology::Flat, algorithm::Direct>;

namespace {

using Ints = Kokkos::View<int*>;

Ints head(const Ints& data, std::size_t n) { return Ints(data.data(), n); }

struct Disagreement {
  std::vector<std::string_view> words;
  /// `odd` is true on the one rank that differs. The call may write only the first `n` elements of `data`.
  void (*call)(Comm& comm, bool odd, const Ints& data, std::size_t n);
};

const Disagreement disagreements[] = {
    {{"collective", "all_reduce", "broadcast"},
     [](Comm& comm, bool odd, const Ints& data, std::size_t n) {
       if (odd) broadcast(comm, head(data, n), 0, Direct{});
       else all_reduce(comm, head(data, n), sum, Direct{});
     }},
    {{"count", "all_reduce"},
     [](Comm& comm, bool odd, const Ints& data, std::size_t n) {
       all_reduce(comm, head(data, odd ? n - 1 : n), sum, Direct{});
     }},
    {{"type", "int32", "float"},
     [](Comm& comm, bool odd, const Ints& data, std::size_t n) {
       const Kokkos::View<float*> floats("floats", n);
       if (odd) all_reduce(comm, floats, sum, Direct{});
       else all_reduce(comm, head(data, n), sum, Direct{});
     }},
    {{"reduction", "sum", "max"},
     [](Comm& comm, bool odd, const Ints& data, std::size_t n) {
       if (odd) all_reduce(comm, head(data, n), kohort::max, Direct{});
       else all_reduce(comm, head(data, n), sum, Direct{});
     }},
    {{"root", "has 0", "has 1"},
     [](Comm& comm, bool odd, const Ints& data, std::size_t n) {
       broadcast(comm, head(data, n), odd ? 0 : 1, Direct{});
     }},
    {{"policy", "ring", "_shot"},
     [](Comm& comm, bool odd, const Ints& data, std::size_t n) {
       if (odd) all_reduce(comm, head(data, n), sum, Policy<topology::Flat, algorithm::Ring>{});
       else all_reduce(comm, head(data, n), sum, Direct{});
     }},
    {{"count", "expects", "sends"}, [](Comm& comm, bool odd, const Ints& data, std::size_t n) {
       const std::vector<std::size_t> counts(comm.size(), n / 4);
       std::vector<std::size_t> expected = counts;
       expected[0] -= odd ? 1 : 0;
       all_to_all_v(comm, Ints("sent", n), counts, head(data, n), expected, Direct{});
     }}};

/// A rank that heard only from agreeing ranks may fail later; `later` allows that.
void expect_caught(Comm& comm, const Disagreement& d, std::size_t n, bool later) {
  const Ints data = to_device(std::vector<int>(n + 8, 7));
  const Stopwatch watch;
  try {
    d.call(comm, comm.rank() == 1, data, n);
    comm.fence();
    if (later) barrier(comm, Direct{});
    record(false, fmt::format("no error about the {}", d.words[0]), __FILE__, __LINE__);
  } catch (const Error& error) {
    const std::string_view text = error.what();
    record(error.code() == ErrorCode::mismatch && text.find("rank 1") != std::string_view::npos, text, __FILE__,
           __LINE__);
    for (const std::string_view word : d.words)
      record(text.find(word) != std::string_view::npos, text, __FILE__, __LINE__);
  }
  EXPECT(watch.seconds() < 10);  // by diagnosis, not by the timeout
  const std::vector<int> after = to_vector(data);
  EXPECT(std::all_of(after.end() - 8, after.end(), [](int x) { return x == 7; }));
  EXPECT(comm.status() == CommunicatorState::failed);
  EXPECT_ERROR(barrier(comm, Direct{}), mismatch, "rank 1");
}

}  // namespace

TEST_CASE("disagreements on one host are named", "[failures]") {
  for (const Disagreement& d : disagreements)
    for (const std::size_t n : {8, 100000}) {
      CAPTURE(d.words[0], n);
      on_ranks({2, 4}, [&](Comm& comm) { expect_caught(comm, d, n, true); });
    }
}

TEST_CASE("under the checking option every rank fails in the call itself", "[any][failures]") {
  for (const Disagreement& d : disagreements) {
    CAPTURE(d.words[0]);
    on_ranks({4}, [&](Comm& comm) { expect_caught(comm, d, 8, false); }, {.check = true});
  }
}

TEST_CASE("the message has the call, the name, the ranks and both values", "[any][failures][host-order]") {
  on_ranks({2},
           [](Comm& comm) {
             barrier(comm, Direct{});
             std::vector<int> data(10 + comm.rank());
             EXPECT_ERROR(all_reduce(comm, data, sum, Direct{}), mismatch, "all_reduce, call 2, on \"solver\"",
                          "rank 0 has 10", "rank 1 has 11");
           },
           {.name = "solver"});
  on_ranks({2}, [](Comm& comm) {
    std::vector<int> all(3);
    const std::vector<int> counts{1 + comm.rank(), 2 - comm.rank()};
    EXPECT_ERROR(all_gather_v(comm, std::array{5}, all, counts, Direct{}), mismatch, "counts", "add up to 3");
  });
}

TEST_CASE("two roots that both succeed are caught by the next call", "[any][failures][host-order]") {
  on_ranks({2}, [](Comm& comm) {
    EXPECT_ERROR((EXPECT_EQ(broadcast(comm, 1, comm.rank(), Direct{}), 1), barrier(comm, Direct{})), mismatch,
                 "broadcast, call 1", "root");
  });
}

TEST_CASE("a call that only one rank refuses fails its peers promptly", "[any][failures]") {
  on_ranks({2}, [](Comm& comm) {
    const Ints in("in", 4), out("out", comm.rank() == 1 ? 5 : 4);
    if (comm.rank() == 1) EXPECT_ERROR(all_reduce(comm, in, out, sum, Direct{}), invalid_argument, "output has 5");
    else EXPECT_ERROR((all_reduce(comm, in, out, sum, Direct{}), comm.fence()), mismatch, "rank 1 refused this call");
    if (comm.rank() == 1) sleep_ms(300);
  });
}

TEST_CASE("a disagreement in a kernel is a status that the whole team sees", "[any][failures]") {
  const WithVariable threads("KOKKOS_NUM_THREADS", "2");
  on_ranks({2}, [](Comm& comm) {
    const auto port = open_for_two_threads(comm);
    const Ints data("data", 5000 + comm.rank());
    check_in_kernel(
        port, KOKKOS_LAMBDA(const Team& team, const Verdict& expect) {
          expect(all_reduce(port(team), data, sum, Direct{}).code() == ErrorCode::mismatch);
          expect(barrier(port(team), Direct{}).code() == ErrorCode::mismatch);
          expect(!port(team).status());
        });
    EXPECT_ERROR(comm.fence(), mismatch, "team 0", "5000", "5001");
  });
}
