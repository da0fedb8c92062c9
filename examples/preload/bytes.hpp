#pragma once

// MPI's buffers as bytes. Ranks may describe the same data with different datatypes, and still agree on its bytes.

#include <climits>
#include <memory>
#include <span>

#include "datatype.hpp"
#include "session.hpp"

namespace preload {

using Bytes = std::span<std::byte>;

inline bool meet(Bytes a, Bytes b) {
  return detail::Footprint::of(a.data(), a.size()).meets(detail::Footprint::of(b.data(), b.size()));
}

inline Datatype checked_type(MPI_Datatype type) {
  require(type != MPI_DATATYPE_NULL && type != MPI_Datatype{});
  return Datatype::of(type);
}

inline std::size_t length_of(MPI_Count count, MPI_Datatype type) {
  return checked_count(count) * checked_type(type).size;
}

inline bool is_long(const Session& session, MPI_Count count, MPI_Datatype type) {
  return length_of(count, type) >= session.long_block;
}

/// Memory for the length of a call, which is on the stack if it is little. Allocating would double a short call's time.
template <class T = std::byte, std::size_t Few = 256>
class Scratch {
 public:
  explicit Scratch(std::size_t size = 0) { take(size); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  /// What it held is lost.
  std::span<T> take(std::size_t size) {
    if (size > Few) heap_ = std::make_unique_for_overwrite<T[]>(size);
    return span_ = {size > Few ? heap_.get() : few_, size};
  }
  [[nodiscard]] const std::span<T>& span() const { return span_; }

 private:
  alignas(std::max_align_t) T few_[Few];
  std::unique_ptr<T[]> heap_;
  std::span<T> span_;
};

/// `count` elements at an address, which is an integer because it may count from MPI_BOTTOM.
struct Run {
  std::intptr_t address;
  std::size_t count;
  Datatype type;

  [[nodiscard]] std::size_t bytes() const { return count * type.size; }
  [[nodiscard]] std::byte* data() const { return reinterpret_cast<std::byte*>(address); }

  [[nodiscard]] bool is_dense() const { return type.dense || (count == 1 && type.dense_alone); }

  /// To or from the packed form.
  void convert(std::byte* packed, bool packing) const {
    if (bytes() == 0) return;
    if (is_dense())
      return static_cast<void>(std::memcpy(packing ? packed : data(), packing ? data() : packed, bytes()));
    for (std::size_t done = 0, n = 0; done < count; done += n) {
      n = std::clamp<std::size_t>(INT_MAX / type.size, 1, count - done);
      void* const first = reinterpret_cast<void*>(address + static_cast<MPI_Aint>(done) * type.extent);
      std::byte* const place = packed + done * type.size;
      const auto room = static_cast<int>(n * type.size);
      int position = 0;
      if (type.size > INT_MAX) convert_huge_element(first, place, packing);
      else if (packing) PMPI_Pack(first, static_cast<int>(n), type.handle, place, room, &position, MPI_COMM_SELF);
      else PMPI_Unpack(place, room, &position, first, static_cast<int>(n), type.handle, MPI_COMM_SELF);
    }
  }

  /// MPI_Pack counts bytes in an int. A message to oneself does not.
  void convert_huge_element(void* element, std::byte* packed, bool packing) const {
    constexpr int chunk = 1 << 30;
    MPI_Datatype parts[] = {MPI_DATATYPE_NULL, MPI_PACKED};
    MPI_Datatype whole = MPI_DATATYPE_NULL;
    const int counts[] = {static_cast<int>(type.size / chunk), static_cast<int>(type.size % chunk)};
    const MPI_Aint places[] = {0, static_cast<MPI_Aint>(type.size) - counts[1]};
    PMPI_Type_contiguous(chunk, MPI_PACKED, &parts[0]);
    PMPI_Type_create_struct(2, counts, places, parts, &whole);
    PMPI_Type_commit(&whole);
    int self = 0;
    MPI_Comm world = private_world();
    PMPI_Comm_rank(world, &self);
    const int tag = reserve_tags(1).value_or(-1);
    const int result =
        packing
            ? PMPI_Sendrecv(element, 1, type.handle, self, tag, packed, 1, whole, self, tag, world, MPI_STATUS_IGNORE)
            : PMPI_Sendrecv(packed, 1, whole, self, tag, element, 1, type.handle, self, tag, world, MPI_STATUS_IGNORE);
    PMPI_Type_free(&whole);
    PMPI_Type_free(&parts[0]);
    detail::check_mpi(result, "MPI_Sendrecv");
  }
};

/// One side of a call: the program's own memory where that is dense, and otherwise a packed copy.
class Side {
 public:
  /// One that this rank does not use.
  Side() {}  // NOLINT(modernize-use-equals-default): `Side()` would then clear the scratch memory

  /// `blocks` of `count` elements each, one after another.
  Side(const void* buffer, MPI_Count count, MPI_Datatype type, int blocks = 1)
      : Side(buffer, count, checked_type(type), blocks) {}
  [[gnu::always_inline]] Side(const void* buffer, MPI_Count count, const Datatype& type, int blocks = 1) {
    require(buffer != MPI_IN_PLACE);
    const Run& whole =
        runs_.take(1)[0] = {reinterpret_cast<std::intptr_t>(buffer), checked_count(count) * blocks, type};
    block_bytes_ = count * whole.type.size;
    if (whole.is_dense()) bytes_ = {whole.data(), whole.bytes()};
    else stage();
  }

  /// A block for each rank, at so many elements from the buffer.
  Side(const void* buffer, PerRank counts, PerRank displacements, MPI_Datatype type, int ranks) {
    require(buffer != MPI_IN_PLACE && counts && displacements);
    const Datatype described = checked_type(type);
    const std::span runs = runs_.take(ranks);
    for (int r = 0; r < ranks; ++r)
      runs[r] = {reinterpret_cast<std::intptr_t>(buffer) + displacements[r] * described.extent,
                 checked_count(counts[r]), described};
    place_runs();
  }

  /// Each with a type of its own, at so many bytes from the buffer.
  Side(const void* buffer, PerRank counts, PerRank displacements, const MPI_Datatype* types, int ranks) {
    require(buffer != MPI_IN_PLACE && counts && displacements && types != nullptr);
    const std::span runs = runs_.take(ranks);
    for (int r = 0; r < ranks; ++r)
      runs[r] = {reinterpret_cast<std::intptr_t>(buffer) + displacements[r], checked_count(counts[r]),
                 checked_type(counts[r] != 0 ? types[r] : MPI_BYTE)};
    place_runs();
  }

  [[nodiscard]] Bytes bytes() const { return bytes_; }
  [[nodiscard]] auto blocks() const { return kohort::displaced(counts_, starts_); }
  [[nodiscard]] Bytes block(int rank) const {
    return counts_.empty() ? bytes_.subspan(rank * block_bytes_, block_bytes_)
                           : bytes_.subspan(starts_[rank], counts_[rank]);
  }

  /// Leaves a block out of `blocks()`.
  void omit(int rank) { counts_[rank] = 0; }

  /// Makes the program's data appear in `bytes()`. MPI lets the blocks of the `other` side lie in the gaps of this
  /// side's.
  Bytes read(Bytes other = {}) {
    if (!staged_ && meet(bytes_, other)) stage();
    if (staged_) convert(true);
    return bytes_;
  }

  /// The reverse.
  void write() const {
    if (staged_) convert(false);
  }

 private:
  static constexpr std::size_t few_ranks = 16;

  void place_runs() {
    const std::span runs = runs_.span();
    const std::span tables = tables_.take(2 * runs.size());
    counts_ = tables.first(runs.size());
    starts_ = tables.last(runs.size());
    std::intptr_t first = INTPTR_MAX;
    std::size_t length = 0;
    for (const Run& run : runs)
      if (run.bytes() > 0) first = std::min(first, run.address);
    for (std::size_t r = 0; r < runs.size(); ++r) {
      counts_[r] = runs[r].bytes();
      starts_[r] = counts_[r] > 0 ? runs[r].address - first : 0;
      length = std::max(length, starts_[r] + counts_[r]);
    }
    if (!std::ranges::all_of(runs, &Run::is_dense)) stage();
    else if (length > 0) bytes_ = {reinterpret_cast<std::byte*>(first), length};
  }

  [[gnu::noinline]] void stage() {
    std::size_t length = counts_.empty() ? runs_.span()[0].bytes() : 0;
    for (std::size_t r = 0; r < counts_.size(); ++r) starts_[r] = std::exchange(length, length + counts_[r]);
    bytes_ = copy_.take(length);
    staged_ = true;
  }

  [[gnu::noinline]] void convert(bool packing) const {
    for (std::size_t r = 0; r < runs_.span().size(); ++r)
      runs_.span()[r].convert(bytes_.data() + (starts_.empty() ? 0 : starts_[r]), packing);
  }

  Scratch<Run, few_ranks> runs_;  ///< One for all the blocks, if they have one length.
  std::size_t block_bytes_ = 0;
  Scratch<std::size_t, 2 * few_ranks> tables_;
  std::span<std::size_t> counts_;
  std::span<std::size_t> starts_;
  Scratch<> copy_;
  bool staged_ = false;
  Bytes bytes_;
};

}  // namespace preload
