// The options of mount(8) and fstab. Each is honoured or refused.
#pragma once

#include <string>

#include "evfs/cli/commands.h"

namespace evfs::cli {

// Moves `mount.options` into the flags and into variables. Gives those that are the kernel's to
// honour, each with a comma after it.
Result<std::string> ApplyMountOptions(SettingFlags& flags, MountFlags& mount);

}  // namespace evfs::cli
