#include "evfs/engine/socket.h"

#include <sys/socket.h>

#include <array>
#include <climits>
#include <cstring>

#include "evfs/base/log.h"

namespace evfs::engine {
namespace {

constexpr size_t kMaxFds = 4;

void Send(int socket, std::span<const std::byte> head, std::span<const int> fds,
          std::string_view text) {
  EVFS_CHECK(fds.size() <= kMaxFds);
  std::array<iovec, 2> parts{{{const_cast<std::byte*>(head.data()), head.size()},
                              {const_cast<char*>(text.data()), text.size()}}};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxFds * sizeof(int))> control{};
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  if (!fds.empty()) {
    message.msg_control = control.data();
    message.msg_controllen = CMSG_SPACE(fds.size_bytes());
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(fds.size_bytes());
    std::memcpy(CMSG_DATA(rights), fds.data(), fds.size_bytes());
  }
  sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace

void SendWelcome(int socket, const shm::Welcome& welcome, std::span<const int> fds,
                 std::string_view text) {
  Send(socket, std::as_bytes(std::span(&welcome, 1)), fds, text);
}

void SendHello(int socket, const shm::Hello& hello, std::span<const int> fds) {
  Send(socket, std::as_bytes(std::span(&hello, 1)), fds, {});
}

Received Receive(int socket, std::span<std::byte> buffer) {
  iovec part{buffer.data(), buffer.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{};
  message.msg_iov = &part;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  // Room for exactly one descriptor; the kernel closes any others.
  message.msg_controllen = CMSG_LEN(sizeof(int));
  Received received{recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC), {}};
  if (received.bytes < 0) {
    if (errno != EAGAIN && errno != EINTR) received.bytes = 0;
    return received;
  }
  const cmsghdr* rights = CMSG_FIRSTHDR(&message);
  if (rights != nullptr && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(rights), sizeof(fd));
    received.fd = UniqueFd(fd);
  }
  return received;
}

}  // namespace evfs::engine
