// Every built-in algorithm in the checker.

#include <kohort/check.hpp>
#include <kohort/select/automatic.hpp>
#include <random>

#include "harness/catch.hpp"

using namespace kohort;
using namespace kohort::algorithm;

namespace {

struct Subject {
  std::string name;
  bool rooted;
  std::function<CheckReport(const Tiers&, const CheckOptions&)> check;
};

template <class A, class... Tags>
void enlist(std::vector<Subject>& subjects, const A& algorithm, detail::TagList<Tags...>) {
  const auto one = [&]<class Tag>(Tag tag) {
    if constexpr (detail::serves<A, Tag>)
      subjects.push_back(
          {fmt::format("{} {}", A::name, name_of(Tag::id)), detail::form_of(Tag::id).rooted,
           [=](const Tiers& tiers, const CheckOptions& options) { return check(algorithm, tag, tiers, options); }});
  };
  (one(Tags{}), ...);
}

template <class... As>
std::vector<Subject> flat_subjects(Candidates<As...>) {
  std::vector<Subject> subjects;
  (enlist(subjects, As{}, detail::AllTags{}), ...);
  return subjects;
}

void check_all(const std::vector<Subject>& subjects, const Tiers& tiers, bool every_root,
               std::optional<std::size_t> bytes = {}) {
  for (const Subject& subject : subjects)
    for (int root = subject.rooted && every_root ? 0 : tiers.ranks * 2 / 3; root < tiers.ranks; ++root) {
      const CheckReport report = subject.check(tiers, {.root = root, .bytes = bytes});
      if (!report.ok())
        FAIL(subject.name << " on " << tiers.ranks << " ranks, root " << root << ": " << report.to_string());
      if (!subject.rooted || !every_root) break;
    }
  SUCCEED();
}

/// Two `_v` forms share the text of the even ones, and would add a minute.
void check_large(int ranks) {
  auto subjects = flat_subjects(AutomaticFlat::Candidates{});
  std::erase_if(subjects, [](const Subject& s) {
    return s.name.ends_with("all_gather_v") || s.name.ends_with("reduce_scatter_v");
  });
  check_all(subjects, Tiers::flat(ranks), false);
}

}  // namespace

TEST_CASE("every algorithm on 1 to 64 ranks, with every root", "[schedules]") {
  const auto subjects = flat_subjects(AutomaticFlat::Candidates{});
  for (int ranks = 1; ranks <= 64; ++ranks) check_all(subjects, Tiers::flat(ranks), true);
  for (const int ranks : {2, 7, 12}) check_all(subjects, Tiers::flat(ranks), true, 1);
}

TEST_CASE("every algorithm on 1,000 ranks", "[schedules-1000]") { check_large(1000); }
TEST_CASE("every algorithm on 1,024 ranks", "[schedules-1024]") { check_large(1024); }

TEST_CASE("compositions on grids and on random placements", "[schedules]") {
  using Levelled = detail::TagList<Barrier, Broadcast, Reduce, AllReduce, ReduceScatter, AllGather, AllGatherV>;
  std::vector<Subject> subjects;
  enlist(subjects, Automatic{}, detail::AllTags{});
  enlist(subjects, LevelByLevel<Ring, Bruck>{}, detail::AllTags{});
  enlist(subjects, LevelByLevel<BinomialTree, LevelByLevel<HalvingDoubling, DoubleBinaryTree>>{}, Levelled{});
  Pipelined<BidirectionalRing, LevelByLevel<Direct, RecursiveDoubling>> pipelined;
  pipelined.segment_bytes = 50000;
  enlist(subjects, pipelined, detail::TagList<AllReduce>{});
  for (const double share : {0.0, 0.3, 1.0}) {
    TwoAxis<Ring, LevelByLevel<Bruck, Direct>> two_axis;
    two_axis.inner_first = share;
    enlist(subjects, two_axis, detail::TagList<AllReduce>{});
  }

  for (const Tiers& grid :
       {Tiers::grid(6, 1), Tiers::grid(6, 6), Tiers::grid(12, 3), Tiers::grid(24, 2, 3), Tiers::grid(64, 8)})
    check_all(subjects, grid, grid.ranks < 20);
  std::mt19937 random(3);
  for (int trial = 0; trial < 60; ++trial) {
    std::vector<int> hosts(2 + random() % 17), pods(hosts.size());
    const unsigned host_count = 2 + random() % 6;
    for (std::size_t r = 0; r < hosts.size(); ++r) {
      hosts[r] = static_cast<int>(trial % 4 == 0 ? r % host_count : random() % host_count);
      pods[r] = hosts[r] % (1 + trial % 3);
    }
    CAPTURE(hosts, pods);
    const Placement placement(hosts, pods);
    check_all(subjects, placement.tiers(), true);
  }
}

TEST_CASE("step counts are as documented", "[schedules]") {
  for (const int ranks : {2, 5, 8, 13, 33}) {
    CAPTURE(ranks);
    const int log = std::bit_width(static_cast<unsigned>(ranks - 1));
    const int extra = std::has_single_bit(static_cast<unsigned>(ranks)) ? 0 : 1;
    CHECK(check(Bruck{}, AllGather{}, ranks).steps == log);
    CHECK(check(Bruck{}, ReduceScatter{}, ranks).steps == log);
    CHECK(check(Bruck{}, AllToAll{}, ranks).steps == log);
    CHECK(check(BinomialTree{}, Broadcast{}, ranks).steps == log);
    CHECK(check(RecursiveDoubling{}, AllReduce{}, ranks).steps == log + extra);
    CHECK(check(HalvingDoubling{}, AllReduce{}, ranks).steps == 2 * (log + extra));
    CHECK(check(Pairwise{}, AllToAll{}, ranks).steps == ranks - 1);
    CHECK(check(Bruck{}, AllGather{}, ranks, {.bytes = 100}).bytes_sent == 100U * (ranks - 1));
    // No rank of the double tree sends more than the buffer, where one tree's inner nodes would send it twice.
    CHECK(check(DoubleBinaryTree{}, Broadcast{}, ranks, {.bytes = 1 << 20}).bytes_sent <= 1U << 20);
  }
}

TEST_CASE("the selector's choice is near the best in the simulation", "[schedules]") {
  const auto subjects = flat_subjects(AutomaticFlat::Candidates{});
  const auto compare = [&]<class Tag>(Tag tag, const Tiers& tiers, std::size_t bytes) {
    const CheckOptions options{.bytes = bytes, .networked = true, .timing_only = true};
    const double chosen = check(Automatic{}, tag, tiers, options).seconds;
    for (const Subject& subject : subjects) {
      if (!subject.name.ends_with(std::string(" ") + name_of(Tag::id))) continue;
      CAPTURE(subject.name, tiers.ranks, tiers.depth, bytes);
      CHECK(chosen <= 1.5 * subject.check(tiers, options).seconds);
    }
  };
  for (const Tiers& tiers : {Tiers::flat(24), Tiers::flat(64), Tiers::grid(64, 8)})
    for (const std::size_t bytes : {8, 4 << 10, 256 << 10, 16 << 20}) {
      compare(AllReduce{}, tiers, bytes);
      compare(Broadcast{}, tiers, bytes);
      compare(AllGather{}, tiers, bytes / 64 + 1);
      compare(AllToAll{}, tiers, bytes / 64 + 1);
    }
}

// With a size and a rank count known at compile time, the choice is a constant.
static_assert(Automatic::select({.bytes = 8, .ranks = 2}) == Automatic::Candidates::index<OneShot>);
static_assert(Automatic::select({.bytes = 1 << 20, .ranks = 2}) == Automatic::Candidates::index<TwoShot>);
static_assert(Automatic::select({.bytes = 8, .ranks = 1024, .networked = true}) ==
              Automatic::Candidates::index<RecursiveDoubling>);
static_assert(Automatic::select({.bytes = 1 << 24, .ranks = 1024, .networked = true, .ordered = true}) ==
              Automatic::Candidates::index<TwoShot>);
