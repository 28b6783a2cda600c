// The address of a local socket, as a program gives it. ScreenSyscall() may use this.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "evfs/posix/process/path.h"

namespace evfs::posix {

inline constexpr size_t kPathOffset = offsetof(sockaddr_un, sun_path);

// The path in a socket's address, which may lack a terminator, or null.
inline const char* PathIn(const void* address, size_t bytes) {
  const auto* const local = static_cast<const sockaddr_un*>(address);
  return bytes > kPathOffset && local != nullptr && Readable(local, kPathOffset + 1) &&
                 local->sun_family == AF_UNIX && local->sun_path[0] != '\0' &&
                 bytes <= sizeof(sockaddr_un) + 1
             ? local->sun_path
             : nullptr;
}

}  // namespace evfs::posix
