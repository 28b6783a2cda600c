// Files of a mount in SCM_RIGHTS messages. They travel as tickets: see shm/ticket.h.
#pragma once

#include <sys/socket.h>

#include "evfs/client/runtime/page_vector.h"
#include "evfs/posix/calls/route.h"

namespace evfs::posix {

// Visits each descriptor in the message's control data. ScreenSyscall() may use it.
template <typename Visit>
void ForEachPassed(const msghdr& message, Visit visit) {
  auto* const control = static_cast<std::byte*>(message.msg_control);
  const size_t bytes = message.msg_controllen;
  if (bytes == 0 || bytes > INT_MAX || !Readable(control, bytes)) return;
  for (size_t at = 0; at + sizeof(cmsghdr) <= bytes;) {
    auto* const part = reinterpret_cast<cmsghdr*>(control + at);
    if (part->cmsg_len < sizeof(cmsghdr) || part->cmsg_len > bytes - at) return;
    if (part->cmsg_level == SOL_SOCKET && part->cmsg_type == SCM_RIGHTS) {
      for (int& fd : std::span(reinterpret_cast<int*>(part + 1),
                               (part->cmsg_len - sizeof(cmsghdr)) / sizeof(int))) {
        visit(fd);
      }
    }
    at += CMSG_ALIGN(part->cmsg_len);
  }
}

// The tickets of a message that is being sent.
class Tickets {
 public:
  Tickets() = default;
  Tickets(const Tickets&) = delete;
  ~Tickets();

  // Gives the message a copy of its control data, with tickets in place of files.
  Status Issue(msghdr& message);

 private:
  client::PageVector<int> issued_;
  client::Pages control_;
};

// If `fd`, which has just been received, is a ticket of a mount's, makes it stand for that file.
// Otherwise, and on a failure, it stays as it is.
void RedeemTicket(int fd, bool close_on_exec);

}  // namespace evfs::posix
