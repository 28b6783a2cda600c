#include "evfs/blob/builtin_driver.h"

#include <algorithm>
#include <set>

#include "evfs/base/log.h"
#include "evfs/blob/cluster_allocator.h"
#include "evfs/blob/guarded_store.h"

namespace evfs::blobstore {
namespace {

Task<Status> WritePage(Guard& guard, uint32_t number, Page page) {
  const iovec buffer{page.data(), page.size()};
  co_return co_await guard.Write(number * kPageBytes, std::span(&buffer, 1));
}

Task<Status> WriteSuperBlock(Guard& guard, std::optional<BlobId> super_blob) {
  const PageBuffer page(kPageBytes);
  EncodeSuperBlock({guard.geometry(), super_blob}, PageOf(page));
  co_return co_await WritePage(guard, 0, PageOf(page));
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

// Pages and clusters are reused only once the root that let them go is durable.
class BuiltinStore final : public GuardedStore {
 public:
  BuiltinStore(std::unique_ptr<Guard> loaded, StoreScan scan)
      : GuardedStore(std::move(loaded)),
        clusters_(
            {guard().geometry().first_data_cluster(), static_cast<uint32_t>(total_clusters())}) {
    for (BlobRecord& record : scan.blobs) {
      ClaimPage(RootOfId(record.id));
      for (const uint32_t index : record.chain) ClaimPage(index);
      for (const ClusterRun& run : record.runs) clusters_.Claim(run);
      AddLoadedBlob({record.id, record.clusters(), record.label});
      Publish(std::move(record));
    }
    SetLoadedSuperBlob(scan.super_blob);
  }

 private:
  struct Blob {
    BlobRecord record;
    // For each run, the offset in the blob at which it ends.
    std::vector<uint64_t> run_end_bytes;
  };
  struct Place {
    uint64_t device_offset_bytes;
    uint64_t contiguous_bytes;
  };

  Task<Status> StoreSuperBlob(BlobId id) override { return WriteSuperBlock(guard(), id); }

  Task<Result<BlobId>> CreateBlob(const std::string& label, uint64_t clusters) override {
    const BlobId id = IdOfRoot(AllocatePage());
    BlobRecord record;
    record.id = id;
    record.label = label;
    clusters_.Extend(record.runs, clusters);
    CO_TRY(co_await Persist(std::move(record)));
    co_return id;
  }

  Task<Status> ResizeBlob(BlobId id, uint64_t clusters) override {
    BlobRecord record = blobs_[RootOfId(id)].record;
    const std::vector<ClusterRun> cut = CutRuns(record.runs, clusters);
    clusters_.Extend(record.runs, clusters - record.clusters());
    CO_TRY(co_await Persist(std::move(record)));
    for (const ClusterRun& run : cut) clusters_.Release(run);
    co_return Status();
  }

  Task<Status> DeleteBlob(BlobId id) override {
    const PageBuffer blank(kPageBytes);
    CO_TRY(co_await WriteMetadataPage(RootOfId(id), PageOf(blank)));
    const BlobRecord record = std::exchange(blobs_[RootOfId(id)], Blob()).record;
    free_pages_.insert(RootOfId(id));
    free_pages_.insert(record.chain.begin(), record.chain.end());
    for (const ClusterRun& run : record.runs) clusters_.Release(run);
    co_return Status();
  }

  uint64_t PieceBytes(BlobId id, uint64_t offset_bytes) const override {
    return Locate(id, offset_bytes).contiguous_bytes;
  }

  Task<Status> TransferPiece(IoDirection direction, BlobId id, uint64_t offset_bytes,
                             std::span<const iovec> buffers) override {
    const uint64_t at = Locate(id, offset_bytes).device_offset_bytes;
    return evfs::Transfer(guard(), direction, at, buffers);
  }

  // The masks are never written, so there is nothing to save.
  Task<Status> Unload() override { return FinishedIo(Status()); }

  Place Locate(BlobId id, uint64_t offset_bytes) const {
    const Blob& blob = blobs_[RootOfId(id)];
    const auto end = std::ranges::upper_bound(blob.run_end_bytes, offset_bytes);
    const ClusterRun& run = blob.record.runs[end - blob.run_end_bytes.begin()];
    const uint64_t left_bytes = *end - offset_bytes;
    return {run.end() * kClusterBytes - left_bytes, left_bytes};
  }

  // Writes a new chain to free pages, and then the root, which commits the change.
  Task<Status> Persist(BlobRecord record) {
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

  Task<Status> WriteMetadataPage(uint32_t index, Page page) {
    return WritePage(guard(), guard().geometry().metadata_start() + index, page);
  }

  void Publish(BlobRecord record) {
    const size_t root = RootOfId(record.id);
    if (root >= blobs_.size()) blobs_.resize(root + 1);
    Blob& blob = blobs_[root];
    blob.record = std::move(record);
    blob.run_end_bytes.clear();
    uint64_t end_bytes = 0;
    for (const ClusterRun& run : blob.record.runs) {
      end_bytes += run.count * kClusterBytes;
      blob.run_end_bytes.push_back(end_bytes);
    }
  }

  void ClaimPage(uint32_t index) {
    while (unused_from_ <= index) free_pages_.insert(free_pages_.end(), unused_from_++);
    free_pages_.erase(index);
  }

  // The lowest free page, which keeps short the part of the metadata that a load reads.
  uint32_t AllocatePage() {
    const uint32_t index = free_pages_.empty() ? unused_from_ : *free_pages_.begin();
    ClaimPage(index);
    return index;
  }

  // By the index of the root.
  std::vector<Blob> blobs_;
  ClusterAllocator clusters_;
  // The free metadata pages are these, and all from `unused_from_` on.
  std::set<uint32_t> free_pages_;
  uint32_t unused_from_ = 0;
};

class BuiltinDriver final : public Driver {
 public:
  std::string_view name() const override { return "builtin"; }
  bool idle() const override { return true; }

  Status Run(const std::function<bool()>& poller) override {
    while (poller()) {
    }
    return {};
  }

  Task<Result<std::unique_ptr<BlobStore>>> Format(Device& device) override {
    CO_TRY_ASSIGN(std::unique_ptr<Guard> guard, co_await Guard::Format(device));
    CO_TRY(co_await WriteSuperBlock(*guard, std::nullopt));
    CO_TRY(co_await guard->Flush());
    co_return std::make_unique<BuiltinStore>(std::move(guard), StoreScan());
  }

  Task<Result<std::unique_ptr<BlobStore>>> Load(Device& device) override {
    CO_TRY_ASSIGN(std::unique_ptr<Guard> guard, co_await Guard::Load(device));
    StoreScan scan = guard->Scan();
    CO_TRY(RequireSound(scan));
    co_return std::make_unique<BuiltinStore>(std::move(guard), std::move(scan));
  }
};

}  // namespace

std::unique_ptr<Driver> MakeBuiltinDriver() { return std::make_unique<BuiltinDriver>(); }

}  // namespace evfs::blobstore
