#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

namespace kohort::emulator {

/// It is given the handle of the stream that its counts go to.
using Work = std::function<void(const void* stream)>;

class Queue;

/// A place in a queue's work.
struct Marker {
  bool reached() const;
  void wait() const;

  std::shared_ptr<Queue> queue;
  std::uint64_t position = 0;
};

/// Does work in order, on a host thread of its own that starts with the first.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  explicit Queue(const void* stream) : _stream(stream) {}

  void push(Work work) {
    const std::lock_guard lock(_mutex);
    _pending.push_back(std::move(work));
    if (_pushed++ == 0) std::thread([self = shared_from_this()] { self->serve(); }).detach();
    _arrived.notify_one();
  }

  /// Holds later work back until another queue gets this far.
  void push_wait(const Marker& marker) {
    if (!marker.reached()) push([marker](const void*) { marker.wait(); });
  }

  /// The thread ends after the work that it has.
  void close() {
    const std::lock_guard lock(_mutex);
    _closed = true;
    _arrived.notify_one();
  }

  Marker end() {
    const std::lock_guard lock(_mutex);
    return {shared_from_this(), _pushed};
  }

 private:
  friend Marker;

  void serve() {
    for (std::unique_lock lock(_mutex);;) {
      _arrived.wait(lock, [&] { return !_pending.empty() || _closed; });
      if (_pending.empty()) return;
      const Work work = std::move(_pending.front());
      _pending.pop_front();
      lock.unlock();
      work(_stream);
      lock.lock();
      ++_finished;
      _advanced.notify_all();
    }
  }

  const void* _stream;
  std::mutex _mutex;
  std::condition_variable _arrived, _advanced;
  std::deque<Work> _pending;
  std::uint64_t _pushed = 0, _finished = 0;
  bool _closed = false;
};

inline bool Marker::reached() const {
  if (!queue) return true;
  const std::lock_guard lock(queue->_mutex);
  return queue->_finished >= position;
}

inline void Marker::wait() const {
  if (!queue) return;
  std::unique_lock lock(queue->_mutex);
  queue->_advanced.wait(lock, [&] { return queue->_finished >= position; });
}

}  // namespace kohort::emulator
