#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "evfs/fs/clients.h"
#include "evfs/fs/names/event_queue.h"
#include "evfs/fs/names/tree.h"

namespace evfs::fs {

// inotify: who watches what, and their events. It keeps Inode::watched true, by which programs know
// what to report. First poller only.
class Watches {
 public:
  struct Place {
    uint32_t directory;
    std::string_view name;
  };

  Watches(const Tree& tree, const CurrentClients& clients) : tree_(tree), clients_(clients) {}

  // Gives the watcher's number. `ring` is as for an EventQueue.
  uint64_t Open(int32_t first_watch, std::function<void()> ring);
  void Close(uint64_t watcher);

  // As the calls of these names in shm/descriptor.h.
  Result<int32_t> AddWatch(uint64_t watcher, NodeId node, uint32_t mask, int32_t wanted_number);
  Status RemoveWatch(uint64_t watcher, int32_t number);
  Result<size_t> TakeEvents(uint64_t watcher, std::span<std::byte> buffer, bool& more);
  size_t PendingBytes(uint64_t watcher) const;

  // Each of these comes after its change of the tree.
  void NoteNamed(Place place, uint32_t inode);
  void NoteRemoved(Place place, uint32_t inode);
  // `other` had the new name, or is 0.
  void NoteMoved(Place from, Place to, uint32_t moved, uint32_t other, bool exchange);
  // Of an inode with several names, only those in `home` have the event, unless that is 0.
  void NoteEvent(uint32_t inode, uint32_t event, uint32_t home = 0);
  // Somebody has let go of it.
  void NoteReleased(uint32_t inode);
  // It has no name, and nobody holds it.
  void NoteGone(uint32_t inode);

 private:
  struct Watcher {
    EventQueue queue;
    int32_t next_number;
    std::unordered_map<int32_t, uint32_t> inodes = {};
  };
  struct Watch {
    Watcher* watcher;
    int32_t number;
    uint32_t mask;
  };
  struct Name {
    uint32_t directory;
    std::string text;
  };

  uint32_t MaskOn(uint32_t inode) const;
  void Show(uint32_t inode);
  template <typename Change>
  void ChangeWatchesOn(uint32_t inode, Change change);
  void End(Watcher& watcher, int32_t number);
  void AddName(Place place, uint32_t inode);
  void DropName(Place place, uint32_t inode);
  void Send(uint32_t to, uint32_t event, uint32_t about, std::string_view name = {},
            uint32_t cookie = 0);
  void SendMove(Place from, Place to, uint32_t inode);
  void ForgetUnread() const { tree_.view().header().unread_event = 0; }

  const Tree& tree_;
  const CurrentClients& clients_;
  std::map<uint64_t, Watcher> watchers_;
  uint64_t last_watcher_ = 0;
  // The kernel's, which share the queue, count up from 1.
  uint32_t last_cookie_ = 1U << 31;
  std::unordered_map<uint32_t, std::vector<Watch>> watches_;
  // By inode: its names in directories that are watched.
  std::unordered_multimap<uint32_t, Name> names_;
};

}  // namespace evfs::fs
