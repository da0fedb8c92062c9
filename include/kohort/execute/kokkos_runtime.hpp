#pragma once

// The only code that needs Kokkos's library. A program reaches it by using a View, a port or `spawn`, so one
// that uses ranges and values alone links without it.

#include <kohort/core/error.hpp>
#include <kohort/engine/thread_group.hpp>
#include <kohort/platform/kokkos.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace kohort::detail {

struct Tools {
  bool (*loaded)() = nullptr;
  void (*push)(const std::string&) = nullptr;
  void (*pop)() = nullptr;
};
inline Tools tools;

/// Naming this variable fills in `tools` before main. Its argument must be dependent, or clang does that for all.
template <class Dependent>
inline const bool tools_linked = [] {
  tools = {[] { return Kokkos::Tools::profileLibraryLoaded(); },
           [](const std::string& name) { Kokkos::Tools::pushRegion(name); }, [] { Kokkos::Tools::popRegion(); }};
  return true;
}();

/// Finds the device of the default instance, or -1 if Kokkos is not running. It is null in a program that never uses an
/// instance, which therefore links without Kokkos's library.
template <class Space>
inline int (*find_default_device)() = nullptr;

/// Naming this variable fills that in before main.
template <class Space>
inline const bool default_device_linked = [] {
  find_default_device<Space> = [] { return Kokkos::is_initialized() ? device_of(Space()) : -1; };
  return true;
}();

/// A Kokkos Tools region, if `name` is given.
class Region {
 public:
  explicit Region(const char* name) : open_(name != nullptr) {
    if (open_) tools.push(std::string("kohort::") + name);
  }
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() {
    if (open_) tools.pop();
  }

 private:
  bool open_;
};

/// Something of Kokkos's that must not outlive Kokkos::finalize, though its owner may.
class Attachment {
 public:
  virtual ~Attachment() = default;
  virtual void release() = 0;

  template <class Dependent>
  static void enlist(const std::shared_ptr<Dependent>& attachment) {
    List& list = all();
    const std::lock_guard lock(list.mutex);
    if (!std::exchange(list.hooked, true))
      Kokkos::push_finalize_hook([] {
        for (const auto& entry : std::exchange(all().entries, {}))
          if (const auto alive = entry.lock()) alive->release();
        all().hooked = false;
      });
    std::erase_if(list.entries, [](const auto& entry) { return entry.expired(); });
    list.entries.push_back(attachment);
  }

 private:
  struct List {
    std::mutex mutex;
    std::vector<std::weak_ptr<Attachment>> entries;
    bool hooked = false;
  };
  /// Never destroyed, because Kokkos may be finalized by a static object.
  KOHORT_PROCESS_WIDE static List& all() {
    static List* list = new List;
    return *list;
  }
};

/// What each team of a kernel on the host does. It has no type, so that one kernel serves all.
struct TeamBody {
  const void* context;
  void (*run)(const void*, int, const ThreadGroup&);

  template <std::invocable<int, const ThreadGroup&> Body>
  static TeamBody of(const Body& body) {
    return {&body, [](const void* typed, int team, const ThreadGroup& threads) {
              (*static_cast<const Body*>(typed))(team, threads);
            }};
  }
};

/// A communicator's execution-space instance, attached on first use.
class Instance : public Attachment {
 public:
  virtual void fence() = 0;
  /// It throws if the device has failed.
  [[nodiscard]] virtual bool idle() const = 0;
  [[nodiscard]] virtual bool capturing() const = 0;
  /// -1 on the host, or once Kokkos has ended.
  [[nodiscard]] virtual int device() const = 0;
  [[nodiscard]] virtual std::uint64_t queue() const = 0;
  /// How many host threads `run_teams` can use; 0 on a device.
  [[nodiscard]] virtual int threads() const = 0;
  /// Blocks. The thread groups have no mailboxes.
  virtual void run_teams(const char* label, int teams, int team_size, TeamBody body) = 0;
};

template <class Space>
struct InstanceOf final : Instance {
  std::optional<Space> space;

  explicit InstanceOf(const Space& instance) : space(instance) {}
  [[nodiscard]] const Space& running() const {
    if (!space) throw Error(ErrorCode::invalid_state, "Kokkos has been finalized");
    return *space;
  }

  void release() override { space.reset(); }

  [[nodiscard]] bool idle() const override { return !space || ask(is_idle<Space>); }
  [[nodiscard]] bool capturing() const override { return space && ask(is_capturing<Space>); }
  [[nodiscard]] int device() const override { return space ? device_of(*space) : -1; }
  [[nodiscard]] std::uint64_t queue() const override { return space ? queue_of(*space) : 0; }
  [[nodiscard]] int threads() const override {
    return synchronous<Space> && space && !in_parallel_region() ? space->concurrency() : 0;
  }

  void run_teams([[maybe_unused]] const char* label, [[maybe_unused]] int teams, [[maybe_unused]] int team_size,
                 [[maybe_unused]] TeamBody body) override {
    if constexpr (synchronous<Space>) {
      using Teams = Kokkos::TeamPolicy<Space>;
      constexpr int largest_team = 64;  // Kokkos's limit on the host
      Kokkos::parallel_for(label, Teams(*space, teams, lesser(team_size, largest_team)),
                           [=](const typename Teams::member_type& team) {
                             body.run(body.context, team.league_rank(), ThreadGroup(team, nullptr));
                           });
    }
  }
  void fence() override {
    // Kokkos's default label is long enough to allocate.
#if KOKKOS_VERSION >= 30600
    if (space) space->fence("kohort::fence");
#else
    if (space) space->fence();
#endif
  }

 private:
  bool ask(bool (*question)(const Space&)) const {
    try {
      return question(*space);  // NOLINT(bugprone-unchecked-optional-access)
    } catch (const std::runtime_error& error) {
      throw Error(ErrorCode::unavailable, error.what());
    }
  }
};

}  // namespace kohort::detail
