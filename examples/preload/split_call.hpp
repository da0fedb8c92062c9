#pragma once

// A short call as a request: OneShot's one step, cut between its sends and its receives, each of which runs only once
// it would not wait. For a few bytes, Kohort's own requests are slower than MPI's.

#include <kohort/host/tasks.hpp>

#include "bytes.hpp"
#include "folds.hpp"

namespace preload {

/// A call on packed elements. A call that only moves data has elements of one byte, and no fold.
struct PackedCall {
  Bytes in;
  Bytes out;
  std::size_t count = 0;  ///< Of a block.
  int root = 0;
  std::size_t element_bytes = 1;
  Fold fold{};
};

class SplitCall {
 public:
  /// All ranks find the same.
  static bool suits(const detail::Channel& channel, kohort::Collective collective, std::size_t block_bytes) {
    constexpr int most_ranks = 64;  // past which an all-to-all has several steps
    // With a pool, a free slot does not promise a free buffer.
    return channel.endpoint.pool == nullptr && channel.endpoint.size <= most_ranks &&
           block_bytes <= detail::short_message_bytes && block_bytes <= channel.endpoint.slot_bytes &&
           !channel.settings.check && block_bytes < channel.settings.obvious_below[static_cast<int>(collective)];
  }

  /// True once it has ended.
  template <kohort::CollectiveTag Tag>
  bool advance(detail::State& state, const PackedCall& call) {
    detail::Endpoint& endpoint = state.host->endpoint;
    if (endpoint.rank_status->failed()) state.throw_failure();
    if (id_.call == 0) begin(*state.host, Tag::id, call);
    const auto halves = [&](const kohort::Step& step) {
      detail::OnePieceExecutor<detail::Alone, detail::NearLink, detail::ErasedMoves> executor(
          {*state.host, {endpoint, 0}, id_}, {{endpoint}, call.element_bytes, &call, call.fold.function},
          call.in.data(), call.out.data());
      if (!sent_) {
        if (!all_are(endpoint, step.to, [](detail::Connection& to) { return to.can_send(); })) return;
        executor({.to = step.to, .send = step.send});
        sent_ = true;
      }
      if (!all_are(endpoint, step.from, [](detail::Connection& from) { return from.has_arrived(); })) return;
      executor({.from = step.from, .with = step.with, .into = step.into});
      if (executor.failed()) state.throw_failure();
    };
    awaited_ = -1;
    kohort::algorithm::OneShot().schedule(
        Tag{}, detail::even_call(Tag::id, {endpoint.rank, endpoint.size}, call.count, call.root), halves);
    if (awaited_ >= 0) {
      if (++polls_ % polls_between_looks == 0 && !waiter_.watch(endpoint, id_, awaited_)) state.throw_failure();
      return false;
    }
    endpoint.history->finish(id_.call);
    if (state.host->settings.observed) state.observe(endpoint, id_, kohort::algorithm::OneShot::name, began_);
    return true;
  }

 private:
  static constexpr unsigned polls_between_looks = 64;

  void begin(const detail::Channel& channel, kohort::Collective collective, const PackedCall& call) {
    id_.signature = call.fold.signature(collective, call.element_bytes)
                        .set(detail::Signature::count(), call.count)
                        .set(detail::Signature::root(), call.root);
    id_.call = channel.endpoint.history->begin(id_.signature);
    if (channel.settings.observed) began_ = detail::now();
  }

  /// If one is not, it is awaited.
  template <std::predicate<detail::Connection&> Ready>
  bool all_are(const detail::Endpoint& endpoint, const kohort::Peers& peers, const Ready& ready) {
    const detail::Others others(peers);
    for (int k = 0; k < others.count; ++k)
      if (!ready(endpoint.connection(0, others[k]))) return awaited_ = others[k], false;
    return true;
  }

  detail::CallId id_;
  detail::Nanoseconds began_ = 0;
  detail::Waiter waiter_;
  unsigned polls_ = 0;
  int awaited_ = -1;
  bool sent_ = false;
};

}  // namespace preload
