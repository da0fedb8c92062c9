#pragma once

// MPI's buffers as bytes. Ranks may describe the same data with different datatypes, and still agree on its bytes.

#include <climits>
#include <memory>
#include <span>
#include <vector>

#include "datatype.hpp"
#include "session.hpp"

namespace preload {

using Bytes = std::span<std::byte>;

inline Datatype checked_type(MPI_Datatype type) {
  require(type != MPI_DATATYPE_NULL && type != MPI_Datatype{});
  return Datatype::of(type);
}

/// Memory for the length of a call, which is on the stack if it is short.
class Scratch {
 public:
  explicit Scratch(std::size_t length)
      : heap_(length > sizeof few_ ? std::make_unique_for_overwrite<std::byte[]>(length) : nullptr), length_(length) {}
  [[nodiscard]] Bytes bytes() { return {heap_ ? heap_.get() : few_, length_}; }

 private:
  alignas(std::max_align_t) std::byte few_[256];
  std::unique_ptr<std::byte[]> heap_;
  std::size_t length_;
};

/// `count` elements at an address, which is an integer because it may count from MPI_BOTTOM.
struct Run {
  std::intptr_t address;
  std::size_t count;
  Datatype type;

  [[nodiscard]] std::size_t bytes() const { return count * type.size; }
  [[nodiscard]] std::byte* data() const { return reinterpret_cast<std::byte*>(address); }

  /// To or from the packed form.
  void convert(std::byte* packed, bool packing) const {
    if (bytes() == 0) return;
    if (type.dense)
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
  Side() = default;

  /// `blocks` of `count` elements each, one after another.
  Side(const void* buffer, MPI_Count count, MPI_Datatype type, int blocks = 1)
      : whole_(Run{reinterpret_cast<std::intptr_t>(buffer), checked_count(count) * blocks, checked_type(type)}),
        block_bytes_(count * whole_->type.size) {
    require(buffer != MPI_IN_PLACE);
    if (whole_->type.dense) bytes_ = {whole_->data(), whole_->bytes()};
    else stage();
  }

  /// A block for each rank, at so many elements from the buffer.
  Side(const void* buffer, PerRank counts, PerRank displacements, MPI_Datatype type, int ranks) {
    require(buffer != MPI_IN_PLACE && counts && displacements);
    const Datatype described = checked_type(type);
    runs_.reserve(ranks);
    for (int r = 0; r < ranks; ++r)
      runs_.push_back({reinterpret_cast<std::intptr_t>(buffer) + displacements[r] * described.extent,
                       checked_count(counts[r]), described});
    place_runs();
  }

  /// Each with a type of its own, at so many bytes from the buffer.
  Side(const void* buffer, PerRank counts, PerRank displacements, const MPI_Datatype* types, int ranks) {
    require(buffer != MPI_IN_PLACE && counts && displacements && types != nullptr);
    runs_.reserve(ranks);
    for (int r = 0; r < ranks; ++r)
      runs_.push_back({reinterpret_cast<std::intptr_t>(buffer) + displacements[r], checked_count(counts[r]),
                       checked_type(counts[r] != 0 ? types[r] : MPI_BYTE)});
    place_runs();
  }

  [[nodiscard]] Bytes bytes() const { return bytes_; }
  [[nodiscard]] auto blocks() const { return kohort::displaced(counts_, starts_); }
  [[nodiscard]] Bytes block(int rank) const {
    return whole_ ? bytes_.subspan(rank * block_bytes_, block_bytes_) : bytes_.subspan(starts_[rank], counts_[rank]);
  }

  /// Leaves a block out of `blocks()`.
  void omit(int rank) { counts_[rank] = 0; }

  /// Makes the program's data appear in `bytes()`. MPI lets the blocks of the `other` side lie in the gaps of this
  /// side's.
  Bytes read(Bytes other = {}) {
    const auto footprint = [](Bytes range) { return kohort::detail::Footprint::of(range.data(), range.size()); };
    if (!copy_ && footprint(bytes_).meets(footprint(other))) stage();
    convert(true);
    return bytes_;
  }

  /// The reverse.
  void write() const { convert(false); }

 private:
  void place_runs() {
    std::intptr_t first = INTPTR_MAX;
    std::size_t length = 0;
    counts_.reserve(runs_.size());
    starts_.reserve(runs_.size());
    for (const Run& run : runs_) {
      counts_.push_back(run.bytes());
      if (run.bytes() > 0) first = std::min(first, run.address);
    }
    for (const Run& run : runs_) {
      starts_.push_back(run.bytes() > 0 ? run.address - first : 0);
      length = std::max(length, starts_.back() + run.bytes());
    }
    if (std::any_of(runs_.begin(), runs_.end(), [](const Run& run) { return !run.type.dense; })) stage();
    else if (length > 0) bytes_ = {reinterpret_cast<std::byte*>(first), length};
  }

  void stage() {
    std::size_t length = whole_ ? whole_->bytes() : 0;
    for (std::size_t r = 0; r < runs_.size(); ++r) starts_[r] = std::exchange(length, length + counts_[r]);
    copy_ = std::make_unique_for_overwrite<std::byte[]>(length);
    bytes_ = {copy_.get(), length};
  }

  void convert(bool packing) const {
    if (!copy_) return;
    if (whole_) whole_->convert(copy_.get(), packing);
    for (std::size_t r = 0; r < runs_.size(); ++r) runs_[r].convert(copy_.get() + starts_[r], packing);
  }

  std::optional<Run> whole_;
  std::size_t block_bytes_ = 0;
  std::vector<Run> runs_;
  std::vector<std::size_t> counts_;
  std::vector<std::size_t> starts_;
  std::unique_ptr<std::byte[]> copy_;
  Bytes bytes_;
};

}  // namespace preload
