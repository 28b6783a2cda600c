#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "evfs/base/sync.h"
#include "evfs/bdev/io_buffers.h"
#include "evfs/blob/blob_store.h"
#include "evfs/blob/guard.h"

namespace evfs::blobstore {

// The part of a BlobStore that both drivers share. It checks arguments, reserves space, splits
// transfers and reports the guard's failure, so a driver sees only requests that can succeed.
class GuardedStore : public BlobStore {
 public:
  uint64_t total_clusters() const final { return total_clusters_; }
  uint64_t free_clusters() const final { return total_clusters() - owned_clusters_; }
  uint64_t blob_budget() const final { return guard_->geometry().blob_budget(); }
  uint64_t blob_count() const final { return blob_count_; }
  uint64_t device_bytes() const final { return guard_->size_bytes() + kLogBytes; }
  uint64_t max_device_bytes() const final {
    return guard_->geometry().max_clusters(blob_count_) * kClusterBytes + kLogBytes;
  }
  Task<Status> Grow(uint64_t device_bytes) final;
  Task<Status> BackUp(Backup& backup) final;
  const std::vector<std::string>& bad_pages() const final { return guard_->bad_pages(); }
  Task<Status> Mend() final {
    return read_only_ ? Finished(Status(EROFS)) : guard_->CommitMended();
  }
  std::vector<BlobInfo> List() const final;
  std::optional<BlobId> super_blob() const final { return super_blob_; }

  Task<Status> SetSuperBlob(BlobId id) final;
  Task<Result<BlobId>> Create(std::string label, uint64_t clusters) final;
  Task<Status> Resize(BlobId id, uint64_t clusters) final;
  Task<Status> Delete(BlobId id) final;

  Task<Status> Read(BlobId id, uint64_t offset_bytes, std::span<const iovec> buffers) final {
    return Transfer(IoDirection::kRead, id, offset_bytes, buffers);
  }
  Task<Status> Write(BlobId id, uint64_t offset_bytes, std::span<const iovec> buffers) final {
    return Transfer(IoDirection::kWrite, id, offset_bytes, buffers);
  }
  Task<Result<uint64_t>> Locate(BlobId id, uint64_t offset_bytes) final;
  Task<Status> OpenChannel() override { return guard_->OpenChannel(); }
  void CloseChannel() override { guard_->CloseChannel(); }
  Task<Status> Flush() final { return guard_->Flush(); }
  Task<Status> WriteDurably(BlobId id, uint64_t offset_bytes, std::span<const iovec> buffers) final;
  Task<Status> Close() final;

 protected:
  explicit GuardedStore(std::unique_ptr<Guard> guard, bool read_only = false)
      : guard_(std::move(guard)),
        read_only_(read_only),
        total_clusters_(guard_->geometry().clusters - guard_->geometry().first_data_cluster()) {}

  Guard& guard() const { return *guard_; }
  // For a driver to report what it finds at load.
  void AddLoadedBlob(BlobInfo blob);
  void SetLoadedSuperBlob(std::optional<BlobId> id) { super_blob_ = id; }

  virtual Task<Status> StoreSuperBlob(BlobId id) = 0;
  virtual Task<Result<BlobId>> CreateBlob(const std::string& label, uint64_t clusters) = 0;
  virtual Task<Status> ResizeBlob(BlobId id, uint64_t clusters) = 0;
  virtual Task<Status> DeleteBlob(BlobId id) = 0;
  // The guard has grown by these.
  virtual Task<Status> AddClusters(ClusterRun added) = 0;
  // These three are for any poller. The most that one TransferPiece() at this offset may move.
  virtual uint64_t PieceBytes(BlobId id, uint64_t offset_bytes) const = 0;
  virtual Task<Status> TransferPiece(IoDirection direction, BlobId id, uint64_t offset_bytes,
                                     std::span<const iovec> buffers) = 0;
  virtual Task<Result<uint64_t>> LocatePage(BlobId id, uint64_t offset_bytes) = 0;
  virtual Task<Status> WritePieceDurably(BlobId id, uint64_t offset_bytes,
                                         std::span<const iovec> buffers) = 0;
  virtual Task<Status> Unload() = 0;

 private:
  struct Size {
    // 0 for an unused slot.
    BlobId id = 0;
    uint64_t clusters = 0;
  };

  bool Exists(BlobId id) const { return id != 0 && sizes_[RootOfId(id)].id == id; }
  uint64_t ClustersOf(BlobId id) const { return sizes_[RootOfId(id)].clusters; }
  Status CheckWritable() const { return read_only_ ? Status(EROFS) : failure_; }
  Status CheckChange(BlobId id) const;
  Status Outcome(const Status& status);
  void Insert(BlobInfo blob);
  Task<Status> Transfer(IoDirection direction, BlobId id, uint64_t offset_bytes,
                        std::span<const iovec> buffers);
  Task<Status> TransferInPieces(IoDirection direction, BlobId id, uint64_t offset_bytes,
                                std::span<const iovec> buffers);

  std::unique_ptr<Guard> guard_;
  const bool read_only_;
  uint64_t total_clusters_;
  // By the index of the root.
  Replicated<Size> sizes_;
  std::vector<std::string> labels_;
  std::optional<BlobId> super_blob_;
  Mutex setting_super_blob_;
  // These two count from before a change that adds until after one that takes away.
  uint64_t blob_count_ = 0;
  uint64_t owned_clusters_ = 0;
  Status failure_;
};

}  // namespace evfs::blobstore
