// Kernels against oracles on the host.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cmath>
#include <cstdint>

#include "harness.cuh"

namespace {

using Word = unsigned long long;

/// Values at the edges of every type, and then arbitrary bits.
__host__ __device__ Word sample(unsigned index) {
  constexpr Word edges[] = {0,          1,          ~0ULL,      1ULL << 63, ~0ULL >> 1, 0x80000000, 0x7fffffff,
                            0x7f800000, 0xff800000, 0x3f800000, 0x7c00fc00, 0x8000,     0x7bff7f7f, 0x7ff0ULL << 48,
                            0x477ff000, 0x33000000, 0x3f808000, 0x43e80000, 31,         32};
  if (index < sizeof edges / sizeof(Word)) return edges[index];
  const Word mixed = index * 0x9e3779b97f4a7c15;
  // Half of them are floats of moderate size, so that sums and conversions round.
  return index % 2 == 0 ? mixed : (mixed & 0x80ffffff83ffffff) | 0x400000003c000000;
}

template <class To, class From>
__host__ __device__ To bits_as(From from) {
  To to{};
  memcpy(static_cast<void*>(&to), &from, sizeof to < sizeof from ? sizeof to : sizeof from);
  return to;
}

struct Results {
  template <class... T>
  __host__ __device__ void integers(T... values) {
    ((words[count++] = static_cast<Word>(values)), ...);  // NOLINT(bugprone-signed-char-misuse)
  }
  /// A NaN's payload may differ.
  template <class... T>
  __host__ __device__ void floats(T... values) {
    ((words[count++] = values != values ? 1 : bits_as<Word>(values)), ...);
  }

  Word words[96];
  int count;
};

using Formula = void(Word a, Word b, Results& results);
constexpr unsigned samples = 64;

template <Formula* formula>
__global__ void tabulate(Results* table) {
  formula(sample(blockIdx.x), sample(threadIdx.x), table[blockIdx.x * samples + threadIdx.x]);
}

template <Formula* formula>
void compare_with_host() {
  Results* const table = managed<Results>(samples * samples);
  tabulate<formula><<<samples, samples>>>(table);
  finish();
  for (unsigned pair = 0; pair < samples * samples; ++pair) {
    const Word a = sample(pair / samples), b = sample(pair % samples);
    Results expected{};
    formula(a, b, expected);
    EXPECT(expected.count > 0 && table[pair].count == expected.count);
    for (int index = 0; index < expected.count; ++index) {
      const Word found = table[pair].words[index], wanted = expected.words[index];
      if (found != wanted) std::printf("result %d of %llx and %llx is %llx, not %llx\n", index, a, b, found, wanted);
      std::fflush(stdout);
      EXPECT(found == wanted);
    }
  }
}

#if defined(__CUDA_ARCH__)
#define EITHER(device, host) device
#else
#define EITHER(device, host) host
#endif

template <class T>
__host__ __device__ void on_integers(T a, T b, Results& results) {
  const unsigned distance = static_cast<unsigned>(b) % (8 * sizeof(T));
  const T divisor = b == 0 || b == T(-1) ? 3 : b;
  results.integers(T(Word(a) + Word(b)), T(Word(a) * Word(b)), a / divisor, a % divisor, a / 7, a < b ? a : b, a >= b,
                   a >> distance, T(Word(a) << distance), T(~a ^ (b | 5)), (a >> 3) & 0x1f);
}

__host__ __device__ void integer_formula(Word a, Word b, Results& results) {
  on_integers<std::int8_t>(a, b, results);
  on_integers<std::uint16_t>(a, b, results);
  on_integers<std::int32_t>(a, b, results);
  on_integers<std::uint32_t>(a, b, results);
  on_integers<std::int64_t>(a, b, results);
  on_integers<std::uint64_t>(a, b, results);
  const auto x = static_cast<unsigned>(a), y = static_cast<unsigned>(b);
  const unsigned __int128 wide = static_cast<unsigned __int128>(a) * b + (static_cast<unsigned __int128>(b) << 64 | a);
  results.integers(wide, wide >> 64, (wide - a) >> 64, (static_cast<__int128>(std::int64_t(a)) * std::int64_t(b)) >> 64,
                   EITHER(__popcll(a), __builtin_popcountll(a)), EITHER(__clz(x), x == 0 ? 32 : __builtin_clz(x)),
                   EITHER(__ffsll(a), __builtin_ffsll(a)), EITHER(__byte_perm(x, 0, 0x0123), __builtin_bswap32(x)),
                   EITHER(__funnelshift_l(x, y, 7), y << 7 | x >> 25));
}

/// The float next to `exact` on one side of it.
[[maybe_unused]] float rounded_towards(long double exact, float side) {
  const auto nearest = static_cast<float>(exact);
  return (side > 0 ? nearest < exact : nearest > exact) ? std::nextafter(nearest, side * INFINITY) : nearest;
}

template <class Real>
__host__ __device__ void on_floats(Real a, Real b, Results& results) {
  results.floats(a + b, a - b, a * b, a / b, std::fma(a, b, a), std::sqrt(a), -a, std::abs(a), std::copysign(a, b),
                 std::floor(a), std::rint(a), static_cast<float>(a), static_cast<double>(a));
  results.integers(a < b, a <= b, a == b, a != b, !(a > b), std::isnan(a), std::isinf(a),
                   std::abs(a) < Real(2e9) ? static_cast<int>(a) : 0);
}

__host__ __device__ void float_formula(Word a, Word b, Results& results) {
  const auto x = bits_as<float>(a), y = bits_as<float>(b);
  on_floats(x, y, results);
  on_floats(bits_as<double>(a), bits_as<double>(b), results);
  results.floats(float(a), float(std::int64_t(a)), double(a), float(int(a)),
                 EITHER(__fmul_ru(x, y), rounded_towards(static_cast<long double>(x) * y, 1)),
                 EITHER(__ull2float_rd(a), rounded_towards(a, -1)),
                 EITHER(fminf(x, y), x != x                                           ? y
                                     : y != y || x < y || (x == y && std::signbit(x)) ? x
                                                                                      : y));
  results.integers(EITHER(__float2int_rz(x), x != x         ? 0
                                             : x >= 0x1p31F ? INT32_MAX
                                             : x < -0x1p31F ? INT32_MIN
                                                            : int(x)));
}

/// On the host, CUDA's headers do all of this in software of their own.
template <class Narrow, class Pair>
__host__ __device__ void on_narrow_floats(Word a, Word b, Results& results) {
  const auto x = bits_as<Narrow>(a), y = bits_as<Narrow>(b);
  const Pair sums = bits_as<Pair>(a) + bits_as<Pair>(b);
  results.floats(float(x), float(x + y), float(x - y), float(x * y), float(-x), float(__hmax(x, y)), float(sums.x),
                 float(sums.y), float(Narrow(bits_as<float>(a))), float(Narrow(bits_as<double>(a))),
                 float(Narrow(int(a))));
  results.integers(x < y, x == y, x != y);
}

__host__ __device__ void narrow_formula(Word a, Word b, Results& results) {
  on_narrow_floats<__half, __half2>(a, b, results);
  on_narrow_floats<__nv_bfloat16, __nv_bfloat162>(a, b, results);
  const auto x = bits_as<float>(a), y = bits_as<float>(b);
  results.floats(float(__float2half_rz(x)), float(__float2half_ru(x)), float(__float2bfloat16_rd(x)),
                 float(__floats2half2_rn(x, y).x), float(__floats2bfloat162_rn(x, y).y), float(__nv_fp8_e4m3(x)),
                 float(__nv_fp8_e5m2(x)), float(bits_as<__nv_fp8_e4m3>(a)), float(bits_as<__nv_fp8_e5m2>(a)));
}

CASE(integers) { compare_with_host<integer_formula>(); }
CASE(floats) { compare_with_host<float_formula>(); }
CASE(narrow_floats) { compare_with_host<narrow_formula>(); }

struct LaneResults {
  unsigned up, down, butterfly, third, ballot, any, all, matching, sum, active, in_block;
};

__global__ void cooperate(LaneResults* all) {
  const unsigned rank = threadIdx.y * blockDim.x + threadIdx.x, value = rank * rank;
  LaneResults& own = all[rank];
  own.up = __shfl_up_sync(~0U, value, 2, 8);
  own.down = __shfl_down_sync(~0U, value, 3);
  own.butterfly = __shfl_xor_sync(~0U, value, 5);
  own.third = __shfl_sync(0xffffU << (rank & 16), value, 3, 16);
  own.ballot = __ballot_sync(~0U, rank % 3 == 0);
  own.any = __any_sync(~0U, rank == 40);
  own.all = __all_sync(~0U, rank != 40);
  own.matching = __match_any_sync(~0U, rank % 2);
  own.sum = __reduce_add_sync(~0U, rank);
  if (rank % 4 == 0) own.active = __activemask();
  own.in_block = __syncthreads_count(rank % 5 == 0);
}

CASE(warps) {
  LaneResults* const all = managed<LaneResults>(64);
  cooperate<<<1, dim3(8, 8)>>>(all);
  finish();
  for (unsigned rank = 0; rank < 64; ++rank) {
    const auto square = [](unsigned lane) { return lane * lane; };
    const LaneResults& own = all[rank];
    unsigned ballot = 0;
    for (unsigned lane = 0; lane < 32; ++lane) ballot |= unsigned{((rank & 32) + lane) % 3 == 0} << lane;
    EXPECT(own.up == square(rank % 8 < 2 ? rank : rank - 2) && own.down == square(rank % 32 > 28 ? rank : rank + 3));
    EXPECT(own.butterfly == square(rank ^ 5) && own.third == square(rank / 16 * 16 + 3));
    EXPECT(own.ballot == ballot && own.any == (rank >= 32) && own.all == (rank < 32));
    EXPECT(own.matching == 0x55555555U << rank % 2 && own.sum == 31 * 16 + 32 * (rank & 32));
    EXPECT(own.active == (rank % 4 == 0 ? 0x11111111 : 0) && own.in_block == 13);
  }
}

struct Totals {
  int least, through_shared;
  unsigned wrapped, bits;
  Word by_swapping;
  double sum;
  __half small_sum;
};

__global__ void accumulate(Totals* totals) {
  __shared__ int in_block;
  extern __shared__ int reversed[];
  const int id = blockIdx.x * blockDim.x + threadIdx.x;
  if (threadIdx.x == 0) in_block = 0;
  reversed[blockDim.x - 1 - threadIdx.x] = id;
  __syncthreads();
  atomicAdd(&in_block, reversed[threadIdx.x]);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(&totals->through_shared, in_block);
  atomicMin(&totals->least, 100 - id);
  atomicInc(&totals->wrapped, 6);
  atomicOr(&totals->bits, 1U << id % 20);
  atomicAdd(&totals->sum, id * 0.5);
  atomicAdd(&totals->small_sum, __half(1.0F));
  for (Word seen = 0, old = 0; (old = atomicCAS(&totals->by_swapping, seen, seen + 3)) != seen;) seen = old;
}

CASE(atomics_and_shared_memory) {
  constexpr int threads = 5 * 48;
  Totals* const totals = on_device<Totals>();
  accumulate<<<5, 48, 48 * sizeof(int)>>>(totals);
  const Totals found = fetch(totals);
  EXPECT(found.through_shared == threads * (threads - 1) / 2 && found.sum == found.through_shared * 0.5);
  EXPECT(found.least == 101 - threads && found.wrapped == threads % 7 && found.bits == (1U << 20) - 1);
  EXPECT(found.by_swapping == 3 * threads && float(found.small_sum) == threads);
}

/// Lacks the barrier between its write and its read.
__global__ void race(int* stale, int neighbour) {
  __shared__ volatile int ranks[64];
  const int other = threadIdx.x + neighbour;
  ranks[threadIdx.x] = threadIdx.x;
  if (other >= 0 && other < 64 && ranks[other] != other) atomicAdd(stale, 1);
}

CASE(a_missing_barrier_shows_in_both_directions) {
  for (const int neighbour : {-1, 1}) {
    int* const stale = on_device<int>();
    race<<<8, 64>>>(stale, neighbour);
    EXPECT(fetch(stale) > 0);
  }
}

__global__ void __launch_bounds__(1024) large_blocks() {}

// with: KOHORT_EMULATOR_REGISTERS=128
CASE(registers_are_assumed_without_machine_code) {
  cudaFuncAttributes unbounded{}, bounded{};
  MUST(cudaFuncGetAttributes(&unbounded, race));
  MUST(cudaFuncGetAttributes(&bounded, large_blocks));
  EXPECT(unbounded.numRegs == 128 && unbounded.maxThreadsPerBlock == 512 && unbounded.sharedSizeBytes == 256);
  EXPECT(bounded.numRegs == 64 && bounded.maxThreadsPerBlock == 1024);
}

struct Triple {
  char tag;
  double value;
  short parts[5];
};

__host__ __device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__host__ __device__ __noinline__ int negate(int n) { return -n; }
__host__ __device__ __noinline__ Triple advance(Triple triple, int index) {
  triple.parts[index % 5] += triple.tag;
  triple.value *= 2;
  return triple;
}

__device__ int (*functions[])(int) = {fibonacci, negate};
__constant__ int offsets[2] = {100, 200};

__global__ void make_calls(Triple triple, double* results) {
  const int id = threadIdx.x;
  triple = advance(triple, id);
  results[id] = functions[id % 2](id) + offsets[id % 2] + triple.value + triple.parts[id % 3];
}

CASE(calls_and_variables) {
  const Triple triple{-3, 1.25, {1, 2, 3, 4, 5}};
  const int changed = 300;
  double* const results = managed<double>(12);
  MUST(cudaMemcpyToSymbol(offsets, &changed, sizeof changed, sizeof(int)));
  make_calls<<<1, 12>>>(triple, results);
  finish();
  for (int id = 0; id < 12; ++id) {
    EXPECT(results[id] == (id % 2 == 0 ? fibonacci(id) + 100 : changed - id) + 2.5 + advance(triple, id).parts[id % 3]);
  }
}

__global__ void speak(int number) { printf("%s %d %5.2f %lld%%\n", "kernel says", number, 1.5, 1LL << 40); }

// prints: kernel says -7  1.50 1099511627776%
CASE(printing) {
  speak<<<1, 1>>>(-7);
  finish();
}

}  // namespace

int main(int argc, char** argv) { return run_case(argc, argv); }
