// Volumes whose checksums are right and whose records are not.
#pragma once

#include <string>
#include <string_view>

#include "tests/sim/sim_engine.h"

namespace evfs {

// A copy of the stopped volume with `records` as the first frame of its journal.
SimImage WithJournalFrame(const SimImage& image, std::string_view records);

// Empty if the volume, however damaged, is handled as promised: a mount gives an error or serves
// it, fsck agrees with the mount, and what a repair leaves is sound. Else what went wrong.
std::string JudgeDamaged(const SimImage& image);

}  // namespace evfs
