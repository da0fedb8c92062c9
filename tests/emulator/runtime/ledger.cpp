#include "ledger.hpp"

#include <map>
#include <mutex>
#include <string>

#include "../settings.hpp"
#include "../stop.hpp"

namespace kohort::emulator {
namespace {

struct Ledger {
  std::mutex mutex;
  Counts process;
  std::map<const void*, Counts> streams;
};

void add_launch(Counts& sum, const Counts& launch) {
  sum.launches += launch.launches;
  add(sum.all, launch.all);
  if (launch.busiest.instructions > sum.busiest.instructions) sum.busiest = launch.busiest;
}

std::string summary(const Tally& tally) {
  std::string text = fmt::format(
      "instructions {}, calls {}, barriers {}, fences {} ({} system), acquires {}, releases {}, waits {}; "
      "loads/stores/atomics:",
      tally.instructions, tally.calls, tally.barriers, tally.fences, tally.system_fences, tally.acquires,
      tally.releases, tally.waits);
  for (std::size_t memory = 0; memory < memory_names.size(); ++memory) {
    text += fmt::format(" {} {}/{}/{}", memory_names[memory], tally.loads.by_memory[memory],
                        tally.stores.by_memory[memory], tally.atomics.by_memory[memory]);
  }
  return text;
}

}  // namespace

void note_launch(const Launch& launch, const void* stream, const Counts& counts) {
  auto& ledger = immortal<Ledger>();
  const std::lock_guard lock(ledger.mutex);
  add_launch(ledger.process, counts);
  add_launch(ledger.streams[stream], counts);
  if (!settings().print_counts) return;
  const std::string text = fmt::format(
      "emulator: {} blocks of {} threads of {}\n  busiest thread: {}\n  all threads: {}\n", volume(launch.grid),
      volume(launch.block), demangled(launch.kernel->entry.name), summary(counts.busiest), summary(counts.all));
  std::fputs(text.c_str(), stderr);
}

void note_legacy_stream_use() {
  auto& ledger = immortal<Ledger>();
  const std::lock_guard lock(ledger.mutex);
  ++ledger.process.legacy_stream_uses;
}

void note_device_synchronization() {
  auto& ledger = immortal<Ledger>();
  const std::lock_guard lock(ledger.mutex);
  ++ledger.process.device_synchronizations;
}

void forget_counts(const void* stream) {
  auto& ledger = immortal<Ledger>();
  const std::lock_guard lock(ledger.mutex);
  ledger.streams.erase(stream);
}

extern "C" {

void kohort_emulator_read_counts(Counts* counts, const void* const* stream) {
  auto& ledger = immortal<Ledger>();
  const std::lock_guard lock(ledger.mutex);
  *counts = stream == nullptr ? ledger.process : ledger.streams[*stream];
}

void kohort_emulator_reset_counts() {
  auto& ledger = immortal<Ledger>();
  const std::lock_guard lock(ledger.mutex);
  ledger.process = {};
  ledger.streams.clear();
}
}

}  // namespace kohort::emulator
