#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "evfs/fs/names/tree.h"

namespace evfs::fs {

// Fills `buffer` with linux_dirent64 records from `position` (0, or a d_off), advances that, and
// gives the byte count. A name that stays in the directory is listed exactly once, whatever else
// changes. Names come newest first, so a program that adds names as it reads still comes to an end.
Result<size_t> List(const Tree& tree, NodeId directory, uint64_t& position,
                    std::span<std::byte> buffer);

}  // namespace evfs::fs
