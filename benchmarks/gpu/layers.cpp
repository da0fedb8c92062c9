// linear_all_reduce in BFloat16 on two ranks of one GPU, beside cuBLAS followed by a separate all-reduce.
// usage: kohort-bench-gpu-layers [JSON]

#include <cublas_v2.h>
#include <fmt/ranges.h>

#include <barrier>
#include <cstdio>
#include <kohort/fused.hpp>
#include <thread>

#include "threads.hpp"

namespace bench::gpu {
namespace {

template <class T>
using Matrix = Kokkos::View<T**, Kokkos::LayoutRight>;

constexpr int layer_ranks = 2, layer_samples = 9, layer_iterations = 10;

/// Small integers, so that every order of addition gives the same sum.
struct FillIntegers {
  Matrix<kohort::BFloat16> matrix;
  std::size_t seed;

  KOKKOS_FUNCTION void operator()(std::size_t e) const {
    matrix.data()[e] = static_cast<float>((e * 2654435761U + seed) % 1021 % 7) - 3;
  }
};

/// One rank's operands. The weight is stored as N by K.
struct LayerOperands {
  Matrix<kohort::BFloat16> x, w;
  Matrix<float> fused, separate;

  LayerOperands(std::size_t m, std::size_t k, std::size_t n, std::size_t rank)
      : x("x", m, k), w("w", n, k), fused("fused", m, n), separate("separate", m, n) {
    Kokkos::parallel_for("fill", x.size(), FillIntegers{x, rank});
    Kokkos::parallel_for("fill", w.size(), FillIntegers{w, 100 + rank});
  }

  [[nodiscard]] bool agree() const {
    const auto a = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), fused);
    const auto b = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), separate);
    return std::equal(a.data(), a.data() + a.size(), b.data());
  }
};

struct LayerCase {
  std::vector<LayerOperands> ranks;
  std::array<double, 3> microseconds{};  ///< The product alone, with an all-reduce, and fused.
};

void check_cublas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(std::string("cuBLAS: ") + cublasGetStatusString(status));
}

void multiply_by_cublas(cublasHandle_t handle, const LayerOperands& o) {
  const int m = o.x.extent_int(0), k = o.x.extent_int(1), n = o.w.extent_int(0);
  const float one = 1, zero = 0;
  check_cublas(cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, n, m, k, &one, o.w.data(), CUDA_R_16BF, k, o.x.data(),
                            CUDA_R_16BF, k, &zero, o.separate.data(), CUDA_R_32F, n, CUBLAS_COMPUTE_32F,
                            CUBLAS_GEMM_DEFAULT));
}

void time_layers(std::vector<LayerCase>& cases, const kohort::UniqueId& id, int rank, const Kokkos::Cuda& space,
                 std::barrier<>& barrier) try {
  check_cuda(cudaSetDevice(space.cuda_device()), "cudaSetDevice");
  auto comm = kohort::connect(id, rank, layer_ranks, space);
  cublasHandle_t handle = nullptr;
  check_cublas(cublasCreate(&handle));
  check_cublas(cublasSetStream(handle, space.cuda_stream()));
  for (LayerCase& each : cases) {
    const LayerOperands& o = each.ranks[rank];
    // Recording, and a first product, allocate while no kernel waits for a peer.
    kohort::Plan plan(comm);
    kohort::linear_all_reduce(plan, o.x, kohort::transposed(o.w), o.fused);
    kohort::linear(space, o.x, kohort::transposed(o.w), o.fused);
    const std::function<void()> contestants[] = {
        [&] { multiply_by_cublas(handle, o); },
        [&] { multiply_by_cublas(handle, o), kohort::all_reduce(comm, o.separate, kohort::sum); }, [&] { plan.run(); }};
    std::array<std::vector<double>, 3> samples;
    for (int sample = 0; sample < layer_samples; ++sample)
      for (std::size_t who = 0; who < samples.size(); ++who) {
        comm.fence();
        barrier.arrive_and_wait();
        const Kokkos::Timer timer;
        for (int i = 0; i < layer_iterations; ++i) contestants[who]();
        comm.fence();
        barrier.arrive_and_wait();
        samples[who].push_back(1e6 * timer.seconds() / layer_iterations);
      }
    for (std::size_t who = 0; rank == 0 && who < samples.size(); ++who) {
      std::ranges::sort(samples[who]);
      each.microseconds[who] = samples[who][layer_samples / 2];
    }
  }
  check_cublas(cublasDestroy(handle));
} catch (const std::exception& error) {
  // The other rank may be at the barrier, so there is no orderly way out.
  fmt::print(stderr, "kohort-bench-gpu-layers: rank {}: {}\n", rank, error.what());
  std::_Exit(1);
}

}  // namespace
}  // namespace bench::gpu

int main(int argc, char** argv) try {
  using namespace bench::gpu;
  if (argc > 2 || (argc == 2 && argv[1][0] == '-'))
    throw std::invalid_argument("it takes only a new file for the results");
  prepare_cuda();
  const Kokkos::ScopeGuard kokkos;
  const std::vector<Kokkos::Cuda> spaces = spaces_for(layer_ranks);
  std::vector<LayerCase> cases;
  for (const std::size_t rows : {1, 16, 512, 4096})
    cases.push_back({{LayerOperands(rows, 4096, 4096, 0), LayerOperands(rows, 4096, 4096, 1)}});
  Kokkos::fence();
  {
    const kohort::UniqueId id = kohort::UniqueId::generate();
    std::barrier<> barrier(layer_ranks);
    const std::jthread other([&] { time_layers(cases, id, 1, spaces[1], barrier); });
    time_layers(cases, id, 0, spaces[0], barrier);
  }
  bool right = true;
  std::vector<std::string> results;
  fmt::print("M x 4096 x 4096 a rank, in us\n{:>6}{:>10}{:>18}{:>10}{:>10}\n", "M", "cuBLAS", "and all_reduce", "fused",
             "speed-up");
  for (const auto& [ranks, times] : cases) {
    const bool agree = ranks[0].agree() && ranks[1].agree();
    right = right && agree;
    fmt::print("{:>6}{:>10.1f}{:>18.1f}{:>10.1f}{:>10.2f}{}\n", ranks[0].x.extent(0), times[0], times[1], times[2],
               times[1] / times[2], agree ? "" : "  wrong");
    results.push_back(fmt::format(R"({{"rows": {}, "cublas_us": {}, "separate_us": {}, "fused_us": {}, "wrong": {}}})",
                                  ranks[0].x.extent(0), times[0], times[1], times[2], !agree));
  }
  if (argc == 2) {
    std::FILE* const file = std::fopen(argv[1], "wx");
    if (file != nullptr)
      fmt::print(file, R"({{"kohort_layers_version": 1, "results": [{}]}})", fmt::join(results, ", "));
    if (file == nullptr || std::fclose(file) != 0) throw fmt::system_error(errno, "{} cannot be written", argv[1]);
  }
  return right ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "kohort-bench-gpu-layers: {}\n", error.what());
  return 1;
}
