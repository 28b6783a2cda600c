// Keeps the nodes that the kernel may still ask about from being freed. Any thread.
//
// A node is pinned for a moment after a lookup, so that the call which looked it up can finish
// even if another process removes it. One that loses its last name through the mount is pinned
// until the kernel forgets it, since a working directory or an O_PATH descriptor may still lead
// there. Pinning all that the kernel knows would keep the space of files that others remove.
#pragma once

#include <bit>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "evfs/client/session/attachment.h"

namespace evfs::fuse {

struct ReleaseFile {
  void operator()(client::File* file) const { file->Release(); }
};
using FileUse = std::unique_ptr<client::File, ReleaseFile>;

class Pins {
 public:
  void Add(FileUse file) {
    const std::lock_guard guard(mutex_);
    Pin& pin = pins_[KeyOf(file->node())];
    pin.file = std::move(file);
    pin.fresh = true;
  }
  bool Has(shm::NodeId node) {
    const std::lock_guard guard(mutex_);
    return pins_.contains(KeyOf(node));
  }
  void NoteRemoved(shm::NodeId node) {
    const std::lock_guard guard(mutex_);
    if (const auto found = pins_.find(KeyOf(node)); found != pins_.end()) {
      found->second.removed = true;
    }
  }
  void Forget(shm::NodeId node) {
    const std::lock_guard guard(mutex_);
    const auto found = pins_.find(KeyOf(node));
    if (found != pins_.end() && found->second.removed) pins_.erase(found);
  }
  // Ends the moment of those that were added before the last call.
  void Sweep() {
    const std::lock_guard guard(mutex_);
    for (auto at = pins_.begin(); at != pins_.end();) {
      Pin& pin = at->second;
      at = std::exchange(pin.fresh, false) || pin.removed ? std::next(at) : pins_.erase(at);
    }
  }

 private:
  struct Pin {
    FileUse file;
    bool fresh = false;
    bool removed = false;
  };

  static uint64_t KeyOf(shm::NodeId node) { return std::bit_cast<uint64_t>(node); }

  std::mutex mutex_;
  std::unordered_map<uint64_t, Pin> pins_;
};

}  // namespace evfs::fuse
