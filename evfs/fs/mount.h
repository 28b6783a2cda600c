// The life of a volume on a blob store. Messages do not name the device.
#pragma once

#include <cstdint>
#include <memory>

#include "evfs/fs/log/load.h"
#include "evfs/fs/volume.h"

namespace evfs::fs {

struct NewVolume {
  // Tells this volume's frames from those that the device held before.
  uint64_t volume_id = 0;
  // Of the root directory.
  uint32_t uid = 0;
  uint32_t gid = 0;
  int64_t time_ns = 0;
  std::string label = {};
};

// The store must be empty.
Task<Status> Format(BlobStore& store, NewVolume wanted);

// It migrates a volume of an older format. Fails as Load() does, and then has written nothing. The
// first poller has all the shards.
Task<Result<std::unique_ptr<Volume>>> Mount(BlobStore& store, VolumeOptions options);

// Makes everything durable and leaves the journal empty. No program may be attached. Whether it
// succeeds or not, nothing is in flight afterwards.
Task<Status> Unmount(Volume& volume);

// Makes the volume take this much of its device, which must be that large. One at a time.
Task<Status> Grow(Volume& volume, uint64_t device_bytes);

// The steps of those, for fsck.

Task<Status> CreateJournal(BlobStore& store, LogLocation& location);

InodeRecord RootRecord(const NewVolume& wanted);
// Does what a crash left undone. With `from_scratch`, it ends with a new snapshot. Nothing is in
// flight afterwards.
Task<Status> Recover(Loaded& loaded, bool from_scratch);

}  // namespace evfs::fs
