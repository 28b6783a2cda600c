// LevelDB on an EvFS volume. Link with `pkg-config --libs evfs-leveldb`.
#ifndef EVFS_LEVELDB_H_
#define EVFS_LEVELDB_H_

#include <leveldb/env.h>

#include <memory>
#include <string>

namespace evfs {

// An Env whose root is that of the volume on `device`, or on EVFS_DEVICE if that is empty. It must
// outlive the databases that use it. It starts the volume's engine if none runs. A failure names
// its cause.
[[gnu::visibility("default")]] leveldb::Status NewLevelDbEnv(const std::string& device,
                                                             std::unique_ptr<leveldb::Env>* result);

}  // namespace evfs

#endif  // EVFS_LEVELDB_H_
