#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <kohort/communicator/connect.hpp>

namespace kohort {
namespace detail {

/// Part `index` of `parts` equal parts of the cores. With too few, each part is all of them.
inline cpu_set_t part_of_cores(const cpu_set_t& cores, int index, int parts) {
  const int each = CPU_COUNT(&cores) / parts;
  if (each == 0) return cores;
  cpu_set_t part{};
  for (int core = 0, seen = 0; core < CPU_SETSIZE; ++core)
    if (CPU_ISSET(core, &cores) && seen++ / each == index) CPU_SET(core, &part);
  return part;
}

inline bool binds_threads() {
#if defined(KOKKOS_ENABLE_OPENMP) && !KOHORT_DEVICE_PASS
  return omp_get_proc_bind() != omp_proc_bind_false;
#else
  return false;
#endif
}

/// Gives a child its share of the cores, and returns how many threads suit that, or 0 if the user has said.
KOHORT_LAZY
int take_cores(int rank, int ranks) {
  const bool counted = std::getenv("OMP_NUM_THREADS") != nullptr || std::getenv("KOKKOS_NUM_THREADS") != nullptr;
  // Whoever sets a thread count also decides where the threads go, but a binding would put all ranks in one place.
  if (counted && !binds_threads()) return 0;
  const cpu_set_t all = cores_of_process();
  const cpu_set_t mine = part_of_cores(all, rank, ranks);
  sched_setaffinity(0, sizeof mine, &mine);
  if (binds_threads()) spawned_share() = mine;
  if (counted) return 0;
  const int threads = greater(CPU_COUNT(&all) / ranks, 1);
  // OpenBLAS counted the cores when the parent loaded it.
  void* const set_blas_threads = dlsym(RTLD_DEFAULT, "openblas_set_num_threads");
  if (set_blas_threads != nullptr && std::getenv("OPENBLAS_NUM_THREADS") == nullptr)
    reinterpret_cast<void (*)(int)>(set_blas_threads)(threads);
  return threads;
}

/// OpenMP fixed its places when the parent started, so it has bound each rank's threads to the same cores. It keeps
/// those threads for later kernels, and does not bind them again.
KOHORT_LAZY
void bind_threads_within_share([[maybe_unused]] bool crowded) {
#if defined(KOKKOS_ENABLE_OPENMP) && !KOHORT_DEVICE_PASS
  if (!binds_threads()) return;
#pragma omp parallel
  {
    const cpu_set_t own =
        crowded ? spawned_share() : part_of_cores(spawned_share(), omp_get_thread_num(), omp_get_num_threads());
    sched_setaffinity(0, sizeof own, &own);
  }
#endif
}

/// While it lives, ended children wait for us. Ignoring SIGCHLD would discard their statuses, and a handler could take
/// them.
class ChildStatuses {
 public:
  ChildStatuses() {
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    pthread_sigmask(SIG_BLOCK, &child, &mask_);
    sigaction(SIGCHLD, nullptr, &action_);
    if (discards()) signal(SIGCHLD, SIG_DFL);
  }
  ChildStatuses(const ChildStatuses&) = delete;
  ChildStatuses& operator=(const ChildStatuses&) = delete;
  ~ChildStatuses() { restore(); }

  void restore() const {
    if (discards()) sigaction(SIGCHLD, &action_, nullptr);
    pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
  }

 private:
  [[nodiscard]] bool discards() const {
    return action_.sa_handler == SIG_IGN || (action_.sa_flags & SA_NOCLDWAIT) != 0;
  }

  struct sigaction action_ = {};
  sigset_t mask_{};
};

KOHORT_LAZY
void flush_output() {
  std::cout.flush();
  std::fflush(nullptr);
}

/// Waits for the children. After one fails, the others have a moment to report it, and are then killed.
KOHORT_LAZY
int supervise(std::vector<pid_t> children, int result) {
  constexpr Nanoseconds grace = 2 * second;
  const Nanoseconds began = now();
  Nanoseconds kill_at = result != 0 ? began : 0;
  for (std::size_t left = children.size(); left > 0;) {
    const timespec nap{0, static_cast<long>(millisecond)};
    nanosleep(&nap, nullptr);
    const bool killing = kill_at != 0 && now() >= kill_at;
    for (std::size_t rank = 0; rank < children.size(); ++rank) {
      if (children[rank] == 0) continue;
      if (killing) kill(children[rank], SIGKILL);
      int status = 0;
      const pid_t ended = waitpid(children[rank], &status, WNOHANG);
      if (ended == 0 || (ended < 0 && errno == EINTR)) continue;
      children[rank] = 0;
      --left;
      if (WIFSIGNALED(status) && !killing)
        fmt::print(stderr, "kohort: rank {} was killed by signal {}\n", rank, WTERMSIG(status));
      const int code = ended < 0 ? 1 : WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
      if (code == 0 || result != 0) continue;
      result = code;
      kill_at = now() + grace;
    }
  }
  return result;
}

template <class Body>
int run_rank(const UniqueId& id, int rank, int ranks, const Options& options, Body& body) {
  int result = 1;
  try {
    const int devices = device_count();
    const cpu_set_t cores = cores_of_process();
    Kokkos::initialize(kokkos_settings_of(take_cores(rank, ranks), devices > 0 ? rank % devices : -1, true));
    bind_threads_within_share(CPU_COUNT(&cores) < ranks);
    Communicator<> comm = connect(id, rank, ranks, options);
    if constexpr (std::is_void_v<decltype(body(comm))>) {
      body(comm);
      result = 0;
    } else {
      result = body(comm);
    }
  } catch (const std::exception& error) {
    fmt::print(stderr, "rank {}: {}\n", rank, error.what());
  } catch (...) {
    fmt::print(stderr, "rank {}: an exception of unknown type\n", rank);
  }
  if (Kokkos::is_initialized()) Kokkos::finalize();
  return result != 0 && (result & 0xFF) == 0 ? 1 : result;
}

}  // namespace detail

/// Runs `body(comm)` in `ranks` new processes, each with Kokkos set up on its share of the cores. Returns 0 if
/// all returned 0 or nothing, and otherwise the exit status of the first to fail. It forks, so it must come
/// before Kokkos, MPI and any other threads.
template <std::invocable<Communicator<>&> Body>
[[nodiscard]] int spawn(int ranks, Body body, const Options& options = {}) {
  static_assert(detail::OneOf<std::invoke_result_t<Body&, Communicator<>&>, void, int>,
                "kohort: spawn's function must return int or nothing");
  static_cast<void>(&detail::tools_linked<Body>);
  if (ranks < 1)
    throw Error(ErrorCode::invalid_argument, fmt::format("spawn: there must be at least one rank, not {}", ranks));
  if (detail::kokkos_has_started() || detail::mpi_has_started())
    throw Error(ErrorCode::invalid_state, "spawn forks, so it must come before Kokkos::initialize and MPI_Init");
  const UniqueId id = UniqueId::generate();
  const pid_t parent = getpid();
  detail::flush_output();
  const detail::ChildStatuses statuses;
  std::vector<pid_t> children;
  for (int rank = 0; rank < ranks; ++rank) {
    const pid_t child = fork();
    if (child < 0) {
      const int cause = errno;
      detail::supervise(children, 1);
      throw Error(ErrorCode::unavailable, fmt::format("spawn: fork failed: {}", std::strerror(cause)));
    }
    if (child == 0) {
      statuses.restore();
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      const int result = getppid() == parent ? detail::run_rank(id, rank, ranks, options, body) : 1;
      detail::flush_output();
      _exit(result);  // the parent's exit handlers and static objects are not ours
    }
    children.push_back(child);
  }
  return detail::supervise(children, 0);
}

}  // namespace kohort
