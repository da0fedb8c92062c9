#pragma once

// Work that is done while a call is under way.

#include <concepts>
#include <kohort/platform/compiler.hpp>

namespace kohort {

/// Moves along the call that is under way, as far as it goes without waiting. Long work should call it every
/// millisecond or so; in a kernel, with the whole team. On a GPU it does nothing.
class Progress {
 public:
  Progress() = default;

  /// `poll` must outlive it.
  template <std::invocable Poll>
  KOHORT_INLINE static Progress of([[maybe_unused]] const Poll& poll) {
    Progress progress;
#if !KOHORT_DEVICE_PASS
    progress.context_ = &poll;
    progress.poll_ = [](const void* context) { (*static_cast<const Poll*>(context))(); };
#endif
    return progress;
  }

  /// False where no call is under way.
  KOHORT_INLINE explicit operator bool() const { return poll_ != nullptr; }

  KOHORT_INLINE void operator()() const {
#if !KOHORT_DEVICE_PASS
    if (poll_ != nullptr) poll_(context_);
#endif
  }

 private:
  [[maybe_unused]] const void* context_ = nullptr;
  void (*poll_)(const void*) = nullptr;
};

namespace detail {

/// Calls a user's functor, which may be host code where the caller is the host.
KOHORT_ANY_CALLEE
template <class F, class... Args>
KOHORT_INLINE void invoke_any(const F& functor, const Args&... args) {
  functor(args...);
}

struct NoWork {};

/// Work of any type, for the host's one copy of the engine.
struct ErasedWork {
  const void* context = nullptr;
  void (*run)(const void*, Progress) = nullptr;

  static ErasedWork of(NoWork) { return {}; }
  static ErasedWork of(ErasedWork work) { return work; }
  template <std::invocable<Progress> W>
  static ErasedWork of(const W& work) {
    return {&work, [](const void* typed, Progress progress) { (*static_cast<const W*>(typed))(progress); }};
  }

  KOKKOS_FUNCTION void operator()(Progress progress) const { run(context, progress); }
};

template <class W>
KOHORT_INLINE bool has_work([[maybe_unused]] const W& work) {
  if constexpr (std::same_as<W, ErasedWork>) return work.run != nullptr;
  else return !std::same_as<W, NoWork>;
}

}  // namespace detail
}  // namespace kohort
