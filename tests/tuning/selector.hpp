// Written by kohort-tune --emit. Pass Tuned{} to a call as its policy.
// clang-format off
#pragma once

#include <kohort/kohort.hpp>

struct Tuned {
  using Candidates = kohort::algorithm::Automatic::Candidates;

  KOKKOS_FUNCTION static constexpr int select(kohort::Query q) {
    if (q.requested < 0 && !q.groups_networked) q.requested = measured(q);
    return kohort::algorithm::Automatic::select(q);
  }

 private:
  KOKKOS_FUNCTION static constexpr int measured([[maybe_unused]] const kohort::Query& q) {
    using namespace kohort::algorithm;
    if (q.ranks == 4 && q.groups == 2 && q.collective == kohort::Collective::all_reduce) {
      return q.ordered ? -1 : Candidates::index<Pipelined<AutomaticFlat, LevelByLevel<AutomaticFlat, AutomaticFlat>>>;
    }
    if (q.ranks == 3 && q.groups == 1 && q.collective == kohort::Collective::all_reduce) {
      if (q.bytes >= 50000U) return q.ordered ? -1 : Candidates::index<RecursiveDoubling>;
      if (q.bytes >= 3000U) return -1;
      if (q.bytes >= 2000U) return Candidates::index<TwoShot>;
      if (q.bytes >= 100U) return q.ordered ? -1 : Candidates::index<Ring>;
      return Candidates::index<OneShot>;
    }
    if (q.ranks == 3 && q.groups == 1 && q.collective == kohort::Collective::broadcast) {
      if (q.bytes >= 1000U) return q.ordered ? -1 : Candidates::index<ScatterGather<>>;
    }
    if (q.ranks == 3 && q.groups == 1 && q.collective == kohort::Collective::barrier) {
      return q.ordered ? -1 : Candidates::index<Bruck>;
    }
    return -1;
  }
};
// clang-format on
