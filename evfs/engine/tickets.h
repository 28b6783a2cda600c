#pragma once

#include <map>

#include "evfs/base/unique_fd.h"
#include "evfs/engine/session_table.h"
#include "evfs/shm/ticket.h"

namespace evfs::engine {

// Holds the open files that are on their way through sockets, each in a session of its own. First
// poller only.
class Tickets {
 public:
  explicit Tickets(SessionTable& sessions) : sessions_(sessions) {}

  Result<UniqueFd> Issue(const shm::Ticket& ticket);

  // Readable once a ticket is gone, and then it is time for Collect(). -1 before the first Issue().
  int fd() const { return ends_.get(); }
  void Collect();
  // Leaves the sessions to their table.
  void Close() { ends_ = UniqueFd(); }

 private:
  SessionTable& sessions_;
  // An inotify instance, with a watch for each ticket.
  UniqueFd ends_;
  std::map<int, Session*> holders_;
};

}  // namespace evfs::engine
