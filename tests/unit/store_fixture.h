// What the tests of the blob store share.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "evfs/base/log.h"
#include "evfs/base/page_buffer.h"
#include "evfs/blob/blob_pages.h"
#include "evfs/blob/drivers.h"
#include "evfs/blob/salvage.h"
#include "evfs/blob/super_block.h"
#include "tests/sim/run_task.h"
#include "tests/sim/sim_device.h"
#include "tests/unit/driver_test.h"

namespace evfs::blobstore {

inline constexpr uint64_t kSmallDeviceBytes = 32 * kMiB;

// Each driver in this build.
inline std::vector<Driver*> AllDrivers() {
  std::vector<Driver*> drivers;
  for (const std::string_view name : BuiltDrivers()) drivers.push_back(SteppedDriver(name));
  return drivers;
}

// A page that no other place holds.
inline void Stamp(Page page, std::string_view label, uint64_t offset_bytes) {
  const uint64_t mark = std::hash<std::string_view>()(label) + offset_bytes;
  for (size_t at = 0; at < kPageBytes; at += 512) StoreAt(page, at, mark + at);
}

// Writes or checks the stamp at the start of one cluster.
inline Task<Status> WriteStamp(BlobStore& store, BlobId id, std::string label, uint64_t cluster) {
  const PageBuffer page(kPageBytes);
  Stamp(PageOf(page), label, cluster * kClusterBytes);
  const iovec buffer = page.as_iovec();
  co_return co_await store.Write(id, cluster * kClusterBytes, std::span(&buffer, 1));
}

inline Task<Status> CheckStamp(BlobStore& store, BlobId id, std::string label, uint64_t cluster) {
  const PageBuffer pages(2 * kPageBytes);
  Stamp(PageOf(pages, 1), label, cluster * kClusterBytes);
  const iovec buffer{pages.data(), kPageBytes};
  CO_TRY(co_await store.Read(id, cluster * kClusterBytes, std::span(&buffer, 1)));
  if (std::memcmp(pages.data(), PageOf(pages, 1).data(), kPageBytes) == 0) co_return Status();
  co_return Fail(EILSEQ, "cluster {} of '{}' holds other data", cluster, label);
}

inline Task<Status> CreateOnly(BlobStore& store, std::string label, uint64_t clusters) {
  co_return (co_await store.Create(std::move(label), clusters)).status();
}

inline Task<Status> RunAll(std::vector<Task<Status>> tasks) {
  TaskGroup group;
  for (Task<Status>& task : tasks) group.Spawn(std::move(task));
  co_return co_await group.Join();
}

// A store on a simulated device, with blocking calls.
class SimStore {
 public:
  using Listing = std::vector<std::tuple<BlobId, uint64_t, std::string>>;

  SimStore(Driver& driver, SimImage image, uint64_t seed = 1)
      : driver_(driver), device_(std::move(image), seed) {}
  SimStore(const SimStore&) = delete;
  SimStore& operator=(const SimStore&) = delete;
  ~SimStore() {
    device_.hooks() = {};
    if (store_ != nullptr) std::ignore = Close();
  }

  SimDevice& device() { return device_; }
  BlobStore& operator*() { return *store_; }
  BlobStore* operator->() { return store_.get(); }

  template <typename T>
  T Run(Task<T> task) {
    return RunTask(driver_, device_, std::move(task));
  }

  Status Format() {
    TRY_ASSIGN(store_, Run(driver_.Format(device_)));
    return {};
  }
  Status Load() {
    TRY_ASSIGN(store_, Run(driver_.Load(device_)));
    return {};
  }
  Result<std::vector<StoreDamage>> Salvage(SalvageMode mode) {
    TRY_ASSIGN(SalvagedStore salvaged, Run(SalvageStore(device_, mode)));
    store_ = std::move(salvaged.store);
    return std::move(salvaged.damage);
  }
  Status Close() { return Run(std::exchange(store_, nullptr)->Close()); }

  BlobId MustCreate(std::string label, uint64_t clusters) {
    const Result<BlobId> id = Run(store_->Create(std::move(label), clusters));
    EVFS_CHECK(id.ok());
    return *id;
  }

  Listing List() const {
    Listing listing;
    for (const BlobInfo& blob : store_->List()) {
      listing.emplace_back(blob.id, blob.clusters, blob.label);
    }
    return listing;
  }

  // Applies WriteStamp or CheckStamp to every cluster of every blob at once.
  Status ForAllClusters(decltype(&WriteStamp) action) {
    std::vector<Task<Status>> tasks;
    for (const BlobInfo& blob : store_->List()) {
      for (uint64_t cluster = 0; cluster < blob.clusters; ++cluster) {
        tasks.push_back(action(*store_, blob.id, blob.label, cluster));
      }
    }
    return Run(RunAll(std::move(tasks)));
  }

 private:
  Driver& driver_;
  SimDevice device_;
  std::unique_ptr<BlobStore> store_;
};

inline SimImage EmptyStore(uint64_t device_bytes = kSmallDeviceBytes) {
  SimStore store(*SteppedDriver("builtin"), SimImage(device_bytes));
  EVFS_CHECK(store.Format().ok() && store.Close().ok());
  return store.device().contents();
}

inline uint64_t MetadataOffset(const SimImage& image, uint32_t index) {
  return (Geometry::ForDevice(image.size_bytes())->metadata_start() + index) * kPageBytes;
}

// Writes a blob's pages straight into an image.
inline void PlantBlob(SimImage& image, const BlobRecord& blob) {
  const PageBuffer pages = EncodeBlobPages(blob);
  image.Write(MetadataOffset(image, RootOfId(blob.id)), PageOf(pages));
  for (size_t i = 0; i < blob.chain.size(); ++i) {
    image.Write(MetadataOffset(image, blob.chain[i]), PageOf(pages, 1 + i));
  }
}

// A store in which the blob "comb", on pages 0 to 2, owns every second cluster. Any other blob gets
// a run for each of its clusters, and so a chain when it has some 500.
inline SimImage CombedStore() {
  SimImage image = EmptyStore(2200 * kMiB);
  const Geometry geometry = *Geometry::ForDevice(image.size_bytes());
  BlobRecord comb{IdOfRoot(0), "comb", {}, {1, 2}};
  for (uint32_t at = geometry.first_data_cluster(); at < geometry.clusters; at += 2) {
    comb.runs.push_back({at, 1});
  }
  PlantBlob(image, comb);
  return image;
}

}  // namespace evfs::blobstore
