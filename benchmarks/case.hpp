#pragma once

// A collective, a type and a reduction, in three implementations.

#include <chrono>
#include <kohort/mpi.hpp>
#include <span>
#include <string_view>
#include <vector>

#include "floor.hpp"
#include "nccl.hpp"

namespace bench {

enum class Contestant : std::uint8_t { kohort, mpi, floor, nccl };

/// What a case runs on.
struct Arena {
  kohort::Communicator<>* comm = nullptr;
  Floor* floor = nullptr;
  std::byte* in = nullptr;
  std::byte* out = nullptr;
  const Nccl* nccl = nullptr;
  std::byte* staging = nullptr;        ///< On the host, laid out as `in` and `out`, if MPI cannot take the buffers.
  const std::byte* peer_in = nullptr;  ///< For the floor, if the buffers are shared.
  const std::byte* peer_out = nullptr;
  std::size_t count = 0;  ///< Elements in a block.
  bool idle = false;
  int root = 0;  ///< It moves on with each call.
};

struct Case {
  std::string_view collective;
  std::string_view type;
  std::string_view op;  ///< Empty if it only moves data.
  std::size_t element_bytes;
  bool blocked;  ///< The larger buffer has a block for each rank.
  double (*bus_factor)(double ranks);
  std::string (*algorithm)(const Arena&);
  /// Seconds for some iterations.
  double (*time)(Arena&, Contestant, int iterations);
  /// How many of this rank's elements are wrong after one call.
  std::size_t (*verify)(Arena&, Contestant);
};

inline std::vector<Case>& cases() {
  static std::vector<Case> all;
  return all;
}

}  // namespace bench
