#pragma once

#include <kohort/execute/kokkos_runtime.hpp>

namespace kohort::detail {

/// The threads that compute for a call: a team, or the host's thread with the help of an instance's.
struct Workers {
  ThreadGroup threads;
  bool on_host = false;  ///< It is a host call, outside any kernel.
  Instance* instance = nullptr;

  /// Runs `body(threads)`, which is about as much work as `terms` multiply-adds.
  template <class Body>
  KOHORT_INLINE void run([[maybe_unused]] std::size_t terms, const Body& body) const {
#if !KOHORT_DEVICE_PASS
    constexpr std::size_t worth_waking = std::size_t{1} << 18;
    if (instance != nullptr && terms >= worth_waking && instance->threads() > 1)
      return instance->run_teams("kohort::layer", 1, instance->threads(),
                                 TeamBody::of([&](int, const ThreadGroup& team) { body(team); }));
#endif
    body(threads);
  }
};

}  // namespace kohort::detail
