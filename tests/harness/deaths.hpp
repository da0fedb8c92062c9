#pragma once

// For tests that kill ranks in the calls that set something up.

#include <sys/mman.h>

#include <atomic>
#include <csignal>

#include "processes.hpp"

namespace test {

/// A `T` of zeros, which the processes that this one forks share with it.
template <class T>
class Forked {
 public:
  Forked()
      : value_(static_cast<T*>(mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {}
  Forked(const Forked&) = delete;
  Forked& operator=(const Forked&) = delete;
  ~Forked() { munmap(value_, sizeof(T)); }

  T* operator->() const { return value_; }
  T& operator*() const { return *value_; }

 private:
  T* value_;
};

inline void start_kokkos_on_one_thread() { Kokkos::initialize(kohort::detail::kokkos_settings_of(1, -1, true)); }

/// Sums a bit for each rank, whose right result is known.
inline void expect_working(Comm& comm) {
  using Direct = kohort::Policy<kohort::topology::Flat, kohort::algorithm::Direct>;
  EXPECT_EQ(kohort::all_reduce(comm, 1 << comm.rank(), kohort::sum, Direct{}), (1 << comm.size()) - 1);
}

/// What a call has set up. Keeping it takes no memory.
struct Made {
  Comm part;
  std::optional<Kokkos::View<int*, Kokkos::LayoutRight>> view;
  std::optional<kohort::Port<>> port;
  std::optional<kohort::League<>> league;
  bool halo = false;

  [[nodiscard]] bool any() const { return part || view || port || league || halo; }

  void use_and_release(Comm& comm) {
    if (part) expect_working(part);
    if (view) comm.free(*view);
    if (port) comm.close_port(*port);
    if (league) comm.close_league(*league);
    *this = {};
  }
};

struct SetUpCall {
  const char* name;
  void (*make)(Comm&, Made&);
};

inline constexpr SetUpCall set_up_calls[] = {
    {"split", [](Comm& comm, Made& made) { made.part = comm.split(comm.rank() % 2); }},
    {"dup", [](Comm& comm, Made& made) { made.part = comm.dup(); }},
    {"allocate", [](Comm& comm, Made& made) { made.view = comm.allocate<int>("a", 100000); }},
    {"open_port", [](Comm& comm, Made& made) { made.port = comm.open_port(); }},
    {"open_league", [](Comm& comm, Made& made) { made.league = comm.open_league(); }},
    {"index_halo",
     [](Comm& comm, Made& made) {
       static_cast<void>(
           kohort::index_halo(comm, std::array{(comm.rank() + 1) % comm.size()}, std::array{0}, std::array{1}));
       made.halo = true;
     }},
    {"grid_halo", [](Comm& comm, Made& made) {
       static_cast<void>(kohort::grid_halo<1>(comm, {.ranks = {comm.size()}, .cells = {4}, .width = 1}));
       made.halo = true;
     }}};

}  // namespace test
