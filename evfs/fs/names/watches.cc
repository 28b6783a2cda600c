#include "evfs/fs/names/watches.h"

#include <algorithm>

namespace evfs::fs {
namespace {

// What a watch on a directory hears of the things in it.
constexpr uint32_t kChildEvents = IN_ACCESS | IN_MODIFY | IN_ATTRIB | IN_CLOSE | IN_OPEN;

}  // namespace

uint64_t Watches::Open(int32_t first_watch, std::function<void()> ring) {
  watchers_.emplace(++last_watcher_, Watcher{EventQueue(std::move(ring)), first_watch});
  return last_watcher_;
}

void Watches::Close(uint64_t watcher) {
  Watcher& closing = watchers_.at(watcher);
  for (const auto& [number, inode] : std::exchange(closing.inodes, {})) {
    ChangeWatchesOn(inode, [&](std::vector<Watch>& all) {
      std::erase_if(all, [&](const Watch& watch) { return watch.watcher == &closing; });
    });
  }
  watchers_.erase(watcher);
}

uint32_t Watches::MaskOn(uint32_t inode) const {
  const auto found = watches_.find(inode);
  if (found == watches_.end()) return 0;
  uint32_t mask = shm::kWatchedItself;
  for (const Watch& watch : found->second) mask |= watch.mask & IN_ALL_EVENTS;
  return mask;
}

void Watches::Show(uint32_t inode) {
  uint32_t mask = MaskOn(inode);
  for (auto [name, end] = names_.equal_range(inode); name != end; ++name) {
    mask |= MaskOn(name->second.directory) & kChildEvents;
  }
  tree_.inode(inode).watched = mask;
}

template <typename Change>
void Watches::ChangeWatchesOn(uint32_t inode, Change change) {
  const uint32_t before = MaskOn(inode);
  change(watches_[inode]);
  if (watches_[inode].empty()) watches_.erase(inode);
  const uint32_t after = MaskOn(inode);
  ForgetUnread();
  if (after == before) return;
  Show(inode);
  for (EntryRef ref = tree_.names().Oldest(inode); ref != 0; ref = tree_.names().Newer(ref)) {
    const shm::Entry& entry = tree_.entry(ref);
    if (before == 0) AddName({inode, entry.name()}, entry.inode);
    if (after == 0) DropName({inode, entry.name()}, entry.inode);
    Show(entry.inode);
  }
  tree_.view().header().watched_inodes = watches_.size();
}

Result<int32_t> Watches::AddWatch(uint64_t watcher, NodeId node, uint32_t mask,
                                  int32_t wanted_number) {
  if (!watchers_.contains(watcher)) return Status(EBADF);
  Watcher& owner = watchers_.at(watcher);
  // It comes from an engine that has died, with whatever events that had.
  const bool restored = wanted_number != 0;
  if (restored) owner.queue.Add({-1, IN_Q_OVERFLOW});
  if (restored && !tree_.Exists(node)) owner.queue.Add({wanted_number, IN_IGNORED});
  if (!tree_.Exists(node)) return Status(ENOENT);
  const int32_t fresh = restored ? wanted_number : owner.next_number;
  if (fresh == INT32_MAX || owner.inodes.contains(fresh)) return Status(ENOSPC);
  int32_t number = fresh;
  bool exists = false;
  ChangeWatchesOn(node.inode, [&](std::vector<Watch>& all) {
    const auto old = std::ranges::find(all, &owner, &Watch::watcher);
    if (old == all.end()) {
      all.push_back({&owner, fresh, mask});
      owner.inodes[fresh] = node.inode;
      owner.next_number += restored ? 0 : 1;
    } else if ((mask & IN_MASK_CREATE) != 0) {
      exists = true;
    } else {
      old->mask = (mask & IN_MASK_ADD) != 0 ? old->mask | mask : mask;
      number = old->number;
    }
  });
  NoteReleased(node.inode);
  if (exists) return Status(EEXIST);
  return number;
}

void Watches::End(Watcher& watcher, int32_t number) {
  ChangeWatchesOn(watcher.inodes.extract(number).mapped(), [&](std::vector<Watch>& all) {
    std::erase_if(all, [&](const Watch& watch) { return watch.watcher == &watcher; });
  });
  watcher.queue.Add({number, IN_IGNORED});
}

Status Watches::RemoveWatch(uint64_t watcher, int32_t number) {
  const auto found = watchers_.find(watcher);
  if (found == watchers_.end() || !found->second.inodes.contains(number)) return Status(EINVAL);
  End(found->second, number);
  return {};
}

Result<size_t> Watches::TakeEvents(uint64_t watcher, std::span<std::byte> buffer, bool& more) {
  if (!watchers_.contains(watcher)) return Status(EBADF);
  EventQueue& queue = watchers_.at(watcher).queue;
  ForgetUnread();
  const size_t bytes = queue.Take(buffer);
  more = !queue.empty();
  return bytes;
}

size_t Watches::PendingBytes(uint64_t watcher) const {
  return watchers_.contains(watcher) ? watchers_.at(watcher).queue.bytes() : 0;
}

void Watches::AddName(Place place, uint32_t inode) {
  if (!watches_.contains(place.directory)) return;
  names_.emplace(inode, Name{place.directory, std::string(place.name)});
  Show(inode);
}

void Watches::DropName(Place place, uint32_t inode) {
  for (auto [name, end] = names_.equal_range(inode); name != end; ++name) {
    if (name->second.directory != place.directory || name->second.text != place.name) continue;
    names_.erase(name);
    return Show(inode);
  }
}

// `about` is the inode whose kind the event shows, or 0.
void Watches::Send(uint32_t to, uint32_t event, uint32_t about, std::string_view name,
                   uint32_t cookie) {
  if ((tree_.inode(to).watched & event) == 0 || !watches_.contains(to)) return;
  ForgetUnread();
  const uint32_t mask = about != 0 && tree_.IsDirectory(about) ? event | IN_ISDIR : event;
  std::vector<Watch> spent;
  for (const Watch& watch : watches_.at(to)) {
    if ((watch.mask & event) == 0) continue;
    watch.watcher->queue.Add({watch.number, mask, cookie, std::string(name)});
    if ((watch.mask & IN_ONESHOT) != 0) spent.push_back(watch);
  }
  for (const Watch& watch : spent) End(*watch.watcher, watch.number);
}

void Watches::NoteNamed(Place place, uint32_t inode) {
  if (watches_.empty()) return;
  Send(inode, IN_ATTRIB, inode);
  AddName(place, inode);
  Send(place.directory, IN_CREATE, inode, place.name);
}

void Watches::NoteRemoved(Place place, uint32_t inode) {
  if (watches_.empty()) return;
  DropName(place, inode);
  if (!tree_.IsDirectory(inode)) Send(inode, IN_ATTRIB, inode);
  NoteReleased(inode);
  Send(place.directory, IN_DELETE, inode, place.name);
}

void Watches::SendMove(Place from, Place to, uint32_t inode) {
  const uint32_t cookie = ++last_cookie_;
  Send(from.directory, IN_MOVED_FROM, inode, from.name, cookie);
  Send(to.directory, IN_MOVED_TO, inode, to.name, cookie);
}

void Watches::NoteMoved(Place from, Place to, uint32_t moved, uint32_t other, bool exchange) {
  if (watches_.empty()) return;
  DropName(from, moved);
  DropName(to, other);
  AddName(to, moved);
  if (exchange) AddName(from, other);
  SendMove(from, to, moved);
  if (other != 0 && !exchange) Send(other, IN_ATTRIB, other);
  Send(moved, IN_MOVE_SELF, 0);
  if (exchange) {
    SendMove(to, from, other);
    Send(other, IN_MOVE_SELF, 0);
  } else if (other != 0) {
    NoteReleased(other);
  }
}

void Watches::NoteEvent(uint32_t inode, uint32_t event, uint32_t home) {
  if ((tree_.inode(inode).watched & event) == 0) return;
  const bool one_name = tree_.IsDirectory(inode) || tree_.inode(inode).links <= 1;
  // A watch that ends with its event takes names with it.
  std::vector<Name> names;
  for (auto [name, end] = names_.equal_range(inode); name != end; ++name) {
    if (one_name || home == 0 || name->second.directory == home) names.push_back(name->second);
  }
  for (const Name& name : names) Send(name.directory, event, inode, name.text);
  Send(inode, event, inode);
  if (one_name) tree_.view().header().unread_event = shm::EventKey(inode, event);
}

void Watches::NoteReleased(uint32_t inode) {
  if (!watches_.contains(inode) || tree_.inode(inode).links != 0) return;
  bool held = false;
  // Pairs with the fence in a close: it is seen here, or else is reported.
  shm::StoreLoadFence();
  clients_->ForEachHeld([&](NodeId node, bool /*mapped*/) { held |= node == tree_.IdOf(inode); });
  if (!held) NoteGone(inode);
}

void Watches::NoteGone(uint32_t inode) {
  if (watches_.empty()) return;
  Send(inode, IN_DELETE_SELF, 0);
  while (watches_.contains(inode)) {
    const Watch last = watches_.at(inode).back();
    End(*last.watcher, last.number);
  }
}

}  // namespace evfs::fs
