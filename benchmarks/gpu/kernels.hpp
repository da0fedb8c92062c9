#pragma once

#include <kohort/kohort.hpp>

#include "measure.hpp"

namespace bench::gpu {

using Team = Kokkos::TeamPolicy<>::member_type;
/// Numbers a rank's iterations. It never repeats, so that neither an old flag nor an old result passes for a new one.
using Step = unsigned;

inline constexpr int team_size = 256;

/// A team's elements. All shares but the last are whole 16-byte vectors.
struct Share {
  KOKKOS_FUNCTION Share(const Team& team, unsigned count) {
    const unsigned each = ((count + 3) / 4 + team.league_size() - 1) / team.league_size() * 4;
    begin = Kokkos::min(count, each * team.league_rank());
    end = Kokkos::min(count, begin + each);
  }

  unsigned begin, end;
};

/// What an application does between two calls: it reads the last output, and writes the next input.
struct Touch {
  KOKKOS_FUNCTION static float pattern(unsigned index, Step at) { return static_cast<float>((index + at) % 251); }

  KOKKOS_FUNCTION void operator()(unsigned index, Step at) const {
    const float result = out[index];
    in[index] = pattern(index, at) + static_cast<float>(rank);
    // No result is negative, which gives the load a purpose even where nothing is expected of it.
    const bool right = at == first || scale == 0 ? result >= 0 : result == scale * pattern(index, at - 1) + offset;
    if (!right) Kokkos::atomic_inc(wrong);
  }
  KOKKOS_FUNCTION void operator()(unsigned index) const { (*this)(index, step); }

  float* in;
  const float* out;
  unsigned* wrong;
  int rank;
  float scale, offset;  ///< Of the expected output, against the pattern. A scale of zero expects nothing.
  Step first, step;
};

/// The least that an all-reduce can do when ranks can read each other's input: raise a flag, wait for the others',
/// add up, and meet again before anyone overwrites an input.
struct BareSum {
  /// Each flag has a line of the cache to itself.
  static constexpr int flag_stride = 32;

  KOKKOS_FUNCTION void meet(const Team& team, unsigned number) const {
    using namespace kohort::detail;
    const auto flag = [&](int to, int from) -> unsigned& {
      return flags[((team.league_rank() * ranks + to) * ranks + from) * flag_stride];
    };
    team.team_barrier();
    if (const int peer = team.team_rank(); peer < ranks && peer != rank) {
      store_release(flag(peer, rank), number);
      // A rank that gives up goes on to a wrong sum, which is reported.
      for (const Nanoseconds began = now(); load_acquire(flag(rank, peer)) < number && now() - began < patience;) {
      }
    }
    team.team_barrier();
  }

  KOKKOS_FUNCTION void operator()(const Team& team, Share share, Step at) const {
    struct alignas(16) Vector {
      float lanes[4];
    };
    meet(team, 2 * at + 1);
    const unsigned vectors = (share.end - share.begin) / 4;
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team, vectors), [&](unsigned vector) {
      Vector sum{};
      for (int peer = 0; peer < ranks; ++peer) {
        const Vector term = reinterpret_cast<const Vector*>(inputs + peer * stride + share.begin)[vector];
        for (int lane = 0; lane < 4; ++lane) sum.lanes[lane] += term.lanes[lane];
      }
      reinterpret_cast<Vector*>(out + share.begin)[vector] = sum;
    });
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team, share.begin + 4 * vectors, share.end), [&](unsigned index) {
      float sum = 0;
      for (int peer = 0; peer < ranks; ++peer) sum += inputs[peer * stride + index];
      out[index] = sum;
    });
    meet(team, 2 * at + 2);
  }

  const float* inputs;  ///< All ranks', `stride` apart.
  std::size_t stride;
  float* out;
  unsigned* flags;
  int rank, ranks;
  kohort::detail::Nanoseconds patience;
};

struct KohortSum {
  KOKKOS_FUNCTION void operator()(const Team& team, Share share, Step) const {
    const unsigned count = share.end - share.begin;
    // A failure is thrown by the fence that ends the sample.
    kohort::all_reduce(port(team), Kokkos::View<const float*, Kokkos::MemoryUnmanaged>(in + share.begin, count),
                       Kokkos::View<float*, Kokkos::MemoryUnmanaged>(out + share.begin, count), kohort::sum);
  }

  kohort::Port<> port;
  const float* in;
  float* out;
};

struct NoSum {
  KOKKOS_FUNCTION void operator()(const Team& team, Share, Step) const { team.team_barrier(); }
};

/// One iteration's sum, as a kernel of its own.
struct BareKernel {
  KOKKOS_FUNCTION void operator()(const Team& team) const { sum(team, Share(team, count), step); }

  BareSum sum;
  unsigned count;
  Step step;
};

/// A whole sample in one kernel.
template <std::invocable<const Team&, Share, Step> Sum>
struct LoopKernel {
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const Share share(team, count);
    for (Step step = touch.first;; ++step) {
      Kokkos::parallel_for(Kokkos::TeamThreadRange(team, share.begin, share.end),
                           [&](unsigned index) { touch(index, step); });
      if (step == last) return;
      sum(team, share, step);
    }
  }

  Touch touch;
  Sum sum;
  unsigned count;
  Step last;
};

struct EmptyKernel {
  KOKKOS_FUNCTION void operator()(unsigned) const {}
};

}  // namespace bench::gpu
