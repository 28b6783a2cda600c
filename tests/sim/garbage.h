#pragma once

#include <string_view>

#include "tests/sim/sim_engine.h"

namespace evfs {

// Attaches a program, fills its ring with what `bytes` spell, lets the engine serve that, and kills
// the program. Most records are well enough formed to get past the first checks.
void SendGarbage(SimEngine& engine, std::string_view bytes);

}  // namespace evfs
