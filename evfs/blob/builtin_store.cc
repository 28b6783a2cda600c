#include "evfs/blob/builtin_store.h"

#include <algorithm>

namespace evfs::blobstore {
namespace {

Task<Status> WritePage(Guard& guard, uint32_t number, Page page) {
  const iovec buffer{page.data(), page.size()};
  co_return co_await guard.Write(number * kPageBytes, std::span(&buffer, 1));
}

// Shortens `runs` to `clusters`, and returns what that cuts off.
std::vector<ClusterRun> CutRuns(std::vector<ClusterRun>& runs, uint64_t clusters) {
  std::vector<ClusterRun> cut;
  for (ClusterRun& run : runs) {
    const uint32_t kept = std::min<uint64_t>(run.count, clusters);
    if (kept < run.count) cut.push_back({run.first + kept, run.count - kept});
    run.count = kept;
    clusters -= kept;
  }
  std::erase_if(runs, [](const ClusterRun& run) { return run.count == 0; });
  return cut;
}

}  // namespace

Task<Result<std::unique_ptr<BlobStore>>> LoadReadOnly(Device& device) {
  CO_TRY_ASSIGN(std::unique_ptr<Guard> guard, co_await Guard::Inspect(device));
  StoreScan scan = guard->Scan();
  CO_TRY(RequireSound(scan));
  co_return std::make_unique<BuiltinStore>(std::move(guard), std::move(scan), true);
}

Task<Status> BuiltinStore::StoreSuperBlob(BlobId id) {
  const PageBuffer page(kPageBytes);
  EncodeSuperBlock({guard().geometry(), id}, PageOf(page));
  co_return co_await WritePage(guard(), 0, PageOf(page));
}

BuiltinStore::BuiltinStore(std::unique_ptr<Guard> loaded, StoreScan scan, bool read_only)
    : GuardedStore(std::move(loaded), read_only),
      clusters_(
          {guard().geometry().first_data_cluster(), static_cast<uint32_t>(total_clusters())}) {
  for (BlobRecord& record : scan.blobs) {
    ClaimPage(RootOfId(record.id));
    for (const uint32_t index : record.chain) ClaimPage(index);
    for (const ClusterRun& run : record.runs) {
      if (!read_only) clusters_.Claim(run);
    }
    AddLoadedBlob({record.id, record.clusters(), record.label});
    Publish(std::move(record));
  }
  SetLoadedSuperBlob(scan.super_blob);
}

Task<Result<BlobId>> BuiltinStore::CreateBlob(const std::string& label, uint64_t clusters) {
  const BlobId id = IdOfRoot(AllocatePage());
  BlobRecord record;
  record.id = id;
  record.label = label;
  clusters_.Extend(record.runs, clusters);
  CO_TRY(co_await Persist(std::move(record)));
  co_return id;
}

Task<Status> BuiltinStore::ResizeBlob(BlobId id, uint64_t clusters) {
  BlobRecord record = blobs_[RootOfId(id)];
  const std::vector<ClusterRun> cut = CutRuns(record.runs, clusters);
  clusters_.Extend(record.runs, clusters - record.clusters());
  CO_TRY(co_await Persist(std::move(record)));
  for (const ClusterRun& run : cut) clusters_.Release(run);
  co_return Status();
}

Task<Status> BuiltinStore::DeleteBlob(BlobId id) {
  const PageBuffer blank(kPageBytes);
  CO_TRY(co_await WriteMetadataPage(RootOfId(id), PageOf(blank)));
  const BlobRecord record = std::exchange(blobs_[RootOfId(id)], BlobRecord());
  run_ends_.Set(RootOfId(id), nullptr);
  free_pages_.insert(RootOfId(id));
  free_pages_.insert(record.chain.begin(), record.chain.end());
  for (const ClusterRun& run : record.runs) clusters_.Release(run);
  co_return Status();
}

Task<Status> BuiltinStore::TransferPiece(IoDirection direction, BlobId id, uint64_t offset_bytes,
                                         std::span<const iovec> buffers) {
  const uint64_t at = FindExtent(id, offset_bytes).device_offset_bytes;
  return evfs::Transfer(guard(), direction, at, buffers);
}

BuiltinStore::DeviceExtent BuiltinStore::FindExtent(BlobId id, uint64_t offset_bytes) const {
  const RunEnd& end =
      *std::ranges::upper_bound(*run_ends_[RootOfId(id)], offset_bytes, {}, &RunEnd::blob_bytes);
  const uint64_t left_bytes = end.blob_bytes - offset_bytes;
  return {end.device_bytes - left_bytes, left_bytes};
}

// Writes a new chain to free pages, and then the root, which commits the change.
Task<Status> BuiltinStore::Persist(BlobRecord record) {
  const std::vector<uint32_t> old_chain = std::move(record.chain);
  record.chain.assign(ChainPagesNeeded(record), 0);
  for (uint32_t& index : record.chain) index = AllocatePage();
  const PageBuffer pages = EncodeBlobPages(record);

  TaskGroup chain;
  for (size_t i = 0; i < record.chain.size(); ++i) {
    chain.Spawn(WriteMetadataPage(record.chain[i], PageOf(pages, 1 + i)));
  }
  CO_TRY(co_await chain.Join());
  CO_TRY(co_await WriteMetadataPage(RootOfId(record.id), PageOf(pages)));
  free_pages_.insert(old_chain.begin(), old_chain.end());
  Publish(std::move(record));
  co_return Status();
}

Task<Status> BuiltinStore::WriteMetadataPage(uint32_t index, Page page) {
  return WritePage(guard(), guard().geometry().metadata_start() + index, page);
}

void BuiltinStore::Publish(BlobRecord record) {
  const size_t root = RootOfId(record.id);
  if (root >= blobs_.size()) blobs_.resize(root + 1);
  auto ends = std::make_shared<std::vector<RunEnd>>();
  uint64_t end_bytes = 0;
  for (const ClusterRun& run : record.runs) {
    end_bytes += run.count * kClusterBytes;
    ends->push_back({end_bytes, run.end() * kClusterBytes});
  }
  run_ends_.Set(root, std::move(ends));
  blobs_[root] = std::move(record);
}

void BuiltinStore::ClaimPage(uint32_t index) {
  while (unused_from_ <= index) free_pages_.insert(free_pages_.end(), unused_from_++);
  free_pages_.erase(index);
}

// The lowest free page, which keeps short the part of the metadata that a load reads.
uint32_t BuiltinStore::AllocatePage() {
  const uint32_t index = free_pages_.empty() ? unused_from_ : *free_pages_.begin();
  ClaimPage(index);
  return index;
}

}  // namespace evfs::blobstore
