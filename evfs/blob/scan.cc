#include "evfs/blob/scan.h"

#include <algorithm>
#include <array>

#include "evfs/base/log.h"

namespace evfs::blobstore {
namespace {

// Cuts `blob` short before the first of its runs from `first` on that is outside the data area.
Status CheckRuns(const Geometry& geometry, BlobRecord& blob, size_t first) {
  const auto bad = std::find_if(blob.runs.begin() + first, blob.runs.end(), [&](ClusterRun run) {
    return run.count == 0 || run.first < geometry.first_data_cluster() ||
           uint64_t{run.first} + run.count > geometry.clusters;
  });
  if (bad == blob.runs.end()) return {};
  blob.runs.erase(bad, blob.runs.end());
  return Fail(EUCLEAN, "has clusters outside the data area");
}

// Marks the blob's clusters in `owned`: all of them, or on failure none.
Status ClaimClusters(const BlobRecord& blob, std::vector<bool>& owned) {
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

// The sequence numbers rule out a loop, and the ids rule out a page that two blobs share.
Status ReadBlob(const Geometry& geometry, const MetadataImage& image, uint32_t root,
                BlobRecord& blob) {
  blob.id = IdOfRoot(root);
  std::array<std::byte, kPageBytes> page;
  for (uint32_t index = root, sequence = 0; index != kNoPage; ++sequence) {
    if (index >= geometry.metadata_pages) return Fail(EUCLEAN, "links outside the metadata");
    image.Get(geometry.metadata_start() + index, page);
    if (!IsSealed(page)) return Fail(EUCLEAN, "links to a page that fails its checksum");
    const PageLinks links = DecodeLinks(page);
    if (links.id != blob.id || links.sequence != sequence) {
      return Fail(EUCLEAN, "has a page that is not its own");
    }
    if (sequence > 0) blob.chain.push_back(index);
    const size_t known_runs = blob.runs.size();
    TRY(DecodeBlobPage(page, blob));
    TRY(CheckRuns(geometry, blob, known_runs));
    index = links.next;
  }
  if (blob.chain.size() > ChainPagesNeeded(blob)) return Fail(EUCLEAN, "has too long a chain");
  return {};
}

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
      if (!IsParity(page))
        scan.problems.push_back(fmt::format("metadata page {} fails its checksum", index));
      continue;
    }
    if (DecodeLinks(page).sequence != 0) continue;

    BlobRecord blob;
    Status status = ReadBlob(geometry, image, index, blob);
    if (status.ok()) status = ClaimClusters(blob, owned);
    if (!status.ok()) {
      scan.problems.push_back(fmt::format("blob {:#x} {}", blob.id, status.message()));
      continue;
    }
    if (blob.id == super.super_blob) scan.super_blob = blob.id;
    scan.blobs.push_back(std::move(blob));
  }
  if (scan.super_blob != super.super_blob) {
    scan.problems.push_back("the super blob is missing");
  }
  return scan;
}

Status RequireSound(const StoreScan& scan) {
  if (scan.problems.empty()) return {};
  return Damaged(scan.problems.front());
}

}  // namespace evfs::blobstore
