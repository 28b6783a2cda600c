#pragma once

#include <memory>
#include <vector>

#include "evfs/bdev/mirror_label.h"

namespace evfs {

// RAID 1 over two or more devices, each of which holds the volume as a plain device would. It reads
// only what a member is known to have, drops a member that fails, and from Claim() on rebuilds in
// the background what any lacks. See docs/devices.md.
//
// With `formatting`, what the members hold is of no account. wait_fd() is the first member's.
std::unique_ptr<Device> MakeMirror(std::vector<MirrorMember> members, AgeReader read_age,
                                   bool formatting);

}  // namespace evfs
