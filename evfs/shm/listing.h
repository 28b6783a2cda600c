// A directory as linux_dirent64 records: ".", "..", and then its names, newest first. A position is
// 0 or a record's d_off, and stays good while names come and go.
#pragma once

#include <optional>
#include <span>

#include "evfs/shm/view.h"

namespace evfs::shm {

// Fills `buffer` from `position`, advances that, and gives the byte count: 0 at the end, and
// nothing if the next record does not fit.
//
// Exact for the engine. For a program it is a hint that `names` must confirm; whatever it reads
// meanwhile, it ends and stays within the view.
std::optional<size_t> ListDirectory(const View& view, uint32_t directory, uint64_t& position,
                                    std::span<std::byte> buffer);

}  // namespace evfs::shm
