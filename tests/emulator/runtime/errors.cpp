#include "errors.hpp"

#include <pthread.h>

#include <utility>

#include "../settings.hpp"

namespace kohort::emulator {
namespace {

struct Description {
  cudaError_t code;
  const char *name, *text;
};

#define DESCRIBE(code, text) {code, #code, text}
constexpr Description descriptions[] = {
    DESCRIBE(cudaSuccess, "no error"),
    DESCRIBE(cudaErrorInvalidValue, "invalid argument"),
    DESCRIBE(cudaErrorMemoryAllocation, "out of memory"),
    DESCRIBE(cudaErrorInitializationError, "initialization error"),
    DESCRIBE(cudaErrorInvalidConfiguration, "invalid configuration argument"),
    DESCRIBE(cudaErrorInvalidSymbol, "invalid device symbol"),
    DESCRIBE(cudaErrorInvalidDeviceFunction, "invalid device function"),
    DESCRIBE(cudaErrorNoDevice, "no CUDA-capable device is detected"),
    DESCRIBE(cudaErrorInvalidDevice, "invalid device ordinal"),
    DESCRIBE(cudaErrorDeviceUninitialized, "invalid device context"),
    DESCRIBE(cudaErrorUnsupportedLimit, "limit is not supported on this architecture"),
    DESCRIBE(cudaErrorPeerAccessUnsupported, "peer access is not supported between these two devices"),
    DESCRIBE(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    DESCRIBE(cudaErrorIllegalState, "the operation cannot be performed in the present state"),
    DESCRIBE(cudaErrorNotReady, "device not ready"),
    DESCRIBE(cudaErrorLaunchOutOfResources, "too many resources requested for launch"),
    DESCRIBE(cudaErrorPeerAccessAlreadyEnabled, "peer access is already enabled"),
    DESCRIBE(cudaErrorPeerAccessNotEnabled, "peer access has not been enabled"),
    DESCRIBE(cudaErrorHostMemoryAlreadyRegistered, "part or all of the requested memory range is already mapped"),
    DESCRIBE(cudaErrorHostMemoryNotRegistered, "pointer does not correspond to a registered memory region"),
    DESCRIBE(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing"),
    DESCRIBE(cudaErrorStreamCaptureInvalidated, "operation failed due to a previous error during capture"),
    DESCRIBE(cudaErrorStreamCaptureMerge, "operation would result in a merge of separate capture sequences"),
    DESCRIBE(cudaErrorStreamCaptureUnmatched, "capture was not ended in the same stream as it began"),
    DESCRIBE(cudaErrorStreamCaptureUnjoined, "capturing stream has unjoined work"),
    DESCRIBE(cudaErrorStreamCaptureIsolation, "dependency created on uncaptured work in another stream"),
    DESCRIBE(cudaErrorStreamCaptureImplicit,
             "operation would make the legacy stream depend on a capturing blocking stream"),
    DESCRIBE(cudaErrorCapturedEvent, "operation not permitted on an event last recorded in a capturing stream"),
    DESCRIBE(cudaErrorStreamCaptureWrongThread,
             "attempt to terminate a thread-local capture sequence from another thread")};
#undef DESCRIBE

Description describe(cudaError_t code) {
  for (const Description& description : descriptions) {
    if (description.code == code) return description;
  }
  return {code, "unrecognized error code", "unrecognized error code"};
}

}  // namespace

HostThread& host_thread() {
  thread_local HostThread state;
  return state;
}

void initialize() {
  static bool forked = false;
  [[maybe_unused]] static const int watching = pthread_atfork(nullptr, nullptr, [] { forked = true; });
  require(!forked, cudaErrorInitializationError);
  require(!settings().visible.empty(), cudaErrorNoDevice);
}

extern "C" {
cudaError_t cudaGetLastError() { return std::exchange(host_thread().last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return host_thread().last_error; }
const char* cudaGetErrorName(cudaError_t error) { return describe(error).name; }
const char* cudaGetErrorString(cudaError_t error) { return describe(error).text; }
}

}  // namespace kohort::emulator
