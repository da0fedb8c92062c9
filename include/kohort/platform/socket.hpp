#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <kohort/platform/descriptor.hpp>
#include <string_view>

namespace kohort::detail {

/// A stream between two processes of one user on one host, used only while they connect. Its address is
/// abstract, so it leaves no file.
class LocalSocket {
 public:
  LocalSocket() = default;

  static LocalSocket listen_at(std::string_view name) {
    LocalSocket socket = open();
    const sockaddr_un address = address_of(name);
    if (bind(socket.fd(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) throw_errno("bind");
    if (listen(socket.fd(), SOMAXCONN) != 0) throw_errno("listen");
    return socket;
  }

  /// Empty if no process of this user listens there yet.
  static LocalSocket try_connect(std::string_view name) {
    LocalSocket socket = open();
    const sockaddr_un address = address_of(name);
    if (::connect(socket.fd(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) return {};
    return socket.same_user() ? std::move(socket) : LocalSocket();
  }

  /// Empty if nobody is calling, or if the caller is another user.
  [[nodiscard]] LocalSocket try_accept() const {
    LocalSocket socket;
    socket.fd_ = Descriptor(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket && (errno == EMFILE || errno == ENFILE)) throw_errno("accept");
    return socket && socket.same_user() ? std::move(socket) : LocalSocket();
  }

  /// Waits up to `milliseconds` to read or write some bytes. Returns how many, or -1 once the other end closed.
  [[nodiscard]] std::ptrdiff_t read_some(std::byte* data, std::size_t bytes, int milliseconds) const {
    return ready(POLLIN, milliseconds) ? outcome(::recv(fd(), data, bytes, 0)) : 0;
  }
  [[nodiscard]] std::ptrdiff_t write_some(const std::byte* data, std::size_t bytes, int milliseconds) const {
    return ready(POLLOUT, milliseconds) ? outcome(::send(fd(), data, bytes, MSG_NOSIGNAL)) : 0;
  }

  [[nodiscard]] bool readable(int milliseconds) const { return ready(POLLIN, milliseconds); }
  explicit operator bool() const { return static_cast<bool>(fd_); }

 private:
  static LocalSocket open() {
    LocalSocket result;
    result.fd_ = Descriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (!result) throw_errno("socket");
    return result;
  }

  static sockaddr_un address_of(std::string_view name) {
    sockaddr_un address{};
    address.sun_family = AF_UNIX;
    name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
    return address;
  }

  static std::ptrdiff_t outcome(std::ptrdiff_t moved) {
    if (moved > 0) return moved;
    return moved < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -1;
  }

  [[nodiscard]] bool ready(short event, int milliseconds) const {
    pollfd request{fd(), event, 0};
    return poll(&request, 1, milliseconds) > 0;
  }

  [[nodiscard]] bool same_user() const {
    ucred peer{};
    socklen_t size = sizeof peer;
    return getsockopt(fd(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
  }

  [[nodiscard]] int fd() const { return fd_.get(); }

  Descriptor fd_;
};

}  // namespace kohort::detail
