#pragma once

// Every word that two ranks share goes through this file, at system scope. Kokkos's atomics will not do: they are
// relaxed, scoped to one device, and plain accesses in some builds.

#include <concepts>
#include <kohort/platform/compiler.hpp>
#include <kohort/platform/vendor/cuda.hpp>
#include <kohort/platform/vendor/hip.hpp>
#include <kohort/platform/vendor/host.hpp>
#include <type_traits>

namespace kohort::detail {

/// The vendor of the processor that this code is being compiled for.
#if defined(__CUDA_ARCH__)
using Here = CudaVendor;
#elif defined(__HIP_DEVICE_COMPILE__)
using Here = HipVendor;
#else
using Here = HostVendor;
#endif

template <std::integral T>
KOHORT_INLINE T load_relaxed(const T& word) {
  return Here::load_relaxed(word);
}

template <std::integral T>
KOHORT_INLINE T load_acquire(const T& word) {
  return Here::load_acquire(word);
}

template <std::integral T>
KOHORT_INLINE void store_relaxed(T& word, std::type_identity_t<T> value) {
  Here::store_relaxed(word, value);
}

template <std::integral T>
KOHORT_INLINE void store_release(T& word, std::type_identity_t<T> value) {
  Here::store_release(word, value);
}

template <std::integral T>
KOHORT_INLINE bool compare_and_set(T& word, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return Here::compare_and_set(word, expected, value);
}

/// For words that only explain a long wait or feed a counter. On a GPU an ordered access would cost a fence, and those
/// who read such words read them again before they act.
template <std::integral T>
KOHORT_INLINE T load_diagnostic(const T& word) {
  return KOHORT_DEVICE_PASS ? load_relaxed(word) : load_acquire(word);
}

template <std::integral T>
KOHORT_INLINE void store_diagnostic(T& word, std::type_identity_t<T> value) {
  KOHORT_DEVICE_PASS ? store_relaxed(word, value) : store_release(word, value);
}

// A flag between the teams of one rank. On a GPU it orders memory for that device alone, which is far cheaper, and the
// wait that polls it ends with `acquire_from_teams`.
KOHORT_INLINE void raise_teams_flag(std::uint64_t& flag, std::uint64_t value) {
#if KOHORT_DEVICE_PASS
  __threadfence();
#endif
  KOHORT_DEVICE_PASS ? store_relaxed(flag, value) : store_release(flag, value);
}

KOHORT_INLINE std::uint64_t poll_teams_flag(const std::uint64_t& flag) {
  return KOHORT_DEVICE_PASS ? load_relaxed(flag) : load_acquire(flag);
}

KOHORT_INLINE void acquire_from_teams() {
#if KOHORT_DEVICE_PASS
  __threadfence();
#endif
}

/// Keeps earlier loads before later accesses.
KOHORT_INLINE void load_fence() { Here::acquire_fence(); }
/// Keeps earlier accesses before later stores.
KOHORT_INLINE void store_fence() { Here::release_fence(); }

}  // namespace kohort::detail
