#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <kohort/platform/block.hpp>
#include <kohort/platform/descriptor.hpp>
#include <kohort/platform/lazy.hpp>
#include <memory>
#include <mutex>
#include <stdexcept>

namespace kohort::detail {

/// Zeroed, page-aligned memory that costs nothing until it is touched. A shared segment has no name in any
/// file system, so it is not bound by /dev/shm's size and dies with its last user.
class Segment final : public Block {
 public:
  Segment(Descriptor file, std::size_t bytes, bool for_huge_pages = false) : file_(std::move(file)) {
    bytes_ = bytes == 0 ? 1 : bytes;
    data_ = map_at(nullptr, bytes_, PROT_READ | PROT_WRITE, file_.get());
    if (for_huge_pages && bytes_ >= huge_page && reinterpret_cast<std::uintptr_t>(data_) % huge_page != 0) align();
  }
  ~Segment() override {
    pin.reset();
    munmap(data_, bytes_);
  }

  static std::size_t page_bytes() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

  KOHORT_LAZY
  static std::shared_ptr<Segment> make_private(std::size_t bytes, bool for_huge_pages = false) {
    return std::make_shared<Segment>(Descriptor(), bytes, for_huge_pages);
  }

  KOHORT_LAZY
  static std::shared_ptr<Segment> make_shared(std::size_t bytes, bool for_huge_pages = false) {
    // Past this limit ftruncate raises a signal instead of returning an error.
    rlimit limit{};
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes >= limit.rlim_cur) throw_errno("ftruncate", EFBIG);
    Descriptor file(memfd_create("kohort", MFD_CLOEXEC));
    if (!file) throw_errno("memfd_create");
    if (fchmod(file.get(), S_IRUSR | S_IWUSR) != 0) throw_errno("fchmod");
    if (ftruncate(file.get(), static_cast<off_t>(bytes == 0 ? 1 : bytes)) != 0) throw_errno("ftruncate");
    auto segment = std::make_shared<Segment>(std::move(file), bytes, for_huge_pages);
    const std::lock_guard publish(handover());
    return segment;
  }

  KOHORT_LAZY
  static std::shared_ptr<Block> map(const Handle& handle, bool for_huge_pages = false) {
    if (handle.pid == getpid()) return of_this_process(handle);
    char path[48];
    std::snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.pid, handle.fd);
    struct stat found = {};
    const bool listed = stat(path, &found) == 0;
    if (!listed && errno == EACCES)
      throw std::runtime_error("a peer's /proc/PID/fd is closed to it: ranks need one user and one user namespace");
    if (!listed) throw_errno("open");
    if (found.st_ino != handle.inode || !S_ISREG(found.st_mode))
      throw std::runtime_error("/proc names another file than the peer's: it belongs to other process ids");
    Descriptor file(open(path, O_RDWR | O_CLOEXEC));
    if (!file) throw_errno("open");
    auto segment = std::make_shared<Segment>(std::move(file), handle.bytes, for_huge_pages);
    segment->seal();
    return segment;
  }

  [[nodiscard]] Handle handle() override {
    struct stat own = {};
    if (file_) fstat(file_.get(), &own);
    return {getpid(), file_.get(), bytes_, this, own.st_ino};
  }

  /// Closes the descriptor. Nobody can map the segment afterwards.
  void seal() override { file_ = Descriptor(); }

  void commit() override {
    struct sysinfo memory = {};
    if (sysinfo(&memory) == 0 && bytes_ / memory.mem_unit > memory.totalram) throw_errno("fallocate", ENOMEM);
    while (file_ && fallocate(file_.get(), 0, 0, static_cast<off_t>(bytes_)) != 0)
      if (errno != EINTR) throw_errno("fallocate");
    prefer_huge_pages();
  }

  /// Asks for huge pages. MADV_COLLAPSE (Linux 6.1) gives them even where shared memory gets none by default.
  void prefer_huge_pages() const {
    constexpr int collapse = 25;
    if (bytes_ < huge_page) return;
    madvise(data_, bytes_, MADV_HUGEPAGE);
    madvise(data_, bytes_ - bytes_ % huge_page, collapse);
  }

  /// Takes a range's page faults at once, which costs less, where Linux can. Its contents stay.
  static void populate([[maybe_unused]] std::byte* begin, [[maybe_unused]] std::size_t bytes) {
#if defined(MADV_POPULATE_WRITE)
    const std::size_t before = reinterpret_cast<std::uintptr_t>(begin) % page_bytes();
    madvise(begin - before, before + bytes, MADV_POPULATE_WRITE);
#endif
  }

  /// Returns the whole pages of a range to the system. Their contents are lost.
  static void discard(std::byte* begin, std::size_t bytes) {
    const std::size_t page = page_bytes();
    const std::size_t skip = -reinterpret_cast<std::uintptr_t>(begin) % page;
    if (bytes < skip + page) return;
    const std::size_t whole = (bytes - skip) / page * page;
    if (madvise(begin + skip, whole, MADV_REMOVE) != 0) madvise(begin + skip, whole, MADV_DONTNEED);
  }

 private:
  static constexpr std::size_t huge_page = std::size_t{2} << 20;

  static std::byte* map_at(void* place, std::size_t bytes, int protection, int file) {
    const int sharing = file >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* const data = mmap(place, bytes, protection, sharing | (place != nullptr ? MAP_FIXED : 0), file, 0);
    if (data == MAP_FAILED) throw_errno("mmap");
    return static_cast<std::byte*>(data);
  }

  /// Maps it again inside a longer range, and gives the rest of that back.
  void align() {
    munmap(data_, bytes_);
    const std::size_t pages = (bytes_ + page_bytes() - 1) / page_bytes() * page_bytes();
    std::byte* const range = map_at(nullptr, pages + huge_page, PROT_NONE, -1);
    const std::size_t before = -reinterpret_cast<std::uintptr_t>(range) % huge_page;
    try {
      data_ = map_at(range + before, bytes_, PROT_READ | PROT_WRITE, file_.get());
    } catch (...) {
      munmap(range, pages + huge_page);
      throw;
    }
    if (before != 0) munmap(range, before);
    munmap(data_ + pages, huge_page - before);
  }

  Descriptor file_;
};

}  // namespace kohort::detail
