#pragma once

#include <kohort/engine/network.hpp>
#include <kohort/runtime/agenda.hpp>
#include <kohort/runtime/fabric.hpp>
#include <kohort/runtime/kokkos_runtime.hpp>
#include <kohort/runtime/observer.hpp>
#include <kohort/runtime/report.hpp>
#include <kohort/runtime/settings.hpp>
#include <kohort/topology/placement.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace kohort::detail {

/// One address for each type, with no need for RTTI.
template <class T>
inline constexpr char type_key = 0;

/// Everything that a communicator owns. It never moves, because kernels hold pointers into it.
class State final : public Services {
 public:
  struct Allocation {
    Windows windows;
    std::vector<std::byte*> bases;
  };

  int rank = 0;
  int size = 1;
  Station* host = nullptr;
  std::shared_ptr<Agenda> agenda = std::make_shared<Agenda>();

  Settings settings;
  std::optional<Placement> placement;
  Tiers tiers;
  int crowd = 1;         ///< The most ranks that share memory on any host.
  bool crowded = false;  ///< This host has more ranks than cores.
  int cores_each = 1;    ///< This host's cores for each of its ranks.
  bool multithreaded = false;  ///< Every rank's MPI allows a proxy thread.
  std::string fallback;  ///< Why MPI carries what shared memory should.
  std::vector<Neighbour> neighbours;
  std::vector<int> neighbour_of_rank;
  std::vector<int> strangers;  ///< The ranks that are not neighbours.
  Roster roster;
  std::shared_ptr<Network> network;
  std::unique_ptr<Observer> observer;
  bool profiled = false;
  std::shared_ptr<Instance> instance;

  std::vector<Allocation> allocations;
  std::vector<Lendable::Entry> lendable;

  std::unique_ptr<Fabric> fabric;
  std::vector<std::pair<const void*, std::unique_ptr<Fabric>>> pinned;  ///< By the engine's type_key.
  std::vector<std::unique_ptr<Fabric>> ports;

  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() override {
    if (host == nullptr) return;
    if (agenda->has_tasks()) abort();
    agenda->abandon_all();
    // Ranks on other hosts are told only of an untimely end, which an exception suggests.
    if (std::uncaught_exceptions() > exceptions_at_birth_ && !roster.board->failed()) {
      Fault fault = host->channel.fault(Cause::left, {host->channel.history->finished() + 1, {}}, rank);
      notify(fault);
    }
    store_release(roster.board->left, 1U);
  }

  template <class Visit>
  void for_each_station(Visit&& visit) const {
    visit(*host);
    for (const auto& entry : pinned) visit(entry.second->front());
    for (const auto& port : ports)
      for (Station* station : port ? port->stations() : std::span<Station* const>()) visit(*station);
  }

  /// Opens or closes the inline path of a station, after anything that it depends on has changed.
  void refresh(Station& station) const {
    station.observed = observer->active();
    const bool open = station.channel.errands == nullptr && !station.check && !station.observed && !station.suspended &&
                      !(profiled && station.channel.team < 0);
    station.channel.inline_below = open ? lesser(station.channel.slot_bytes, short_message_bytes) + 1 : 0;
    const bool obvious = size <= few_ranks && (station.requested == nullptr || settings.options.algorithm.empty());
    station.obvious_below = obvious ? algorithm::Direct::one_shot_bytes / greater(size - 1, 1) + 1 : 0;
  }

  void abort() const { roster.board->fail(host->channel.fault(Cause::aborted, {}, rank)); }

  [[nodiscard]] Error error(const Fault& fault) const { return error_of(fault, settings.options.name); }

  /// The communicator's failure, which ranks on other hosts now hear of.
  Error failure() {
    const Fault& fault = roster.board->fault();
    if (!std::exchange(failure_told_, true) && fault.rank == rank) notify(fault);
    return error(fault);
  }

  [[noreturn]] __attribute__((noinline)) void throw_failure() {
    stop_proxies();
    throw failure();
  }

  /// Takes a refused call's turn.
  Error refusal(const Signature& signature, const Refusal& reason) {
    const Fault fault = refuse(host->channel, signature, reason);
    if (fault.call != 0) notify(fault);
    return error(fault);
  }

  void notify(const Fault& fault) const {
    if (network && !strangers.empty()) network->notify(strangers, fault);
  }

  /// Gives MPI a turn. True if a notice came.
  bool listen(const Channel& channel) {
    Fault notice;
    if (!network || !network->poll(channel.team >= 0, notice)) return false;
    const std::lock_guard lock(notices_mutex_);
    // A refusal matters only while its call does.
    std::erase_if(notices_, [&](const Fault& f) { return refusal_text(f.cause) != nullptr && f.call < host->channel.history->started(); });
    notices_.push_back(notice);
    return true;
  }

  bool idle(const Channel& channel) override { return listen(channel) || (channel.team < 0 && Agenda::advance_all()); }

  bool remote_fault(const Channel& channel, const Stamp& stamp, bool overdue, Fault& fault) override {
    const std::lock_guard lock(notices_mutex_);
    for (const Fault& notice : notices_) {
      const bool same_call = notice.team == channel.team && notice.call == stamp.call;
      if (refusal_text(notice.cause) != nullptr) {
        if (!same_call) continue;
        fault = channel.fault(Cause::signature, stamp, notice.rank);
        fault.theirs = notice.mine;
      } else if (notice.cause == Cause::left) {
        if (!overdue || (channel.team < 0 && stamp.call != 0 && stamp.call < notice.call)) continue;
        fault = channel.fault(Cause::left, stamp, notice.rank);
      } else {
        if (!same_call && !overdue) continue;
        fault = notice;
      }
      return true;
    }
    return false;
  }

  void observe(const Channel& channel, const Stamp& stamp, const char* algorithm, Nanoseconds began) override {
    observer->record(channel, stamp, algorithm, began);
  }

 private:
  void stop_proxies() {
    for (const auto& port : ports)
      if (port) port->stop();
  }

  bool failure_told_ = false;
  int exceptions_at_birth_ = std::uncaught_exceptions();
  std::mutex notices_mutex_;
  std::vector<Fault> notices_;
};

}  // namespace kohort::detail
