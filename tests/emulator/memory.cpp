#include "memory.hpp"

#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <map>
#include <mutex>

#include "stop.hpp"

namespace kohort::emulator {
namespace {

struct RegionTable {
  std::mutex mutex;
  std::map<Address, Region> by_address;
  std::atomic<std::uint64_t> version = 1;
};

/// Addresses with nothing behind them, which stand for device memory.
class DeviceAddresses {
 public:
  DeviceAddresses() {
    void* const range = mmap(nullptr, extent, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED) stop("cannot reserve addresses for device memory: {}", std::strerror(errno));
    _begin = address_of(range);
    struct sigaction action{};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = on_segmentation_fault;
    sigaction(SIGSEGV, &action, &_previous);
  }

  /// Leaves a gap after each allocation, so that an overrun does not land in the next.
  Address take(std::size_t bytes) {
    const std::size_t span = (bytes / gap + 2) * gap;
    const std::size_t offset = _used.fetch_add(span);
    if (offset + span > extent) stop("this process has used up its {} GiB of device addresses", extent >> 30);
    return _begin + offset;
  }

 private:
  static constexpr std::size_t extent = std::size_t{1} << 40;
  static constexpr std::size_t gap = 64 << 10;

  static void on_segmentation_fault(int signal, siginfo_t* information, void*) {
    const auto& self = immortal<DeviceAddresses>();
    if (information->si_code > 0 && address_of(information->si_addr) - self._begin < extent) {
      char text[80];
      const char* const end = fmt::format_to(text, "emulator: the host touched device memory at {}\n",
                                             static_cast<const void*>(information->si_addr));
      [[maybe_unused]] const auto written = write(STDERR_FILENO, text, end - text);
      _exit(stopped_status);
    }
    sigaction(signal, &self._previous, nullptr);
    // A real fault happens again on return; a signal that was sent does not.
    if (information->si_code <= 0) raise(signal);
  }

  Address _begin = 0;
  std::atomic<std::size_t> _used = gap;
  struct sigaction _previous{};
};

}  // namespace

void add_region(const Region& region) {
  auto& table = immortal<RegionTable>();
  const std::lock_guard lock(table.mutex);
  table.by_address[region.begin] = region;
  ++table.version;
}

void remove_region(const Region& region) {
  auto& table = immortal<RegionTable>();
  const std::lock_guard lock(table.mutex);
  if (table.by_address.erase(region.begin) == 0) return;
  ++table.version;
  if (region.origin != Origin::registration) munmap(region.storage, region.size);
  if (region.file >= 0) close(region.file);
}

std::optional<Region> find_region(Address address, std::size_t bytes) {
  auto& table = immortal<RegionTable>();
  const std::lock_guard lock(table.mutex);
  const auto after = table.by_address.lower_bound(address + bytes);
  if (after == table.by_address.begin()) return std::nullopt;
  const Region& region = std::prev(after)->second;
  return address < region.begin + region.size ? std::optional(region) : std::nullopt;
}

std::uint64_t regions_version() { return immortal<RegionTable>().version; }

std::vector<Region> all_regions() {
  auto& table = immortal<RegionTable>();
  const std::lock_guard lock(table.mutex);
  std::vector<Region> regions;
  regions.reserve(table.by_address.size());
  for (const auto& [begin, region] : table.by_address) regions.push_back(region);
  return regions;
}

int create_device_file(std::size_t bytes) {
  const int file = memfd_create("emulated device memory", MFD_CLOEXEC);
  if (file < 0 || ftruncate(file, static_cast<off_t>(bytes)) != 0) {
    stop("cannot make a file for {} bytes of device memory: {}", bytes, std::strerror(errno));
  }
  return file;
}

Region map_device_memory(int file, std::size_t bytes, int device) {
  void* const storage = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (storage == MAP_FAILED) stop("cannot map {} bytes of device memory: {}", bytes, std::strerror(errno));
  return {.begin = immortal<DeviceAddresses>().take(bytes),
          .size = bytes,
          .storage = static_cast<std::byte*>(storage),
          .origin = Origin::device_allocation,
          .device = device,
          .file = file};
}

}  // namespace kohort::emulator
