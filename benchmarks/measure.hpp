#pragma once

#include "contestants.hpp"

namespace bench {

template <class Tag, class T, class Op>
struct Measure {
  using All = Contestants<Tag, T, Op>;

  /// Every iteration writes the input and reads the output, as a program would. Left idle, the buffers would
  /// stay in the reader's cache.
  template <Contestant Who>
  [[gnu::noinline]] static double loop(Arena& arena, int iterations, bool touch) {
    const All all(arena);
    const int ranks = arena.comm->size();
    int root = arena.root;
    const auto began = std::chrono::steady_clock::now();
    for (int i = 0; i < iterations; ++i) {
      if (touch) touch_lines(all.input(root), true, static_cast<T>(i % 2));
      if constexpr (Who == Contestant::kohort) all.kohort(root);
      if constexpr (Who == Contestant::mpi) all.mpi(arena, root);
      if constexpr (Who == Contestant::nccl) all.nccl(arena, root);
      if constexpr (Who == Contestant::floor) all.floor(root);
      if (touch) touch_lines(all.output(root), false);
      if (++root == ranks) root = 0;
    }
    if constexpr (on_device) arena.comm->fence();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - began;
    return seconds.count();
  }

  static double run(Arena& arena, Contestant who, int iterations, bool touch) {
    if (who == Contestant::kohort) return loop<Contestant::kohort>(arena, iterations, touch);
    if (who == Contestant::mpi) return loop<Contestant::mpi>(arena, iterations, touch);
    if constexpr (nccl_has<Tag>)
      if (who == Contestant::nccl) return loop<Contestant::nccl>(arena, iterations, touch);
    return who == Contestant::floor && All::has_floor && arena.floor != nullptr
               ? loop<Contestant::floor>(arena, iterations, touch)
               : 0;
  }

  static double time(Arena& arena, Contestant who, int iterations) { return run(arena, who, iterations, !arena.idle); }

  static std::size_t verify(Arena& arena, Contestant who) {
    if ((who == Contestant::floor && arena.floor == nullptr) || (who == Contestant::nccl && !nccl_has<Tag>)) return 0;
    const All all(arena);
    std::vector<T> input(all.input(arena.root).size());
    std::vector<T> output(all.output(arena.root).size(), T{-1});
    for (std::size_t i = 0; i < input.size(); ++i) input[i] = All::given(arena.comm->rank(), i);
    copy_in(all.output(arena.root), output.data());
    copy_in(all.input(arena.root), input.data());
    if (run(arena, who, 1, false) == 0) return 0;
    copy_out(output.data(), all.output(arena.root));
    std::size_t wrong = 0;
    for (std::size_t i = 0; i < output.size(); ++i) wrong += output[i] != all.expected(i, arena.root) ? 1 : 0;
    return wrong;
  }

  /// As nccl-tests defines it: what the busiest link carries, over the size.
  static double bus_factor(double ranks) {
    if (std::same_as<Tag, kohort::AllReduce>) return 2 * (ranks - 1) / ranks;
    return form<Tag>.in_blocks || form<Tag>.out_blocks ? (ranks - 1) / ranks : 1;
  }

  static std::string algorithm([[maybe_unused]] const Arena& arena) {
    if constexpr (std::same_as<Tag, SendRecv>) return "direct";
    else return kohort::explain(*arena.comm, Tag{}, arena.count * sizeof(T)).algorithm;
  }

  static Case describe() {
    const char* name = "send_recv";
    if constexpr (!std::same_as<Tag, SendRecv>) name = kohort::name_of(Tag::id);
    return {name,
            TypeInfo<T>::name,
            form<Tag>.reduces ? Op::name : "",
            sizeof(T),
            form<Tag>.in_blocks || form<Tag>.out_blocks,
            bus_factor,
            algorithm,
            time,
            verify};
  }
};

template <class T, class Op, class... Tags>
bool add_cases() {
  (cases().push_back(Measure<Tags, T, Op>::describe()), ...);
  return true;
}

template <class T, class... Ops>
bool add_reductions() {
  using namespace kohort;
  return (add_cases<T, Ops, AllReduce, Reduce, ReduceScatter, ReduceScatterV, InclusiveScan, ExclusiveScan>() && ...);
}

/// Other types and reductions differ only in their folds, which these three show.
template <class T>
bool add_main_reductions() {
  using namespace kohort;
  return add_cases<T, Sum, AllReduce, Reduce, ReduceScatter>() && add_cases<T, Prod, AllReduce>() &&
         add_cases<T, Min, AllReduce>() && add_cases<T, Max, AllReduce>();
}

}  // namespace bench
