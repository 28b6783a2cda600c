// Checking a store's metadata, and loading what is left of a damaged one. For fsck.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "evfs/base/result.h"
#include "evfs/base/task.h"
#include "evfs/bdev/device.h"
#include "evfs/blob/blob_store.h"

namespace evfs {

struct StoreDamage {
  enum class Effect : uint8_t {
    // No blob is the worse for it.
    kNone,
    // The store no longer knows its super blob.
    kSuperBlobUnset,
    // The blob has lost its end, and keeps as many clusters as List() says.
    kShortened,
    // `shared_clusters` of the blob had a second owner, and may hold that one's bytes.
    kShared,
    // The blob is gone, if the page held one.
    kLost,
  };

  Effect effect = Effect::kNone;
  // What is wrong, in a line for people.
  std::string cause;
  BlobId id = 0;
  // Of a lost blob this is a guess, and may be empty.
  std::string label = {};
  // Counted from the start of the blob.
  std::vector<uint64_t> shared_clusters = {};
};

// A blob that has lost its root, but that the caller has recognised by its content.
struct FoundBlob {
  std::string label;
  std::vector<uint32_t> clusters;
  // As in StoreDamage.
  std::string cause;
};

struct SalvagedStore {
  // To be closed like any other.
  std::unique_ptr<BlobStore> store;
  // Empty if the store is sound.
  std::vector<StoreDamage> damage;
  // The clusters of the device that no blob lists, lowest first.
  std::vector<uint32_t> unowned;
};

enum class SalvageMode : uint8_t {
  // Writes nothing. The store shows what a repair would leave, and refuses changes with EROFS.
  kReadOnly,
  // Leaves a store that either driver loads. May be cut short and run again.
  kRepair,
};

// Reads all of the metadata, and keeps every blob that it can. Inside any driver's Run() only.
//
// Free space is whatever no blob owns, so a leak is a blob that the caller has no use for. A root
// that was overwritten with zeroes looks deleted: only the caller can miss it, and give it back in
// `found`.
Task<Result<SalvagedStore>> SalvageStore(Device& device, SalvageMode mode,
                                         std::span<const FoundBlob> found = {});

}  // namespace evfs
