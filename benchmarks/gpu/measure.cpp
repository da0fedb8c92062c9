#include "measure.hpp"

#include <barrier>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "kernels.hpp"
#include "threads.hpp"

namespace bench::gpu {
namespace {

namespace emulator = kohort::emulator;
using Range = Kokkos::RangePolicy<Kokkos::IndexType<unsigned>>;

/// A team may need a multiprocessor to itself, and one stays free for the kernels that touch the data.
int teams_for(const Settings& settings, int multiprocessors) {
  const int most = (multiprocessors - 1) / settings.ranks;
  if (std::max(settings.teams, 1) > most) {
    throw std::runtime_error(fmt::format("{} ranks with {} teams each cannot all run at once on {} multiprocessors",
                                         settings.ranks, std::max(settings.teams, 1), multiprocessors));
  }
  return settings.teams != 0 ? settings.teams : std::min(16, most);
}

/// What the ranks have in common. All of it is allocated before they start, and freed after they end.
struct Arena {
  Arena(const Settings& given, int most_teams)
      : settings(given),
        teams(most_teams),
        stride(kohort::detail::round_up<std::size_t>(*std::ranges::max_element(given.sizes) / sizeof(float), 1024)),
        inputs("inputs", given.ranks * stride),
        outputs("outputs", given.ranks * stride),
        flags("flags", teams * given.ranks * given.ranks * BareSum::flag_stride),
        wrong("wrong"),
        seconds(given.ranks),
        barrier(given.ranks) {}

  const Settings& settings;
  int teams;
  std::size_t stride;
  Kokkos::View<float*> inputs, outputs;
  Kokkos::View<unsigned*> flags;
  Kokkos::View<unsigned> wrong;
  std::vector<double> seconds;
  std::barrier<> barrier;
};

class Rank {
 public:
  Rank(Arena& arena, const kohort::UniqueId& id, int rank, const Kokkos::Cuda& space)
      : arena_(arena),
        space_(space),
        comm_(kohort::connect(id, rank, arena.settings.ranks, space, {.teams = arena.teams})),
        port_(comm_.open_port({.teams = arena.teams, .team_size = team_size})),
        in_(arena.inputs.data() + rank * arena.stride),
        out_(arena.outputs.data() + rank * arena.stride) {}

  /// Only rank 0's row is of use.
  Row measure(std::size_t bytes) {
    const bool emulated = emulator::emulated();
    const Settings& settings = arena_.settings;
    Row row;
    row.bytes = bytes;
    row.iterations = settings.iterations != 0 ? settings.iterations
                     : emulated               ? 1
                                              : static_cast<int>(std::clamp<std::size_t>((64 << 20) / bytes, 4, 200));
    // About one vector for each thread before another team joins in.
    row.teams = static_cast<int>(std::clamp<std::size_t>(bytes / (16 * team_size), 1, arena_.teams));
    // The first sample warms up, which counts do not need.
    for (int sample = emulated ? 0 : -1; sample < settings.samples; ++sample) {
      for (std::size_t who = 0; who < row.outcomes.size(); ++who) {
        const double seconds = take_sample(static_cast<Contestant>(who), row);
        if (emulated) row.outcomes[who].counts = emulator::counts(space_.cuda_stream());
        else if (sample >= 0) row.outcomes[who].microseconds.push_back(1e6 * seconds / row.iterations);
      }
    }
    unsigned wrong = 0;
    Kokkos::deep_copy(space_, wrong, arena_.wrong);
    comm_.fence();
    row.wrong = wrong - std::exchange(wrong_before_, wrong);
    return row;
  }

 private:
  /// The slowest rank's seconds.
  double take_sample(Contestant who, const Row& row) {
    arena_.barrier.arrive_and_wait();
    if (emulator::emulated() && comm_.rank() == 0) emulator::reset_counts();
    arena_.barrier.arrive_and_wait();
    const auto began = std::chrono::steady_clock::now();
    enqueue(who, row);
    comm_.fence();
    arena_.seconds[comm_.rank()] = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
    arena_.barrier.arrive_and_wait();
    return *std::ranges::max_element(arena_.seconds);
  }

  Touch touch_for(Contestant who) const {
    const int ranks = comm_.size();
    Touch touch{in_, out_, arena_.wrong.data(), comm_.rank(), 0, 0, step_, step_};
    if (who == Contestant::touch || who == Contestant::touch_in_kernel) return touch;
    const int sum_of_ranks = ranks * (ranks - 1) / 2;
    touch.scale = static_cast<float>(who == Contestant::device_copy ? 1 : ranks);
    touch.offset = static_cast<float>(who == Contestant::device_copy ? comm_.rank() : sum_of_ranks);
    return touch;
  }

  void enqueue(Contestant who, const Row& row) {
    const auto count = static_cast<unsigned>(row.bytes / sizeof(float));
    const Step last = step_ + row.iterations;
    const Kokkos::TeamPolicy<> teams(space_, row.teams, team_size);
    const BareSum bare{arena_.inputs.data(),
                       arena_.stride,
                       out_,
                       arena_.flags.data(),
                       comm_.rank(),
                       comm_.size(),
                       (emulator::emulated() ? 300 : 5) * kohort::detail::second};
    const Kokkos::View<float*, Kokkos::MemoryUnmanaged> in(in_, count), out(out_, count);
    Touch touch = touch_for(who);
    step_ = last + 1;

    const auto within_kernel = [&]<class Sum>(const Sum& sum) {
      Kokkos::parallel_for("loop", teams, LoopKernel<Sum>{touch, sum, count, last});
    };
    if (who == Contestant::touch_in_kernel) return within_kernel(NoSum{});
    if (who == Contestant::bare_in_kernel) return within_kernel(bare);
    if (who == Contestant::kohort_in_kernel) return within_kernel(KohortSum{port_, in_, out_});

    for (;; ++touch.step) {
      if (who != Contestant::empty_launch) Kokkos::parallel_for("touch", Range(space_, 0, count), touch);
      if (touch.step == last) return;
      if (who == Contestant::empty_launch) Kokkos::parallel_for("empty", Range(space_, 0, 1), EmptyKernel{});
      if (who == Contestant::device_copy) Kokkos::deep_copy(space_, out, in);
      if (who == Contestant::bare) Kokkos::parallel_for("bare", teams, BareKernel{bare, count, touch.step});
      if (who == Contestant::kohort) kohort::all_reduce(comm_, in, out, kohort::sum);
    }
  }

  Arena& arena_;
  Kokkos::Cuda space_;
  kohort::Communicator<> comm_;
  kohort::Port<> port_;
  float *in_, *out_;
  Step step_ = 0;
  unsigned wrong_before_ = 0;
};

void run_rank(Arena& arena, const kohort::UniqueId& id, int rank, const Kokkos::Cuda& space,
              const std::function<void(const Row&)>& deliver) {
  try {
    check_cuda(cudaSetDevice(space.cuda_device()), "cudaSetDevice");
    Rank self(arena, id, rank, space);
    for (const std::size_t bytes : arena.settings.sizes) {
      const Row row = self.measure(bytes);
      if (rank == 0) deliver(row);
    }
    arena.barrier.arrive_and_wait();
  } catch (const std::exception& error) {
    // The other ranks may be at the barrier, so there is no orderly way out.
    fmt::print(stderr, "kohort-bench-gpu: rank {}: {}\n", rank, error.what());
    std::_Exit(1);
  }
}

}  // namespace

std::string measure(const Settings& settings, const std::function<void(const Row&)>& deliver) {
  prepare_cuda();
  const Kokkos::ScopeGuard kokkos;
  const cudaDeviceProp device = Kokkos::Cuda().cuda_device_prop();
  Arena arena(settings, teams_for(settings, device.multiProcessorCount));
  const std::vector<Kokkos::Cuda> spaces = spaces_for(settings.ranks);
  // Kokkos's first launch from a file uses the legacy stream.
  Kokkos::parallel_for("empty", Range(0, 1), EmptyKernel{});
  Kokkos::fence();

  const kohort::UniqueId id = kohort::UniqueId::generate();
  std::vector<std::jthread> ranks;
  ranks.reserve(settings.ranks);
  for (int rank = 0; rank < settings.ranks; ++rank) {
    ranks.emplace_back([&, rank] { run_rank(arena, id, rank, spaces[rank], deliver); });
  }
  return device.name;
}

}  // namespace bench::gpu
