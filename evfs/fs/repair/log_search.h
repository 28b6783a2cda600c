// Finding the journal or the checkpoint among free clusters, when its blob has lost its root. Each
// segment names its volume and its place in its blob.
#pragma once

#include <optional>

#include "evfs/blob/salvage.h"
#include "evfs/fs/log/log_reader.h"

namespace evfs::fs {

struct FoundLog {
  FoundBlob blob;
  // Some cluster had a rival, such as one that a checkpoint left when a crash cut it short.
  bool ambiguous = false;
};

// The journal if that is missing, and else the checkpoint that it names. Nothing if both are there,
// or the search finds no trace.
Task<Result<std::optional<FoundLog>>> FindLostLog(Device& device, const SalvagedStore& salvaged,
                                                  const Progress& progress);

}  // namespace evfs::fs
