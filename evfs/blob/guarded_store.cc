#include "evfs/blob/guarded_store.h"

#include <algorithm>

#include "evfs/blob/backup.h"

namespace evfs::blobstore {

Task<Status> GuardedStore::BackUp(Backup& backup) { return backup.Run(*guard_, device_bytes()); }

Task<Status> GuardedStore::Grow(uint64_t device_bytes) {
  CO_TRY(CheckWritable());
  const uint32_t before = guard_->geometry().clusters;
  const uint32_t after = Geometry::ClustersFor(device_bytes);
  if (after < before || RoundDown(device_bytes, kClusterBytes) > max_device_bytes())
    co_return Status(EINVAL);
  if (after == before) co_return Status();
  Status status = co_await guard_->Grow(after);
  const ClusterRun added{before, after - before};
  if (status.ok()) status = co_await AddClusters(added);
  CO_TRY(Outcome(status));
  total_clusters_ += added.count;
  co_return Status();
}

std::vector<BlobInfo> GuardedStore::List() const {
  std::vector<BlobInfo> list;
  for (size_t root = 0; root < sizes_.size(); ++root) {
    const Size& size = sizes_[root];
    if (size.id != 0) list.push_back({size.id, size.clusters, labels_[root]});
  }
  return list;
}

void GuardedStore::AddLoadedBlob(BlobInfo blob) {
  ++blob_count_;
  owned_clusters_ += blob.clusters;
  Insert(std::move(blob));
}

void GuardedStore::Insert(BlobInfo blob) {
  const size_t root = RootOfId(blob.id);
  sizes_.Set(root, {blob.id, blob.clusters});
  labels_.resize(sizes_.size());
  labels_[root] = std::move(blob.label);
}

Status GuardedStore::CheckChange(BlobId id) const {
  TRY(CheckWritable());
  return Status(Exists(id) ? 0 : ENOENT);
}

// A driver may not have heard of a failed write, so the guard's word comes first. Any failure
// leaves the driver's state in doubt, and ends all change.
Status GuardedStore::Outcome(const Status& status) {
  if (failure_.ok()) failure_ = guard_->failure().ok() ? status : guard_->failure();
  return failure_;
}

Task<Status> GuardedStore::SetSuperBlob(BlobId id) {
  const Mutex::Guard held = co_await setting_super_blob_.Lock();
  CO_TRY(CheckChange(id));
  const Status status = co_await StoreSuperBlob(id);
  CO_TRY(Outcome(status));
  super_blob_ = id;
  co_return Status();
}

Task<Result<BlobId>> GuardedStore::Create(std::string label, uint64_t clusters) {
  CO_TRY(CheckWritable());
  if (label.empty() || label.size() > kMaxLabelBytes) co_return Status(EINVAL);
  if (clusters > free_clusters() || blob_count_ >= guard_->geometry().max_blobs()) {
    co_return Status(ENOSPC);
  }
  ++blob_count_;
  owned_clusters_ += clusters;
  const Result<BlobId> id = co_await CreateBlob(label, clusters);
  CO_TRY(Outcome(id.status()));
  Insert({*id, clusters, std::move(label)});
  co_return *id;
}

Task<Status> GuardedStore::Resize(BlobId id, uint64_t clusters) {
  CO_TRY(CheckChange(id));
  const uint64_t before = ClustersOf(id);
  if (clusters == before) co_return Status();
  const uint64_t kept = std::min(before, clusters);
  if (clusters - kept > free_clusters()) co_return Status(ENOSPC);

  owned_clusters_ += clusters - kept;
  sizes_.Set(RootOfId(id), {id, kept});
  const Status status = co_await ResizeBlob(id, clusters);
  CO_TRY(Outcome(status));
  owned_clusters_ -= before - kept;
  sizes_.Set(RootOfId(id), {id, clusters});
  co_return Status();
}

Task<Status> GuardedStore::Delete(BlobId id) {
  CO_TRY(CheckChange(id));
  if (id == super_blob_) co_return Status(EBUSY);
  const uint64_t clusters = ClustersOf(id);
  sizes_.Set(RootOfId(id), {});
  const Status status = co_await DeleteBlob(id);
  CO_TRY(Outcome(status));
  --blob_count_;
  owned_clusters_ -= clusters;
  co_return Status();
}

Task<Status> GuardedStore::Transfer(IoDirection direction, BlobId id, uint64_t offset_bytes,
                                    std::span<const iovec> buffers) {
  if (!Exists(id)) return Finished(Status(ENOENT));
  if (read_only_ && direction == IoDirection::kWrite) return Finished(Status(EROFS));
  if (!IsValidTransfer(offset_bytes, buffers, ClustersOf(id) * kClusterBytes)) {
    return Finished(Status(EINVAL));
  }
  const uint64_t total_bytes = TotalBytes(buffers);
  if (total_bytes == 0) return Finished(Status());
  if (total_bytes <= PieceBytes(id, offset_bytes)) {
    return TransferPiece(direction, id, offset_bytes, buffers);
  }
  return TransferInPieces(direction, id, offset_bytes, buffers);
}

Task<Status> GuardedStore::TransferInPieces(IoDirection direction, BlobId id, uint64_t offset_bytes,
                                            std::span<const iovec> buffers) {
  const uint64_t total_bytes = TotalBytes(buffers);
  // Each cut adds at most one buffer, so the slices never move.
  std::vector<iovec> slices;
  slices.reserve(buffers.size() + DivideUp(total_bytes, kClusterBytes));
  TaskGroup pieces;
  for (uint64_t done = 0; done < total_bytes;) {
    const uint64_t bytes = std::min(total_bytes - done, PieceBytes(id, offset_bytes + done));
    const size_t first = slices.size();
    AppendSlice(buffers, done, bytes, slices);
    pieces.Spawn(
        TransferPiece(direction, id, offset_bytes + done, std::span(slices).subspan(first)));
    done += bytes;
  }
  co_return co_await pieces.Join();
}

Task<Status> GuardedStore::WriteDurably(BlobId id, uint64_t offset_bytes,
                                        std::span<const iovec> buffers) {
  const uint64_t bytes = TotalBytes(buffers);
  if (guard_->writes_durably() && !read_only_ && Exists(id) && bytes != 0 &&
      IsValidTransfer(offset_bytes, buffers, ClustersOf(id) * kClusterBytes) &&
      bytes <= PieceBytes(id, offset_bytes)) {
    co_return co_await WritePieceDurably(id, offset_bytes, buffers);
  }
  CO_TRY(co_await Write(id, offset_bytes, buffers));
  co_return co_await Flush();
}

Task<Result<uint64_t>> GuardedStore::Locate(BlobId id, uint64_t offset_bytes) {
  if (!Exists(id)) co_return Status(ENOENT);
  if (offset_bytes % kPageBytes != 0 || offset_bytes >= ClustersOf(id) * kClusterBytes) {
    co_return Status(EINVAL);
  }
  co_return co_await LocatePage(id, offset_bytes);
}

Task<Status> GuardedStore::Close() {
  const Status unloaded = co_await Unload();
  const Status closed = co_await guard_->Close();
  co_return Outcome(closed.ok() ? unloaded : closed);
}

}  // namespace evfs::blobstore
