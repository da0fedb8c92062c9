// Halos and migration, beside pack kernels and MPI.

#include <numeric>

#include "../race.hpp"
#include "mpi_halo.hpp"

namespace bench {
namespace {

std::vector<std::size_t> sizes_or(const Setting& setting, const std::vector<std::size_t>& usual) {
  return setting.numbers.empty() ? usual : setting.numbers;
}

/// An application writes the owners that travel, and reads the ghosts. This does so for each line of either.
class Touch {
 public:
  Touch(const std::vector<int>& written, const std::vector<int>& read) : written_(lines(written)), read_(lines(read)) {}

  template <std::invocable Call>
  void around(volatile double* field, const Call& call) const {
    for (const int i : written_) field[i] = field[i];
    call();
    for (const int i : read_) static_cast<void>(field[i] == 0);
  }

 private:
  static std::vector<int> lines(std::vector<int> offsets) {
    std::sort(offsets.begin(), offsets.end());
    offsets.erase(std::unique(offsets.begin(), offsets.end(), [](int a, int b) { return a / 8 == b / 8; }),
                  offsets.end());
    return offsets;
  }

  std::vector<int> written_;
  std::vector<int> read_;
};

void grid(Setting& setting) {
  auto& comm = setting.comm;
  setting.print("Periodic 26-neighbour halo of double: {} ranks; us\n{:>6} {:>8} {:>18} {:>18} {:>11}\n", comm.size(),
                "cells", "Kohort", "MPI, by direction", "MPI, by rank", "touch alone");
  for (const std::size_t cells : sizes_or(setting, {16, 32, 64})) {
    const int n = static_cast<int>(cells), side = n + 2;
    const Kokkos::View<double***> field("field", side, side, side), expected("expected", side, side, side);
    const auto halo = kohort::grid_halo<3>(
        comm, {.ranks = {comm.size(), 1, 1}, .cells = {n, n, n}, .periodic = {true, true, true}, .corners = true});
    MpiHalo by_direction = periodic_halo(n, comm.rank(), comm.size(), false);
    MpiHalo by_rank = periodic_halo(n, comm.rank(), comm.size(), true);
    fill_normal(field, comm.rank());
    Kokkos::deep_copy(expected, field);
    kohort::update_ghosts(comm, halo, field);
    by_direction.update(expected.data());
    setting.check("the halo", field, expected, 0);
    std::vector<int> shells[2];
    for (int c = 0; c < side * side * side; ++c) {
      const auto inside = [&](int i) { return std::min(i, side - 1 - i); };
      const int depth = std::min({inside(c / side / side), inside(c / side % side), inside(c % side)});
      if (depth < 2) shells[depth].push_back(c);
    }
    const Touch touch(shells[1], shells[0]);
    const auto times =
        race(setting, {[&] { touch.around(field.data(), [&] { kohort::update_ghosts(comm, halo, field); }); },
                       [&] { touch.around(field.data(), [&] { by_direction.update(field.data()); }); },
                       [&] { touch.around(field.data(), [&] { by_rank.update(field.data()); }); },
                       [&] { touch.around(field.data(), [] {}); }});
    setting.print("{:>4}^3 {:>8.2f} {:>10.2f} ({:.2f}x) {:>10.2f} ({:.2f}x) {:>11.2f}\n", n, times[0], times[1],
                  times[1] / times[0], times[2], times[2] / times[0], times[3]);
  }
}

/// Each rank mirrors a random tenth of the next one's entries.
void lists(Setting& setting) {
  auto& comm = setting.comm;
  const int next = (comm.rank() + 1) % comm.size(), previous = (comm.rank() + comm.size() - 1) % comm.size();
  setting.print("Index halo of double, update_ghosts and then reduce_ghosts: {} ranks; us\n{:>8} {:>8} {:>8} {:>18}\n",
                comm.size(), "entries", "ghosts", "Kohort", "MPI");
  for (const std::size_t entries : sizes_or(setting, {1000, 10000, 100000, 1000000})) {
    const auto mirrored_by = [&](int rank) {
      std::vector<int> all(entries), chosen;
      std::iota(all.begin(), all.end(), 0);
      std::sample(all.begin(), all.end(), std::back_inserter(chosen), entries / 10, std::minstd_rand(rank + 1));
      return chosen;
    };
    const std::vector<int> there = mirrored_by(comm.rank()), owners(there.size(), next);
    std::vector<int> here(there.size());
    std::iota(here.begin(), here.end(), static_cast<int>(entries));
    const auto halo = kohort::index_halo(comm, owners, there, here);
    MpiHalo with_mpi({{previous, next, mirrored_by(previous), here}}, {});
    const Kokkos::View<double*> field("field", entries + here.size()), expected("expected", field.size());
    const auto ours = [&] {
      kohort::update_ghosts(comm, halo, field);
      kohort::reduce_ghosts(comm, halo, field, kohort::sum);
    };
    const auto theirs = [&](double* data) {
      with_mpi.update(data);
      with_mpi.add_to_owners(data);
    };
    fill_normal(field, comm.rank());
    Kokkos::deep_copy(expected, field);
    ours();
    theirs(expected.data());
    setting.check("the halo", field, expected, 0);
    Kokkos::deep_copy(field, 0.0);  // or each round would double it
    const Touch touch(mirrored_by(previous), here);
    const auto times = race(setting, {[&] { touch.around(field.data(), ours); },
                                      [&] { touch.around(field.data(), [&] { theirs(field.data()); }); }});
    setting.print("{:>8} {:>8} {:>8.2f} {:>10.2f} ({:.2f}x)\n", entries, here.size(), times[0], times[1],
                  times[1] / times[0]);
  }
}

using Particles = Kokkos::View<double* [6], Kokkos::LayoutRight>;

/// One kernel lists the particles that leave. Ranks swap counts, and particles arrive straight in the inbox.
class MpiMigration {
 public:
  MpiMigration(std::size_t particles, int ranks)
      : leaving_("leaving", particles), packed_("packed", particles), sent_(ranks), received_(ranks) {}

  std::size_t operator()(const Particles& items, const Kokkos::View<int*>& destinations, const Particles& inbox) {
    int count = 0;
    const int* const to = destinations.data();
    int* const leaving = leaving_.data();
    // With one thread, Kokkos's scan would only go through the particles twice.
    Kokkos::parallel_for("list", destinations.size(), [=, next = &count](std::size_t i) {
      if (to[i] != kohort::no_rank) leaving[Kokkos::atomic_fetch_add(next, 1)] = static_cast<int>(i);
    });
    std::fill(sent_.counts.begin(), sent_.counts.end(), 0);
    for (int k = 0; k < count; ++k) sent_.counts[to[leaving[k]]] += 6;
    MPI_Alltoall(sent_.counts.data(), 1, MPI_INT, received_.counts.data(), 1, MPI_INT, MPI_COMM_WORLD);
    for (Blocks* blocks : {&sent_, &received_})
      std::exclusive_scan(blocks->counts.begin(), blocks->counts.end(), blocks->starts.begin(), 0);
    next_ = sent_.starts;
    for (int k = 0; k < count; ++k)
      std::copy_n(&items(leaving[k], 0), 6, packed_.data() + (next_[to[leaving[k]]] += 6) - 6);
    MPI_Alltoallv(packed_.data(), sent_.counts.data(), sent_.starts.data(), MPI_DOUBLE, inbox.data(),
                  received_.counts.data(), received_.starts.data(), MPI_DOUBLE, MPI_COMM_WORLD);
    return (received_.starts.back() + received_.counts.back()) / 6;
  }

 private:
  struct Blocks {
    std::vector<int> counts, starts;
    explicit Blocks(int ranks) : counts(ranks), starts(ranks) {}
  };

  Kokkos::View<int*> leaving_;
  Particles packed_;
  Blocks sent_, received_;
  std::vector<int> next_;
};

void migration(Setting& setting) {
  auto& comm = setting.comm;
  setting.print("Migration of 1% of the particles, of 48 bytes: {} ranks; us\n{:>9} {:>8} {:>18}\n", comm.size(),
                "particles", "Kohort", "MPI");
  for (const std::size_t count : sizes_or(setting, {10000, 100000, 1000000})) {
    const Particles items("items", count), inbox("inbox", count / 20 + 100), expected("expected", inbox.extent(0));
    fill_normal(items, comm.rank());
    // Other particles leave at each step, or the processor would learn which.
    std::vector<Kokkos::View<int*>> steps;
    std::minstd_rand random(comm.rank() + 1);
    for (int step = 0; step < 16; ++step)
      for (int& to : std::span(steps.emplace_back("destinations", count).data(), count))
        to = random() % 100 != 0
                 ? kohort::no_rank
                 : static_cast<int>((comm.rank() + 1 + random() % std::max(comm.size() - 1, 1)) % comm.size());
    MpiMigration with_mpi(count, comm.size());
    if (kohort::migrate(comm, items, steps[0], inbox) != with_mpi(items, steps[0], expected)) ++setting.wrong;
    if (comm.space().concurrency() == 1) setting.check("the inbox", inbox, expected, 0);  // else MPI's order varies
    const auto timed = [&](const auto& move) {
      return [&, move, step = std::size_t{0}]() mutable {
        const auto& destinations = steps[step++ % steps.size()];
        touch_input(destinations);
        read_lines(std::span(inbox.data(), 6 * move(destinations)));
      };
    };
    const auto times = race(setting, {timed([&](const auto& to) { return kohort::migrate(comm, items, to, inbox); }),
                                      timed([&](const auto& to) { return with_mpi(items, to, inbox); })});
    setting.print("{:>9} {:>8.2f} {:>10.2f} ({:.2f}x)\n", count, times[0], times[1], times[1] / times[0]);
  }
}

const bool halos_listed = (suites().insert({{"halo", grid}, {"index", lists}, {"migrate", migration}}), true);

}  // namespace
}  // namespace bench
