#pragma once

// Hands a call to the network's own collective, once its schedule has shown that all ranks make the same call.

#include <kohort/call/channel.hpp>
#include <kohort/engine/network_collectives.hpp>

namespace kohort::detail {

/// A call's buffers as flat memory. Short ones are staged, which costs less than the barrier that would have to follow,
/// and so are those with gaps. MPI wants a call in place on all ranks or on none, so
/// where they overlap, the smaller is staged too.
class Delegation {
 public:
  Delegation(const Channel& channel, const Operation& op)
      : op_(op),
        network_(*channel.endpoint.collectives),
        form_(form_of(op.collective)),
        at_root_(op.call.group.rank == op.call.root),
        in_(side(op.call.in, form_.in_blocks,
                 op.collective != Collective::broadcast && (!form_.in_at_root || at_root_))),
        out_(side(op.call.out, form_.out_blocks, !form_.out_at_root || at_root_)) {
    if (in_.flat == nullptr || out_.flat == nullptr) return;
    if (Footprint::of(in_.flat, in_.bytes).meets(Footprint::of(out_.flat, out_.bytes)))
      (out_.bytes < in_.bytes ? out_ : in_).flat = nullptr;
  }

  void start() const {
    const std::span in = place(in_, network_.staged_in);
    const std::span out = place(out_, network_.staged_out);
    if (in_.is_staged()) in_.memory->transfer<true>(in_.first, in_.bytes, in.data());
    if (out_.is_staged() && sends_output()) out_.memory->transfer<true>(out_.first, out_.bytes, out.data());
    network_.start({op_.collective, op_.call.root, in, out, static_cast<int>(op_.call.width()),
                    static_cast<TypeKind>(op_.signature.get(Signature::type_kind())), op_.call.context.unit_bytes,
                    lends()});
  }

  [[nodiscard]] bool finish() const {
    if (!network_.has_ended()) return false;
    if (out_.is_staged() && !sends_output())
      out_.memory->transfer<false>(out_.first, out_.bytes, network_.staged_out.data());
    return true;
  }

 private:
  struct Side {
    const Memory* memory = nullptr;
    std::size_t first = 0;
    std::size_t bytes = 0;
    std::byte* flat = nullptr;

    [[nodiscard]] bool is_staged() const { return flat == nullptr && bytes != 0; }
  };

  [[nodiscard]] bool lends() const {
    return op_.call.bytes() * (form_.in_blocks || form_.out_blocks ? op_.call.group.size : 1) >
           (std::size_t{128} << 10);
  }
  [[nodiscard]] bool sends_output() const { return op_.collective == Collective::broadcast && at_root_; }

  [[nodiscard]] Side side(const Chunks& chunks, bool has_blocks, bool used) const {
    if (!used) return {};
    const Memory& memory = chunks.store == Store::in ? op_.in : op_.out;
    const std::size_t first = chunks.cut.offset * op_.call.context.unit_bytes;
    return {&memory, first, op_.call.bytes() * (has_blocks ? op_.call.group.size : 1),
            lends() && memory.contiguous() ? memory.data + first : nullptr};
  }

  static std::span<std::byte> place(const Side& one, std::vector<std::byte>& staging) {
    if (one.is_staged() && staging.size() < one.bytes) staging.resize(one.bytes);
    return {one.is_staged() ? staging.data() : one.flat, one.bytes};
  }

  const Operation& op_;
  NetworkCollectives& network_;
  Form form_;
  bool at_root_;
  Side in_;
  Side out_;
};

}  // namespace kohort::detail
