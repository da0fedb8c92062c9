#pragma once

#include <exception>
#include <kohort/engine/endpoint.hpp>
#include <kohort/platform/process.hpp>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

namespace kohort::detail {

/// The host thread that drives a port's relay while its teams are in a kernel. A GPU cannot wake a thread, so
/// it polls the teams' queues: at full speed while there is traffic, and a thousand times a second when idle.
KOHORT_LAZY
class Proxy {
 public:
  /// The channels are copies, because the originals may be in a device's memory.
  Proxy(Relay& relay, std::vector<Endpoint> endpoints)
      : relay_(relay), endpoints_(std::move(endpoints)), thread_([this] { run(); }) {}
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;
  ~Proxy() {
    store_release(stopping_, 1U);
    thread_.join();
  }

 private:
  void run() {
    use_cores_of_process();
    const Endpoint& first = endpoints_.front();
    try {
      for (Nanoseconds active = now(); load_acquire(stopping_) == 0 && !first.rank_status->failed();) {
        bool moved = false;
        for (const Endpoint& endpoint : endpoints_) moved = relay_.accept(*endpoint.proxy_queue) || moved;
        if (relay_.advance() || moved) active = now();
        else stand_aside(now() - active);
      }
    } catch (const std::exception&) {
      first.fail(first.fault(Cause::transport, {}, first.rank));
    }
  }

  Relay& relay_;
  std::vector<Endpoint> endpoints_;
  std::uint32_t stopping_ = 0;
  std::thread thread_;
};

}  // namespace kohort::detail
