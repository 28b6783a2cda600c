#pragma once

namespace evfs::posix {

// Finds the functions that the exported ones stand in front of.
void FindNextDefinitions();

}  // namespace evfs::posix
