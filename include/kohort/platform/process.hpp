#pragma once

#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/random.h>
#include <sys/stat.h>

#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <kohort/platform/descriptor.hpp>
#include <kohort/platform/lazy.hpp>
#include <string>
#include <vector>

namespace kohort::detail {

/// The start of a file in /proc; empty if it cannot be read. It allocates nothing, because waiting ranks use it.
struct ProcFile {
  char text[1024] = {};

  explicit ProcFile(const char* path) {
    const Descriptor file(open(path, O_RDONLY | O_CLOEXEC));
    if (file && read(file.get(), text, sizeof text - 1) < 0) text[0] = 0;
  }
};

/// A process of this host. The start time tells it from a later one with the same id. That is 0 if /proc is missing, or
/// belongs to another space of process ids and so describes other processes.
struct Process {
  int pid = 0;
  std::uint64_t started = 0;

  static Process self() {
    Process process{getpid(), 0};
    char state = 0;
    char named[16] = {};
    if (readlink("/proc/self", named, sizeof named - 1) > 0 && std::atoi(named) == process.pid)
      process.read_status(state, process.started);
    return process;
  }

  /// A zombie is not alive: its parent may be the one that asks.
  [[nodiscard]] bool alive() const {
    char state = 0;
    std::uint64_t start = 0;
    if (started == 0 || !read_status(state, start)) return kill(pid, 0) == 0 || errno != ESRCH;
    return state != 'Z' && state != 'X' && start == started;
  }

 private:
  bool read_status(char& state, std::uint64_t& start) const {
    char path[32];
    std::snprintf(path, sizeof path, "/proc/%d/stat", pid);
    const ProcFile file(path);
    // The state is field 3, after a name that may hold anything; the start time is field 22.
    const char* field = std::strrchr(file.text, ')');
    if (field == nullptr || field[1] == 0) return false;
    state = field[2];
    for (int i = 2; i < 22 && field != nullptr; ++i) field = std::strchr(field + 1, ' ');
    if (field != nullptr) start = std::strtoull(field, nullptr, 10);
    return field != nullptr;
  }
};

/// Equal for processes that share a kernel, a host name and process ids, and so can map each other's memory.
inline std::uint64_t host_key() {
  char name[256] = {};
  gethostname(name, sizeof name - 1);
  struct stat pids = {};
  stat("/proc/self/ns/pid", &pids);
  return std::hash<std::string>{}(std::string(ProcFile("/proc/sys/kernel/random/boot_id").text) + name) ^ pids.st_ino;
}

inline cpu_set_t allowed_cores() {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  sched_getaffinity(0, sizeof cores, &cores);
  return cores;
}

/// Empty unless `spawn` made this process and overrode OpenMP's places, which are still the parent's.
KOHORT_PROCESS_WIDE inline cpu_set_t& spawned_share() {
  static cpu_set_t share{};
  return share;
}

/// Those of all the process's threads. Under OMP_PROC_BIND, the first thread's own mask is one core. It asks without
/// linking to OpenMP.
inline cpu_set_t cores_of_process() {
  if (CPU_COUNT(&spawned_share()) > 0) return spawned_share();
  cpu_set_t cores = allowed_cores();
  const auto places = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_num_places"));
  const auto size_of = reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "omp_get_place_num_procs"));
  const auto ids_of = reinterpret_cast<void (*)(int, int*)>(dlsym(RTLD_DEFAULT, "omp_get_place_proc_ids"));
  if (places == nullptr || size_of == nullptr || ids_of == nullptr) return cores;
  for (int place = 0; place < places(); ++place) {
    int ids[CPU_SETSIZE];
    if (size_of(place) > CPU_SETSIZE) continue;
    ids_of(place, ids);
    for (int i = 0; i < size_of(place); ++i) CPU_SET(ids[i], &cores);
  }
  return cores;
}

/// For a thread that we start. It inherits its parent's mask, which may be the one core on which that thread spins.
inline void use_cores_of_process() {
  const cpu_set_t cores = cores_of_process();
  sched_setaffinity(0, sizeof cores, &cores);
}

inline std::uint64_t random_word() {
  std::uint64_t word = 0;
  while (getrandom(&word, sizeof word, 0) != sizeof word)
    if (errno != EINTR) throw_errno("getrandom");
  return word;
}

/// Asks without linking to MPI.
inline bool mpi_has_started() {
  int started = 0;
  if (void* query = dlsym(RTLD_DEFAULT, "MPI_Initialized")) reinterpret_cast<int (*)(int*)>(query)(&started);
  return started != 0;
}

}  // namespace kohort::detail
