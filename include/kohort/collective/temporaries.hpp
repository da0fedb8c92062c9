#pragma once

// A request or a plan outlives the statement that made it. So where its input is a temporary range, such as a vector
// that a function returned, it takes that range over.

#include <kohort/collective/all_gather.hpp>
#include <kohort/collective/all_reduce.hpp>
#include <kohort/collective/all_to_all.hpp>
#include <kohort/collective/broadcast.hpp>
#include <kohort/collective/gather.hpp>
#include <kohort/collective/point_to_point.hpp>
#include <kohort/collective/reduce.hpp>
#include <kohort/collective/reduce_scatter.hpp>
#include <kohort/collective/scan.hpp>
#include <kohort/collective/scatter.hpp>
#include <span>

namespace kohort {
namespace detail {

/// `R` is deduced from a forwarding reference. A span does not own its elements, so it needs no keeping.
template <class C, class R>
concept OutlivesRange = (Is<C, Async> || Is<C, Plan>) && Range<R> && std::is_class_v<R> &&
                        !std::ranges::enable_borrowed_range<std::remove_cv_t<R>> && std::move_constructible<R>;

/// Moves `range` to the heap, and gives it to the request or the recorded call that `make(range)` makes.
template <class C, class R, class Make>
ResultOf<C> keeping([[maybe_unused]] C& caller, R& range, const Make& make) {
  const auto kept = make_pooled<std::remove_cv_t<R>>(std::move(range));
  if constexpr (Is<C, Plan>) {
    make(*kept);
    Access::calls(caller).back()->kept_range = kept;
  } else {
    Request request = make(*kept);
    if (const auto& task = Access::task(request)) task->kept_range = kept;
    return request;
  }
}

}  // namespace detail

// `Next` is what follows the input, which tells these from the forms in place.
#define KOHORT_KEEP_TEMPORARY_INPUT(name, Next)                                                                      \
  template <Caller C, Buffer In, Next N, class... Rest>                                                              \
    requires detail::OutlivesRange<C, In>                                                                            \
  detail::ResultOf<C> name(C&& caller, In&& in, N&& next, Rest&&... rest) {                                          \
    return detail::keeping(caller, in, [&](const auto& kept) { return kohort::name(caller, kept, next, rest...); }); \
  }

KOHORT_KEEP_TEMPORARY_INPUT(all_reduce, Buffer)
KOHORT_KEEP_TEMPORARY_INPUT(reduce, Buffer)
KOHORT_KEEP_TEMPORARY_INPUT(reduce_scatter, Buffer)
KOHORT_KEEP_TEMPORARY_INPUT(reduce_scatter_v, Buffer)
KOHORT_KEEP_TEMPORARY_INPUT(inclusive_scan, Buffer)
KOHORT_KEEP_TEMPORARY_INPUT(exclusive_scan, Buffer)
KOHORT_KEEP_TEMPORARY_INPUT(gather, Buffer)
KOHORT_KEEP_TEMPORARY_INPUT(gather_v, Buffer)
KOHORT_KEEP_TEMPORARY_INPUT(scatter, Buffer)
KOHORT_KEEP_TEMPORARY_INPUT(scatter_v, Buffer)
KOHORT_KEEP_TEMPORARY_INPUT(all_gather, Buffer)
KOHORT_KEEP_TEMPORARY_INPUT(all_gather_v, Buffer)
KOHORT_KEEP_TEMPORARY_INPUT(all_to_all, Buffer)
KOHORT_KEEP_TEMPORARY_INPUT(all_to_all_v, class)
KOHORT_KEEP_TEMPORARY_INPUT(send, class)
KOHORT_KEEP_TEMPORARY_INPUT(send_recv, class)
#undef KOHORT_KEEP_TEMPORARY_INPUT

template <Caller C, Buffer Data, AnyPolicy P = Policy<>>
  requires detail::OutlivesRange<C, Data>
detail::ResultOf<C> broadcast(C&& caller, Data&& data, int root, P policy = {}) {
  return detail::keeping(caller, data, [&](auto& kept) { return kohort::broadcast(caller, kept, root, policy); });
}

}  // namespace kohort
