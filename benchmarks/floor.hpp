#pragma once

// The fastest bare loops that we know for two ranks on one host: no checks, no time limit, no generality.
// Which is fastest depends on the size and the processor, so the benchmark tries each.

#include <mpi.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <kohort/engine/shared/spillway.hpp>
#include <kohort/platform/caches.hpp>
#include <kohort/platform/refill.hpp>
#include <optional>
#include <utility>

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
  std::size_t output_bytes = count * sizeof(T);
};

class Floor {
 public:
  static constexpr std::size_t least_long = 1024;

  /// How a message of 1 KiB or more travels.
  enum class Method : std::uint8_t {
    slots,
    streamed,  ///< The same with non-temporal stores.
    kept,      ///< Each rank writes into the buffer that it has read last, or one way into a spillway.
    in_place,  ///< Only for buffers that the peer can read.
  };
  Method method = Method::slots;
  bool two_shots = false;  ///< For an all-reduce.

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
    held_ = out_->passed;
    awaited_ = in_->passed;
    link_ = {.out = SlotRing::split(out_->headers, out_->buffers, slot_bytes),
             .in = SlotRing::split(in_->headers, in_->buffers, slot_bytes)};
    spillway_.emplace(out_->spillway, sizeof out_->spillway);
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
    const bool streaming = kohort::detail::is_past_the_cache(x.output_bytes);
    const bool is_long = x.count * sizeof(T) >= least_long;
    if (is_long && method == Method::kept)
      return x.send != nullptr && x.into != nullptr ? swap_buffers(x, op, streaming) : pass_buffers(x, op, streaming);
    if (is_long && method == Method::in_place && x.peer_send != nullptr) {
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
  using SlotRing = kohort::detail::SlotRing;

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
    alignas(128) std::byte passed[slot_bytes];
    alignas(128) std::byte headers[SlotRing::headers_footprint(slot_bytes)];
    alignas(128) std::byte buffers[SlotRing::buffers_footprint(slot_bytes)];
    alignas(128) std::byte spillway[kohort::detail::Spillway::size_within(~std::size_t{0})];
  };

  static void copy(void* to, const void* from, std::size_t bytes, bool streaming = false) {
    if (streaming)
      return kohort::detail::copy_bytes(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes, true);
    kohort::detail::copy_few_bytes(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes);
  }

  /// A line at a time, with the prefetches and the non-temporal stores that the library's own fold has. If it
  /// `Refills`, it overwrites `b` with `next`, and both are whole lines.
  template <bool Refills = false, class T, class Op>
  [[gnu::noinline]] static void fold(T* to, const T* a, const T* b, std::size_t n, Op op, bool streaming,
                                     [[maybe_unused]] const std::byte* next = nullptr) {
    using namespace kohort::detail;
    with_best_vectors([=](auto set) KOHORT_INLINED {
      using P = Pack<T, decltype(set)>;
      constexpr std::size_t line = cache_line / sizeof(T);
      constexpr std::size_t ahead = fetch_distance / sizeof(T);
      std::size_t i = 0;
      if constexpr (VectorSet<decltype(set)>) {
        const bool streams = streaming && to != a && reinterpret_cast<std::uintptr_t>(to) % cache_line == 0;
        for (std::size_t k = line; k < std::min(n, ahead); k += line)
          __builtin_prefetch(a + k), __builtin_prefetch(b + k);
        for (; i + line <= n; i += line) {
          if (i + ahead < n) __builtin_prefetch(a + i + ahead), __builtin_prefetch(b + i + ahead);
          KOHORT_UNROLL
          for (std::size_t k = 0; k < line; k += P::lanes) {
            const P result = op.of_packs(P::load(a + i + k), P::load(b + i + k));
            if (streams) set.stream(to + i + k, result.native);
            else result.store(to + i + k);
          }
          if constexpr (Refills)
            refill_lines<decltype(set), cache_line>(reinterpret_cast<std::byte*>(const_cast<T*>(b + i)),
                                                    next + i * sizeof(T));
        }
        if (streams) set.end_streaming();
      }
      for (; i < n; ++i) to[i] = op(a[i], b[i]);
    });
  }

  template <class T, class Op>
  [[gnu::always_inline]] static void store(T* to, const T* with, const T* arrived, std::size_t n, Op op,
                                           bool streaming) {
    if (with == nullptr) copy(to, arrived, n * sizeof(T), streaming);
    else if (n * sizeof(T) > 32) fold(to, with, arrived, n, op, streaming);
    else
      for (std::size_t i = 0; i < n; ++i) to[i] = op(with[i], arrived[i]);
  }

  /// Ranks that exchange need only two buffers, and no credits.
  template <class T, class Op>
  [[gnu::noinline]] void swap_buffers(const Exchange<T> x, Op op, bool streaming) {
    bool filled = false;
    for (std::size_t i = 0, n = 0; i < x.count; i += n) {
      n = std::min(slot_bytes / sizeof(T), x.count - i);
      if (!filled) copy(held_, x.send + i, n * sizeof(T));
      post(nullptr, 0);
      if (x.copy_to != nullptr) copy(x.copy_to + i, x.copy_from + i, n * sizeof(T), streaming);
      arrival(0);
      std::swap(held_, awaited_);
      const T* const arrived = reinterpret_cast<const T*>(held_);
      const auto* const next = reinterpret_cast<const std::byte*>(x.send + i + n);
      filled = i + 2 * n <= x.count;
      if (!filled) store(x.into + i, x.with != nullptr ? x.with + i : nullptr, arrived, n, op, streaming);
      else if (x.with != nullptr) fold<true>(x.into + i, x.with + i, arrived, n, op, streaming, next);
      else
        kohort::detail::copy_and_refill(reinterpret_cast<std::byte*>(x.into + i), held_, next, slot_bytes, streaming);
    }
  }

  /// One way, that takes the library's ring. With one link, the spillway always has room.
  template <class T, class Op>
  [[gnu::noinline]] void pass_buffers(const Exchange<T> x, Op op, bool streaming) {
    for (std::size_t i = 0, n = 0; i < x.count; i += n) {
      n = std::min(slot_bytes / sizeof(T), x.count - i);
      if (x.send != nullptr) {
        while (!link_.can_send()) {
        }
        std::byte* room = link_.room(n * sizeof(T));
        if (link_.flows_one_way(n * sizeof(T))) room = link_.divert(spillway_->take(link_, n * sizeof(T)));
        copy(room, x.send + i, n * sizeof(T));
        link_.publish({}, link_.stage(n * sizeof(T)));
      }
      if (x.copy_to != nullptr) copy(x.copy_to + i, x.copy_from + i, n * sizeof(T), streaming);
      if (x.into == nullptr) continue;
      while (!link_.has_arrived()) {
      }
      const std::byte* const message = link_.staged(link_.next_in(), n * sizeof(T));
      store(x.into + i, x.with != nullptr ? x.with + i : nullptr, reinterpret_cast<const T*>(message), n, op,
            streaming);
      link_.release();
    }
  }

  [[gnu::always_inline]] void post(const void* data, std::size_t bytes) {
    Slot& slot = out_->slots[++sent_ % depth];
    const bool streams = bytes >= least_long && method == Method::streamed;
    copy(bytes <= 32 ? slot.beside : slot.after, data, bytes, streams);
    slot.sequence.store(sent_, std::memory_order_release);
    if (bytes > 32 && bytes <= 4096 && !streams)
      kohort::detail::claim_lines(out_->slots[(sent_ + 1) % depth].after, bytes);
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
  std::byte* held_ = nullptr;
  std::byte* awaited_ = nullptr;
  kohort::detail::Connection link_;
  std::optional<kohort::detail::Spillway> spillway_;
};

}  // namespace bench
