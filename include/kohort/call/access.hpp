#pragma once

#include <kohort/platform/compiler.hpp>
#include <utility>

namespace kohort::detail {

/// The library's way into its public classes.
struct Access {
  template <class T, class... Args>
  static T make(Args&&... args) {
    return T(std::forward<Args>(args)...);
  }

  template <class Owner>
  static auto& state(const Owner& owner) {
    return owner.state();
  }
  template <class Owner>
  static auto& communicator(const Owner& owner) {
    return *owner.comm_;
  }
  template <class Owner>
  static void wait_for_kernels(Owner& owner) {
    owner.wait_for_kernels();
  }
  template <class Owner>
  static void require_instance(Owner& owner) {
    static_cast<void>(owner.instance());
  }
  template <class Owner>
  static void attach_if_running(Owner& owner) {
    owner.attach_if_running();
  }
  template <class Owner>
  KOHORT_INLINE static const auto& routes(const Owner& owner) {
    return owner.routes_;
  }
  template <class Owner>
  static auto& calls(Owner& owner) {
    return owner.calls_to_extend();
  }
  template <class Owner>
  KOHORT_INLINE static auto& contents(Owner& owner) {
    return owner.contents_;
  }
  template <class Owner>
  static const auto& task(const Owner& owner) {
    return owner.task_;
  }

  template <class Steps, class Step>
  KOHORT_INLINE static void finish(Steps& steps, const Step& step) {
    steps.finish(step);
  }

  template <class TeamPort>
  KOHORT_INLINE static auto& channel(const TeamPort& port) {
    return *port.channel;
  }
  template <class TeamPort>
  KOHORT_INLINE static const auto& team(const TeamPort& port) {
    return port.team;
  }
  template <class TeamPort>
  KOHORT_INLINE static int stray_of(const TeamPort& port) {
    return port.stray_of;
  }
};

}  // namespace kohort::detail
