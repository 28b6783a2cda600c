// Only the kernel can connect the two ends of a FIFO or a socket. So one that has its name in a
// mount has a stand-in in the volume's meeting folder. What the kernel then says of a
// stand-in leads back to the real name, in any process.
#pragma once

#include <sys/un.h>

#include "evfs/client/names/walk.h"
#include "evfs/posix/process/process.h"

namespace evfs::posix {

// Both fit a socket's address.
using StandInPath = Text<sizeof(sockaddr_un::sun_path)>;
using SocketName = Text<sizeof(sockaddr_un::sun_path) + 1>;

// How every stand-in's path starts.
inline constexpr const char* kStandInPrefix = "/proc/self/fd/";
// The sticky bit marks it.
inline constexpr mode_t kFifoStandInMode = S_IFIFO | S_ISVTX | DEFFILEMODE;

// The stand-in may not exist.
Result<StandInPath> FindStandIn(const Attachment& attachment, shm::NodeId node);
// Call it for a node that has just lost a name.
void RemoveStandIn(Attachment& attachment, const shm::Attributes& before);

Result<StandInPath> MakeFifoStandIn(const Attachment& attachment, shm::NodeId node);
// ScreenSyscall() may use it.
bool IsFifoStandIn(int fd);
// Outside() unless the descriptor is of a FIFO that still has a name in a mount.
Status FindFifo(int fd, client::PathEnd& path_end);

Result<sockaddr_un> AddressOf(std::string_view path);
// `name` is what the program has given.
Status BindStandIn(int socket, const Attachment& attachment, shm::NodeId node,
                   std::string_view name);
// That name, from the address that the kernel gives. False if this is not a stand-in's.
bool FindSocketName(std::string_view address, SocketName& name);

}  // namespace evfs::posix
