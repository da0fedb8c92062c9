#pragma once

// Each case runs in a process of its own, since many end in a fault or need their own environment.

#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "../counts.hpp"

#define EXPECT(...) expect((__VA_ARGS__), #__VA_ARGS__, __LINE__)
/// Checks a call's code, and clears it.
#define EXPECT_CODE(code, ...) \
  expect((__VA_ARGS__) == (code) && (cudaGetLastError(), true), #__VA_ARGS__ " gives " #code, __LINE__)
#define MUST(...) EXPECT_CODE(cudaSuccess, __VA_ARGS__)

/// CMakeLists.txt finds these, and makes a test of each.
#define CASE(name)                     \
  void name();                         \
  const Case name##_case{#name, name}; \
  void name()

inline void expect(bool holds, const char* what, int line) {
  if (holds) return;
  std::fprintf(stderr, "line %d: expected %s; CUDA's last error is %s\n", line, what,
               cudaGetErrorName(cudaGetLastError()));
  std::_Exit(1);
}

struct Case {
  Case(const char* case_name, void (*case_body)()) : name(case_name), body(case_body), next(first) { first = this; }

  static inline const Case* first = nullptr;
  const char* name;
  void (*body)();
  const Case* next;
};

inline int run_case(int argc, char** argv) {
  EXPECT(argc == 2 && kohort::emulator::emulated());
  for (const Case* candidate = Case::first; candidate != nullptr; candidate = candidate->next) {
    if (std::strcmp(candidate->name, argv[1]) == 0) return candidate->body(), 0;
  }
  std::fprintf(stderr, "there is no case %s\n", argv[1]);
  return 1;
}

/// Zeroed, and never freed.
template <class T>
T* managed(std::size_t count = 1) {
  T* data = nullptr;
  MUST(cudaMallocManaged(&data, count * sizeof(T)));
  std::memset(static_cast<void*>(data), 0, count * sizeof(T));
  return data;
}

template <class T>
T* on_device(std::size_t count = 1) {
  T* data = nullptr;
  MUST(cudaMalloc(&data, count * sizeof(T)));
  MUST(cudaMemset(data, 0, count * sizeof(T)));
  MUST(cudaDeviceSynchronize());
  return data;
}

template <class T>
T fetch(const T* data) {
  T value;
  MUST(cudaMemcpy(&value, data, sizeof value, cudaMemcpyDeviceToHost));
  return value;
}

inline void finish() {
  MUST(cudaGetLastError());
  MUST(cudaDeviceSynchronize());
}
