// An open image of a Ceph cluster. Any thread. librbd is loaded only once one is opened, since it
// takes longer to load than all of EvFS takes to start.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "evfs/base/result.h"
#include "evfs/bdev/device_name.h"

namespace evfs {

class RbdImage {
 public:
  enum class Op : uint8_t { kRead, kWrite, kFlush };

  static Result<std::unique_ptr<RbdImage>> Open(const DeviceName& name, bool read_only);

  RbdImage() = default;
  RbdImage(const RbdImage&) = delete;
  RbdImage& operator=(const RbdImage&) = delete;
  ~RbdImage();

  // How long a request may take: Ceph's rados_osd_op_timeout, if that is set.
  int64_t timeout_ns() const { return timeout_ns_; }

  // `done` is called on a thread of Ceph's, with a negated errno for a failure. `bytes` must last
  // until then.
  void Start(Op op, uint64_t offset_bytes, std::span<char> bytes,
             std::function<void(int64_t)> done);

  // These wait for the cluster, as the destructor does, and without end if it has died.
  Result<uint64_t> Measure();
  // As Device::Reserve(), with the image's exclusive lock. Ceph blocklists whom it is taken from.
  Result<uint64_t> Lock(uint64_t key, uint64_t stale_key);
  Status Unlock();

 private:
  Status Connect();
  Status OpenImage(const DeviceName& name, bool read_only);
  // The address of the client that has the lock, or empty.
  Result<std::string> FindOwner();
  bool IsWatching(const std::string& address);

  void* cluster_ = nullptr;
  void* pool_ = nullptr;
  void* image_ = nullptr;
  int64_t timeout_ns_ = 0;
};

}  // namespace evfs
