// Random arguments: mostly ones that work, chosen by looking at the reference, and some that do
// not.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "tests/programs/model/world.h"

namespace evfs::model {

enum class Want { kFile, kDirectory, kExisting, kNew };

// For calls that take only a path: use Path::Full().
Path PickPath(World& world, Want want);
// For *at calls: use Path::Fd() and Path::Name().
Path PickPathAt(World& world, Want want);
std::string PickName(World& world);

int PickSlot(World& world);
// Nearly always one that holds a regular file.
int PickFileSlot(World& world);

// From nothing to several clusters, and often next to a page or cluster boundary.
size_t PickLength(World& world);
// Inside the slot's file, at its end, or far beyond. Never negative.
off_t PickOffset(World& world, int slot);
// The same, but sometimes negative.
off_t PickAnyOffset(World& world, int slot);
std::string_view PickBytes(World& world, size_t length);
// Always leaves the owner full access, so that any user can compare the trees.
mode_t PickMode(World& world);

}  // namespace evfs::model
