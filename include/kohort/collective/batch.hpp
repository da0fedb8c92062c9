#pragma once

#include <kohort/collective/point_to_point.hpp>
#include <vector>

namespace kohort {

/// A batch put together at run time, for the host. It keeps its Views alive, and can be used again.
class Batch {
 public:
  template <Buffer B>
  Batch& send_to(int to, const B& data) {
    return add(detail::outgoing(data, to));
  }
  template <Buffer B>
  Batch& recv_from(int from, B&& data) {
    return add(detail::incoming(data, from));
  }

  [[nodiscard]] std::size_t size() const { return contents_.messages.size(); }

 private:
  friend struct detail::Access;

  template <class B>
  Batch& add(const detail::Parcel<B>& parcel) {
    detail::admit_to_host<B>();
    contents_.messages.emplace_back().address(parcel.buffer, parcel.to, parcel.from);
    detail::locate<std::remove_cv_t<B>>(contents_.messages.back());
    if constexpr (detail::View<B>) contents_.views.push_back(std::make_shared<std::remove_cv_t<B>>(parcel.buffer));
    return *this;
  }

  struct {
    std::vector<detail::Message> messages;
    std::vector<std::shared_ptr<void>> views;
  } contents_;
};

template <Caller C, AnyPolicy P = Policy<>>
  requires(detail::Is<C, Communicator> || detail::Is<C, Async> || detail::Is<C, Plan>)
detail::ResultOf<C> batch(C&& caller, const Batch& parts, P /*policy*/ = {}) {
  const auto& contents = detail::Access::contents(parts);
  if (!contents.messages.empty() && contents.messages[0].launch != nullptr) detail::require_instance(caller);
  else if (!contents.views.empty()) detail::order_after_kernels(caller);
  std::pmr::vector<detail::Message> messages(contents.messages.begin(), contents.messages.end(), detail::pool());
  return detail::post_on_host<detail::EngineOf<P>>(caller, std::span(messages), [&] {
    return detail::make_pooled<std::pmr::vector<std::shared_ptr<void>>>(contents.views.begin(), contents.views.end());
  });
}

}  // namespace kohort
