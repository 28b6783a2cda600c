// Sockets with names in a mount, its files in their messages, and socket calls on its files.

#include "evfs/client/names/names.h"
#include "evfs/posix/calls/calls.h"
#include "evfs/posix/process/passed_files.h"
#include "evfs/posix/process/socket_address.h"
#include "evfs/posix/process/stand_ins.h"

namespace evfs::posix {
namespace {

SocketName NameIn(const void* address, size_t bytes) {
  const char* const path = PathIn(address, bytes);
  SocketName name;
  return name << std::string_view(
             path, strnlen(path, std::min(bytes, sizeof(sockaddr_un)) - kPathOffset));
}

// Naming a socket.

Outcome Bind(RoutedSyscall& routed) {
  if (Concerns(routed[0])) return Status(ENOTSOCK);
  const SocketName name = NameIn(routed[1], static_cast<socklen_t>(routed[2]));
  Path path(AT_FDCWD, name.c_str());
  PathEnd path_end;
  const Status found = path.Find(Ending::kStay, path_end);
  if (found.code() == kOutside && path.replacement() != nullptr) {
    TRY_ASSIGN(const sockaddr_un address, AddressOf(path.replacement()));
    return TryKernel(SYS_bind, routed[0].value, &address, sizeof(address));
  }
  TRY(found);
  const Result<shm::NodeId> node = client::Make(
      path_end, Caller::Current(), {S_IFSOCK | ACCESSPERMS, Process::current()->umask});
  if (!node.ok()) return node.code() == EEXIST ? Status(EADDRINUSE) : node.status();
  const Status bound = BindStandIn(routed[0], *path_end.attachment, *node, name.view());
  if (!bound.ok()) {
    (void)path_end.attachment->Call({.node = path_end.parent.node,
                                     .call = {.kind = shm::CallKind::kUnlink},
                                     .name = path_end.name});
  }
  return Done(bound);
}

Verdict ScreenBind(const Route&, Syscall& call) {
  return ServeIf(Concerns(call.Arg<int>(0)) ||
                 PathIn(call.Arg<void*>(1), call.Arg<socklen_t>(2)) != nullptr);
}

// Reaching one.

// The address that the kernel should get instead, or Outside().
Result<sockaddr_un> FindPeer(const void* address, size_t bytes) {
  if (PathIn(address, bytes) == nullptr) return Outside();
  const SocketName name = NameIn(address, bytes);
  Path path(AT_FDCWD, name.c_str());
  PathEnd path_end;
  const Status found = path.FindExisting(0, path_end);
  if (found.code() == kOutside && path.replacement() != nullptr)
    return AddressOf(path.replacement());
  TRY(found);
  TRY(Caller::Current().Check(path_end.target, W_OK));
  TRY_ASSIGN(const StandInPath stand_in, FindStandIn(*path_end.attachment, path_end.target.node));
  if (!S_ISSOCK(path_end.target.mode) || Kernel(SYS_access, stand_in.c_str(), F_OK) == -ENOENT) {
    return Status(ECONNREFUSED);
  }
  return AddressOf(stand_in.view());
}

// As ScreenPaths().
Verdict ScreenPeer(Syscall& call, const void* address, size_t bytes) {
  if (Concerns(call.Arg<int>(0))) return Verdict::kServe;
  const char* const path = PathIn(address, bytes);
  if (path == nullptr) return Verdict::kPass;
  if (StartsInside(AT_FDCWD, path) || setup->mount_hides_something) return Verdict::kServe;
  RunFromScreen(call);
  if (!MountMayExplain(call.result)) return Verdict::kDone;
  call.result = 0;
  return Verdict::kServe;
}

template <int kAddress>
constexpr Route ToAddress(long number) {
  const auto screen = [](const Route&, Syscall& call) {
    return ScreenPeer(call, call.Arg<void*>(kAddress), call.Arg<socklen_t>(kAddress + 1));
  };
  const auto serve = [](RoutedSyscall& routed) -> Outcome {
    if (Concerns(routed[0])) return Status(ENOTSOCK);
    TRY_ASSIGN(const sockaddr_un peer,
               FindPeer(routed[kAddress], static_cast<socklen_t>(routed[kAddress + 1])));
    std::array<long, 6> args = routed.call.args;
    args[kAddress] = AsWord(&peer);
    args[kAddress + 1] = sizeof(peer);
    return RoutedSyscall::WaitInKernel(routed.call.number, args);
  };
  return {number, screen, serve};
}

// Messages. One is like several, but for its length.

std::span<mmsghdr> MessagesOf(const Syscall& call) {
  const bool several = call.number == SYS_sendmmsg || call.number == SYS_recvmmsg;
  const size_t count = several ? std::min<size_t>(call.Arg<uint32_t>(2), IOV_MAX) : 1;
  auto* const first = call.Arg<mmsghdr*>(1);
  return {first, Readable(first, several ? count * sizeof(mmsghdr) : sizeof(msghdr)) ? count : 0};
}

bool PassesFiles(const msghdr& message) {
  bool any = false;
  if (Process::current()->descriptors.end() != 0)
    ForEachPassed(message, [&](int fd) { any |= Concerns(fd); });
  return any;
}

Verdict ScreenSend(const Route&, Syscall& call) {
  const std::span<mmsghdr> messages = MessagesOf(call);
  for (const mmsghdr& each : messages) {
    const msghdr& message = each.msg_hdr;
    if (PassesFiles(message)) return Verdict::kServe;
    if (messages.size() == 1) return ScreenPeer(call, message.msg_name, message.msg_namelen);
    if (PathIn(message.msg_name, message.msg_namelen) != nullptr) return Verdict::kServe;
  }
  return ServeIf(Concerns(call.Arg<int>(0)));
}

Outcome SendOne(int socket, msghdr message, int flags) {
  Result<sockaddr_un> peer = FindPeer(message.msg_name, message.msg_namelen);
  if (peer.ok()) {
    message.msg_name = &*peer;
    message.msg_namelen = sizeof(*peer);
  } else if (peer.code() != kOutside) {
    return peer.status();
  }
  Tickets tickets;
  if (PassesFiles(message)) TRY(tickets.Issue(message));
  return RoutedSyscall::WaitInKernel(SYS_sendmsg, {socket, AsWord(&message), flags});
}

Outcome Send(RoutedSyscall& routed) {
  if (Concerns(routed[0])) return Status(ENOTSOCK);
  const std::span<mmsghdr> messages = MessagesOf(routed.call);
  if (messages.empty()) return Outside();
  if (routed.call.number == SYS_sendmsg) return SendOne(routed[0], messages[0].msg_hdr, routed[2]);
  long count = 0;
  for (mmsghdr& each : messages) {
    const Outcome sent = SendOne(routed[0], each.msg_hdr, routed[3]);
    if (!sent.ok()) return count != 0 ? count : sent;
    each.msg_len = *sent;
    ++count;
  }
  return count;
}

// What the kernel gives back. A name is put right only in a buffer that has room for any.

bool HoldsAnyName(const void* address, const socklen_t* bytes) {
  return address != nullptr && Readable(bytes, sizeof(*bytes)) && *bytes >= sizeof(sockaddr_un);
}

bool MayBeStandIn(const void* address, socklen_t bytes) {
  const char* const path = PathIn(address, bytes);
  return path != nullptr && After(path, kStandInPrefix) != nullptr;
}

void ShowName(void* address, socklen_t& bytes) {
  SocketName name;
  if (!MayBeStandIn(address, bytes) || !FindSocketName(NameIn(address, bytes).view(), name)) return;
  char* const path = static_cast<sockaddr_un*>(address)->sun_path;
  std::fill_n(path, std::min<size_t>(bytes, sizeof(sockaddr_un)) - kPathOffset, 0);
  std::copy_n(name.c_str(), std::min(name.size() + 1, sizeof(sockaddr_un::sun_path)), path);
  bytes = kPathOffset + name.size() + 1;
}

template <int kAddress>
constexpr Route FromAddress(long number) {
  const auto screen = [](const Route&, Syscall& call) {
    if (Concerns(call.Arg<int>(0))) return Verdict::kServe;
    const void* const address = call.Arg<void*>(kAddress);
    const auto* const bytes = call.Arg<socklen_t*>(kAddress + 1);
    if (!HoldsAnyName(address, bytes)) return Verdict::kPass;
    RunFromScreen(call);
    return call.result >= 0 && MayBeStandIn(address, *bytes) ? Verdict::kServe : Verdict::kDone;
  };
  const auto serve = [](RoutedSyscall& routed) -> Outcome {
    if (Concerns(routed[0])) return Status(ENOTSOCK);
    ShowName(routed[kAddress], *static_cast<socklen_t*>(routed[kAddress + 1]));
    return routed.call.result;
  };
  return {number, screen, serve};
}

// From the screen to the rest of a call, since the kernel overwrites the lengths.
constinit thread_local bool names_have_room = false;

std::span<mmsghdr> ReceivedBy(const Syscall& call) {
  return {call.Arg<mmsghdr*>(1), call.number == SYS_recvmsg ? 1 : static_cast<size_t>(call.result)};
}

Verdict ScreenReceive(const Route&, Syscall& call) {
  if (Concerns(call.Arg<int>(0))) return Verdict::kServe;
  bool names = true;
  bool controls = false;
  for (const mmsghdr& each : MessagesOf(call)) {
    names &= HoldsAnyName(each.msg_hdr.msg_name, &each.msg_hdr.msg_namelen);
    controls |= each.msg_hdr.msg_controllen != 0;
  }
  if (!names && !controls) return Verdict::kPass;
  RunFromScreen(call);
  if (call.result < 0) return Verdict::kDone;
  bool any = false;
  for (const mmsghdr& each : ReceivedBy(call)) {
    any |= names && MayBeStandIn(each.msg_hdr.msg_name, each.msg_hdr.msg_namelen);
    ForEachPassed(each.msg_hdr, [&](int) { any = true; });
  }
  ThisThread(names_have_room) = names;
  return any ? Verdict::kServe : Verdict::kDone;
}

Outcome FinishReceiving(RoutedSyscall& routed) {
  if (Concerns(routed[0])) return Status(ENOTSOCK);
  const int flags = routed[routed.call.number == SYS_recvmsg ? 2 : 3];
  for (mmsghdr& each : ReceivedBy(routed.call)) {
    if (ThisThread(names_have_room)) ShowName(each.msg_hdr.msg_name, each.msg_hdr.msg_namelen);
    ForEachPassed(each.msg_hdr, [=](int fd) { RedeemTicket(fd, (flags & MSG_CMSG_CLOEXEC) != 0); });
  }
  return routed.call.result;
}

Outcome NotASocket(RoutedSyscall&) { return Status(ENOTSOCK); }

constexpr Route kRoutes[] = {
    {SYS_bind, ScreenBind, Bind},
    ToAddress<1>(SYS_connect),
    ToAddress<4>(SYS_sendto),
    {SYS_sendmsg, ScreenSend, Send},
    {SYS_sendmmsg, ScreenSend, Send},
    FromAddress<1>(SYS_getsockname),
    FromAddress<1>(SYS_getpeername),
    FromAddress<1>(SYS_accept),
    FromAddress<1>(SYS_accept4),
    FromAddress<4>(SYS_recvfrom),
    {SYS_recvmsg, ScreenReceive, FinishReceiving},
    {SYS_recvmmsg, ScreenReceive, FinishReceiving},
    OnFile(SYS_getsockopt, NotASocket),
    OnFile(SYS_setsockopt, NotASocket),
    OnFile(SYS_listen, NotASocket),
    OnFile(SYS_shutdown, NotASocket),
};

}  // namespace

Routes SocketRoutes() { return kRoutes; }

}  // namespace evfs::posix
