#include "evfs/blob/super_block.h"

#include <algorithm>
#include <array>

#include "evfs/base/log.h"
#include "evfs/bdev/device.h"

namespace evfs::blobstore {
namespace {

constexpr BlobId kNoBlob = ~BlobId{0};
// Keeps every page number of the metadata within 32 bits.
constexpr uint32_t kMaxClusters = 1U << 30;
// Lets a full store still hold some empty blobs.
constexpr uint32_t kSpareRoots = 32;
// For each metadata page, the clusters that a store may grow to.
constexpr uint64_t kGrowth = 64;
constexpr uint32_t kClustersPerChainPage = 400;

template <size_t N>
constexpr std::array<char, N> Padded(std::string_view text) {
  std::array<char, N> padded{};
  std::ranges::copy(text, padded.begin());
  return padded;
}

struct [[gnu::packed]] SuperFields {
  std::array<char, 8> signature = Padded<8>("SPDKBLOB");
  uint32_t version = 3;
  uint32_t length = kPageBytes;
  uint32_t clean = 0;
  uint64_t super_blob = kNoBlob;
  uint32_t cluster_bytes = kClusterBytes;
  uint32_t page_mask_start = 1;
  uint32_t page_mask_pages = 0;
  uint32_t cluster_mask_start = 0;
  uint32_t cluster_mask_pages = 0;
  uint32_t metadata_start = 0;
  uint32_t metadata_pages = 0;
  std::array<char, 16> type = Padded<16>(kStoreType);
  uint32_t id_mask_start = 0;
  uint32_t id_mask_pages = 0;
  uint64_t size_bytes = 0;
  uint32_t io_unit_bytes = kPageBytes;
  uint32_t metadata_page_bytes = kPageBytes;
};
static_assert(sizeof(SuperFields) == 96);

// A blob needs under one chain page for each 400 clusters, and has two chains while it changes.
uint32_t ChainReserve(uint32_t clusters) { return 2 * DivideUp(clusters, kClustersPerChainPage); }

}  // namespace

Result<Geometry> Geometry::ForDevice(uint64_t device_bytes) {
  if (device_bytes < kMinDeviceBytes) {
    return Fail(EINVAL, "the device is too small for a volume; use one of at least {}M",
                kMinDeviceBytes / kMiB);
  }
  Geometry geometry;
  geometry.clusters = ClustersFor(device_bytes);
  geometry.metadata_pages = geometry.clusters + kSpareRoots + ChainReserve(geometry.clusters);
  geometry.cluster_mask_pages =
      MaskPages(std::min<uint64_t>(kGrowth * geometry.metadata_pages, kMaxClusters));
  return geometry;
}

uint32_t Geometry::ClustersFor(uint64_t device_bytes) {
  return std::min<uint64_t>((device_bytes - std::min(device_bytes, kLogBytes)) / kClusterBytes,
                            kMaxClusters);
}

uint32_t Geometry::metadata_start() const {
  return 1 + 2 * MaskPages(metadata_pages) + cluster_mask_pages;
}

uint32_t Geometry::max_blobs() const { return metadata_pages - ChainReserve(clusters); }

uint32_t Geometry::blob_budget() const {
  const uint32_t others = ChainReserve(max_clusters()) + DivideUp(metadata_pages, kGroupPages);
  return metadata_pages - std::min(metadata_pages, others);
}

uint32_t Geometry::max_clusters(uint64_t blobs) const {
  // A checkpoint must still find a root.
  constexpr uint64_t kNewBlobs = 4;
  const uint64_t chain_pages =
      metadata_pages - std::min<uint64_t>(metadata_pages, blobs + kNewBlobs);
  const uint64_t mask_bits = (cluster_mask_pages * kPageBytes - kMaskHeaderBytes) * 8;
  return std::max<uint64_t>(
      clusters, std::min<uint64_t>({kGrowth * metadata_pages, mask_bits,
                                    chain_pages / 2 * kClustersPerChainPage, kMaxClusters}));
}

void EncodeSuperBlock(const SuperBlock& super, Page page) {
  const Geometry& geometry = super.geometry;
  SuperFields fields;
  fields.clean = super.clean ? 1 : 0;
  fields.super_blob = super.super_blob.value_or(kNoBlob);
  fields.page_mask_pages = MaskPages(geometry.metadata_pages);
  fields.cluster_mask_start = fields.page_mask_start + fields.page_mask_pages;
  fields.cluster_mask_pages = MaskPages(geometry.clusters);
  fields.metadata_start = geometry.metadata_start();
  fields.metadata_pages = geometry.metadata_pages;
  fields.id_mask_pages = fields.page_mask_pages;
  fields.id_mask_start = fields.metadata_start - fields.id_mask_pages;
  fields.size_bytes = geometry.size_bytes();
  std::ranges::fill(page, std::byte{0});
  StoreAt(page, 0, fields);
  Seal(page);
}

Result<SuperBlock> DecodeSuperBlock(ConstPage page) {
  if (!IsSealed(page)) return Damaged("the super block fails its checksum");
  const auto fields = LoadAt<SuperFields>(page, 0);
  SuperBlock super;
  super.clean = fields.clean != 0;
  if (fields.super_blob != kNoBlob) super.super_blob = BlobId{fields.super_blob};
  Geometry& geometry = super.geometry;
  geometry.clusters = std::min<uint64_t>(fields.size_bytes / kClusterBytes, kMaxClusters);
  geometry.metadata_pages = std::min(uint32_t{fields.metadata_pages}, 2 * kMaxClusters);

  geometry.cluster_mask_pages =
      std::clamp(fields.id_mask_start - fields.cluster_mask_start, MaskPages(geometry.clusters),
                 MaskPages(2 * kMaxClusters));
  std::array<std::byte, kPageBytes> expected;
  EncodeSuperBlock(super, expected);
  if (std::memcmp(expected.data(), page.data(), kPageBytes) != 0 ||
      geometry.metadata_pages <= ChainReserve(geometry.clusters) ||
      geometry.first_data_cluster() >= geometry.clusters) {
    return BeyondRepair("the super block describes an impossible layout");
  }
  return super;
}

Result<uint64_t> LocateLog(ConstPage page, uint64_t device_bytes) {
  const SuperFields ours;
  const auto fields = LoadAt<SuperFields>(page, 0);
  const bool is_blobstore = fields.signature == ours.signature;
  const bool has_our_type = fields.type == ours.type;
  if (!is_blobstore && !has_our_type) return Fail(EMEDIUMTYPE, "not an EvFS volume");
  if (!has_our_type && IsSealed(page)) {
    return Fail(EMEDIUMTYPE, "not an EvFS volume, but another program's Blobstore");
  }
  const uint64_t size_bytes = fields.size_bytes;
  if (size_bytes > 0 && size_bytes % kClusterBytes == 0 && size_bytes <= device_bytes &&
      kLogBytes <= device_bytes - size_bytes) {
    return size_bytes;
  }
  TRY(DecodeSuperBlock(page));
  return Fail(ENOTRECOVERABLE,
              "the volume takes {}M but the device has only {}M; use a complete copy",
              (size_bytes + kLogBytes) / kMiB, device_bytes / kMiB);
}

Status Damaged(std::string_view cause) { return Status(EUCLEAN, cause); }

Status BeyondRepair(std::string_view cause) {
  return Fail(ENOTRECOVERABLE, "the volume is beyond repair: {}; restore it from a backup", cause);
}

}  // namespace evfs::blobstore
