#pragma once

// Where only a block's two ends know its length, ranks cannot agree to forward the call. A long block then travels as a
// message of MPI's, and Kohort moves the others.

#include <vector>

#include "bytes.hpp"

namespace preload {

class LongBlocks {
 public:
  explicit LongBlocks(const Session& session) : session_(session) {}

  /// False if the block is short, and so left to Kohort.
  bool take(Bytes block, int peer, bool sending) {
    if (block.size() < session_.long_block) return false;
    blocks_.push_back({block, peer, sending});
    return true;
  }

  /// Moves them all, and copies `own` to `place` while peers read.
  void exchange(Bytes own = {}, Bytes place = {}) const {
    constexpr std::size_t most = std::size_t{1} << 30;
    constexpr int tag = WorldNetwork::long_block_tag;
    std::vector<MPI_Request> requests;
    for (const auto& [bytes, peer, sending] : blocks_) {
      const WorldNetwork::Carrier carrier = session_.network->carrier();
      for (std::size_t done = 0; done < bytes.size(); done += most) {
        const Bytes part = bytes.subspan(done, std::min(most, bytes.size() - done));
        requests.push_back(sending ? carrier.send(peer, tag, part) : carrier.receive(peer, tag, part));
      }
    }
    if (own.data() != place.data()) std::ranges::copy(own, place.begin());
    int result = MPI_SUCCESS;
    for (MPI_Request& request : requests)
      if (const int code = PMPI_Wait(&request, MPI_STATUS_IGNORE); code != MPI_SUCCESS) result = code;
    detail::check_mpi(result, "a long block's message");
  }

 private:
  struct Block {
    Bytes bytes;
    int peer;
    bool sending;
  };

  const Session& session_;
  std::vector<Block> blocks_;
};

}  // namespace preload
