#pragma once

// The only code that needs Kokkos's library. A program reaches it by using a View, a port or `spawn`, so one
// that uses ranges and values alone links without it.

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

/// Naming this variable fills in `tools` before main.
template <class Dependent>
inline const bool tools_linked = [] {
  tools = {[] { return Kokkos::Tools::profileLibraryLoaded(); },
           [](const std::string& name) { Kokkos::Tools::pushRegion(name); }, [] { Kokkos::Tools::popRegion(); }};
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
  static List& all() {
    static List* list = new List;
    return *list;
  }
};

/// A communicator's execution-space instance, attached on first use.
class Instance : public Attachment {
 public:
  virtual void fence() = 0;
};

template <class Space>
struct InstanceOf final : Instance {
  std::optional<Space> space;

  explicit InstanceOf(const Space& instance) : space(instance) {}
  void release() override { space.reset(); }
  void fence() override {
    // Kokkos's default label is long enough to allocate.
#if KOKKOS_VERSION >= 30600
    if (space) space->fence("kohort::fence");
#else
    if (space) space->fence();
#endif
  }
};

}  // namespace kohort::detail
