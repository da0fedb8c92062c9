// Tuning tables, and the selector that is made from one.

#include "../harness/processes.hpp"
#include "../harness/trial.hpp"
#include "selector.hpp"

using namespace test;
using namespace kohort;

static_assert(Tuned::select({.bytes = 100, .ranks = 3}) == Tuned::Candidates::index<algorithm::Ring>);
static_assert(Tuned::select({.bytes = 100, .ranks = 3, .ordered = true}) ==
              Tuned::Candidates::index<algorithm::OneShot>);

namespace {

const std::string stored_table = (std::filesystem::path(__FILE__).parent_path() / "version1.tuning").string();

}  // namespace

TEST_CASE("a tuning table steers host calls, and its selector agrees", "[tuning]") {
  const WithVariable variable("KOHORT_TUNING", stored_table);
  on_ranks({3}, [](Comm& comm) {
    const std::pair<std::size_t, const char*> expected[] = {
        {0, "one_shot"},    {99, "one_shot"},   {100, "ring"},      {1999, "ring"},
        {2000, "two_shot"}, {3000, "one_shot"}, {9000, "two_shot"}, {1 << 30, "recursive_doubling"}};
    for (const auto& [bytes, name] : expected) {
      EXPECT_EQ(explain(comm, AllReduce{}, bytes).algorithm, name);
      Query query = explain(comm, AllReduce{}, bytes).query;
      query.requested = -1;
      EXPECT_EQ(std::string(detail::catalogue[Tuned::select(query)].name), name);
    }
    EXPECT_EQ(explain(comm, AllReduce{}, 100).reason, "the tuning table has it");
    EXPECT_EQ(explain(comm, AllReduce{}, 100, Policy<>{}, true).algorithm, "one_shot");
    EXPECT_EQ(explain(comm, Broadcast{}, 999).algorithm, "one_shot");
    EXPECT_EQ(explain(comm, Broadcast{}, 1000).algorithm, "scatter_gather");
    EXPECT_EQ(explain(comm, Reduce{}, 1000).algorithm, "one_shot");

    // The inline path must follow the table too: ranks that chose differently would disagree.
    std::vector<float> data(100, 1);
    if (comm.rank() == 0) all_reduce(comm, data, sum, Policy<topology::Flat, algorithm::Ring>{});
    else all_reduce(comm, data, sum);
    EXPECT_EQ(data[99], 3);
    Trials trials(comm);
    for (const std::size_t count : {1, 12, 13, 300, 400, 7000}) trials.run_all({.count = count, .root = 1});

    const Kokkos::View<float*> ones("ones", 100);
    Kokkos::deep_copy(ones, 1);
    const auto port = comm.open_port();
    in_kernel(port, [&](const Team& team) { all_reduce(port(team), ones, sum, Tuned{}); });
    comm.fence();
    EXPECT_EQ(ones(99), 3);

    const Comm pair = comm.split(comm.rank() / 2);
    EXPECT_EQ(explain(pair, AllReduce{}, 100).algorithm, "one_shot");
  });
  on_ranks({4}, [](Comm& comm) { EXPECT_EQ(explain(comm, AllReduce{}, 8).algorithm, "pipelined"); },
           {.hosts = {0, 0, 1, 1}});
  on_ranks({3}, [](Comm& comm) { EXPECT_EQ(explain(comm, AllReduce{}, 100).algorithm, "bruck"); },
           {.algorithm = "bruck"});
}

TEST_CASE("ranks confirm that they hold the same table", "[tuning]") {
  const TemporaryFolder folder;
  const std::string plain =
      folder.write("plain", "kohort_tuning_version 1\n2 1 barrier 0 ring\n2 1 reduce 8 ring\nend 2\n");
  const std::string edited = folder.write("edited",
                                          "\xEF\xBB\xBF# mine\r\nkohort_tuning_version\t1\r\n\r\n2 1 reduce 8 ring # "
                                          "why\r\n  2  1 barrier 0 ring\r\nend 2");
  const UniqueId alike = UniqueId::generate();
  const UniqueId unlike = UniqueId::generate();
  fork_each(2, [&](int rank) {
    const Comm comm = test::connect(alike, rank, 2, {.tuning = rank == 0 ? plain : edited});
    EXPECT_EQ(explain(comm, Barrier{}, 0).algorithm, "ring");
    EXPECT_ERROR(test::connect(unlike, rank, 2, {.tuning = rank == 0 ? plain : stored_table}), mismatch,
                 "KOHORT_TUNING");
  });
}

TEST_CASE("a damaged tuning table is a clear error", "[tuning]") {
  const TemporaryFolder folder;
  const auto refused = [&](const std::string& text, const char* words) {
    EXPECT_ERROR(test::connect(UniqueId::generate(), 0, 1, {.tuning = folder.write("table", text)}), invalid_setting,
                 "tuning table", folder.path("table"), words);
  };
  const auto with_rule = [](const char* rule) { return fmt::format("kohort_tuning_version 1\n{}\nend 1\n", rule); };
  const std::uint64_t failures = tally().failures;
  refused("", "empty");
  refused("{}", "line 1: a table begins with");
  refused("kohort_tuning_version 2\nend 0", "version 2");
  refused(with_rule(""), "some may be lost");
  refused(with_rule("2 1 barrier 0 ring") + "2 1 reduce 0 ring", "line 4: there is more");
  refused(with_rule("2 1 barrier 0"), "line 2: a rule is");
  refused(with_rule("0 1 barrier 0 ring"), "ranks is \"0\"");
  refused(with_rule("2 3 barrier 0 ring"), "more hosts than ranks");
  refused(with_rule("2 1 barrier -1 ring"), "from_bytes is \"-1\"");
  refused(with_rule("2 1 barrier 99999999999999999999 ring"), "from_bytes");
  refused(with_rule("2 1 barier 0 ring"), "\"barier\" is not a collective");
  refused(with_rule("2 1 barrier 0 rung"), "\"rung\" is not one of");
  refused(with_rule("2 1 gather 0 ring"), "ring has no gather");
  refused(with_rule("2 1 barrier 0 ring\n2 1 barrier 0 bruck"), "line 3: there is a rule for that size");
  const std::string whole = with_rule("2 1 all_reduce 4096 ring");
  for (std::size_t length = 1; length + 1 < whole.size(); ++length) refused(whole.substr(0, length), ": ");
  EXPECT_ERROR(test::connect(UniqueId::generate(), 0, 1, {.tuning = folder.path("none")}), invalid_setting,
               "No such file");
  CHECK(tally().failures == failures);
}
