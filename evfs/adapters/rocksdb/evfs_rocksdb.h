// RocksDB on an EvFS volume. Link with `pkg-config --libs evfs-rocksdb`.
//
// Loading the library also registers the URI evfs://DEVICE, for FileSystem::CreateFromString()
// and for the --fs_uri flag of RocksDB's tools.
#ifndef EVFS_ROCKSDB_H_
#define EVFS_ROCKSDB_H_

#include <rocksdb/file_system.h>

#include <memory>
#include <string>

namespace evfs {

// A file system whose root is that of the volume on `device`, or on EVFS_DEVICE if that is empty.
// It starts the volume's engine if none runs. A failure names its cause.
[[gnu::visibility("default")]] rocksdb::Status NewRocksDbFileSystem(
    const std::string& device, std::shared_ptr<rocksdb::FileSystem>* result);

}  // namespace evfs

#endif  // EVFS_ROCKSDB_H_
