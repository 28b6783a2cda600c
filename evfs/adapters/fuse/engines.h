// The engines that a mount has had, one after the other, and the locks that went with them. Any
// thread.
//
// The kernel does not say whose descriptor a lock was taken through, and children inherit those. So
// a regular file gets a new number under each engine, and a process has lost a lock if it has a
// descriptor of a number on which one was lost.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <mutex>
#include <set>
#include <vector>

#include "evfs/client/session/volume.h"

namespace evfs::fuse {

class Engines {
 public:
  // `settings` must outlive it.
  void Configure(const client::VolumeSettings& settings);
  // As client::Volume::Attach().
  Result<client::Attachment*> Attach();
  // Null, or perhaps no longer alive.
  client::Attachment* current() const { return volume_.current(); }

  // The kernel's number for a node. It holds the generation too, so it never means another.
  uint64_t NumberOf(const client::Attachment& attachment, shm::NodeId node, bool regular);
  uint64_t NumberOf(const client::File& file) {
    return NumberOf(file.attachment(), file.node(), file.regular());
  }
  static shm::NodeId NodeOf(uint64_t number);
  // What the kernel is told as each node's generation. It tells this mount's files from others'.
  static uint32_t Mark();

  // EIO, and the first time a line that says why, if the thread's process has lost a lock.
  Status MayChange(client::Attachment& attachment, pid_t thread);

  // Whether those lines go to the engine's log, for want of a standard error.
  bool in_background = false;

 private:
  std::set<uint64_t> NumbersWithLostLocks();
  void Explain(client::Attachment& attachment, pid_t thread);

  client::Volume volume_;
  std::mutex mutex_;
  // Oldest first.
  std::vector<client::Attachment*> attachments_;
  // Threads that have had their line since the last engine came.
  std::set<pid_t> told_;
};

}  // namespace evfs::fuse
