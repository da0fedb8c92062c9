// Particles drift round a ring that is cut into a stretch for each rank, and move to the rank that they have reached.

#include <fmt/format.h>

#include <kohort/collectives.hpp>

struct Particle {
  int id, position, velocity;
};
using Particles = Kokkos::View<Particle*>;

constexpr int each = 300, stretch = 100, steps = 8;

KOKKOS_INLINE_FUNCTION Particle at_start(int id) { return {id, id * stretch / each, id % 23}; }

int run(kohort::Communicator<>& comm) {
  const int rank = comm.rank(), length = stretch * comm.size(), capacity = each * comm.size();
  Particles particles("particles", capacity), inbox("inbox", capacity);
  const Kokkos::View<int*> destinations("destinations", capacity);
  std::size_t count = each;
  Kokkos::parallel_for("start", count, KOKKOS_LAMBDA(int i) { particles(i) = at_start(rank * each + i); });

  for (int step = 0; step < steps; ++step) {
    // [migrate]
    Kokkos::parallel_for(
        "drift", count, KOKKOS_LAMBDA(int i) {
          particles(i).position = (particles(i).position + particles(i).velocity) % length;
          destinations(i) = particles(i).position / stretch;
        });
    const std::pair<std::size_t, std::size_t> live(0, count);
    count = kohort::migrate(comm, Kokkos::subview(particles, live), Kokkos::subview(destinations, live), inbox);
    std::swap(particles, inbox);
    // [migrate]
  }

  const auto found = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), particles);
  int wrong = 0, ids = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const Particle start = at_start(found(i).id);
    const int position = (start.position + steps * start.velocity) % length;
    wrong += found(i).position == position && position / stretch == rank ? 0 : 1;
    ids += found(i).id + 1;
  }
  const bool all_there = kohort::all_reduce(comm, ids, kohort::sum) == capacity * (capacity + 1) / 2;
  fmt::print("rank {}: {} particles, {} out of place{}\n", rank, count, wrong, all_there ? "" : "; some are lost");
  return wrong == 0 && all_there ? 0 : 1;
}

int main() { return kohort::spawn(3, run); }
