#pragma once

#include <cstddef>
#include <kohort/core/signature.hpp>
#include <kohort/platform/clock.hpp>
#include <span>
#include <vector>

namespace kohort::detail {

/// A collective on flat buffers that lie apart. One that this rank has no use for is empty.
struct FlatCollective {
  Collective collective;
  int root;
  std::span<const std::byte> in;
  std::span<std::byte> out;  ///< A broadcast's one buffer, on the root too.
  int count;                 ///< Of a block: in elements for a sum, and otherwise in bytes.
  TypeKind kind;             ///< Of a sum's elements.
  std::size_t element_bytes;
  /// Some rank may give its user's own memory. One that fails could have that read after it has been reused, so the
  /// call then ends with a barrier, which such a rank never joins. It is the same on all ranks.
  bool lends;
};

/// The network's own collectives, which may have hardware to run on. They carry no signature, so ranks must have
/// agreed on a call before they start it. One runs at a time.
class NetworkCollectives {
 public:
  virtual ~NetworkCollectives() = default;

  virtual void start(const FlatCollective& call) = 0;
  [[nodiscard]] virtual bool has_ended() = 0;
  /// A call cannot be given up. After a failure, this waits up to `timeout`, or with 0 for ever, for one that `lends`.
  virtual void recall(Nanoseconds timeout) noexcept = 0;

  /// For short buffers, and those that are not flat or not apart.
  std::vector<std::byte> staged_in;
  std::vector<std::byte> staged_out;
};

}  // namespace kohort::detail
