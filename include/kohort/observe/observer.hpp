#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <kohort/bootstrap/options.hpp>
#include <kohort/engine/endpoint.hpp>
#include <kohort/observe/report.hpp>
#include <kohort/observe/trace.hpp>
#include <kohort/platform/process.hpp>
#include <memory>
#include <mutex>
#include <set>

namespace kohort::detail {

/// Tells a process's communicators apart in a trace.
KOHORT_PROCESS_WIDE inline int next_trace_serial() {
  static int last = 0;
  return __atomic_add_fetch(&last, 1, __ATOMIC_RELAXED) % 1000000;
}

/// Writes the log and the trace. Teams call it at the same time.
KOHORT_LAZY
class Observer {
 public:
  explicit Observer(const Options& options)
      : name_(options.name),
        log_(options.log.value_or(false)),
        trace_(options.trace.empty() ? nullptr : std::make_unique<Trace<>>(options.trace)) {}

  [[nodiscard]] bool active() const { return log_ || trace_; }

  void record(const Endpoint& endpoint, const CallId& call_id, const char* algorithm, Nanoseconds began) {
    const double microseconds = static_cast<double>(now() - began) / 1e3;
    const Signature& s = call_id.signature;
    const char* engine = s.get(Signature::engine()) == static_cast<unsigned>(EngineKind::user) ? "user"
                         : endpoint.proxy_queue == nullptr                                     ? "shared"
                         : endpoint.team >= 0                                                  ? "proxy"
                                                                                               : "mpi";
    const char* outcome = endpoint.rank_status->failed() ? " failed" : "";
    const std::lock_guard lock(mutex_);
    if (log_)
      fmt::print(stderr, "kohort {}[rank {}{}] call {}: {} count={} type={} op={} algorithm={} engine={} {:.2f} us{}\n",
                 name_.empty() ? "" : name_ + " ", endpoint.rank,
                 endpoint.team >= 0 ? fmt::format(", team {}", endpoint.team) : "", call_id.call, op_code_name(s),
                 s.get(Signature::count()), type_name(s), reduction_name(s), algorithm, engine, microseconds, outcome);
    if (!trace_) return;
    const std::string communicator = json_escaped(name_);
    const int track = 1 + endpoint.team + 1000 * serial_;
    if (named_.insert(track).second) {
      trace_->add(fmt::format(R"({{"name":"process_name","ph":"M","pid":{},"args":{{"name":"process {}"}}}})", process_,
                              getpid()));
      trace_->add(fmt::format(
          R"({{"name":"thread_name","ph":"M","pid":{},"tid":{},"args":{{"name":"{} rank {} {}"}}}})", process_, track,
          communicator, endpoint.rank, endpoint.team >= 0 ? fmt::format("team {}", endpoint.team) : "host"));
    }
    trace_->add(fmt::format(
        R"({{"name":"{}{}","cat":"kohort","ph":"X","ts":{:.3f},"dur":{:.3f},"pid":{},"tid":{},"args":{{"communicator":"{}",)"
        R"("rank":{},"call":{},"count":{},"type":"{}","algorithm":"{}","engine":"{}"}}}})",
        op_code_name(s), outcome, static_cast<double>(began) / 1e3, microseconds, process_, track, communicator,
        endpoint.rank, call_id.call, s.get(Signature::count()), type_name(s), json_escaped(algorithm), engine));
    // A job that hangs or is killed should leave most of its timeline.
    if (began > flushed_ + second || *outcome != 0) {
      trace_->flush();
      flushed_ = began;
    }
  }

 private:
  std::string name_;
  bool log_;
  std::unique_ptr<Trace<>> trace_;
  /// Processes of different hosts or containers may have one id, so the trace's number for this one includes its host.
  std::uint64_t process_ = trace_ ? mix(mix(0, host_key()), getpid()) % INT32_MAX + 1 : 0;
  int serial_ = next_trace_serial();
  std::set<int> named_;
  Nanoseconds flushed_ = 0;
  std::mutex mutex_;
};

}  // namespace kohort::detail
