#include "evfs/engine/doors.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/file.h>

#include "evfs/base/log.h"
#include "evfs/engine/runtime_folder.h"

namespace evfs::engine {
namespace {

// The outer folder keeps others out. Within the inner one, the modes in the mount decide.
constexpr std::string_view kOuterEnding = ".d";
constexpr const char* kInner = "/meeting";

UniqueFd OpenDirectory(const std::string& path) {
  return UniqueFd(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

sockaddr_un AddressOf(const std::string& path) {
  sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = {}};
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  return address;
}

}  // namespace

Status Doors::Listen(Door door, const sockaddr_un& address) {
  UniqueFd fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (door != kNamespace) unlink(address.sun_path);
  // By umask and not by chmod, which would follow a symlink that a member had put in the meeting
  // folder.
  const mode_t usual = umask(0111);
  const int bound = bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address));
  umask(usual);
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.fd = fd.get()}};
  if (bound != 0 || listen(fd.get(), SOMAXCONN) != 0 ||
      epoll_ctl(epoll_, EPOLL_CTL_ADD, fd.get(), &event) != 0)
    return Status(errno);
  sockets_[door] = std::move(fd);
  return {};
}

Status Doors::OpenFolder() {
  TRY_ASSIGN(const std::string path, RuntimePath(address_, ".sock"));
  TRY_ASSIGN(const std::string outer, RuntimePath(address_, kOuterEnding));
  folder_lock_ = OpenDirectory(RuntimeFolder());
  flock(folder_lock_.get(), LOCK_SH | LOCK_NB);
  meeting_path_ = outer + kInner;
  mkdir(outer.c_str(), 0700);
  if (mkdir(meeting_path_.c_str(), 0700) == 0) chmod(meeting_path_.c_str(), ACCESSPERMS);
  // Its path may be too long for an address.
  const UniqueFd meeting = OpenMeetingFolder();
  Status status =
      Listen(kBack, AddressOf(fmt::format("/proc/self/fd/{}/{}", meeting.get(), shm::kBackDoor)));
  if (status.ok()) status = Listen(kFolder, AddressOf(path));
  if (!status.ok())
    return Fail(status.code(), "cannot listen on {}: {}; set EVFS_RUNTIME_DIR to another folder",
                path, status.message());
  socket_path_ = path;
  return {};
}

Status Doors::Open(int epoll) {
  epoll_ = epoll;
  TRY(OpenFolder());
  const Status status =
      Listen(kNamespace, address_.At(address_.kNamespace, "", 0).value_or(sockaddr_un{}));
  if (!status.ok()) {
    LogAt(LogLevel::kWarning,
          "cannot listen in the network namespace: {}; only those who look in {} will find this "
          "engine",
          status.message(), RuntimeFolder());
  }
  return {};
}

void Doors::Close() {
  unlink(socket_path_.c_str());
  sockets_ = {};
}

bool Doors::Restore() {
  if (!sockets_[kFolder].valid()) return false;
  const bool whole = access(socket_path_.c_str(), F_OK) == 0 &&
                     access(fmt::format("{}/{}", meeting_path_, shm::kBackDoor).c_str(), F_OK) == 0;
  return !whole && OpenFolder().ok();
}

bool Doors::Has(int fd) const {
  return std::ranges::any_of(sockets_, [fd](const UniqueFd& socket) { return socket.get() == fd; });
}

Doors::Rank Doors::RankOf(int socket, Door door) const {
  ucred peer{};
  socklen_t bytes = sizeof(peer);
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &bytes) != 0) return Rank::kStranger;
  if (peer.uid == geteuid() || peer.uid == 0 || address_.IsOwner(peer.uid)) return Rank::kOwner;
  return door == kBack || (group_ && address_.IsPeerIn(socket, *group_)) ? Rank::kMember
                                                                         : Rank::kStranger;
}

// In turn, so that a crowd at one does not block the others.
Doors::Visitor Doors::Accept() {
  for (size_t tries = 0; tries < sockets_.size(); ++tries) {
    const auto door = static_cast<Door>(next_++ % sockets_.size());
    if (!sockets_[door].valid()) continue;
    UniqueFd socket(accept4(sockets_[door].get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (socket.valid()) {
      const Rank rank = RankOf(socket.get(), door);
      return {std::move(socket), rank};
    }
    if (errno != EAGAIN) return {};
  }
  errno = EAGAIN;
  return {};
}

UniqueFd Doors::OpenMeetingFolder() const { return OpenDirectory(meeting_path_); }

bool HasDependents(const std::string& device) {
  const Result<std::string> outer = RuntimePath(device, kOuterEnding);
  return outer.ok() && flock(OpenDirectory(*outer + kInner).get(), LOCK_EX | LOCK_NB) != 0 &&
         errno == EWOULDBLOCK;
}

}  // namespace evfs::engine
