#include "evfs/blob/scan.h"

#include <algorithm>
#include <array>

#include "evfs/base/log.h"

namespace evfs::blobstore {
namespace {

// Follows the chain from the root in `page`. The sequence numbers rule out a loop, and the ids rule
// out a page that two blobs share.
Result<BlobRecord> ReadBlob(const Geometry& geometry, const MetadataImage& image, uint32_t root,
                            Page page) {
  BlobRecord blob;
  blob.id = IdOfRoot(root);
  while (true) {
    const PageLinks links = DecodeLinks(page);
    if (links.id != blob.id || links.sequence != blob.chain.size()) {
      return Fail(EUCLEAN, "has a page that is not its own");
    }
    TRY(DecodeBlobPage(page, blob));
    if (links.next == kNoPage) break;
    if (links.next >= geometry.metadata_pages) return Fail(EUCLEAN, "links outside the metadata");
    blob.chain.push_back(links.next);
    image.Get(geometry.metadata_start() + links.next, page);
    if (!IsSealed(page)) return Fail(EUCLEAN, "links to a page that fails its checksum");
  }
  if (blob.chain.size() > ChainPagesNeeded(blob)) return Fail(EUCLEAN, "has too long a chain");
  return blob;
}

// Marks the blob's clusters in `owned`: all of them, or on failure none.
Status ClaimClusters(const Geometry& geometry, const BlobRecord& blob, std::vector<bool>& owned) {
  for (const ClusterRun& run : blob.runs) {
    if (run.count == 0 || run.first < geometry.first_data_cluster() ||
        uint64_t{run.first} + run.count > geometry.clusters) {
      return Fail(EUCLEAN, "has clusters outside the data area");
    }
  }
  for (const ClusterRun& run : blob.runs) {
    const auto first = owned.begin() + run.first;
    const auto shared = std::find(first, first + run.count, true);
    if (shared != first + run.count) {
      for (const ClusterRun* done = blob.runs.data(); done != &run; ++done) {
        std::fill_n(owned.begin() + done->first, done->count, false);
      }
      return Fail(EUCLEAN, "claims cluster {}, which has another owner", shared - owned.begin());
    }
    std::fill_n(first, run.count, true);
  }
  return {};
}

}  // namespace

StoreScan ScanStore(const SuperBlock& super, const MetadataImage& image) {
  const Geometry& geometry = super.geometry;
  StoreScan scan;
  std::vector<bool> owned(geometry.clusters);
  std::array<std::byte, kPageBytes> page;
  for (const uint32_t number : image.PagesFrom(geometry.metadata_start())) {
    const uint32_t index = number - geometry.metadata_start();
    image.Get(number, page);
    // The guard leaves no page torn, so even one that nothing links to may have been a root.
    if (!IsSealed(page)) {
      scan.problems.push_back({number, fmt::format("metadata page {} fails its checksum", index)});
      continue;
    }
    if (DecodeLinks(page).sequence != 0) continue;

    Result<BlobRecord> blob = ReadBlob(geometry, image, index, page);
    const Status status = blob.ok() ? ClaimClusters(geometry, *blob, owned) : blob.status();
    if (!status.ok()) {
      scan.problems.push_back(
          {number, fmt::format("blob {:#x} {}", IdOfRoot(index), status.message())});
      continue;
    }
    if (blob->id == super.super_blob) scan.super_blob = blob->id;
    scan.blobs.push_back(std::move(*blob));
  }
  if (scan.super_blob != super.super_blob)
    scan.problems.push_back({0, "the super blob is missing"});
  return scan;
}

Status RequireSound(const StoreScan& scan) {
  if (scan.problems.empty()) return {};
  return Damaged(scan.problems.front().cause);
}

}  // namespace evfs::blobstore
