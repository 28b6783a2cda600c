// The kernel's files under a device: finding, locking and creating them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "evfs/base/result.h"
#include "evfs/base/unique_fd.h"
#include "evfs/base/units.h"
#include "evfs/bdev/device_name.h"

namespace evfs {

// Partition tables, RAID labels and file systems all sign a disk within this much of an end.
inline constexpr uint64_t kSignatureZoneBytes = 8 * kMiB;

// An image file, a block device or a DAX device, open and held against other users.
struct LockedFile {
  // A number for the lock that no other on this machine has while it is held.
  uint64_t LockId() const;

  UniqueFd fd;
  // It is then held only against writers.
  bool read_only = false;
  bool is_image = false;
  bool is_dax = false;
  uint64_t size_bytes = 0;
};

// `name` is of a kind that has a path. EBUSY if the file is locked or mounted.
Result<LockedFile> OpenLocked(const DeviceName& name, bool read_only = false);
// Who holds the lock of the file that `text` names, as in "process 12". Nothing if nobody does.
std::optional<std::string> FindLockHolder(const std::string& text);

// The same, for formatting: see OpenBlankDevice().
Result<LockedFile> OpenLockedBlank(const DeviceName& name, std::optional<uint64_t> size_bytes,
                                   bool force, bool sparse);

// Keeps a file system that copies on write from doing so to an empty file, since an overwrite could
// then run out of space. Others have no such flag.
void MarkNoCopyOnWrite(int fd);

// Makes a new file's name durable.
Status SyncFolderOf(const std::string& name);

// If `text` names an image that is shorter, lengthens it durably. It stays sparse if it is.
Status EnlargeImage(const std::string& text, uint64_t size_bytes);

// Failures that every kind of device can have.
Status InUse(const std::string& name);
Status HoldsData(const std::string& name);
Status SizeIsFixed(const std::string& name);
Status CannotBeSparse(const std::string& name);

}  // namespace evfs
