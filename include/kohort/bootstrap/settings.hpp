#pragma once

#include <kohort/bootstrap/machine_setting.hpp>
#include <kohort/bootstrap/variable.hpp>
#include <kohort/platform/clock.hpp>
#include <kohort/select/tuning_table.hpp>

namespace kohort::detail {

/// Options after the environment and the defaults have filled them in.
KOHORT_LAZY
struct Settings {
  Options options;
  Nanoseconds timeout = 0;
  RequestedAlgorithms requested{};
  TuningTable<> tuning;
  bool shares_gpu = false;  ///< Ranks are meant to, so nothing need be said of it.

  Settings() = default;

  /// A communicator that is made from another keeps that one's tuning table.
  KOHORT_SET_UP Settings(Options given, int ranks, const Settings* parent)
      : options(std::move(given)), timeout(timeout_of(options)) {
    Options& o = options;
    o.timeout = std::chrono::nanoseconds(timeout);
    if (const Variable v("KOHORT_STAGING_BYTES"); v && !o.staging_bytes) o.staging_bytes = v.bytes();
    if (const Variable v("KOHORT_ENGINE"); v && o.engine == EngineChoice::automatic) o.engine = v.engine();
    if (const Variable v("KOHORT_TEAMS"); v && o.teams == 0) o.teams = v.count();
    if (o.teams < 0) throw Error(ErrorCode::invalid_setting, "Options::teams is negative");
    if (const Variable v("KOHORT_DEVICE_MPI"); v && !o.device_mpi) o.device_mpi = v.flag();
    shares_gpu = Variable("KOHORT_SHARE_GPU").flag();
    if (o.trace.empty()) o.trace = Variable("KOHORT_TRACE").text();
    o.ordered = Variable("KOHORT_ORDERED").flag() || o.ordered;
    o.check = Variable("KOHORT_CHECK").flag() || o.check;
    o.progress_thread = o.progress_thread.value_or(Variable("KOHORT_PROGRESS_THREAD").flag());
    o.refusals_take_turns = o.refusals_take_turns.value_or(Variable("KOHORT_REFUSALS_TAKE_TURNS").flag());
    o.log = o.log.value_or(Variable("KOHORT_LOG").flag());
    fill_labels(o.hosts, "Options::hosts", "KOHORT_HOSTS", ranks);
    fill_labels(o.pods, "Options::pods", "KOHORT_PODS", ranks);

    const char* source = o.algorithm.empty() ? "KOHORT_ALGORITHM" : "Options::algorithm";
    if (o.algorithm.empty()) o.algorithm = Variable(source).text();
    requested = AlgorithmParser(source).parse(o.algorithm);

    if (o.tuning.empty()) o.tuning = Variable("KOHORT_TUNING").text();
    if (!o.tuning.empty()) tuning = parent != nullptr ? parent->tuning : TuningTable<>::load(o.tuning);

    source = o.machine ? "Options::machine" : "KOHORT_MACHINE";
    if (const Variable v("KOHORT_MACHINE"); v && !o.machine) o.machine = parse_machine(source, v.text());
    if (o.machine) check_machine(source, *o.machine);
  }

  /// Whether some call may be for MPI's own collective.
  [[nodiscard]] bool names_mpi() const {
    return std::ranges::count(requested, requested_mpi, &Requested::call) != 0 ||
           std::ranges::count(tuning.rules(), requested_mpi, &TuningRule::algorithm) != 0;
  }

  /// Null for the default model.
  [[nodiscard]] const MachineModel* machine() const { return options.machine ? &*options.machine : nullptr; }

  /// For meeting the other ranks. A malformed setting is reported to all once they have met.
  static Nanoseconds timeout_to_connect(const Options& given) {
    try {
      return timeout_of(given);
    } catch (const Error&) {
      return usual_seconds * second;
    }
  }

 private:
  static constexpr int usual_seconds = 1800;

  static Nanoseconds timeout_of(const Options& given) {
    const Variable variable("KOHORT_TIMEOUT");
    const double seconds = given.timeout ? given.timeout->count() : variable ? variable.seconds() : usual_seconds;
    if (!(seconds >= 0)) throw Error(ErrorCode::invalid_setting, "Options::timeout is negative");
    constexpr double centuries = 1e10;
    return seconds == 0 || seconds > centuries ? 0 : greater<Nanoseconds>(static_cast<Nanoseconds>(seconds * 1e9), 1);
  }

  static void fill_labels(std::vector<int>& labels, const char* option, const char* variable, int ranks) {
    const char* source = labels.empty() ? variable : option;
    if (const Variable v(variable); v && labels.empty()) labels = v.labels();
    if (!labels.empty() && labels.size() != static_cast<std::size_t>(ranks))
      throw Error(ErrorCode::invalid_setting,
                  fmt::format("{} has {} labels for {} ranks", source, labels.size(), ranks));
  }
};

}  // namespace kohort::detail
