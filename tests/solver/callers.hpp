#pragma once

// Makes one call from each kind of caller. These tests work in any memory, and so on a GPU too.

#include <numeric>
#include <random>

#include "../harness/ranks.hpp"

namespace test {

enum class Who : std::uint8_t { host, request, plan, host_with_work, team, league, league_with_work };
inline constexpr Who everyone[] = {Who::host,   Who::request,         Who::plan, Who::host_with_work, Who::team,
                                   Who::league, Who::league_with_work};

inline constexpr bool on_device = !std::same_as<DeviceMemory, Kokkos::HostSpace>;

/// The emulator is slow, and its ranks share a device.
inline std::vector<int> rank_counts(const std::vector<int>& on_host) { return on_device ? std::vector{3} : on_host; }

/// Ranks differ in their teams and threads, where there are threads enough.
inline kohort::League<> open_uneven_league(Comm& comm) {
  if (on_device) return comm.open_league({.teams = 2 + comm.rank() % 2, .team_size = 6 + comm.rank()});
  const int threads = comm.space().concurrency();
  return comm.open_league({.team_size = comm.rank() % 2 == 1 && threads >= 4 ? 2 : 1});
}

template <std::invocable<const Team&> Kernel>
void in_kernel(const kohort::League<>& league, Kernel kernel) {
  Kokkos::parallel_for("test", league.policy(), kernel);
}

template <class Kernel>
void check_in_kernel(Comm& comm, const kohort::League<>& league, Kernel kernel, const char* file = __builtin_FILE()) {
  const Verdict verdict{Kokkos::View<int>("failed line")};
  in_kernel(league, Checked<Kernel>{kernel, verdict});
  comm.fence();
  const int line = to_vector(verdict.failed_line)[0];
  record(line == 0, "a check in a kernel", file, line);
}

template <class Call>
struct ByTeam {
  kohort::Port<> port;
  Call call;
  KOKKOS_FUNCTION void operator()(const Team& team) const { call(port(team)); }
};

template <class Call>
struct ByLeague {
  kohort::League<> league;
  Call call;
  bool with_work;

  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const auto all = league(team);
    const auto work = [&](kohort::Progress progress) { all.sync(), progress(); };
    if (with_work) call(kohort::meanwhile(all, work));
    else call(all);
  }
};

class Callers {
 public:
  explicit Callers(Comm& comm) : comm_(comm), port_(open_for_two_threads(comm)), league_(open_uneven_league(comm)) {}

  /// `call(caller)` makes the call. It has ended when this returns.
  template <class Call>
  void make(Who who, const Call& call) const {
    int works = 0;
    const auto work = [&](kohort::Progress progress) { ++works, progress(); };
    kohort::Plan plan(comm_);
    switch (who) {
      case Who::host: call(comm_); break;
      case Who::request: call(comm_.async()).wait(); break;
      case Who::plan: call(plan), plan.run(); break;
      case Who::host_with_work: call(kohort::meanwhile(comm_, work)), EXPECT_EQ(works, 1); break;
      case Who::team: in_kernel(port_, ByTeam<Call>{port_, call}); break;
      default: in_kernel(league_, ByLeague<Call>{league_, call, who == Who::league_with_work});
    }
    comm_.fence();
  }

 private:
  Comm& comm_;
  kohort::Port<> port_;
  kohort::League<> league_;
};

/// An array whose layout is chosen at run time, so that one instantiation serves all, with its image on the host.
template <class T, int N>
class Strided {
 public:
  using Index = std::array<std::size_t, N>;
  using Data = std::conditional_t<N == 2, T**, std::conditional_t<N == 3, T***, T****>>;

  /// Layout 0 has the last axis fastest, 1 the first, and 2 the middle one, with gaps.
  Strided(const Index& extents, int layout) : extents_(extents) {
    std::size_t span = layout == 2 ? 2 : 1;
    for (int k = 0; k < N; ++k) {
      const int axis = layout == 0 ? N - 1 - k : layout == 1 ? k : (k + 1) % N;
      layout_.dimension[axis] = extents[axis];
      layout_.stride[axis] = span;
      span *= extents[axis] + (layout == 2 ? 1 : 0);
    }
    image.resize(span);
    memory_ = Kokkos::View<T*>(Kokkos::ViewAllocateWithoutInitializing("strided"), span);
  }

  [[nodiscard]] Kokkos::View<Data, Kokkos::LayoutStride> view() const {
    return Kokkos::View<Data, Kokkos::LayoutStride>(memory_.data(), layout_);
  }

  /// Visits each index, with its element of the image.
  void for_each(const std::function<void(const Index&, T&)>& visit) {
    const std::size_t count = std::reduce(extents_.begin(), extents_.end(), std::size_t{1}, std::multiplies());
    for (std::size_t number = 0; number < count; ++number) {
      Index index{};
      std::size_t offset = 0;
      for (std::size_t axis = N, rest = number; axis-- > 0; rest /= extents_[axis])
        offset += (index[axis] = rest % extents_[axis]) * layout_.stride[axis];
      visit(index, image[offset]);
    }
  }

  void upload_image() const { upload(memory_.data(), image.data(), image.size() * sizeof(T)); }
  /// Gaps count too.
  [[nodiscard]] bool equals_image() const { return to_vector(memory_) == image; }

  std::vector<T> image;

 private:
  Index extents_;
  Kokkos::LayoutStride layout_;
  Kokkos::View<T*> memory_;
};

}  // namespace test
