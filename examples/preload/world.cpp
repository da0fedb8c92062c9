#include "world.hpp"

#include <atomic>
#include <cstdint>
#include <numeric>

namespace preload {
namespace {

MPI_Comm world_copy = MPI_COMM_NULL;
int largest_tag = 32767;  ///< The least that MPI guarantees.
std::atomic<std::int64_t> next_tag;

}  // namespace

void open_world() {
  if (world_copy != MPI_COMM_NULL) return;
  PMPI_Comm_dup(MPI_COMM_WORLD, &world_copy);
  PMPI_Comm_set_errhandler(world_copy, MPI_ERRORS_RETURN);
  int* bound = nullptr;
  int found = 0;
  PMPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&bound), &found);
  if (found != 0) largest_tag = *bound;
}

MPI_Comm private_world() { return world_copy; }

std::optional<int> reserve_tags(int count) {
  const std::int64_t first = next_tag.fetch_add(count);
  return first + count <= largest_tag ? std::optional(static_cast<int>(first)) : std::nullopt;
}

int unused_tag() { return largest_tag; }

std::vector<int> ranks_in_world(MPI_Comm comm) {
  int size = 0;
  PMPI_Comm_size(comm, &size);
  std::vector<int> ranks(size);
  std::vector<int> in_world(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  MPI_Group groups[2];
  PMPI_Comm_group(comm, &groups[0]);
  PMPI_Comm_group(world_copy, &groups[1]);
  PMPI_Group_translate_ranks(groups[0], size, ranks.data(), groups[1], in_world.data());
  for (MPI_Group& group : groups) PMPI_Group_free(&group);
  return in_world;
}

}  // namespace preload
