#include "trial.hpp"

#include <cstring>

namespace test {
namespace {

using C = kohort::Collective;

bool is_any(C c, std::initializer_list<C> list) { return std::find(list.begin(), list.end(), c) != list.end(); }

/// What the collectives mean, from MPI's definitions.
struct Meaning {
  const Trial& t;
  int ranks;
  bool uneven =
      is_any(t.collective, {C::reduce_scatter_v, C::gather_v, C::scatter_v, C::all_gather_v, C::all_to_all_v});
  bool gathers = is_any(t.collective, {C::gather, C::gather_v});
  bool scatters = is_any(t.collective, {C::scatter, C::scatter_v});
  bool splits_sum = is_any(t.collective, {C::reduce_scatter, C::reduce_scatter_v});
  bool transposes = is_any(t.collective, {C::all_to_all, C::all_to_all_v});
  bool in_blocks = scatters || splits_sum || transposes;
  bool out_blocks = gathers || transposes || is_any(t.collective, {C::all_gather, C::all_gather_v});

  /// How many elements go from one rank to another.
  [[nodiscard]] std::size_t count(int from, int to) const {
    if (t.collective == C::barrier) return 0;
    if (!uneven) return t.count;
    const int key = !in_blocks ? from : !out_blocks ? to : t.in_place ? from + to : 3 * from + to;
    return t.count * ((key * 5 + t.salt) % 7) / 3;
  }

  /// Element i of what `from` has for `to`. Floats are whole numbers, so their sums are exact.
  template <class T>
  [[nodiscard]] T value(int from, int to, std::size_t i) const {
    std::uint64_t x = (i + 1) * 0x9E3779B97F4A7C15ULL +
                      (from * 1009ULL + (in_blocks ? to : 0) * 31ULL + t.salt) * 0xD1342543DE82EF95ULL;
    x ^= x >> 29;
    return static_cast<T>(std::is_floating_point_v<T> ? x % 100003 : x);
  }

  /// Element i of the block that `rank` gets from `from`.
  template <class T>
  [[nodiscard]] T result(int rank, int from, std::size_t i) const {
    if (out_blocks) return value<T>(from, rank, i);
    if (scatters || t.collective == C::broadcast) return value<T>(t.root, rank, i);
    const int operands = t.collective == C::inclusive_scan   ? rank + 1
                         : t.collective == C::exclusive_scan ? rank
                                                             : ranks;
    std::uint64_t total = 0;
    for (int r = 0; r < operands; ++r) total += static_cast<std::uint64_t>(value<T>(r, rank, i));
    return static_cast<T>(total);
  }
};

struct Blocks {
  std::vector<std::size_t> counts;
  std::vector<std::size_t> starts;
  std::size_t size = 0;

  Blocks(const Meaning& m, int rank, bool input) {
    const bool blocked = input ? m.in_blocks : m.out_blocks;
    for (int peer = 0; peer < (blocked ? m.ranks : 1); ++peer)
      counts.push_back(!blocked ? m.count(rank, rank) : input ? m.count(rank, peer) : m.count(peer, rank));
    starts.resize(counts.size());
    const bool displaced = blocked && m.uneven && m.t.displaced;
    for (std::size_t k = 0; k < counts.size(); ++k) {
      const std::size_t block = displaced ? counts.size() - 1 - k : k;
      starts[block] = size;
      size += counts[block] + (displaced ? 2 : 0);
    }
  }
};

}  // namespace

Trials::Trials(kohort::Communicator<>& comm, std::size_t largest, int team_size)
    : comm_(comm),
      lendable_(comm.allocate<std::byte>("trials", largest).data(), largest),
      ordinary_("trials", largest),
      tables_("tables", 4 * comm.size()) {
  if (team_size > 0) port_ = comm.open_port({.team_size = std::min(team_size, comm.space().concurrency())});
}

template <class T>
bool Trials::run_typed(const Trial& t) {
  const int rank = comm_.rank();
  const Meaning m{t, comm_.size()};
  const Blocks in(m, rank, true);
  const Blocks out(m, rank, false);

  // Positions in one array of elements, which has a margin at each end.
  const std::size_t margin = 8 + t.misalignment;
  const std::size_t in_stride = t.in_stride;
  const std::size_t out_stride = t.in_place ? t.in_stride : t.out_stride;
  std::size_t in_first = margin;
  std::size_t out_first = t.in_place ? margin : margin + in.size * in_stride + 3;
  if (t.in_place && m.in_blocks && !m.out_blocks) out_first += in.starts[rank] * in_stride;
  if (t.in_place && m.out_blocks && !m.in_blocks) in_first += out.starts[rank] * in_stride;
  const std::size_t total = std::max(in_first + in.size * in_stride, out_first + out.size * out_stride) + 8;
  if (!EXPECT(total * sizeof(T) <= ordinary_.size())) return false;

  const Kokkos::View<T*> buffer(reinterpret_cast<T*>(t.lendable ? lendable_.data() : ordinary_.data()), total);
  const auto mirror = Kokkos::create_mirror_view(buffer);
  T* memory = mirror.data();
  std::memset(static_cast<void*>(memory), 0x5A, total * sizeof(T));
  const bool broadcast = t.collective == C::broadcast;
  for (std::size_t b = 0; b < in.counts.size() && (!broadcast || rank == t.root); ++b)
    for (std::size_t i = 0; i < in.counts[b]; ++i)
      memory[broadcast ? out_first + i * out_stride : in_first + (in.starts[b] + i) * in_stride] =
          m.value<T>(rank, static_cast<int>(b), i);

  std::vector<T> expected(memory, memory + total);
  const bool has_output = rank == t.root || !(m.gathers || t.collective == C::reduce);
  for (std::size_t b = 0; has_output && b < out.counts.size(); ++b)
    for (std::size_t i = 0; i < out.counts[b]; ++i)
      expected[out_first + (out.starts[b] + i) * out_stride] = m.result<T>(rank, static_cast<int>(b), i);

  const bool mirrored = memory != buffer.data();
  if (mirrored) Kokkos::deep_copy(buffer, mirror);
  const typename TrialCall<T>::Data in_view(buffer.data() + in_first, Kokkos::LayoutStride(in.size, in_stride));
  const typename TrialCall<T>::Data out_view(buffer.data() + out_first, Kokkos::LayoutStride(out.size, out_stride));
  // In place has two spellings: the form with one buffer, and an exact alias.
  const bool one_buffer = t.in_place && ++serial_ % 2 == 0;
  const auto call_with = [&](const auto& table) {
    return TrialCall<T, typename decltype(table(in.counts))::memory_space>{
        t.collective,     t.root,           one_buffer,
        in_view,          out_view,         m.in_blocks ? in_view : out_view,
        table(in.counts), table(in.starts), table(out.counts),
        table(out.starts)};
  };
  const auto on_host = [](const std::vector<std::size_t>& v) {
    return typename TrialCall<T>::Table(v.data(), v.size());
  };
  if constexpr (std::same_as<T, std::int64_t>) {
    std::size_t used = 0;
    const auto for_kernel = [&](const std::vector<std::size_t>& v) {
      Kokkos::View<std::size_t*> copy(tables_.data() + std::exchange(used, used + v.size()), v.size());
      Kokkos::deep_copy(copy, on_host(v));
      return copy;
    };
    if (t.way == Way::kernel) call_in_kernel(port_.value(), call_with(for_kernel));
    if (t.way == Way::request || t.way == Way::plan) call_later(comm_, t.way, call_with(on_host));
  }
  if (t.way == Way::host) call_on_host(comm_, call_with(on_host));
  if (t.way == Way::kernel || mirrored) comm_.fence();
  if (mirrored) Kokkos::deep_copy(mirror, buffer);

  if (std::memcmp(memory, expected.data(), total * sizeof(T)) == 0) return EXPECT(true);
  const auto wrong = std::mismatch(expected.begin(), expected.end(), memory).first - expected.begin();
  return record(false,
                fmt::format("{} of {} on rank {} of {}: root {}, way {}, in place {}, strides {} and {}, lendable {}: "
                            "element {} is wrong (output from {})",
                            kohort::name_of(t.collective), t.count, rank, m.ranks, t.root, static_cast<int>(t.way),
                            t.in_place, in_stride, out_stride, t.lendable, wrong, out_first),
                __FILE__, __LINE__);
}

bool Trials::run(const Trial& trial) {
  if (trial.element == Element::uint8) return run_typed<std::uint8_t>(trial);
  return trial.element == Element::float32 ? run_typed<float>(trial) : run_typed<std::int64_t>(trial);
}

void Trials::run_all(Trial trial) {
  for (int c = 0; c < collective_count; ++c) {
    trial.collective = static_cast<C>(c);
    trial.salt += 1;
    run(trial);
  }
}

Trial Trials::random(std::mt19937_64& shared, std::mt19937_64& own, std::size_t longest) const {
  Trial t;
  t.collective = static_cast<C>(shared() % collective_count);
  t.count = shared() % (1 + (longest >> (shared() % 14)));
  t.root = static_cast<int>(shared() % comm_.size());
  t.element = static_cast<Element>(shared() % 3);
  t.salt = shared() % 1000;
  const bool in_kernel = shared() % 2 == 0 && port_;
  if (t.element == Element::int64)
    t.way = in_kernel ? Way::kernel : std::array{Way::host, Way::request, Way::plan}[own() % 3];
  t.in_place = (t.collective == C::all_to_all_v ? shared() : own()) % 3 == 0;
  t.in_stride = own() % 4 == 0 ? 2 : 1;
  t.out_stride = own() % 4 == 0 ? 3 : 1;
  t.misalignment = static_cast<int>(own() % 9);
  t.lendable = own() % 2 == 0;
  t.displaced = own() % 2 == 0;
  return t;
}

}  // namespace test
