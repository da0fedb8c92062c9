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
/// the plan then makes the calls in order. It keeps its Views alive, and is refused once the communicator that it was
/// recorded on has been destroyed or replaced.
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
    require_same_communicator();
    last_ = detail::Access::make<Request>(detail::Access::state(*comm_),
                                          std::span<const std::shared_ptr<detail::DeferredCall>>(calls_));
    return last_;
  }

 private:
  friend struct detail::Access;

  auto& calls_to_extend() {
    require_same_communicator();
    if (calls_.empty()) recorded_on_ = detail::Access::state(*comm_).lifetime;
    return calls_;
  }

  void require_same_communicator() const {
    if (!calls_.empty() && recorded_on_.lock() != detail::Access::state(*comm_).lifetime) throw_stale();
  }

  [[noreturn]] __attribute__((noinline)) static void throw_stale() {
    throw Error(ErrorCode::invalid_state, "the plan's communicator has been destroyed or replaced; record a new plan");
  }

  void get_ready() {
    if (recorded_on_.expired() && !calls_.empty()) [[unlikely]]
      throw_stale();
    last_.wait();
    if constexpr (!detail::synchronous<Space>)
      if (!std::all_of(calls_.begin(), calls_.end(), [](const auto& deferred) { return deferred->queues(); }))
        detail::Access::wait_for_kernels(*comm_);
  }

  Communicator<Space>* comm_;
  std::vector<std::shared_ptr<detail::DeferredCall>> calls_;
  std::weak_ptr<const void> recorded_on_;
  Request last_;
};

}  // namespace kohort
