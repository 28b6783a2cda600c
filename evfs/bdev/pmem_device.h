// Persistent memory through libpmem: a DAX device, or a file on any file system.
#pragma once

#include <sys/uio.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>

#include "evfs/bdev/device.h"
#include "evfs/bdev/device_file.h"
#include "evfs/bdev/io_buffers.h"

namespace evfs {

// The core that the Device and the SPDK bdev share. Any poller may transfer, and the first
// flushes. Transfers have any
// alignment, lie within size_bytes(), and are done when they return.
class PmemMapping {
 public:
  static Result<std::unique_ptr<PmemMapping>> Map(const DeviceName& name, LockedFile file);

  PmemMapping(LockedFile file, std::span<std::byte> bytes, bool is_pmem)
      : file_(std::move(file)), bytes_(bytes), is_pmem_(is_pmem) {}
  PmemMapping(const PmemMapping&) = delete;
  PmemMapping& operator=(const PmemMapping&) = delete;
  ~PmemMapping();

  uint64_t size_bytes() const { return RoundDown(bytes_.size(), kPageBytes); }
  int fd() const { return file_.fd.get(); }
  bool is_pmem() const { return is_pmem_; }
  void Transfer(IoDirection direction, uint64_t offset_bytes, std::span<const iovec> buffers);
  // A fence on real persistent memory. Elsewhere it is msync(), which blocks.
  Status Flush();

 private:
  LockedFile file_;
  std::span<std::byte> bytes_;
  bool is_pmem_;
  // Whether msync() has anything to do.
  std::atomic<bool> dirty_ = false;
};

Result<std::unique_ptr<Device>> MakePmemDevice(const DeviceName& name, LockedFile file);

}  // namespace evfs
