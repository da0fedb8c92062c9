#pragma once

#include <fmt/format.h>
#include <mpi.h>

#include <kohort/core/error.hpp>

namespace kohort::detail {

[[noreturn]] __attribute__((noinline)) inline void throw_mpi_error(int result, const char* function) {
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(result, text, &length);
  throw Error(ErrorCode::unavailable, fmt::format("{} failed: {}", function, text));
}

inline void check_mpi(int result, const char* function) {
  if (result != MPI_SUCCESS) [[unlikely]]
    throw_mpi_error(result, function);
}

inline bool mpi_is_running() {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  return started != 0 && ended == 0;
}

}  // namespace kohort::detail
