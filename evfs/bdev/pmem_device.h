// Persistent memory through libpmem: a DAX device, or a file on any file system.
#pragma once

#include <sys/uio.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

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

  PmemMapping(DeviceName name, LockedFile file) : name_(std::move(name)), file_(std::move(file)) {}
  PmemMapping(const PmemMapping&) = delete;
  PmemMapping& operator=(const PmemMapping&) = delete;
  ~PmemMapping();

  // Maps all that the file has by now. First poller only.
  Status Remap();

  uint64_t size_bytes() const { return size_bytes_; }
  int fd() const { return file_.fd.get(); }
  bool is_pmem() const { return is_pmem_; }
  void Transfer(IoDirection direction, uint64_t offset_bytes, std::span<const iovec> buffers);
  // A fence on real persistent memory. Elsewhere it is msync(), which blocks.
  Status Flush();

 private:
  const DeviceName name_;
  LockedFile file_;
  // The last is in use. Other pollers may still be copying through the earlier ones.
  std::vector<std::span<std::byte>> mappings_;
  std::atomic<std::byte*> base_ = nullptr;
  std::atomic<uint64_t> size_bytes_ = 0;
  bool is_pmem_ = false;
  // Whether msync() has anything to do.
  std::atomic<bool> dirty_ = false;
};

Result<std::unique_ptr<Device>> MakePmemDevice(const DeviceName& name, LockedFile file);

}  // namespace evfs
