#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <vector>

#include "evfs/blob/cluster_allocator.h"
#include "evfs/blob/guarded_store.h"

namespace evfs::blobstore {

// As Driver::Load(), but it writes nothing, not even a claim, and the store refuses changes.
Task<Result<std::unique_ptr<BlobStore>>> LoadReadOnly(Device& device);

// Our own reader and writer of Blobstore's format. Pages and clusters are reused only once the root
// that let them go is durable.
class BuiltinStore final : public GuardedStore {
 public:
  // Only if the store is read-only may the blobs of `scan` share clusters.
  BuiltinStore(std::unique_ptr<Guard> loaded, StoreScan scan, bool read_only = false);

  // Writes a blob's pages anew, as the scan gave them.
  Task<Status> Rewrite(BlobId id) { return Persist(blobs_[RootOfId(id)]); }

 private:
  // A run of a blob's clusters, by where it ends: in the blob, and on the device.
  struct RunEnd {
    uint64_t blob_bytes;
    uint64_t device_bytes;
  };

  struct DeviceExtent {
    uint64_t device_offset_bytes;
    uint64_t contiguous_bytes;
  };

  Task<Status> StoreSuperBlob(BlobId id) override;
  Task<Result<BlobId>> CreateBlob(const std::string& label, uint64_t clusters) override;
  Task<Status> ResizeBlob(BlobId id, uint64_t clusters) override;
  Task<Status> DeleteBlob(BlobId id) override;
  Task<Status> AddClusters(ClusterRun added) override {
    clusters_.Release(added);
    return Finished(Status());
  }
  uint64_t PieceBytes(BlobId id, uint64_t offset_bytes) const override {
    return FindExtent(id, offset_bytes).contiguous_bytes;
  }
  Task<Status> TransferPiece(IoDirection direction, BlobId id, uint64_t offset_bytes,
                             std::span<const iovec> buffers) override;
  Task<Result<uint64_t>> LocatePage(BlobId id, uint64_t offset_bytes) override {
    return Finished<Result<uint64_t>>(FindExtent(id, offset_bytes).device_offset_bytes);
  }
  Task<Status> WritePieceDurably(BlobId id, uint64_t offset_bytes,
                                 std::span<const iovec> buffers) override {
    return guard().WriteDurably(FindExtent(id, offset_bytes).device_offset_bytes, buffers);
  }
  // The masks are never written, so there is nothing to save.
  Task<Status> Unload() override { return Finished(Status()); }

  DeviceExtent FindExtent(BlobId id, uint64_t offset_bytes) const;
  Task<Status> Persist(BlobRecord record);
  Task<Status> WriteMetadataPage(uint32_t index, Page page);
  void Publish(BlobRecord record);
  void ClaimPage(uint32_t index);
  uint32_t AllocatePage();

  // By the index of the root.
  std::vector<BlobRecord> blobs_;
  Replicated<std::shared_ptr<const std::vector<RunEnd>>> run_ends_;
  ClusterAllocator clusters_;
  // The free metadata pages are these, and all from `unused_from_` on.
  std::set<uint32_t> free_pages_;
  uint32_t unused_from_ = 0;
};

}  // namespace evfs::blobstore
