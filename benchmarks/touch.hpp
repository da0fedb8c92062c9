#pragma once

// Every iteration writes its input and reads its output: one access a cache line, in one copy for all contestants.

#include <cstddef>
#include <span>

namespace bench {

template <class T>
[[gnu::noinline]] void write_lines(std::span<T> data, T value) {
  for (std::size_t i = 0; i < data.size(); i += 64 / sizeof(T)) data[i] = value;
}

[[gnu::noinline]] inline void rewrite_lines(std::span<std::byte> data) {
  volatile std::byte* bytes = data.data();
  for (std::size_t i = 0; i < data.size(); i += 64) bytes[i] = bytes[i];
}

template <class T>
[[gnu::noinline]] void read_lines(std::span<T> data) {
  const volatile T* elements = data.data();
  for (std::size_t i = 0; i < data.size(); i += 64 / sizeof(T)) static_cast<void>(elements[i] == T{});
}

}  // namespace bench
