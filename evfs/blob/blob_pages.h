// The metadata pages of one blob: a root, and a chain for the runs that do not fit in it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "evfs/base/result.h"
#include "evfs/blob/blob_store.h"
#include "evfs/blob/page.h"

namespace evfs::blobstore {

inline constexpr char kLabelXattr[] = "evfs.label";
inline constexpr size_t kMaxLabelBytes = 256;
inline constexpr uint32_t kNoPage = ~uint32_t{0};

// A blob's id holds the index of its root among the metadata pages.
constexpr BlobId IdOfRoot(uint32_t index) { return BlobId{1} << 32 | index; }
constexpr uint32_t RootOfId(BlobId id) { return static_cast<uint32_t>(id); }

// Adjacent clusters of the device.
struct ClusterRun {
  uint32_t end() const { return first + count; }
  bool operator==(const ClusterRun&) const = default;

  uint32_t first = 0;
  uint32_t count = 0;
};

struct BlobRecord {
  uint64_t clusters() const;

  BlobId id = 0;
  std::string label;
  std::vector<ClusterRun> runs;
  // Indexes of the pages that follow the root.
  std::vector<uint32_t> chain;
};

struct PageLinks {
  BlobId id = 0;
  // 0 in a root.
  uint32_t sequence = 0;
  uint32_t next = kNoPage;
};

PageLinks DecodeLinks(ConstPage page);

// How long `blob.chain` must be for its label and runs.
size_t ChainPagesNeeded(const BlobRecord& blob);

// The root, then each page of the chain.
PageBuffer EncodeBlobPages(const BlobRecord& blob);

// Adds the label and the runs of one page to `blob`. Fails, with the cause as its message, on
// whatever EvFS does not write. Checks neither the checksum nor where the runs lie.
Status DecodeBlobPage(ConstPage page, BlobRecord& blob);

}  // namespace evfs::blobstore
