#include "evfs/engine/socket.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <climits>
#include <cstring>

#include "evfs/base/log.h"
#include "evfs/base/settings.h"

namespace evfs::engine {
namespace {

constexpr size_t kMaxFds = 3;

Status EnsurePrivateFolder(const char* folder) {
  struct stat info = {};
  if ((mkdir(folder, 0700) != 0 && errno != EEXIST) || lstat(folder, &info) != 0) {
    return Fail(errno, "cannot make {}: {}; set EVFS_RUNTIME_DIR to another folder", folder,
                strerror(errno));
  }
  // Root may name another user's folder, to reach that user's engine.
  const bool named_by_root = geteuid() == 0 && getenv("EVFS_RUNTIME_DIR") != nullptr;
  if (!S_ISDIR(info.st_mode) || (info.st_mode & (S_IWGRP | S_IWOTH)) != 0 ||
      (info.st_uid != geteuid() && !named_by_root)) {
    return Fail(EACCES, "{} is not a folder that only you can change; set EVFS_RUNTIME_DIR to one",
                folder);
  }
  return {};
}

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

Result<sockaddr_un> EngineAddress(const std::string& device) {
  std::string spdk_conf;
  if (device.starts_with("bdev:")) {
    TRY_ASSIGN(spdk_conf, ReadSpdkConf(device));
  }
  const char* configured = getenv("EVFS_RUNTIME_DIR");
  const std::string folder(configured != nullptr && configured[0] != '\0'
                               ? configured
                               : shm::DefaultRuntimeFolder(geteuid()).view());
  sockaddr_un address{};
  const auto stat_path = [](const char* path, struct stat* info) {
    return stat(path, info) == 0 ? 0 : errno;
  };
  const int error = shm::DeviceSocketAddress(folder.c_str(), device.c_str(), spdk_conf.c_str(),
                                             stat_path, address);
  if (error == ENAMETOOLONG) {
    return Fail(ENAMETOOLONG, "EVFS_RUNTIME_DIR is too long for a socket; choose a shorter path");
  }
  if (error != 0) {
    return Fail(error, "cannot find {}: {}; check {}", device, strerror(error),
                device.starts_with("bdev:") ? "EVFS_SPDK_CONF" : "EVFS_DEVICE");
  }
  TRY(EnsurePrivateFolder(folder.c_str()));
  return address;
}

Result<uid_t> PeerUser(int socket) {
  ucred peer{};
  socklen_t length = sizeof(peer);
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0) return Status(errno);
  return peer.uid;
}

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
