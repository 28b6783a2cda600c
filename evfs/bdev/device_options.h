#pragma once

#include <string>

#include "evfs/bdev/mirror_label.h"

namespace evfs {

struct DeviceOptions {
  // The path of SPDK's JSON configuration, for "bdev:NAME".
  std::string spdk_conf = {};
  // The user's word that a bdev which cannot flush keeps its cache through a power cut.
  bool cache_is_safe = false;
  // It is opened for reading only, and what is written stays in memory.
  bool read_only = false;
  // For formatting: an image takes space only as it is written.
  bool sparse = false;
  // For a mirror whose members have no labels yet.
  AgeReader read_age = [](Device&) { return Finished(Result<VolumeAge>(Status(ENOTSUP))); };
};

}  // namespace evfs
