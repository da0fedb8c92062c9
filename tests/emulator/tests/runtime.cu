// Streams, graphs, devices, limits and counts. This file has machine code, so its register counts are ptxas's.

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.cuh"

namespace {

namespace emulator = kohort::emulator;
using emulator::Memory;

__global__ void append_digit(int* number, int digit) { *number = *number * 10 + digit; }

/// Each block waits for `expected` to have arrived, and notes in `meeting[1]` if it gives up.
__global__ void meet(volatile int* meeting, int expected, int patience) {
  if (threadIdx.x == 0) {
    atomicAdd(const_cast<int*>(meeting), 1);
    while (meeting[0] < expected && --patience > 0) {
    }
    if (patience == 0) meeting[1] = 1;
  }
  __syncthreads();
}

/// Numbers of polls: enough for any delay, and few enough to run out soon.
constexpr int long_wait = 100'000, short_wait = 400;

cudaStream_t new_stream(unsigned flags = cudaStreamDefault) {
  cudaStream_t stream = nullptr;
  MUST(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

void make_wait(cudaStream_t later, cudaStream_t earlier) {
  cudaEvent_t event = nullptr;
  MUST(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  MUST(cudaEventRecord(event, earlier));
  MUST(cudaStreamWaitEvent(later, event));
  MUST(cudaEventDestroy(event));
}

CASE(streams_keep_order) {
  int *const number = managed<int>(), *const aside = managed<int>(), *const meeting = managed<int>(2);
  const cudaStream_t blocking = new_stream(), after_event = new_stream(cudaStreamNonBlocking),
                     independent = new_stream(cudaStreamNonBlocking);
  meet<<<1, 1, 0, blocking>>>(meeting, 2, long_wait);
  append_digit<<<1, 1, 0, blocking>>>(number, 1);
  append_digit<<<1, 1>>>(number, 2);
  append_digit<<<1, 1, 0, blocking>>>(number, 3);
  make_wait(after_event, blocking);
  append_digit<<<1, 1, 0, after_event>>>(number, 4);
  append_digit<<<1, 1, 0, independent>>>(aside, 5);
  MUST(cudaStreamSynchronize(independent));
  EXPECT(*aside == 5 && *number == 0);
  EXPECT_CODE(cudaErrorNotReady, cudaStreamQuery(after_event));
  meet<<<1, 1, 0, independent>>>(meeting, 2, long_wait);
  MUST(cudaStreamSynchronize(after_event));
  EXPECT(*number == 1234 && meeting[1] == 0);
}

CASE(graphs_replay) {
  int *const number = managed<int>(), *const meeting = managed<int>(2);
  const cudaStream_t stream = new_stream(), side = new_stream();
  MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  MUST(cudaMemsetAsync(meeting, 0, sizeof(int), stream));
  make_wait(side, stream);
  meet<<<1, 1, 0, stream>>>(meeting, 2, long_wait);
  meet<<<1, 1, 0, side>>>(meeting, 2, long_wait);
  append_digit<<<1, 1, 0, side>>>(number, 1);
  make_wait(stream, side);
  append_digit<<<1, 1, 0, stream>>>(number, 2);
  cudaGraph_t graph = nullptr;
  MUST(cudaStreamEndCapture(stream, &graph));
  finish();
  EXPECT(*number == 0);

  cudaGraphExec_t executable = nullptr;
  MUST(cudaGraphInstantiate(&executable, graph));
  MUST(cudaGraphDestroy(graph));
  for (const cudaStream_t on : {stream, side, stream}) MUST(cudaGraphLaunch(executable, on));
  finish();
  EXPECT(*number == 121212 && meeting[1] == 0);
}

/// Checks what `call` returns during a capture, and that the capture survives just if it succeeds.
template <class Call>
void try_in_capture(unsigned flags, cudaStreamCaptureMode mode, cudaError_t expected, Call call) {
  const cudaStream_t stream = new_stream(flags);
  MUST(cudaStreamBeginCapture(stream, mode));
  EXPECT_CODE(expected, call(stream));
  cudaGraph_t graph = nullptr;
  EXPECT_CODE(expected == cudaSuccess ? cudaSuccess : cudaErrorStreamCaptureInvalidated,
              cudaStreamEndCapture(stream, &graph));
  EXPECT((graph != nullptr) == (expected == cudaSuccess));
}

cudaError_t allocate(cudaStream_t = nullptr) {
  void* data = nullptr;
  return cudaMalloc(&data, 8);
}

cudaError_t allocate_on_another_thread(cudaStream_t) {
  cudaError_t code = cudaErrorUnknown;
  pthread_t thread{};
  pthread_create(
      &thread, nullptr, [](void* result) { return *static_cast<cudaError_t*>(result) = allocate(), result; }, &code);
  pthread_join(thread, nullptr);
  return code;
}

CASE(what_spoils_a_capture) {
  constexpr auto global = cudaStreamCaptureModeGlobal, local = cudaStreamCaptureModeThreadLocal,
                 relaxed = cudaStreamCaptureModeRelaxed;
  constexpr cudaError_t refused = cudaErrorStreamCaptureUnsupported;
  int* const word = on_device<int>();
  const auto use_legacy_stream = [&](cudaStream_t) { return cudaMemsetAsync(word, 0, sizeof(int)); };
  try_in_capture(cudaStreamDefault, relaxed, cudaErrorStreamCaptureImplicit, use_legacy_stream);
  try_in_capture(cudaStreamNonBlocking, global, cudaSuccess, use_legacy_stream);
  try_in_capture(cudaStreamNonBlocking, relaxed, refused, cudaStreamSynchronize);
  try_in_capture(cudaStreamNonBlocking, relaxed, refused, [](cudaStream_t) { return cudaDeviceSynchronize(); });
  try_in_capture(cudaStreamDefault, local, refused, allocate);
  try_in_capture(cudaStreamDefault, relaxed, cudaSuccess, allocate);
  try_in_capture(cudaStreamDefault, global, refused, allocate_on_another_thread);
  try_in_capture(cudaStreamDefault, local, cudaSuccess, allocate_on_another_thread);

  const cudaStream_t stream = new_stream(), side = new_stream();
  cudaGraph_t graph = nullptr;
  MUST(cudaStreamBeginCapture(stream, global));
  make_wait(side, stream);
  append_digit<<<1, 1, 0, side>>>(word, 1);
  EXPECT_CODE(cudaErrorStreamCaptureUnjoined, cudaStreamEndCapture(stream, &graph));

  cudaStreamCaptureMode mode = relaxed;
  MUST(cudaThreadExchangeStreamCaptureMode(&mode));
  try_in_capture(cudaStreamDefault, global, cudaSuccess, allocate);
}

// with: KOHORT_EMULATOR_DEVICES=2
CASE(peer_access) {
  MUST(cudaSetDevice(1));
  int* const theirs = on_device<int>();
  const cudaStream_t their_stream = new_stream();
  MUST(cudaSetDevice(0));
  append_digit<<<1, 1, 0, their_stream>>>(theirs, 1);
  EXPECT_CODE(cudaErrorInvalidResourceHandle, cudaGetLastError());
  MUST(cudaDeviceEnablePeerAccess(1, 0));
  EXPECT_CODE(cudaErrorPeerAccessAlreadyEnabled, cudaDeviceEnablePeerAccess(1, 0));
  append_digit<<<1, 1>>>(theirs, 7);
  EXPECT(fetch(theirs) == 7 && emulator::counts().all.stores[Memory::peer] == 1);
}

// with: KOHORT_EMULATOR_DEVICES=3 CUDA_VISIBLE_DEVICES=2,0,7,1 KOHORT_EMULATOR_PEER_ACCESS=0
CASE(visible_devices_without_peer_access) {
  int count = 0, device = -1, can = 1;
  MUST(cudaGetDeviceCount(&count));
  MUST(cudaDeviceGetByPCIBusId(&device, "0000:01:00.0"));
  MUST(cudaDeviceCanAccessPeer(&can, 0, 1));
  EXPECT(count == 2 && device == 1 && can == 0);
  EXPECT_CODE(cudaErrorInvalidDevice, cudaDeviceGetByPCIBusId(&device, "0000:02:00.0"));
  EXPECT_CODE(cudaErrorInvalidDevice, cudaSetDevice(2));
  EXPECT_CODE(cudaErrorPeerAccessUnsupported, cudaDeviceEnablePeerAccess(1, 0));
}

/// A child on `device` opens this process's memory on device 0, and writes to it if it can.
void share_with_child(int device, cudaError_t expected) {
  int ends[2];
  EXPECT(pipe(ends) == 0);
  cudaIpcMemHandle_t handle{};
  const pid_t child = fork();
  close(ends[child == 0 ? 1 : 0]);
  if (child == 0) {
    void* mapped = nullptr;
    EXPECT(read(ends[0], &handle, sizeof handle) == sizeof handle);
    MUST(cudaSetDevice(device));
    EXPECT_CODE(expected, cudaIpcOpenMemHandle(&mapped, handle, cudaIpcMemLazyEnablePeerAccess));
    if (expected == cudaSuccess) append_digit<<<1, 1>>>(static_cast<int*>(mapped), 4);
    finish();
    std::_Exit(0);
  }
  int* const word = on_device<int>();
  MUST(cudaIpcGetMemHandle(&handle, word));
  int status = -1;
  EXPECT(write(ends[1], &handle, sizeof handle) == sizeof handle && waitpid(child, &status, 0) == child && status == 0);
  EXPECT(fetch(word) == (expected == cudaSuccess ? 4 : 0));
}

CASE(processes_share_a_device) { share_with_child(0, cudaSuccess); }
// with: KOHORT_EMULATOR_DEVICES=2
CASE(processes_on_peers) { share_with_child(1, cudaSuccess); }
// with: KOHORT_EMULATOR_DEVICES=2 KOHORT_EMULATOR_PEER_ACCESS=0
CASE(processes_without_peer_access) { share_with_child(1, cudaErrorPeerAccessUnsupported); }

/// Holds 100 values at once.
__global__ void hoard_registers(volatile float* data) {
  float held[100];
#pragma unroll
  for (int index = 0; index < 100; ++index) held[index] = data[0];
#pragma unroll
  for (int index = 0; index < 100; ++index) data[1] = held[index];
}

__global__ void __launch_bounds__(64) bounded() {}

CASE(launches_beyond_limits_fail) {
  float* const data = on_device<float>(2);
  cudaFuncAttributes attributes{};
  MUST(cudaFuncGetAttributes(&attributes, hoard_registers));
  EXPECT(attributes.numRegs > 100 && attributes.numRegs <= 128 && attributes.maxThreadsPerBlock == 512);
  int blocks = 0;
  MUST(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, hoard_registers, 128, 0));
  EXPECT(blocks == 4);
  hoard_registers<<<1, 513>>>(data);
  EXPECT_CODE(cudaErrorLaunchOutOfResources, cudaGetLastError());
  hoard_registers<<<1, 1025>>>(data);
  EXPECT_CODE(cudaErrorInvalidConfiguration, cudaGetLastError());
  bounded<<<1, 65>>>();
  EXPECT_CODE(cudaErrorInvalidValue, cudaGetLastError());
  bounded<<<1, 64, 50'000>>>();
  EXPECT_CODE(cudaErrorInvalidValue, cudaGetLastError());

  MUST(cudaFuncSetAttribute(bounded, cudaFuncAttributeMaxDynamicSharedMemorySize, 50'000));
  bounded<<<1, 64, 50'000>>>();
  hoard_registers<<<1, 512>>>(data);
  finish();
  EXPECT(emulator::counts().launches == 2);
}

// with: KOHORT_EMULATOR_MULTIPROCESSORS=3
CASE(only_resident_blocks_run_together) {
  // Two blocks of 1024 threads fill a multiprocessor.
  int *const fitting = managed<int>(2), *const too_many = managed<int>(2), *const two_grids = managed<int>(2);
  meet<<<6, 1024>>>(fitting, 6, short_wait);
  meet<<<7, 1024>>>(too_many, 7, short_wait);
  for (const int blocks : {4, 3}) meet<<<blocks, 1024, 0, new_stream()>>>(two_grids, 7, short_wait);
  finish();
  EXPECT(fitting[1] == 0 && too_many[1] == 1 && two_grids[1] == 1);
  EXPECT(too_many[0] == 7 && two_grids[0] == 7);
}

/// Whether a kernel that has not run before can start while another waits for it.
bool new_kernel_overtakes(int patience) {
  int* const meeting = managed<int>(2);
  meet<<<1, 1, 0, new_stream()>>>(meeting, 2, patience);
  while (*static_cast<volatile int*>(meeting) == 0) usleep(100);
  append_digit<<<1, 1, 0, new_stream()>>>(meeting, 0);
  finish();
  return meeting[1] == 0;
}

// with: KOHORT_EMULATOR_LAZY_LOADING=1 CUDA_MODULE_LOADING=LAZY
CASE(lazy_loading_waits) { EXPECT(!new_kernel_overtakes(short_wait)); }
// with: KOHORT_EMULATOR_LAZY_LOADING=1 CUDA_MODULE_LOADING=EAGER
CASE(eager_loading_does_not_wait) { EXPECT(new_kernel_overtakes(long_wait)); }

/// Written in PTX, so that the counts do not depend on the compiler: two parameters, nine more, and a return.
__global__ void known_work(int* device, int* pinned) {
  asm volatile(
      "{ .reg .u32 v; .reg .pred first;\n"
      "ld.acquire.sys.u32 v, [%0]; atom.add.u32 v, [%1], 1; fence.acq_rel.sys; fence.acq_rel.gpu; bar.sync 0;\n"
      "mov.u32 v, %%tid.x; setp.ne.u32 first, v, 0; @first bra done; st.release.sys.u32 [%0], v; done: }"
      :
      : "l"(device), "l"(pinned)
      : "memory");
}

// with: KOHORT_EMULATOR_COUNTS=1
// prints: 2 blocks of 3 threads of .*known_work.*busiest thread: instructions 12,.* device 1/1/0 .* pinned 0/0/1
CASE(exact_counts) {
  int *const device = on_device<int>(), *pinned = nullptr;
  MUST(cudaMallocHost(&pinned, sizeof(int)));
  const cudaStream_t stream = new_stream(), idle = new_stream();
  emulator::reset_counts();
  known_work<<<2, 3, 0, stream>>>(device, pinned);
  MUST(cudaStreamSynchronize(stream));
  const auto [launches, busiest, all, legacy_stream_uses, device_synchronizations] = emulator::counts();
  EXPECT(launches == 1 && busiest.instructions == 12 && all.instructions == 6 * 11 + 2);
  EXPECT(all.fences == 12 && all.system_fences == 6 && all.acquires == 6 && all.releases == 2 && all.barriers == 6);
  EXPECT(all.loads[Memory::device] == 6 && all.stores[Memory::device] == 2 && all.atomics[Memory::pinned] == 6);
  EXPECT(legacy_stream_uses == 0 && device_synchronizations == 0);
  EXPECT(emulator::counts(stream).launches == 1 && emulator::counts(idle).launches == 0);
  fetch(device);
  MUST(cudaFree(device));
  EXPECT(emulator::counts().legacy_stream_uses == 1 && emulator::counts().device_synchronizations == 1);
}

// with: KOHORT_EMULATOR_DEVICES=two
// stops: KOHORT_EMULATOR_DEVICES is "two", and should be a number from 1 to 8
CASE(bad_setting) {
  std::puts("so far so good");
  allocate();
}

}  // namespace

int main(int argc, char** argv) { return run_case(argc, argv); }
