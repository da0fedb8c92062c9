#pragma once

#include <kohort/collective/all_to_all.hpp>
#include <kohort/fused/pipeline.hpp>

namespace kohort::detail {

/// Two pairs of buffers for the rounds of an all-to-all of rows, and their counts.
template <class T>
struct RowExchange {
  T* sent[2];
  T* received[2];
  std::size_t* send_counts;
  std::size_t* receive_counts;
  std::size_t ranks;

  KOKKOS_FUNCTION RowExchange(CallContext& context, std::size_t sent_room, std::size_t received_room)
      : sent{context.take<T>(sent_room), context.take<T>(sent_room)},
        received{context.take<T>(received_room), context.take<T>(received_room)},
        send_counts(context.take<std::size_t>(context.size())),
        receive_counts(context.take<std::size_t>(context.size())),
        ranks(context.size()) {}

  /// `to(rank)` and `from(rank)` give the counts of elements.
  template <class C, class To, class From, class P>
  KOKKOS_FUNCTION Status move(const C& caller, Round round, const To& to, const From& from, const P& policy) const {
    std::size_t out = 0;
    std::size_t in = 0;
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      const std::size_t counts[] = {to(rank), from(rank)};
      out += counts[0];
      in += counts[1];
      if (!caller.caller.threads().leads()) continue;
      send_counts[rank] = counts[0];
      receive_counts[rank] = counts[1];
    }
    return all_to_all_v(caller, flat(sent[round.buffer], out), flat(send_counts, ranks),
                        flat(received[round.buffer], in), flat(receive_counts, ranks), policy);
  }
};

}  // namespace kohort::detail
