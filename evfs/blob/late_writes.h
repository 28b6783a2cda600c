#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>

#include "evfs/bdev/device.h"

namespace evfs {

// The pages that were written after a backup had read them, until its target has them too.
class LateWrites {
 public:
  void Add(uint64_t offset_bytes, const void* page);
  // Writes those that are there now. One at a time.
  Task<Status> RepeatOn(Device& target);

  uint64_t bytes() const { return (waiting_.size() + leaving_.size()) * kPageBytes; }

 private:
  struct alignas(kPageBytes) Page : std::array<std::byte, kPageBytes> {};

  // By offset.
  std::map<uint64_t, std::unique_ptr<Page>> waiting_;
  std::map<uint64_t, std::unique_ptr<Page>> leaving_;
};

}  // namespace evfs
