#include "tests/programs/model/pick.h"

#include <climits>

#include "evfs/base/units.h"
#include "tests/programs/model/tree.h"

namespace evfs::model {
namespace {

constexpr size_t kMaxLength = 3 * kMiB;
constexpr int kMaxDepth = 3;

// Made before any thread starts: a child forked in the middle of that would wait for it for ever.
const std::string kPool = [] {
  std::string bytes(kMaxLength + kMiB, '\0');
  uint64_t state = 1;
  for (char& byte : bytes) {
    state = state * 6364136223846793005 + 1442695040888963407;
    byte = static_cast<char>(state >> 56);
  }
  return bytes;
}();

bool IsDirectory(const std::string& path) {
  struct stat info = {};
  return lstat(path.c_str(), &info) == 0 && S_ISDIR(info.st_mode);
}

// An entry of the reference's `folder` that is, or is not, a directory. Empty if there is none.
std::string PickEntry(World& world, const std::string& folder, bool directory) {
  const std::string path = world.reference().root + "/" + folder;
  std::vector<std::string> names = SortedNames(path);
  std::erase_if(names, [&](const auto& name) { return IsDirectory(path + name) != directory; });
  return names.empty() ? "" : names[world.Below(names.size())];
}

std::string PickPlainPath(World& world, Want want) {
  std::string folder;
  for (int depth = 0; depth < kMaxDepth && world.Chance(45); ++depth) {
    const std::string name = PickEntry(world, folder, true);
    if (!name.empty()) folder += name + "/";
  }
  if (want == Want::kExisting) want = world.Chance(70) ? Want::kFile : Want::kDirectory;
  const std::string name =
      want == Want::kNew ? "" : PickEntry(world, folder, want == Want::kDirectory);
  return folder + (name.empty() ? PickName(world) : name);
}

// ".." only ever follows a name, and symlinks only lead downwards, so no path leaves the root.
std::string Distort(World& world, const std::string& path) {
  switch (world.Below(8)) {
    case 0:
      return path + "/";
    case 1:
      return path + "/.";
    case 2:
      return ".//" + path;
    case 3:
      return path + "/" + PickName(world);
    case 4:
      return path + "/../" + PickName(world);
    case 5:
      return "missing/" + path;
    case 6:
      return std::string(NAME_MAX + 1, 'n');
    default:
      return PickPlainPath(world, Want::kExisting);
  }
}

uint64_t NearMultiple(World& world, uint64_t unit, uint64_t max_count) {
  const uint64_t multiple = unit * (1 + world.Below(max_count));
  return multiple + world.OneOf({-1, 0, 0, 1});
}

}  // namespace

std::string PickName(World& world) {
  if (world.Chance(3)) return std::string(NAME_MAX, 'n');
  if (world.Chance(3)) return "\xff\x01 \\*";
  return std::string(world.OneOf({1, 1, 1, 40}), static_cast<char>('a' + world.Below(6)));
}

Path PickPath(World& world, Want want) {
  const std::string path = PickPlainPath(world, want);
  return {.text = world.Chance(15) ? Distort(world, path) : path};
}

Path PickPathAt(World& world, Want want) {
  if (world.Chance(15)) {
    int slot = PickSlot(world);
    for (int i = 0; i < 5 && !S_ISDIR(world.Stat(slot).st_mode); ++i) slot = PickSlot(world);
    return {.base = slot, .text = PickName(world)};
  }
  Path path = PickPath(world, want);
  if (world.Chance(40)) path.base = Path::kRootFd;
  if (path.base == Path::kRootFd && world.Chance(1)) path.text = "";
  return path;
}

int PickSlot(World& world) { return static_cast<int>(world.Below(kSlots)); }

int PickFileSlot(World& world) {
  int slot = PickSlot(world);
  for (int i = 0; i < 3 && !S_ISREG(world.Stat(slot).st_mode); ++i) slot = PickSlot(world);
  return slot;
}

size_t PickLength(World& world) {
  const uint64_t kind = world.Below(100);
  if (kind < 2) return 0;
  if (kind < 40) return 1 + world.Below(200);
  if (kind < 65) return 1 + world.Below(3 * kPageBytes);
  if (kind < 85) return NearMultiple(world, kPageBytes, 20);
  if (kind < 96) return 1 + world.Below(300 * kKiB);
  return kind < 98 ? NearMultiple(world, kClusterBytes, 2) : world.Below(kMaxLength);
}

off_t PickOffset(World& world, int slot) {
  const struct stat info = world.Stat(slot);
  const uint64_t size = S_ISREG(info.st_mode) ? info.st_size : 0;
  const uint64_t kind = world.Below(200);
  if (kind < 30) return 0;
  if (kind < 100) return world.Below(size + 1);
  if (kind < 125) return RoundDown(world.Below(size + 1), kPageBytes);
  if (kind < 150) return size - std::min(size, world.Below(2 * kPageBytes));
  if (kind < 170) return size;
  if (kind < 190) return size + world.Below(5 * kPageBytes);
  return kind < 199 ? NearMultiple(world, kClusterBytes, 6) : NearMultiple(world, 2 * kGiB, 3);
}

off_t PickAnyOffset(World& world, int slot) {
  return world.Chance(2) ? -2 : PickOffset(world, slot);
}

std::string_view PickBytes(World& world, size_t length) {
  return std::string_view(kPool).substr(world.Below(kMiB), length);
}

mode_t PickMode(World& world) { return S_IRWXU | world.Below(0100); }

}  // namespace evfs::model
