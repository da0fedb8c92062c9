#pragma once

#include <kohort/communicator/communicator.hpp>
#include <kohort/host/request.hpp>

namespace kohort {

/// For `Plan::run`: use `substitute` wherever `recorded` was given.
template <Buffer Recorded, Buffer Substitute>
[[nodiscard]] detail::Replacement replace(Recorded&& recorded, Substitute&& substitute) {
  static_assert(std::same_as<detail::ElementOf<Recorded>, detail::ElementOf<Substitute>>,
                "kohort: a replacement must have the element type of the buffer that it replaces");
  static_assert(std::is_const_v<detail::AccessOf<Recorded>> || !std::is_const_v<detail::AccessOf<Substitute>>,
                "kohort: a const buffer can replace only one that is given as const");
  static_assert(detail::on_host<Recorded> == detail::on_host<Substitute>,
                "kohort: a replacement must be in the memory of the buffer that it replaces");
  detail::admit_to_host<std::remove_cvref_t<Substitute>>();
  detail::Replacement replacement;
  detail::describe(replacement.recorded, recorded);
  detail::describe(replacement.substitute, substitute);
  return replacement;
}

/// As the first argument of a call, records it: its arguments are checked and its algorithm chosen once. Running
/// the plan then makes the calls in order. It keeps its Views alive, and the communicator must outlive its runs.
template <class Space = Kokkos::DefaultExecutionSpace>
class Plan {
 public:
  explicit Plan(Communicator<Space>& comm) : comm_(&comm) {}

  [[nodiscard]] std::size_t size() const { return calls_.size(); }

  template <std::same_as<detail::Replacement>... Rs>
  void run(const Rs&... replacements) {
    const std::array<detail::Replacement, sizeof...(Rs)> list{replacements...};
    get_ready();
    for (const detail::Replacement& r : list)
      if (std::none_of(calls_.begin(), calls_.end(), [&](const auto& deferred) { return deferred->uses(r); }))
        throw Error(ErrorCode::invalid_argument, "Plan::run: a buffer to replace is not in the plan");
    for (const auto& deferred : calls_) deferred->run(list);
  }

  /// Runs it without blocking, once its last run has ended.
  [[nodiscard]] Request start() {
    get_ready();
    last_ = detail::Access::make<Request>(detail::Access::state(*comm_),
                                          std::span<const std::shared_ptr<detail::DeferredCall>>(calls_));
    return last_;
  }

 private:
  friend struct detail::Access;

  void get_ready() {
    last_.wait();
    if constexpr (!detail::synchronous<Space>)
      if (!std::all_of(calls_.begin(), calls_.end(), [](const auto& deferred) { return deferred->queues(); }))
        detail::Access::wait_for_kernels(*comm_);
  }

  Communicator<Space>* comm_;
  std::vector<std::shared_ptr<detail::DeferredCall>> calls_;
  Request last_;
};

}  // namespace kohort
