#pragma once

// Every word that two ranks share goes through this file. Kokkos's atomics will not do: they are relaxed,
// scoped to one device, and plain accesses in some builds.

#include <concepts>
#include <kohort/platform/compiler.hpp>
#include <type_traits>

#if defined(__CUDACC__)
#include <cuda/atomic>
#endif

namespace kohort::detail {

#if defined(__CUDA_ARCH__)

template <class T>
using SystemAtomic = cuda::atomic_ref<T, cuda::thread_scope_system>;

template <std::integral T>
KOHORT_INLINE T load_acquire(const T& word) {
  return SystemAtomic<T>(const_cast<T&>(word)).load(cuda::memory_order_acquire);
}
template <std::integral T>
KOHORT_INLINE void store_release(T& word, std::type_identity_t<T> value) {
  SystemAtomic<T>(word).store(value, cuda::memory_order_release);
}
template <std::integral T>
KOHORT_INLINE bool compare_and_set(T& word, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return SystemAtomic<T>(word).compare_exchange_strong(expected, value, cuda::memory_order_acq_rel);
}
/// Keeps earlier loads before later ones.
KOHORT_INLINE void load_fence() { cuda::atomic_thread_fence(cuda::memory_order_acquire, cuda::thread_scope_system); }

#else

template <std::integral T>
KOHORT_INLINE T load_acquire(const T& word) {
  return __atomic_load_n(&word, __ATOMIC_ACQUIRE);
}
template <std::integral T>
KOHORT_INLINE void store_release(T& word, std::type_identity_t<T> value) {
  __atomic_store_n(&word, value, __ATOMIC_RELEASE);
}
template <std::integral T>
KOHORT_INLINE bool compare_and_set(T& word, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return __atomic_compare_exchange_n(&word, &expected, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}
KOHORT_INLINE void load_fence() {
#if !defined(__SANITIZE_THREAD__)  // which has no fences
  __atomic_thread_fence(__ATOMIC_ACQUIRE);
#endif
}

#endif

}  // namespace kohort::detail
