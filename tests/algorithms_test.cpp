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
  Collective collective;
  bool rooted;
  std::function<CheckReport(const Tiers&, const CheckOptions&)> check;
};

template <class A, class... Tags>
void enlist(std::vector<Subject>& subjects, const A& algorithm, detail::TagList<Tags...>) {
  const auto one = [&]<class Tag>(Tag tag) {
    if constexpr (detail::serves<A, Tag>)
      subjects.push_back(
          {fmt::format("{} {}", A::name, name_of(Tag::id)), Tag::id, detail::form_of(Tag::id).rooted,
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

/// Null if the algorithm lacks the collective.
const Subject* find(const std::vector<Subject>& subjects, const char* algorithm, Collective collective) {
  const std::string name = fmt::format("{} {}", algorithm, name_of(collective));
  const auto found = std::find_if(subjects.begin(), subjects.end(), [&](const Subject& s) { return s.name == name; });
  return found != subjects.end() ? &*found : nullptr;
}

constexpr Collective levelled[] = {Collective::barrier,    Collective::broadcast,  Collective::reduce,
                                   Collective::all_reduce, Collective::all_gather, Collective::reduce_scatter};

/// A NUMA node for each socket, and a rank on each core.
struct Host {
  int sockets;
  int caches;  ///< In a socket.
  int cores;   ///< In a cache.

  [[nodiscard]] DomainMap domains(bool round_robin) const {
    std::vector<int> cache_of, node_of;
    for (int rank = 0; rank < sockets * caches * cores; ++rank) {
      const int core = round_robin ? rank % sockets * caches * cores + rank / sockets : rank;
      cache_of.push_back(core / cores);
      node_of.push_back(core / cores / caches);
    }
    return {cache_of, node_of};
  }
};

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

TEST_CASE("compositions on random cache and NUMA domains", "[schedules]") {
  std::vector<Subject> subjects;
  enlist(subjects, Automatic{}, detail::AllTags{});
  enlist(subjects, LevelByLevel<Ring, Bruck>{}, detail::AllTags{});
  std::mt19937 random(4);
  for (int trial = 0; trial < 24; ++trial) {
    const unsigned parts = 2 + random() % 8;
    const unsigned wholes = 1 + trial % 3;
    std::vector<int> fine(trial % 2 == 0 ? parts * (1 + 17 / parts) : 17 + random() % 24), coarse(fine.size());
    for (std::size_t r = 0; r < fine.size(); ++r) {
      fine[r] = static_cast<int>(trial % 2 == 0 ? r % parts : random() % parts);
      coarse[r] = static_cast<int>((trial % 8 == 7 ? random() : fine[r]) % wholes);
    }
    CAPTURE(fine, coarse);
    const DomainMap domains = trial % 4 < 2 ? DomainMap(fine, coarse) : DomainMap(coarse, fine);
    for (const std::size_t bytes : {8, 3000, 1 << 20}) check_all(subjects, domains.tiers(), false, bytes);
  }
}

TEST_CASE("a short all-reduce and a barrier go through the leaders of groups of any size", "[schedules]") {
  for (const int members : {1, 2, 16, 17, 33, 256, 273}) {
    CAPTURE(members);
    const Tiers tiers = Tiers::grid(2 * members, members);
    for (const CheckReport& report : {check(detail::AcrossHosts{}, AllReduce{}, tiers, {.bytes = 8}),
                                      check(detail::AcrossHosts{}, Barrier{}, tiers)}) {
      INFO(report.to_string());
      CHECK(report.ok());
      CHECK(report.lines.between_ranks == 2U * (tiers.ranks - 1));
    }
  }
}

TEST_CASE("the selector's counts of lines are the checker's", "[schedules]") {
  const auto subjects = flat_subjects(AutomaticFlat::Candidates{});
  const auto compare = [&]<class... As>(Candidates<As...>, const Query& query) {
    for (const auto& [name, lines] : {std::pair{As::name, detail::lines_of<As>(query)}...}) {
      const Subject* subject = find(subjects, name, query.collective);
      if (subject == nullptr) continue;
      const CheckReport report = subject->check(Tiers::flat(query.ranks), {.bytes = query.bytes, .timing_only = true});
      CAPTURE(subject->name, query.ranks, query.bytes, lines, report.lines.between_ranks);
      const double ratio = lines / static_cast<double>(report.lines.between_ranks);
      // Only the binomial scatter and gather have no exact form.
      CHECK(std::abs(ratio - 1) < (subject->name.starts_with("scatter_gather") ? 0.15 : 0.01));
    }
  };
  for (const int ranks : {2, 3, 8, 12})
    for (const Collective collective : levelled)
      for (const std::size_t bytes : {1, 3 << 20})
        compare(AutomaticFlat::Candidates{},
                {.collective = collective, .bytes = collective == Collective::barrier ? 0 : bytes, .ranks = ranks});
}

TEST_CASE("on large hosts the selector's choice sends the fewest lines between domains", "[schedules]") {
  auto subjects = flat_subjects(AutomaticFlat::Candidates{});
  enlist(subjects, Automatic{}, detail::AllTags{});
  for (const Host& host : {Host{2, 3, 8}, Host{2, 1, 24}, Host{1, 6, 8}, Host{4, 3, 2}, Host{2, 24, 8}})
    for (const bool round_robin : {false, true})
      for (const Collective collective : levelled)
        for (const bool is_long : {false, true}) {
          if (collective == Collective::barrier && is_long) continue;
          const detail::Form form = detail::form_of(collective);
          const bool blocks = form.in_blocks || form.out_blocks;
          const std::size_t bytes = !is_long ? 8 : blocks ? 16 << 10 : 384 << 10;
          const DomainMap domains = host.domains(round_robin);
          const CheckOptions options{.root = 5, .bytes = bytes, .timing_only = true, .domains = &domains};
          CAPTURE(host.sockets, host.caches, host.cores, round_robin, name_of(collective), bytes);
          const CheckReport chosen = find(subjects, Automatic::name, collective)->check(domains.tiers(), options);
          REQUIRE(chosen.ok());

          // All the data must enter or leave each domain but one, and in an all-reduce or a barrier do both.
          const std::size_t data = detail::divide_up<std::size_t>(blocks ? bytes * domains.size() : bytes, 64);
          const std::size_t each = collective == Collective::barrier      ? 2
                                   : collective == Collective::all_reduce ? 2 * data
                                                                          : data;
          const auto hold = [&](std::size_t LineCounts::* kind, std::size_t count, const Subject* rival,
                                const LineCounts& theirs) {
            // Long blocks may go round a ring, which crosses one boundary more. Short ones leave lines part full.
            const std::size_t excess = !blocks || count == 1 ? 0 : is_long ? each : each + count;
            CAPTURE(rival != nullptr ? rival->name : "budget", count);
            const std::size_t allowed =
                rival == nullptr ? each * (count - 1) + excess : theirs.*kind + (is_long ? excess : 0);
            CHECK(chosen.lines.*kind <= allowed);
          };
          const auto hold_both = [&](const Subject* rival, const LineCounts& theirs) {
            hold(&LineCounts::between_caches, host.sockets * host.caches, rival, theirs);
            hold(&LineCounts::between_nodes, host.sockets, rival, theirs);
          };
          hold_both(nullptr, {});
          for (const Subject& rival : subjects)
            if (rival.collective == collective && !rival.name.starts_with(Automatic::name))
              hold_both(&rival, rival.check(domains.tiers(), options).lines);
        }
}

TEST_CASE("without domains, many ranks do not each read all the others for a few bytes", "[schedules]") {
  for (const int ranks : {17, 48, 384}) {
    CAPTURE(ranks);
    const CheckOptions options{.bytes = 8, .timing_only = true};
    const auto doubling = static_cast<std::size_t>(ranks) * std::bit_width(static_cast<unsigned>(ranks));
    CHECK(check(Automatic{}, AllReduce{}, ranks, options).lines.between_ranks <= doubling);
    CHECK(check(Automatic{}, Barrier{}, ranks, options).lines.between_ranks <= doubling);
    const std::size_t blocks = static_cast<std::size_t>(ranks) * ranks * 8 / 64;
    CHECK(check(Automatic{}, AllGather{}, ranks, options).lines.between_ranks <= doubling + blocks);
    CHECK(check(Automatic{}, ReduceScatter{}, ranks, options).lines.between_ranks <= doubling + blocks);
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
static_assert(Automatic::select({.bytes = 8, .ranks = 48}) == Automatic::Candidates::index<RecursiveDoubling>);
static_assert(Automatic::select({.bytes = 8, .ranks = 48, .on_devices = true}) ==
              Automatic::Candidates::index<OneShot>);
static_assert(Automatic::select({.bytes = 8, .ranks = 1024, .networked = true}) ==
              Automatic::Candidates::index<RecursiveDoubling>);
static_assert(Automatic::select({.bytes = 1 << 24, .ranks = 1024, .networked = true, .ordered = true}) ==
              Automatic::Candidates::index<TwoShot>);
