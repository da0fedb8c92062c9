// Planted faults. Each kernel is first run without its fault, so that nothing else can be what stops it.

#include <cassert>

#include "harness.cuh"

namespace {

__global__ void load_vector(const char* from, int4* to) { *to = *reinterpret_cast<const int4*>(from); }

void load_from(const char* good, const char* bad) {
  int4* const to = on_device<int4>();
  load_vector<<<1, 1>>>(good, to);
  finish();
  std::puts("so far so good");
  load_vector<<<1, 1>>>(bad, to);
  finish();
}

// stops: misaligned address 0x[0-9a-f]*8 for 16 bytes.*ld.global.*load_vector
CASE(misaligned_address) {
  const char* const bytes = on_device<char>(64);
  load_from(bytes + 16, bytes + 8);
}

// stops: illegal address .* past the end of an allocation of 40 bytes
CASE(overrun) {
  const char* const bytes = on_device<char>(40);
  load_from(bytes + 16, bytes + 32);
}

// stops: illegal address .* in no memory that a device can reach
CASE(pageable_memory) {
  alignas(16) static char pinned[16], pageable[16];
  MUST(cudaHostRegister(pinned, sizeof pinned, cudaHostRegisterDefault));
  load_from(pinned, pageable);
}

// stops: illegal address .* in no memory that a device can reach
CASE(freed_memory) {
  char* const freed = on_device<char>(16);
  MUST(cudaFree(freed));
  load_from(on_device<char>(16), freed);
}

// with: KOHORT_EMULATOR_DEVICES=2
// stops: illegal address .* on device 1, to which device 0 has no peer access
CASE(memory_of_another_device) {
  MUST(cudaSetDevice(1));
  const char* const theirs = on_device<char>(16);
  MUST(cudaSetDevice(0));
  load_from(on_device<char>(16), theirs);
}

// stops: the host touched device memory at 0x
CASE(host_touches_device_memory) {
  volatile int* const word = on_device<int>();
  std::puts("so far so good");
  std::fflush(stdout);
  *word = 1;
}

enum class Fault : unsigned char { none, shared_overrun, divergent_block, divergent_warp, assertion, trap, unknown };

__global__ void misbehave(Fault fault, int* out) {
  extern __shared__ int dynamic[];
  dynamic[threadIdx.x + (fault == Fault::shared_overrun ? 1 : 0)] = 1;
  if (fault == Fault::divergent_block && threadIdx.x >= 32) asm volatile("bar.sync 0; // of its own");
  if (fault == Fault::divergent_warp && threadIdx.x == 5) __syncwarp();
  __syncthreads();
  assert(fault != Fault::assertion);
  if (fault == Fault::trap) __trap();
  if (fault == Fault::unknown) asm volatile("pmevent 1;");
  *out = dynamic[0];
}

void plant(Fault fault) {
  int* const out = on_device<int>();
  misbehave<<<1, 64, 64 * sizeof(int)>>>(Fault::none, out);
  EXPECT(fetch(out) == 1);
  std::puts("so far so good");
  misbehave<<<1, 64, 64 * sizeof(int)>>>(fault, out);
  finish();
}

// stops: illegal address .* outside the block's shared memory.*thread .63,0,0.
CASE(shared_overrun) { plant(Fault::shared_overrun); }
// stops: divergent barrier: thread 0 of the block waits at another.*thread .32,0,0.
CASE(divergent_block) { plant(Fault::divergent_block); }
// stops: divergent barrier: a lane .*thread .5,0,0.
CASE(divergent_warp) { plant(Fault::divergent_warp); }
// stops: assertion failed: fault != Fault::assertion .*faults.cu:[0-9]+
CASE(failed_assertion) { plant(Fault::assertion); }
// stops: trap.*misbehave
CASE(trap_instruction) { plant(Fault::trap); }
// stops: this instruction is not emulated.*pmevent 1
CASE(unknown_instruction) { plant(Fault::unknown); }

}  // namespace

int main(int argc, char** argv) { return run_case(argc, argv); }
