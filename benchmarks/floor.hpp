#pragma once

// The fastest bare loops that we know for two ranks on one host: no checks, no time limit, no generality.

#include <mpi.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <kohort/engine/shared/slot_stores.hpp>

namespace bench {

/// Any collective of two ranks is one exchange and one local copy. Each pointer may be null.
template <class T>
struct Exchange {
  std::size_t count = 0;
  const T* send = nullptr;
  const T* with = nullptr;  ///< Folded with what arrives.
  T* into = nullptr;
  const T* copy_from = nullptr;
  T* copy_to = nullptr;
  const T* peer_send = nullptr;  ///< The peer's `send`, if we can read it in place.
};

class Floor {
 public:
  static constexpr std::size_t past_the_cache = std::size_t{16} << 20;

  explicit Floor(int rank) {
    std::byte* mine = nullptr;
    MPI_Win_allocate_shared(sizeof(Ring) + alignof(Ring), 1, MPI_INFO_NULL, MPI_COMM_WORLD, static_cast<void*>(&mine),
                            &window_);
    for (int r = 0; r < 2; ++r) {
      MPI_Aint size = 0;
      int unit = 0;
      std::byte* base = nullptr;
      MPI_Win_shared_query(window_, r, &size, &unit, static_cast<void*>(&base));
      (r == rank ? out_ : in_) =
          reinterpret_cast<Ring*>(base + -reinterpret_cast<std::uintptr_t>(base) % alignof(Ring));
    }
    new (out_) Ring{};
    MPI_Barrier(MPI_COMM_WORLD);
  }
  Floor(const Floor&) = delete;
  Floor& operator=(const Floor&) = delete;
  ~Floor() { MPI_Win_free(&window_); }

  void barrier() {
    post(nullptr, 0);
    arrival(0);
  }

  template <class T, class Op>
  [[gnu::always_inline]] void run(const Exchange<T>& x, Op op) {
    constexpr std::size_t piece = slot_bytes / sizeof(T);
    const bool streaming = x.count * sizeof(T) >= past_the_cache && kohort::detail::streaming_pays();
    if (x.count * sizeof(T) > 4096 && x.peer_send != nullptr) {
      barrier();
      if (x.copy_to != nullptr) copy(x.copy_to, x.copy_from, x.count * sizeof(T), streaming);
      if (x.into != nullptr) store(x.into, x.with, x.peer_send, x.count, op, streaming);
      barrier();
      return;
    }
    if (x.send != nullptr) post(x.send, std::min(piece, x.count) * sizeof(T));
    for (std::size_t i = 0; i < x.count; i += piece) {
      const std::size_t n = std::min(piece, x.count - i);
      if (x.copy_to != nullptr) copy(x.copy_to + i, x.copy_from + i, n * sizeof(T), streaming);
      if (x.send != nullptr && i + n < x.count) {
        // Only a long message can lap the reader, since ranks take turns or exchange.
        while (sent_ - in_->taken.load(std::memory_order_acquire) >= depth && x.into == nullptr) {
        }
        post(x.send + i + n, std::min(piece, x.count - i - n) * sizeof(T));
      }
      if (x.into == nullptr) continue;
      store(x.into + i, x.with != nullptr ? x.with + i : nullptr, reinterpret_cast<const T*>(arrival(n * sizeof(T))), n,
            op, streaming);
      if (x.count > piece) out_->taken.store(received_, std::memory_order_release);
    }
  }

  /// Call between sizes, when nothing is in flight.
  void settle() { out_->taken.store(received_, std::memory_order_release); }

 private:
  static constexpr std::size_t slot_bytes = std::size_t{32} << 10;
  static constexpr std::uint32_t depth = 8;

  struct alignas(64) Slot {
    std::atomic<std::uint32_t> sequence;
    alignas(32) std::byte beside[32];
    std::byte after[slot_bytes];
  };
  struct alignas(128) Ring {
    std::atomic<std::uint32_t> taken;
    alignas(128) Slot slots[depth];
  };

  static void copy(void* to, const void* from, std::size_t bytes, bool streaming = false) {
    if (streaming)
      return kohort::detail::copy_bytes(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes, true);
    kohort::detail::copy_few_bytes(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes);
  }

  template <class T, class Op>
  KOHORT_WIDE static void fold(T* to, const T* a, const T* b, std::size_t n, Op op, [[maybe_unused]] bool streaming) {
    constexpr std::size_t line = 64 / sizeof(T);
    std::size_t i = 0;
#if KOHORT_X86
    if (streaming) i = kohort::detail::stream_results(to, i, n, [&](std::size_t k) { return op(a[k], b[k]); });
#endif
    for (; i + line <= n; i += line) {
      KOHORT_VECTOR_LOOP
      for (std::size_t j = 0; j < line; ++j) to[i + j] = op(a[i + j], b[i + j]);
    }
    for (; i < n; ++i) to[i] = op(a[i], b[i]);
  }

  template <class T, class Op>
  [[gnu::always_inline]] static void store(T* to, const T* with, const T* arrived, std::size_t n, Op op,
                                           bool streaming) {
    if (with == nullptr) copy(to, arrived, n * sizeof(T), streaming);
    else if (n * sizeof(T) > 32 && kohort::detail::has_wide_vectors()) fold(to, with, arrived, n, op, streaming);
    else
      for (std::size_t i = 0; i < n; ++i) to[i] = op(with[i], arrived[i]);
  }

  [[gnu::noinline]] void fill(Slot& slot, const void* data, std::size_t bytes) {
    stores_(bytes, [&](bool streaming) { copy(slot.after, data, bytes, streaming); });
  }

  [[gnu::always_inline]] void post(const void* data, std::size_t bytes) {
    Slot& slot = out_->slots[++sent_ % depth];
    if (bytes <= 4096) copy(bytes <= 32 ? slot.beside : slot.after, data, bytes);
    else fill(slot, data, bytes);
    slot.sequence.store(sent_, std::memory_order_release);
    if (bytes > 32 && bytes <= 4096) kohort::detail::claim_lines(out_->slots[(sent_ + 1) % depth].after, bytes);
  }

  [[gnu::always_inline]] const std::byte* arrival(std::size_t bytes) {
    const Slot& slot = in_->slots[++received_ % depth];
    while (slot.sequence.load(std::memory_order_acquire) != received_) {
    }
    kohort::detail::claim_line(&out_->slots[(sent_ + 1) % depth]);
    return bytes <= 32 ? slot.beside : slot.after;
  }

  MPI_Win window_ = MPI_WIN_NULL;
  Ring* out_ = nullptr;
  Ring* in_ = nullptr;
  std::uint32_t sent_ = 0;
  std::uint32_t received_ = 0;
  kohort::detail::SlotStores stores_;
};

}  // namespace bench
