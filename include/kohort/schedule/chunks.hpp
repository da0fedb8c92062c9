#pragma once

#include <cstddef>
#include <cstdint>
#include <kohort/platform/compiler.hpp>

namespace kohort {
namespace detail {

/// `wire` is scratch memory for encoded blocks.
enum class Store : std::uint8_t { none, in, out, scratch, wire };

/// A stretch of a buffer, in units: elements if the call reduces, and bytes otherwise.
struct Extent {
  std::size_t begin = 0;
  std::size_t length = 0;
};

/// How a buffer is cut into chunks. Where a chunk lies and how long it is are independent, so scratch memory
/// can take its lengths from a user's buffer and lie elsewhere.
struct Cut {
  std::size_t offset = 0;
  std::size_t pitch = 0;
  const std::size_t* starts = nullptr;  ///< In pitches; null for 0, 1, 2...
  const std::size_t* counts = nullptr;  ///< In `full`s; null for chunks of `full` until `total` runs out.
  std::size_t full = 0;
  std::size_t total = 0;
  std::size_t skip = 0;  ///< Only columns [skip, skip + width) of each chunk count.
  std::size_t width = 0;

  KOHORT_INLINE constexpr void keep_columns(std::size_t begin, std::size_t n) {
    skip += begin;
    width = lesser(n, width - lesser(width, begin));
  }

  KOHORT_INLINE constexpr Extent operator[](int chunk) const {
    const auto i = static_cast<std::size_t>(chunk);
    const std::size_t whole = counts != nullptr ? counts[i] * full : lesser(full, total - lesser(total, i * full));
    return {offset + (starts != nullptr ? starts[i] : i) * pitch + skip, lesser(width, whole - lesser(whole, skip))};
  }
};

}  // namespace detail

/// A sequence of chunks of the input, the output or scratch memory. As a message it is their concatenation.
/// Indices count from the first chunk of the sequence, and wrap round the buffer.
struct Chunks {
  detail::Cut cut{};
  int parts = 1;  ///< In the whole buffer.
  int first = 0;
  int count = 0;
  int tooth = 0;  ///< If not 0, the sequence takes this many chunks, skips as many, and so on.
  detail::Store store = detail::Store::none;
  bool backwards = false;
  bool per_peer = false;

  /// `n` chunks from the i-th on.
  KOHORT_INLINE constexpr Chunks operator()(int i, int n = 1) const {
    Chunks result = *this;
    result.first = wrapped(first + i);
    result.count = n;
    result.per_peer = false;
    return result;
  }

  /// A different chunk for each peer: the one with its number in the group.
  [[nodiscard]] KOHORT_INLINE constexpr Chunks each() const {
    Chunks result = (*this)(0);
    result.per_peer = true;
    return result;
  }

  /// The chunks whose index has `bit`, a power of two, set.
  [[nodiscard]] KOKKOS_FUNCTION constexpr Chunks with_bit(int bit) const {
    Chunks result = (*this)(bit, count / (2 * bit) * bit + detail::greater(count % (2 * bit) - bit, 0));
    result.tooth = bit;
    return result;
  }

  /// `n` chunks from the i-th down.
  [[nodiscard]] KOKKOS_FUNCTION constexpr Chunks descending(int i, int n) const {
    Chunks result = (*this)(i, n);
    result.backwards = true;
    return result;
  }

  /// The same stretch, at most `n` long, of every chunk.
  [[nodiscard]] KOHORT_INLINE_ON_DEVICE constexpr Chunks columns(std::size_t begin, std::size_t n) const {
    Chunks result = *this;
    result.cut.keep_columns(begin, n);
    return result;
  }

  /// A bound on the length of a chunk.
  [[nodiscard]] KOHORT_INLINE constexpr std::size_t width() const { return cut.width; }
  /// A bound on the length of a message.
  [[nodiscard]] KOHORT_INLINE constexpr std::size_t bound() const { return cut.width * static_cast<unsigned>(count); }
  KOHORT_INLINE constexpr explicit operator bool() const { return store != detail::Store::none; }

  /// Which chunk of the buffer is the i-th of the sequence, and where it lies.
  [[nodiscard]] KOHORT_INLINE constexpr int index(int i) const {
    if (tooth != 0) i += i / tooth * tooth;
    return wrapped(backwards ? first - i : first + i);
  }
  [[nodiscard]] KOHORT_INLINE constexpr detail::Extent extent(int i) const { return cut[index(i)]; }

 private:
  [[nodiscard]] KOHORT_INLINE constexpr int wrapped(int i) const {
    if (i >= 0 && i < parts) [[likely]]
      return i;
    return parts == 1 ? 0 : modulo(i, parts);
  }
  KOHORT_OUTLINE __attribute__((const)) static constexpr int modulo(int i, int n) { return (i % n + n) % n; }
};

namespace detail {

/// `parts` blocks of `length`, one after another.
KOHORT_INLINE constexpr Chunks blocks(Store store, int parts, std::size_t length, std::size_t offset = 0) {
  const std::size_t total = length * static_cast<std::size_t>(parts);
  return {.cut = {.offset = offset, .pitch = length, .full = length, .total = total, .width = length},
          .parts = parts,
          .count = parts,
          .store = store};
}

/// What one peer sends or receives of a sequence.
class Payload {
 public:
  KOHORT_INLINE Payload(const Chunks& chunks, int member) : chunks_(&chunks), base_(chunks.per_peer ? member : 0) {}

  [[nodiscard]] KOHORT_INLINE Store store() const { return chunks_->store; }
  [[nodiscard]] KOHORT_INLINE int count() const { return chunks_->count; }
  KOHORT_INLINE Extent operator[](int i) const { return chunks_->extent(base_ + i); }

  [[nodiscard]] KOHORT_INLINE std::size_t length() const { return count() == 1 ? (*this)[0].length : total_length(); }

  /// Where a position lies in the buffer, and how much of the message follows it there with no gap.
  [[nodiscard]] KOHORT_INLINE Extent stretch_at(std::size_t position) const {
    if (count() != 1) return find_stretch(position);
    const Extent chunk = (*this)[0];
    return {chunk.begin + position, chunk.length - position};
  }

 private:
  [[nodiscard]] KOHORT_INLINE_ON_DEVICE Extent find_stretch(std::size_t position) const {
    Extent stretch;
    KOHORT_ROLLED_ON_DEVICE
    for (int i = 0; i < count(); ++i) {
      const Extent chunk = (*this)[i];
      if (stretch.length != 0) {
        if (chunk.length != 0 && chunk.begin != stretch.begin + stretch.length) break;
        stretch.length += chunk.length;
      } else if (position < chunk.length) {
        stretch = {chunk.begin + position, chunk.length - position};
      } else {
        position -= chunk.length;
      }
    }
    return stretch;
  }

  [[nodiscard]] KOHORT_INLINE_ON_DEVICE std::size_t total_length() const {
    std::size_t total = 0;
    KOHORT_ROLLED_ON_DEVICE
    for (int i = 0; i < count(); ++i) total += (*this)[i].length;
    return total;
  }

  const Chunks* chunks_;
  int base_;
};

/// Walks a message from a position on, in stretches that are adjacent in its buffer.
class Walk {
 public:
  KOHORT_INLINE Walk(Payload message, std::size_t position) : message_(message) {
    if (message.count() == 1) stretch_ = message.stretch_at(position), next_ = 1;
    else if (message.count() > 1) advance(position);
  }

  /// Empty at the end of the message.
  [[nodiscard]] KOHORT_INLINE Extent stretch() const { return stretch_; }

  KOHORT_OUTLINE void advance(std::size_t n) {
    while (n >= stretch_.length) {
      n -= stretch_.length;
      stretch_.length = 0;
      if (next_ == message_.count()) return;
      stretch_ = message_[next_++];
    }
    stretch_ = {stretch_.begin + n, stretch_.length - n};
    for (; next_ < message_.count(); ++next_) {
      const Extent following = message_[next_];
      if (following.length != 0 && following.begin != stretch_.begin + stretch_.length) break;
      stretch_.length += following.length;
    }
  }

 private:
  Payload message_;
  Extent stretch_;
  int next_ = 0;
};

}  // namespace detail
}  // namespace kohort
