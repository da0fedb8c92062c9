#pragma once

// Each collective as Kohort, MPI and the bare loop make it, and the value that it must give.

#include <numeric>
#include <optional>

#include "case.hpp"
#include "memory.hpp"

namespace bench {

struct SendRecv {};

// clang-format off
template <class T> struct TypeInfo;
template <> struct TypeInfo<float>        { static constexpr auto name = "float";  static MPI_Datatype mpi() { return MPI_FLOAT; } };
template <> struct TypeInfo<double>       { static constexpr auto name = "double"; static MPI_Datatype mpi() { return MPI_DOUBLE; } };
template <> struct TypeInfo<std::int32_t> { static constexpr auto name = "int32";  static MPI_Datatype mpi() { return MPI_INT32_T; } };
template <> struct TypeInfo<std::int64_t> { static constexpr auto name = "int64";  static MPI_Datatype mpi() { return MPI_INT64_T; } };

struct Sum  { static constexpr auto name = "sum";  static constexpr auto ours = kohort::sum;     static MPI_Op mpi() { return MPI_SUM; }  auto operator()(auto a, auto b) const { return a + b; }
              KOHORT_INLINED static auto of_packs(const auto& a, const auto& b) { return a + b; } };
struct Prod { static constexpr auto name = "prod"; static constexpr auto ours = kohort::product; static MPI_Op mpi() { return MPI_PROD; } auto operator()(auto a, auto b) const { return a * b; }
              KOHORT_INLINED static auto of_packs(const auto& a, const auto& b) { return a * b; } };
struct Min  { static constexpr auto name = "min";  static constexpr auto ours = kohort::min;     static MPI_Op mpi() { return MPI_MIN; }  auto operator()(auto a, auto b) const { return b < a ? b : a; }
              KOHORT_INLINED static auto of_packs(const auto& a, const auto& b) { return a.at_most(b); } };
struct Max  { static constexpr auto name = "max";  static constexpr auto ours = kohort::max;     static MPI_Op mpi() { return MPI_MAX; }  auto operator()(auto a, auto b) const { return a < b ? b : a; }
              KOHORT_INLINED static auto of_packs(const auto& a, const auto& b) { return a.at_least(b); } };
// clang-format on

template <class Tag>
inline constexpr kohort::detail::Form form = kohort::detail::form_of(Tag::id);
template <>
inline constexpr kohort::detail::Form form<SendRecv>{};

template <class Tag, class T, class Op>
class Contestants {
  template <class... Tags>
  static constexpr bool is = kohort::detail::OneOf<Tag, Tags...>;

 public:
  explicit Contestants(const Arena& arena)
      : comm_(*arena.comm),
        floor_(arena.floor),
        rank_(comm_.rank()),
        ranks_(comm_.size()),
        n_(arena.count),
        in_(reinterpret_cast<T*>(arena.in), n_ * (form<Tag>.in_blocks ? ranks_ : 1)),
        out_(reinterpret_cast<T*>(arena.out), n_ * (form<Tag>.out_blocks ? ranks_ : 1)),
        peer_in_(reinterpret_cast<const T*>(arena.peer_in)),
        peer_out_(reinterpret_cast<const T*>(arena.peer_out)),
        counts_(ranks_, static_cast<int>(n_)),
        starts_(ranks_) {
    std::exclusive_scan(counts_.begin(), counts_.end(), starts_.begin(), 0);
  }

  /// What this rank writes before a call, and what it reads after.
  [[nodiscard]] std::span<T> input(int root) const {
    if (is<kohort::Broadcast>) return rank_ == root ? out_ : std::span<T>();
    return !form<Tag>.in_at_root || rank_ == root ? in_ : std::span<T>();
  }
  [[nodiscard]] std::span<T> output(int root) const {
    const bool none = (form<Tag>.out_at_root && rank_ != root) || (is<kohort::Broadcast> && rank_ == root) ||
                      (is<kohort::ExclusiveScan> && rank_ == 0);
    return none ? std::span<T>() : out_;
  }

  /// Small, so that every reduction is exact in every order.
  static T given(int rank, std::size_t i) {
    const std::size_t hash = (i + 1) * 2654435761U * (2 * rank + 1) >> 13;
    if (std::same_as<Op, Prod> && form<Tag>.reduces)
      return static_cast<T>(rank < 8 ? static_cast<int>(hash % 5) + 1 : 1);
    return static_cast<T>(hash % 4093);
  }

  [[nodiscard]] T expected(std::size_t i, int root) const {
    const std::size_t at = (form<Tag>.in_blocks ? rank_ * n_ : 0) + i % n_;
    if (is<SendRecv>) return given((rank_ + ranks_ - 1) % ranks_, i);
    if (form<Tag>.out_blocks) return given(static_cast<int>(i / n_), at);
    if (!form<Tag>.reduces) return given(root, at);
    const int operands = is<kohort::InclusiveScan> ? rank_ + 1 : is<kohort::ExclusiveScan> ? rank_ : ranks_;
    T total = given(0, at);
    for (int r = 1; r < operands; ++r) total = Op{}(total, given(r, at));
    return total;
  }

  [[gnu::always_inline]] void kohort([[maybe_unused]] int root) const {
    using namespace kohort;
    [[maybe_unused]] const auto in = buffer_of(in_);
    [[maybe_unused]] const auto out = buffer_of(out_);
    if constexpr (is<Barrier>) barrier(comm_);
    if constexpr (is<Broadcast>) broadcast(comm_, out, root);
    if constexpr (is<Reduce>) kohort::reduce(comm_, in, out, Op::ours, root);
    if constexpr (is<AllReduce>) all_reduce(comm_, in, out, Op::ours);
    if constexpr (is<ReduceScatter>) reduce_scatter(comm_, in, out, Op::ours);
    if constexpr (is<Gather>) gather(comm_, in, out, root);
    if constexpr (is<Scatter>) scatter(comm_, in, out, root);
    if constexpr (is<AllGather>) all_gather(comm_, in, out);
    if constexpr (is<AllToAll>) all_to_all(comm_, in, out);
    if constexpr (is<InclusiveScan>) kohort::inclusive_scan(comm_, in, out, Op::ours);
    if constexpr (is<ExclusiveScan>) kohort::exclusive_scan(comm_, in, out, Op::ours);
    if constexpr (is<ReduceScatterV>) reduce_scatter_v(comm_, in, out, counts_, Op::ours);
    if constexpr (is<GatherV>) gather_v(comm_, in, out, counts_, root);
    if constexpr (is<ScatterV>) scatter_v(comm_, in, out, counts_, root);
    if constexpr (is<AllGatherV>) all_gather_v(comm_, in, out, counts_);
    if constexpr (is<AllToAllV>) all_to_all_v(comm_, in, counts_, out, counts_);
    if constexpr (is<SendRecv>) send_recv(comm_, in, next(), out, previous());
  }

  /// MPI knows nothing of streams, and may know nothing of devices.
  void mpi(const Arena& arena, int root) const {
    await_device();
    if (!on_device || arena.staging == nullptr) return mpi_on(in_.data(), out_.data(), root);
    const auto staged = [&](std::span<T> part) {
      return reinterpret_cast<T*>(arena.staging + (reinterpret_cast<std::byte*>(part.data()) - arena.in));
    };
    if (!input(root).empty()) copy_out(staged(input(root)), input(root));
    mpi_on(staged(in_), staged(out_), root);
    if (!output(root).empty()) copy_in(output(root), staged(output(root)));
  }

  void nccl([[maybe_unused]] const Arena& arena, [[maybe_unused]] int root) const {
#if defined(KOHORT_HAVE_NCCL)
    if constexpr (nccl_has<Tag>) arena.nccl->call<Tag>(in_.data(), out_.data(), n_, Op::name, root);
#endif
  }

  void mpi_on([[maybe_unused]] const T* in, [[maybe_unused]] T* out, [[maybe_unused]] int root) const {
    using namespace kohort;
    [[maybe_unused]] const int n = static_cast<int>(n_);
    [[maybe_unused]] const int* counts = counts_.data();
    [[maybe_unused]] const int* starts = starts_.data();
    [[maybe_unused]] MPI_Datatype type = TypeInfo<T>::mpi();
    MPI_Comm world = MPI_COMM_WORLD;
    if constexpr (is<Barrier>) MPI_Barrier(world);
    if constexpr (is<Broadcast>) MPI_Bcast(out, n, type, root, world);
    if constexpr (is<Reduce>) MPI_Reduce(in, out, n, type, Op::mpi(), root, world);
    if constexpr (is<AllReduce>) MPI_Allreduce(in, out, n, type, Op::mpi(), world);
    if constexpr (is<ReduceScatter>) MPI_Reduce_scatter_block(in, out, n, type, Op::mpi(), world);
    if constexpr (is<Gather>) MPI_Gather(in, n, type, out, n, type, root, world);
    if constexpr (is<Scatter>) MPI_Scatter(in, n, type, out, n, type, root, world);
    if constexpr (is<AllGather>) MPI_Allgather(in, n, type, out, n, type, world);
    if constexpr (is<AllToAll>) MPI_Alltoall(in, n, type, out, n, type, world);
    if constexpr (is<InclusiveScan>) MPI_Scan(in, out, n, type, Op::mpi(), world);
    if constexpr (is<ExclusiveScan>) MPI_Exscan(in, out, n, type, Op::mpi(), world);
    if constexpr (is<ReduceScatterV>) MPI_Reduce_scatter(in, out, counts, type, Op::mpi(), world);
    if constexpr (is<GatherV>) MPI_Gatherv(in, n, type, out, counts, starts, type, root, world);
    if constexpr (is<ScatterV>) MPI_Scatterv(in, counts, starts, type, out, n, type, root, world);
    if constexpr (is<AllGatherV>) MPI_Allgatherv(in, n, type, out, counts, starts, type, world);
    if constexpr (is<AllToAllV>) MPI_Alltoallv(in, counts, starts, type, out, counts, starts, type, world);
    if constexpr (is<SendRecv>)
      MPI_Sendrecv(in, n, type, next(), 0, out, n, type, previous(), 0, world, MPI_STATUS_IGNORE);
  }

  /// Scans have none: nothing would stop the first rank from lapping the second.
  static constexpr bool has_floor = !is<kohort::InclusiveScan, kohort::ExclusiveScan>;

  [[gnu::always_inline]] void floor(int root) const {
    constexpr auto f = form<Tag>;
    if (is<kohort::Barrier>) return floor_->barrier();
    if (is<kohort::AllReduce> && floor_->two_shots) return two_shot_floor();
    const bool to_root = f.out_at_root;
    const bool sends = !f.rooted || (rank_ == root) != to_root;
    const bool receives = !f.rooted || !sends;
    const std::size_t mine = rank_ * n_;
    const std::size_t theirs = n_ - mine;
    const T* source = is<kohort::Broadcast> ? out_.data() : in_.data();
    const T* peer_source = is<kohort::Broadcast> ? peer_out_ : peer_in_;
    const bool copies = !f.reduces && (f.in_blocks || f.out_blocks) && (!f.rooted || rank_ == root);
    const T* own = source + (f.in_blocks ? mine : 0);
    floor_->run(Exchange<T>{.count = n_,
                            .send = sends ? source + (f.in_blocks ? theirs : 0) : nullptr,
                            .with = f.reduces ? own : nullptr,
                            .into = receives ? out_.data() + (f.out_blocks ? theirs : 0) : nullptr,
                            .copy_from = own,
                            .copy_to = copies ? out_.data() + (f.out_blocks ? mine : 0) : nullptr,
                            .peer_send = peer_source != nullptr ? peer_source + (f.in_blocks ? mine : 0) : nullptr,
                            .output_bytes = out_.size_bytes()},
                Op{});
  }

 private:
  [[nodiscard]] int next() const { return rank_ + 1 == ranks_ ? 0 : rank_ + 1; }
  [[nodiscard]] int previous() const { return (rank_ == 0 ? ranks_ : rank_) - 1; }

  void two_shot_floor() const {
    constexpr std::size_t tile = (256U << 10) / sizeof(T);
    const auto at = [](const T* base, std::size_t i) { return base != nullptr ? base + i : nullptr; };
    for (std::size_t i = 0; i < n_; i += tile) {
      const std::size_t size = std::min(tile, n_ - i);
      const std::size_t half = size / 2;
      const std::size_t mine = i + rank_ * half;
      const std::size_t theirs = i + half - rank_ * half;
      T* out = out_.data();
      floor_->run(Exchange<T>{.count = half,
                              .send = &in_[theirs],
                              .with = &in_[mine],
                              .into = out + mine,
                              .peer_send = at(peer_in_, mine)},
                  Op{});
      floor_->run(
          Exchange<T>{.count = half, .send = out + mine, .into = out + theirs, .peer_send = at(peer_out_, theirs)},
          Op{});
      if (const std::size_t last = i + size - 1; size % 2 == 1)
        floor_->run(Exchange<T>{.count = 1, .send = &in_[last], .with = &in_[last], .into = out + last}, Op{});
    }
  }

  kohort::Communicator<>& comm_;
  Floor* floor_;
  int rank_;
  int ranks_;
  std::size_t n_;
  std::span<T> in_;
  std::span<T> out_;
  const T* peer_in_;
  const T* peer_out_;
  std::vector<int> counts_;
  std::vector<int> starts_;
};

}  // namespace bench
