#include "evfs/blob/masks.h"

namespace evfs::blobstore {
namespace {

enum class MaskType : uint8_t { kPages = 0, kClusters = 1, kIds = 2 };

class Mask {
 public:
  Mask(std::span<std::byte> bytes, MaskType type, uint32_t bits)
      : bits_(bytes.subspan(kMaskHeaderBytes)) {
    StoreAt(bytes, 0, type);
    StoreAt(bytes, sizeof(type), bits);
  }

  void Set(uint32_t first, uint32_t count = 1) {
    for (uint32_t bit = first; bit < first + count; ++bit)
      bits_[bit / 8] |= std::byte{1} << bit % 8;
  }

 private:
  std::span<std::byte> bits_;
};

}  // namespace

PageBuffer EncodeMasks(const Geometry& geometry, std::span<const BlobRecord> blobs) {
  PageBuffer masks((geometry.metadata_start() - 1) * kPageBytes);
  const size_t page_mask_bytes = MaskPages(geometry.metadata_pages) * kPageBytes;
  Mask pages(masks.bytes(), MaskType::kPages, geometry.metadata_pages);
  Mask clusters(masks.bytes().subspan(page_mask_bytes), MaskType::kClusters, geometry.clusters);
  Mask ids(masks.bytes().last(page_mask_bytes), MaskType::kIds, geometry.metadata_pages);

  clusters.Set(0, geometry.first_data_cluster());
  for (const BlobRecord& blob : blobs) {
    ids.Set(RootOfId(blob.id));
    pages.Set(RootOfId(blob.id));
    for (const uint32_t index : blob.chain) pages.Set(index);
    for (const ClusterRun& run : blob.runs) clusters.Set(run.first, run.count);
  }
  return masks;
}

}  // namespace evfs::blobstore
