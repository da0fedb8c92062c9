#pragma once

#include <kohort/collective/caller.hpp>

namespace kohort {

/// Block r of `out` gets the block that rank r's `in` has for this rank. With `along(in, 0)` and `along(out, 1)`
/// it is the transpose of a distributed array.
template <Caller C, Buffer In, Buffer Out, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> all_to_all(C&& caller, const In& in, Out&& out, P policy = {}) {
  return detail::call<AllToAll>(caller, in, out, detail::NoReduction{}, 0, policy);
}

template <Caller C, Buffer Data, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> all_to_all(C&& caller, Data&& data, P policy = {}) {
  return detail::call_in_place<AllToAll>(caller, data, detail::NoReduction{}, 0, policy);
}

template <Caller C, Buffer In, Counts Sent, Buffer Out, Counts Received, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> all_to_all_v(C&& caller, const In& in, const Sent& send_counts, Out&& out,
                                               const Received& recv_counts, P policy = {}) {
  return detail::call<AllToAllV>(caller, in, out, detail::NoReduction{}, 0, policy, &send_counts, &recv_counts);
}

/// Entry (i, j) of the P by P `matrix` is what rank i sends to rank j.
template <Caller C, Buffer In, Buffer Out, detail::Integers Matrix, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> all_to_all_v(C&& caller, const In& in, Out&& out, const Matrix& matrix,
                                               P policy = {}) {
  const detail::MatrixCounts<Matrix> sent{matrix, false};
  const detail::MatrixCounts<Matrix> received{matrix, true};
  return detail::call<AllToAllV>(caller, in, out, detail::NoReduction{}, 0, policy, &sent, &received);
}

/// Each pair of ranks swaps blocks of one length.
template <Caller C, Buffer Data, Counts Cs, AnyPolicy P = Policy<>>
KOHORT_INLINE detail::ResultOf<C> all_to_all_v(C&& caller, Data&& data, const Cs& counts, P policy = {}) {
  return detail::call_in_place<AllToAllV>(caller, data, detail::NoReduction{}, 0, policy, &counts);
}

}  // namespace kohort
