// The loader looks for a program's libraries before this library starts, and so sees no mount.
//
// Before the exec, each library that it will want from a mount is copied to a memfd. A symlink
// farm, in the runtime folder, mirrors the mount's library folders with links to those, and
// LD_LIBRARY_PATH sends the loader there. Once the program runs, a path in its farm means the same
// path in the mount, which serves dlopen() and $ORIGIN. Equal farms share a name, and hold no file
// data.
#pragma once

#include "evfs/posix/intercept/elf_file.h"
#include "evfs/posix/process/process.h"

namespace evfs::posix {

// A memfd with the file's content.
Result<KernelFd> CopyToMemory(File& file);

// Whether LD_LIBRARY_PATH plainly names a folder in a mount.
bool LooksForLibrariesInside(char** variables);

// What the next program must know of its farm. Plain bytes.
struct FarmLibraries {
  // At start: closes the copies, and gives LD_LIBRARY_PATH its old value.
  void Dismantle(char** variables) const;

  // Empty if there is no farm.
  client::SettingText folder;
  uint32_t count = 0;
  std::array<int, 256> copies;
};

// For one exec. It is too large for a stack. The copies close with it.
class SymlinkFarm {
 public:
  SymlinkFarm() {}
  SymlinkFarm(const SymlinkFarm&) = delete;
  ~SymlinkFarm() { Clear(); }

  // `program` is a kernel descriptor, and `path` its absolute path if that is in a mount.
  Status Build(int program, std::string_view path, char** variables);
  void Clear();
  const FarmLibraries& libraries() const { return libraries_; }
  // Sends the loader to the farm, if there is one. `variables` has room for one more.
  void Announce(char** variables);

 private:
  // Each item is followed by a colon.
  using List = Text<16 * kKiB>;

  Status AddFolders(std::string_view folders, std::string_view owner);
  Status AddFolder();
  Status AddNeeds(const ElfFile& file);
  // False if the folder does not have it.
  Result<bool> Take(std::string_view folder, std::string_view name);
  Status MakeLinks();

  FarmLibraries libraries_;
  const Mount* mount_ = nullptr;
  List folders_;
  List names_;
  // The path in the mount of each copy.
  List copied_;
  Text<PATH_MAX> path_;
  Text<PATH_MAX> owner_;
  Text<64 * kKiB> new_variable_;
  List old_variable_;
};

}  // namespace evfs::posix
