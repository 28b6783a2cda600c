#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "evfs/shm/sharding.h"

namespace evfs::fs {

// The inode numbers that are free. A file's number decides its poller, so they are given out such
// that the files which were made lately, and still have a name, are spread evenly. First poller
// only.
class InodeNumbers {
 public:
  InodeNumbers(shm::Sharding sharding, uint32_t limit)
      : sharding_(sharding), limit_(limit), pollers_(sharding.pollers()) {}

  // Numbers in use lie below this.
  uint32_t end() const { return end_; }
  // 0 if all are in use. It is taken once NoteMade() is called.
  uint32_t Choose(const std::function<bool(uint32_t)>& in_use);

  // A guess at one that will be chosen soon after `chosen`, or 0.
  uint32_t Likely(uint32_t chosen);
  void NoteMade(uint32_t number, bool regular);
  void NoteFileRemoved(uint32_t number);
  void NoteFreed(uint32_t number) { Of(number).free.push_back(number); }
  // A replay takes numbers without asking.
  void Rebuild(const std::function<bool(uint32_t)>& in_use);

 private:
  struct Poller {
    // It may hold some that are in use.
    std::vector<uint32_t> free;
    // Files given to it. Only the differences count, and they stay small.
    int64_t files = 0;
  };

  Poller& Of(uint32_t number) { return pollers_[sharding_.OwnerOf(number)]; }

  const shm::Sharding sharding_;
  const uint32_t limit_;
  std::vector<Poller> pollers_;
  uint32_t end_ = 1;
};

}  // namespace evfs::fs
