#include "evfs/fs/space/allocator.h"

namespace evfs::fs {

Task<Result<Layout::Blob>> Allocator::ResizeBlob(shm::NodeId owner, Layout::Blob blob,
                                                 uint32_t clusters) {
  if (blob.clusters == clusters) co_return blob;
  if (blob.clusters == 0) {
    const Label label{BlobKind::kFile, owner.generation, owner.inode};
    CO_TRY_ASSIGN(blob.id, co_await store_.Create(label.Encode(), clusters));
  } else if (clusters != 0) {
    CO_TRY(co_await store_.Resize(blob.id, clusters));
  } else {
    CO_TRY(co_await store_.Delete(blob.id));
  }
  blob.clusters = clusters;
  co_return blob;
}

// A resize costs several flushes, so a growing file gets more than it needs.
Task<Result<Layout::Blob>> Allocator::GrowBlob(shm::NodeId owner, Layout::Blob blob,
                                               uint32_t clusters) {
  constexpr uint32_t kMaxSlackClusters = 64;
  if (stopped() || (blob.clusters == 0 && !packs_.MayCreateBlob())) co_return blob;
  const uint32_t slack = std::min((blob.clusters + clusters) / 4, kMaxSlackClusters);
  if (space_.HasPlenty(clusters + slack)) clusters += slack;
  while (clusters != 0 && !space_.Fits({.clusters = clusters}, Space::Claim::kBulk)) clusters /= 2;
  space_.leaving().clusters += clusters;
  growing_clusters_ += clusters;
  const Result<Layout::Blob> grown = co_await ResizeBlob(owner, blob, blob.clusters + clusters);
  if (!grown.ok()) NoteReported(clusters);
  co_return grown;
}

void Allocator::NoteReported(uint32_t added_clusters) {
  space_.leaving().clusters -= added_clusters;
  growing_clusters_ -= added_clusters;
  reported_.WakeAll();
}

Task<Mutex::Guard> Allocator::StopGrowth() {
  Mutex::Guard stopped = co_await stopped_.Lock();
  while (growing_clusters_ != 0) co_await reported_.Wait();
  co_return stopped;
}

}  // namespace evfs::fs
