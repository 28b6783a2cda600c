// Sockets with names in a mount, and socket calls on its files.

#include <sys/socket.h>
#include <sys/un.h>

#include "evfs/client/names/names.h"
#include "evfs/posix/calls/route.h"
#include "evfs/posix/process/stand_ins.h"

namespace evfs::posix {
namespace {

constexpr size_t kPathOffset = offsetof(sockaddr_un, sun_path);

// Whether the second and third arguments are the address of a socket with a path.
Verdict ScreenAddress(const Route&, Syscall& call) {
  const auto* address = call.Arg<const sockaddr_un*>(1);
  const auto bytes = call.Arg<socklen_t>(2);
  return ServeIf(bytes > kPathOffset && bytes <= sizeof(sockaddr_un) && Readable(address) &&
                 address->sun_family == AF_UNIX && address->sun_path[0] != '\0');
}

Outcome CallWithPath(const RoutedSyscall& routed, std::string_view path) {
  sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = {}};
  if (path.size() >= sizeof(address.sun_path)) return Status(ENAMETOOLONG);
  path.copy(address.sun_path, path.size());
  return TryKernel(routed.call.number, routed[0].value, &address, sizeof(address));
}

Outcome Bind(const RoutedSyscall& routed, const PathEnd& path_end) {
  const Caller& caller = Caller::Current();
  const Result<shm::NodeId> node =
      client::Make(path_end, caller, S_IFSOCK | (ACCESSPERMS & ~Process::current()->umask));
  if (!node.ok()) return node.code() == EEXIST ? Status(EADDRINUSE) : node.status();
  const Result<StandInPath> path = FindStandIn(*path_end.attachment, *node);
  Outcome bound = path.ok() ? CallWithPath(routed, path->view()) : path.status();
  if (bound.ok()) {
    Kernel(SYS_chmod, path->c_str(), DEFFILEMODE);
  } else {
    (void)path_end.attachment->Call({.node = path_end.parent.node,
                                     .call = {.kind = shm::CallKind::kUnlink},
                                     .name = path_end.name});
  }
  return bound;
}

Outcome Connect(const RoutedSyscall& routed, const PathEnd& path_end) {
  TRY(path_end.Exists());
  TRY(Caller::Current().Check(path_end.target, W_OK));
  if (!S_ISSOCK(path_end.target.mode)) return Status(ECONNREFUSED);
  TRY_ASSIGN(const StandInPath path, FindStandIn(*path_end.attachment, path_end.target.node));
  const Outcome connected = CallWithPath(routed, path.view());
  return connected.code() == ENOENT ? Status(ECONNREFUSED) : connected;
}

Outcome UseAddress(RoutedSyscall& routed) {
  const sockaddr_un* address = routed[1];
  Text<sizeof(sockaddr_un)> text;
  text << std::string_view(address->sun_path, static_cast<socklen_t>(routed[2]) - kPathOffset);
  const bool binds = routed.call.number == SYS_bind;
  Path path(AT_FDCWD, text.c_str());
  PathEnd path_end;
  const Status found = path.Find(binds ? Ending::kStay : Ending::kFollow, path_end);
  if (found.code() == kOutside && path.replacement() != nullptr) {
    return CallWithPath(routed, path.replacement());
  }
  TRY(found);
  return binds ? Bind(routed, path_end) : Connect(routed, path_end);
}

// The receiver would get only the placeholder.
Verdict ScreenRights(const Route&, Syscall& call) {
  auto* message = call.Arg<msghdr*>(1);
  if (Process::current()->descriptors.end() == 0 || !Readable(message) ||
      message->msg_controllen == 0 || !Readable(message->msg_control)) {
    return Verdict::kPass;
  }
  const char* end = static_cast<const char*>(message->msg_control) + message->msg_controllen;
  for (cmsghdr* part = CMSG_FIRSTHDR(message); part != nullptr; part = CMSG_NXTHDR(message, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    const char* part_end = std::min(end, reinterpret_cast<const char*>(part) + part->cmsg_len);
    for (const int* fd = reinterpret_cast<const int*>(CMSG_DATA(part));
         reinterpret_cast<const char*>(fd + 1) <= part_end; ++fd) {
      if (Concerns(*fd)) return Verdict::kServe;
    }
  }
  return Verdict::kPass;
}

Outcome NotASocket(RoutedSyscall&) { return Status(ENOTSOCK); }

constexpr Route kRoutes[] = {
    {SYS_bind, ScreenAddress, UseAddress},
    {SYS_connect, ScreenAddress, UseAddress},
    {SYS_sendmsg, ScreenRights, [](RoutedSyscall&) -> Outcome { return Status(EOPNOTSUPP); }},
    OnFile(SYS_getsockname, NotASocket),
    OnFile(SYS_getpeername, NotASocket),
    OnFile(SYS_getsockopt, NotASocket),
};

}  // namespace

Routes SocketRoutes() { return kRoutes; }

}  // namespace evfs::posix
