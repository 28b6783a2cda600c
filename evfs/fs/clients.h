#pragma once

#include <functional>

#include "evfs/base/range_set.h"
#include "evfs/base/task.h"
#include "evfs/shm/node.h"

namespace evfs::fs {

// What one poller of the file system must know of the attached programs. As it stands, there are
// none.
class Clients {
 public:
  virtual ~Clients() = default;

  // Visits every inode that a program holds, or will find that it holds.
  virtual void ForEachHeld(const std::function<void(shm::NodeId, bool mapped)>& /*visit*/) {}
  // Fails the next sync through each open of the inode.
  virtual void NoteWriteError(shm::NodeId /*node*/, int /*error*/) {}
  // Ends once every write that has been published to this poller is applied or chained. Other
  // events run meanwhile.
  virtual Task<> AwaitRound() { co_return; }
  // Ends once the sockets have been read, and the programs that are dead by now hold nothing.
  virtual Task<> NoticeDeaths() { co_return; }

  // The descriptor of a session's /proc/PID/pagemap, or -1.
  virtual int PageTablesOf(uint64_t /*session*/) { return -1; }
  virtual bool IsPinned(shm::NodeId /*node*/, Range /*range*/) { return false; }

  // Takes back the space that was set aside for writes still to come.
  virtual Task<> RevokeAllowances() { co_return; }
  // Takes back the files that were made for predictions. The gate must have been shut for a round.
  virtual void RevokeSpares() {}
};

// Leads to the Clients of the moment.
class CurrentClients {
 public:
  CurrentClients() = default;
  CurrentClients(const CurrentClients&) = delete;

  // Null for none.
  void Set(Clients* clients) { current_ = clients != nullptr ? clients : &none_; }
  Clients* operator->() const { return current_; }

 private:
  Clients none_;
  Clients* current_ = &none_;
};

}  // namespace evfs::fs
