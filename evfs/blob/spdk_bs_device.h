#pragma once

#include <spdk/blob.h>

#include "evfs/base/sync.h"
#include "evfs/bdev/device.h"
#include "evfs/bdev/io_buffers.h"

namespace evfs::blobstore {

// A Device as SPDK's Blobstore wants one, in blocks of kPageBytes.
//
// Blobstore uses the vector calls for data, whose errors it passes on. It uses the others for
// metadata, where it loses errors and leaks on them, so those writes always seem to succeed: the
// guard remembers a failure.
class SpdkBsDevice : public spdk_bs_dev {
 public:
  explicit SpdkBsDevice(Device& device);
  SpdkBsDevice(const SpdkBsDevice&) = delete;
  SpdkBsDevice& operator=(const SpdkBsDevice&) = delete;

  // A request may bring this as the `user_ctx` of its options. A write is then durable when it
  // ends. A read moves nothing, and only notes where it would have been, which Blobstore does not
  // tell.
  // Blobstore drops the options of a request that waits for a resize, which is then a plain one.
  struct Extras {
    bool honoured = false;
    uint64_t device_offset_bytes = 0;
  };

  // While set, the super block reads as clean, so that a load trusts the masks.
  void ShowAsClean(bool clean) { show_as_clean_ = clean; }
  // While set, it reads as that of a store which has yet to grow.
  void ShowClusters(std::optional<uint32_t> clusters) { shown_clusters_ = clusters; }
  // The device's own Status for an errno value that came back through Blobstore.
  Status Explain(int code) const {
    return code != 0 && code == last_failure_->code() ? *last_failure_ : Status(code);
  }
  // Blobstore lets go of its device a few messages after an unload or a failed load.
  Task<> WaitForRelease() { co_await released_; }

 private:
  static SpdkBsDevice& Of(spdk_bs_dev* base) { return *static_cast<SpdkBsDevice*>(base); }

  template <IoDirection kDirection>
  static void OnData(spdk_bs_dev* base, spdk_io_channel*, iovec* buffers, int count, uint64_t page,
                     uint32_t, spdk_bs_dev_cb_args* reply);
  template <IoDirection kDirection>
  static void OnMetadata(spdk_bs_dev* base, spdk_io_channel*, void* bytes, uint64_t page,
                         uint32_t pages, spdk_bs_dev_cb_args* reply);
  Task<> Reply(Task<Status> work, spdk_bs_dev_cb_args* reply);
  Task<Status> MoveMetadata(IoDirection direction, uint64_t page, std::span<std::byte> bytes);
  Task<Status> EraseMetadata(uint64_t page, uint64_t pages);

  Device& device_;
  bool show_as_clean_ = false;
  std::optional<uint32_t> shown_clusters_;
  PerPoller<Status> last_failure_;
  Completion<bool> released_;
};

}  // namespace evfs::blobstore
