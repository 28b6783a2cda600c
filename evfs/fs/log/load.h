// Reading a volume into memory and checking that its parts fit together. It writes nothing.
#pragma once

#include <memory>
#include <vector>

#include "evfs/fs/log/log_reader.h"
#include "evfs/fs/log/replay.h"
#include "evfs/fs/repair/damage.h"
#include "evfs/fs/volume.h"

namespace evfs::fs {

// A volume as a crash or a stop left it, and what must be written before it can be used.
struct Loaded {
  std::unique_ptr<Volume> volume;
  // Of the super blob, or 0 if there is none.
  uint32_t format_version = 0;
  LogState log;
  Replay::Data data;
  // Blobs that nothing durable refers to. A crash leaves these behind.
  std::vector<BlobInfo> strays;
};

// A line for each page of the checkpoint that the load has had to rebuild.
std::vector<std::string> DescribeMendedPages(const LogState& log);

// EMEDIUMTYPE if the store is not EvFS's, EPROTO if it is of a newer format, and EUCLEAN for damage
// unless that is being salvaged. Messages do not name the device.
Task<Result<Loaded>> Load(BlobStore& store, VolumeOptions options, Damage& damage,
                          const Progress& progress);

}  // namespace evfs::fs
