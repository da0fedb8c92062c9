#pragma once

#include <algorithm>
#include <kohort/collective/point_to_point.hpp>
#include <optional>
#include <vector>

namespace kohort {
namespace detail {

/// The parts of a Batch, in the order they were added.
class BatchParts {
 public:
  std::vector<std::shared_ptr<void>> views;

  template <class B>
  void add(const Parcel<B>& parcel, std::optional<int> key) {
    admit_to_host<B>();
    Message message;
    message.address(parcel.buffer, parcel.to, parcel.from);
    locate<std::remove_cv_t<B>>(message);
    if (key) set_key(message.signature, *key);
    if constexpr (View<B>) views.push_back(std::make_shared<std::remove_cv_t<B>>(parcel.buffer));
    parts_.push_back({message.sent, message.to, message.from, message.signature, message.launch});
    overlap_ = 0;
  }

  [[nodiscard]] std::size_t size() const { return parts_.size(); }
  [[nodiscard]] bool on_device() const { return !parts_.empty() && parts_[0].launch != nullptr; }

  /// Sends come first. The parts for one peer are adjacent: those with no key as they were added, and then the others
  /// by key. So two ranks agree on an order if they agree on the keys.
  KOHORT_LAZY
  [[nodiscard]] std::pmr::vector<Message> messages() const {
    using Place = std::tuple<int, int, std::int64_t, std::size_t>;
    std::pmr::vector<Place> places(pool());
    places.reserve(size());
    for (const Part& part : parts_) places.emplace_back(part.from, part.to, key_in(part.signature), places.size());
    std::sort(places.begin(), places.end());
    std::pmr::vector<Message> messages(size(), pool());
    for (std::size_t i = 0; i < size(); ++i) {
      const Part& part = parts_[std::get<3>(places[i])];
      Message& message = messages[i];
      message.sent = message.received = part.memory;
      message.to = part.to;
      message.from = part.from;
      message.signature = part.signature;
      message.launch = part.launch;
    }
    if (messages.empty()) return messages;
    if (load_acquire(overlap_) == 0) store_release(overlap_, static_cast<std::uint32_t>(overlap_among(messages)));
    messages[0].overlap = static_cast<Message::Overlap>(load_acquire(overlap_));
    return messages;
  }

 private:
  /// A quarter of a Message, which also has the state of its transfer.
  struct Part {
    Memory memory;
    int to;
    int from;
    Signature signature;
    decltype(Message::launch) launch;
  };

  std::vector<Part> parts_;
  /// A Message::Overlap, which the first call works out. Threads may share a const batch, so it is atomic.
  mutable std::uint32_t overlap_ = 0;
};

template <class C>
inline constexpr bool works_on_host = false;
template <Is<Communicator> C, class W>
inline constexpr bool works_on_host<Meanwhile<C, W>> = true;

template <class C>
concept BatchCaller = Is<C, Communicator> || Is<C, Async> || Is<C, Plan> || works_on_host<std::remove_cvref_t<C>>;

template <class C>
void order_batch(C& caller, const BatchParts& parts) {
  if (parts.on_device()) require_instance(caller);
  else if (!parts.views.empty()) order_after_kernels(caller);
}

}  // namespace detail

/// A batch put together at run time, for the host. It keeps its Views alive, and can be used again. A part with a key
/// matches the peer's part with that key, wherever each stands in its batch. Parts with none match in order.
class Batch {
 public:
  template <Buffer B>
  Batch& send_to(int to, const B& data, std::optional<int> key = {}) {
    contents_.add(detail::outgoing(data, to), key);
    return *this;
  }
  template <Buffer B>
  Batch& recv_from(int from, B&& data, std::optional<int> key = {}) {
    contents_.add(detail::incoming(data, from), key);
    return *this;
  }

  [[nodiscard]] std::size_t size() const { return contents_.size(); }

 private:
  friend struct detail::Access;

  detail::BatchParts contents_;
};

template <class C, AnyPolicy P = Policy<>>
  requires detail::KernelCaller<detail::CallerOf<C>>
KOHORT_INLINE Status batch(C&& /*caller*/, const Batch& /*parts*/, P /*policy*/ = {}) {
  static_assert(!Caller<C>,
                "kohort: a Batch is for the host; in a kernel, list its send_to and recv_from as arguments");
  return {};
}

template <detail::BatchCaller C, AnyPolicy P = Policy<>>
detail::ResultOf<C> batch(C&& caller, const Batch& parts, P /*policy*/ = {}) {
  using E = detail::EngineOf<P>;
  const detail::BatchParts& contents = detail::Access::contents(parts);
  std::pmr::vector<detail::Message> messages = contents.messages();
  if constexpr (detail::is_meanwhile<std::remove_cvref_t<C>>) {
    detail::admit_engine_to_host<E>();
    detail::order_batch(caller.caller, contents);
    detail::in_host_context(caller.caller, detail::OpCode::message, [&](detail::CallContext& context) {
      context.deliver<E>(messages.data(), static_cast<int>(messages.size()), caller.task());
    });
  } else {
    detail::order_batch(caller, contents);
    const auto keep = [&] {
      return detail::make_pooled<std::pmr::vector<std::shared_ptr<void>>>(contents.views.begin(), contents.views.end());
    };
    return detail::post_on_host<E>(caller, std::span(messages), keep, contents.views.size() < contents.size());
  }
}

}  // namespace kohort
