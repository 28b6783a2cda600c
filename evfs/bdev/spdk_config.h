#pragma once

#include <string>
#include <vector>

#include "evfs/bdev/device_file.h"
#include "evfs/bdev/spdk_reactor.h"

namespace evfs::spdk {

struct Config {
  ReactorNeeds needs;
  // SPDK locks none of the files that its bdevs open.
  std::vector<LockedFile> files;
  // If the bdev is a RAID 1. EvFS mirrors these itself, so SPDK is not told of the array.
  std::vector<std::string> mirror_members;
};

// Reads SPDK's JSON configuration for the bdev `name`. A relative file name in it is taken from the
// folder of `path`.
Result<Config> ReadConfig(const DeviceName& name, const std::string& path, bool read_only = false);

}  // namespace evfs::spdk
