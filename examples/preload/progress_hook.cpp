#include "progress_hook.hpp"

#include <dlfcn.h>

#include <atomic>
#include <mutex>
#include <string_view>
#include <vector>

#include "world.hpp"

#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION >= 40300000
#define KOHORT_HAVE_MPIX_ASYNC
#endif

namespace preload {
namespace {

thread_local bool inside_hook __attribute__((tls_model("initial-exec"))) = false;

/// Null if the MPI that is running lacks it, as another one with the same binary interface may.
template <class Function>
Function* find(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

/// True if it has ended, and then another thread may have freed it.
bool advance(Polled& polled) {
  inside_hook = true;
  const bool ended = polled.poll();
  if (ended) PMPI_Grequest_complete(polled.request);
  inside_hook = false;
  return ended;
}

int query(void* polled, MPI_Status* status) {
  PMPI_Status_set_elements(status, MPI_BYTE, 0);
  PMPI_Status_set_cancelled(status, 0);
  status->MPI_SOURCE = MPI_ANY_SOURCE;
  status->MPI_TAG = MPI_ANY_TAG;
  return status->MPI_ERROR = static_cast<Polled*>(polled)->code;
}

int destroy(void* polled) {
  delete static_cast<Polled*>(polled);
  return MPI_SUCCESS;
}

/// MPI forbids it for a collective.
int cancel(void* /*polled*/, int /*ended*/) { return MPI_ERR_REQUEST; }

#ifdef KOHORT_HAVE_MPIX_ASYNC

auto* const async_start = find<decltype(MPIX_Async_start)>("MPIX_Async_start");
auto* const async_get_state = find<decltype(MPIX_Async_get_state)>("MPIX_Async_get_state");
auto* const is_complete = find<decltype(MPIX_Request_is_complete)>("MPIX_Request_is_complete");
auto* const stream_progress = find<decltype(MPIX_Stream_progress)>("MPIX_Stream_progress");

/// A build with one lock for all threads holds that during a poll, and takes it again to complete a request.
bool can_poll() {
  char text[MPI_MAX_LIBRARY_VERSION_STRING] = {};
  int length = 0, level = MPI_THREAD_SINGLE;
  PMPI_Get_library_version(text, &length);
  PMPI_Query_thread(&level);
  const auto says = [&](const char* words) { return std::string_view(text).find(words) != std::string_view::npos; };
  return async_start != nullptr && (level != MPI_THREAD_MULTIPLE || (says("ch4") && !says("thread-cs=global")));
}

/// MPICH's MPI_Waitall aborts on a generalized request beside a null one, unless it can wait for it this way.
void make_request(Polled& polled) {
  const auto wait = [](int count, void** all, double /*timeout*/, MPI_Status* /*status*/) -> int {
    for (int i = 0; i < count; ++i)
      while (is_complete(static_cast<Polled*>(all[i])->request) == 0) stream_progress(MPIX_STREAM_NULL);
    return MPI_SUCCESS;
  };
  const auto poll = [](void* /*polled*/, MPI_Status* /*status*/) { return stream_progress(MPIX_STREAM_NULL); };
  PMPIX_Grequest_start(query, destroy, cancel, poll, wait, &polled, &polled.request);
}

void keep_polling(Polled& polled) {
  const auto poll = [](MPIX_Async_thing thing) -> int {
    return !inside_hook && advance(*static_cast<Polled*>(async_get_state(thing))) ? MPIX_ASYNC_DONE
                                                                                  : MPIX_ASYNC_NOPROGRESS;
  };
  async_start(poll, &polled, MPIX_STREAM_NULL);
}

#else

auto* const register_callback = find<int(int (*)())>("opal_progress_register");

/// Open MPI's callback takes no argument, and every thread that waits calls it.
struct PolledList {
  std::mutex mutex;
  std::vector<Polled*> all;
};
PolledList* polled_list = nullptr;  ///< Never destroyed, because a static object of the program's may call MPI.
std::atomic<bool> any_polled;

/// Returns how many have ended.
int poll_all() {
  if (!any_polled.load(std::memory_order_acquire) || inside_hook) return 0;
  const std::unique_lock lock(polled_list->mutex, std::try_to_lock);
  if (!lock) return 0;
  const std::size_t ended = std::erase_if(polled_list->all, [](Polled* polled) { return advance(*polled); });
  if (polled_list->all.empty()) any_polled.store(false, std::memory_order_relaxed);
  return static_cast<int>(ended);
}

bool can_poll() {
#ifdef OPEN_MPI
  return register_callback != nullptr;
#else
  return false;
#endif
}

void make_request(Polled& polled) { PMPI_Grequest_start(query, destroy, cancel, &polled, &polled.request); }

void keep_polling(Polled& polled) {
  static std::once_flag registered;
  std::call_once(registered, [] {
    polled_list = new PolledList;
    register_callback(poll_all);
  });
  const std::lock_guard lock(polled_list->mutex);
  polled_list->all.push_back(&polled);
  any_polled.store(true, std::memory_order_release);
}

#endif

}  // namespace

bool has_progress_hook() {
  static const bool has = can_poll();
  return has;
}

MPI_Request start_polling(std::unique_ptr<Polled> polled) {
  Polled& owned_by_mpi = *polled.release();
  make_request(owned_by_mpi);
  MPI_Request request = owned_by_mpi.request;
  if (!advance(owned_by_mpi)) keep_polling(owned_by_mpi);
  return request;
}

void drive_mpi() {
#ifdef KOHORT_HAVE_MPIX_ASYNC
  stream_progress(MPIX_STREAM_NULL);
#else
  // A probe that finds nothing does that.
  int found = 0;
  PMPI_Iprobe(0, unused_tag(), private_world(), &found, MPI_STATUS_IGNORE);
#endif
}

bool is_inside_hook() { return inside_hook; }

}  // namespace preload
