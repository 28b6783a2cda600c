// A store's layout, and the page that records it. See docs/blobstore.md.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "evfs/base/result.h"
#include "evfs/blob/blob_store.h"
#include "evfs/blob/page.h"

namespace evfs::blobstore {

inline constexpr std::string_view kStoreType = "EvFS";
// The guard's log, which follows the store.
inline constexpr uint64_t kLogBytes = kMiB;

// Metadata pages that share a page of parity.
inline constexpr uint32_t kGroupPages = 32;

// A mask is its type, its length in bits, and the bits.
inline constexpr size_t kMaskHeaderBytes = 5;
constexpr uint32_t MaskPages(uint32_t bits) {
  return DivideUp(kMaskHeaderBytes + DivideUp(bits, 8), kPageBytes);
}

struct Geometry {
  // The layout of a new store. EINVAL if the device is too small.
  static Result<Geometry> ForDevice(uint64_t device_bytes);
  // The clusters of a store that fills the device.
  static uint32_t ClustersFor(uint64_t device_bytes);

  uint64_t size_bytes() const { return clusters * kClusterBytes; }
  // Device pages. The super block and the masks come before the first.
  uint32_t metadata_start() const;
  uint32_t metadata_end() const { return metadata_start() + metadata_pages; }
  uint32_t first_data_cluster() const { return DivideUp(metadata_end(), kClusterPages); }
  // This many blobs leave enough pages for their chains, however fragmented they are.
  uint32_t max_blobs() const;
  // As many do so at the largest size, and leave the parity its pages.
  uint32_t blob_budget() const;
  // How far a store with this many blobs can grow.
  uint32_t max_clusters(uint64_t blobs = 0) const;

  bool operator==(const Geometry&) const = default;

  uint32_t clusters = 0;
  uint32_t metadata_pages = 0;
  // Set aside for the mask of used clusters, which limits growth.
  uint32_t cluster_mask_pages = 0;
};

struct SuperBlock {
  Geometry geometry;
  std::optional<BlobId> super_blob;
  // Whether the masks are current. Only a program other than EvFS leaves this set.
  bool clean = false;
};

void EncodeSuperBlock(const SuperBlock& super, Page page);

// Fails unless `page` is just what EncodeSuperBlock() writes for a sound geometry.
Result<SuperBlock> DecodeSuperBlock(ConstPage page);

// Where the guard's log starts. This works on a torn page too, since the one field that
// changes does so at once, and each of its values has a log. EMEDIUMTYPE if the page is no super
// block of ours.
Result<uint64_t> LocateLog(ConstPage page, uint64_t device_bytes);

// EUCLEAN, for what salvage can mend.
Status Damaged(std::string_view cause);
// ENOTRECOVERABLE, for what it cannot.
Status BeyondRepair(std::string_view cause);

}  // namespace evfs::blobstore
