#pragma once

// What became of each call, for KOHORT_LOG.

#include <cstdint>

namespace preload {

/// Why a call is left to MPI. All ranks of a correct call find the same reason.
enum class Reason : std::uint8_t {
  none,
  no_world,
  intercommunicator,
  one_rank,
  other_world,
  being_freed,
  no_resources,
  failed_before,
  invalid_argument,
  unknown_reduction,
  element_size,
  named_algorithm,
  long_blocks,
  not_connected,
  between_hosts,
  no_progress_hook,
  errors_return,
  own_operator,
  uneven_request,
  persistent,
};

extern const bool keeps_summary;

/// `name` must outlive the process's calls.
void count_call(const char* name, Reason forwarded);
void print_summary(int rank);

}  // namespace preload
