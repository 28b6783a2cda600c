// Calls that look up, make and remove names.
#include <fcntl.h>
#include <unistd.h>

#include <climits>
#include <cstdio>

#include "tests/programs/model/operations.h"
#include "tests/programs/model/pick.h"

namespace evfs::model {
namespace {

using fmt::format;

void Open(World& world) {
  const int slot = PickSlot(world);
  int flags = world.OneOf({O_RDWR, O_RDWR, O_RDWR, O_RDWR, O_RDONLY, O_WRONLY});
  if (world.Chance(50)) flags |= world.Chance(20) ? O_CREAT | O_EXCL : O_CREAT;
  if (world.Chance(15) && (flags & O_ACCMODE) != O_RDONLY) flags |= O_TRUNC;
  if (world.Chance(15)) flags |= O_APPEND;
  if (world.Chance(20)) flags |= world.OneOf({O_CLOEXEC, O_NOFOLLOW, O_NONBLOCK});
  if (world.Chance(3)) flags |= world.OneOf({O_SYNC, O_DSYNC});
  const bool fresh = (flags & O_CREAT) != 0 && world.Chance(70);
  const Path path = PickPathAt(world, fresh ? Want::kNew : Want::kFile);
  const mode_t mode = PickMode(world);
  world.Compare(
      format("#{} = openat({}, {:#o}, {:#o})", slot, path.Show(), flags, mode), [&](Side& side) {
        return side.Keep(slot, openat(path.Fd(side), path.Name(side).c_str(), flags, mode));
      });
}

void OpenDirectory(World& world) {
  const int slot = PickSlot(world);
  const int flags = world.OneOf({O_RDONLY, O_DIRECTORY, O_DIRECTORY, O_DIRECTORY | O_RDWR});
  const Path path = PickPath(world, Want::kDirectory);
  world.Compare(format("#{} = open({}, {:#o})", slot, path.Show(), flags),
                [&](Side& side) { return side.Keep(slot, open(path.Full(side).c_str(), flags)); });
}

void OpenPath(World& world) {
  const int slot = PickSlot(world);
  const int flags = O_PATH | world.OneOf({0, O_NOFOLLOW, O_DIRECTORY});
  const Path path = PickPath(world, Want::kExisting);
  world.Compare(format("#{} = open({}, {:#o})", slot, path.Show(), flags),
                [&](Side& side) { return side.Keep(slot, open(path.Full(side).c_str(), flags)); });
}

void OpenUnnamed(World& world) {
  const int slot = PickSlot(world);
  const int flags = O_TMPFILE | world.OneOf({O_RDWR, O_RDWR, O_RDWR | O_EXCL, O_RDONLY});
  const Path path = PickPath(world, Want::kDirectory);
  world.Compare(format("#{} = open({}, {:#o})", slot, path.Show(), flags), [&](Side& side) {
    return side.Keep(slot, open(path.Full(side).c_str(), flags, 0640));
  });
}

void Mkdir(World& world) {
  const Path path = PickPathAt(world, Want::kNew);
  const mode_t mode = PickMode(world);
  world.Compare(format("mkdirat({}, {:#o})", path.Show(), mode), [&](Side& side) {
    const std::string name = path.Name(side);
    return Returned(path.base == Path::kAbsolute ? mkdir(name.c_str(), mode)
                                                 : mkdirat(path.Fd(side), name.c_str(), mode));
  });
}

void Remove(World& world, Want want, int flags) {
  const Path path = PickPathAt(world, want);
  world.Compare(format("unlinkat({}, {:#x})", path.Show(), flags), [&](Side& side) {
    const std::string name = path.Name(side);
    if (path.base != Path::kAbsolute) return Returned(unlinkat(path.Fd(side), name.c_str(), flags));
    return Returned(flags == 0 ? unlink(name.c_str()) : rmdir(name.c_str()));
  });
}

void Unlink(World& world) { Remove(world, Want::kFile, 0); }
// In a crowded tree few directories are empty, so it sometimes makes one.
void Rmdir(World& world) {
  if (world.Chance(70)) return Remove(world, Want::kDirectory, AT_REMOVEDIR);
  const Path path = {.text = "brief"};
  world.Compare(format("mkdir and rmdir({})", path.Show()), [&](Side& side) {
    const std::string name = path.Full(side);
    return Returned(mkdir(name.c_str(), 0755) == 0 ? rmdir(name.c_str()) : -1);
  });
}

void RenameWith(World& world, unsigned flags) {
  const Path from = PickPathAt(world, Want::kExisting);
  const Path to = PickPathAt(world, world.Chance(50) ? Want::kNew : Want::kExisting);
  world.Compare(format("renameat2({}, {}, {})", from.Show(), to.Show(), flags), [&](Side& side) {
    const std::string old_name = from.Name(side);
    const std::string new_name = to.Name(side);
    const bool plain = flags == 0 && from.base == Path::kAbsolute && to.base == Path::kAbsolute;
    Observation seen = Returned(
        plain ? rename(old_name.c_str(), new_name.c_str())
              : renameat2(from.Fd(side), old_name.c_str(), to.Fd(side), new_name.c_str(), flags));
    // Kernels differ on which they report first: a slash after a file, or one path within the
    // other.
    const bool slash = old_name.ends_with('/') || new_name.ends_with('/');
    if (slash && (seen.error == ENOTEMPTY || seen.error == EINVAL)) seen = {.error = ENOTDIR};
    return seen;
  });
}

void Rename(World& world) { RenameWith(world, 0); }

void RenameFlagged(World& world) {
  const unsigned both = RENAME_NOREPLACE | RENAME_EXCHANGE;
  RenameWith(world, world.Chance(3) ? both : world.OneOf({RENAME_NOREPLACE, RENAME_EXCHANGE}));
}

void List(World& world) {
  const Path path = world.Chance(30) ? Path{.text = "."} : PickPathAt(world, Want::kDirectory);
  world.Compare(format("readdir({})", path.Show()), [&](Side& side) {
    return Listed(openat(path.Fd(side), path.Name(side).c_str(), O_RDONLY | O_DIRECTORY));
  });
}

// The working directory belongs to the whole process.
void Chdir(World& world) {
  if (!world.alone()) return;
  const Path path = PickPath(world, Want::kDirectory);
  const std::string name = PickName(world);
  world.Compare(format("chdir({}), getcwd, creat(\"{}\")", path.Show(), name), [&](Side& side) {
    if (chdir(path.Full(side).c_str()) != 0) return Returned(-1);
    std::string folder(PATH_MAX, '\0');
    if (getcwd(folder.data(), folder.size()) == nullptr) return Returned(-1);
    const int fd = creat(name.c_str(), 0644);
    Observation seen = Succeeded(fd);
    close(fd);
    seen.text += folder.starts_with(side.root) ? folder.c_str() + side.root.size() : folder.c_str();
    if (fchdir(side.root_fd) != 0) return Returned(-1);
    seen.text += " " + Listed(open(".", O_RDONLY)).text;
    return seen;
  });
}

void Link(World& world) {
  const Path from = PickPathAt(world, Want::kFile);
  const Path to = PickPathAt(world, Want::kNew);
  const int flags = world.OneOf({0, AT_SYMLINK_FOLLOW});
  world.Compare(format("linkat({}, {}, {:#x})", from.Show(), to.Show(), flags), [&](Side& side) {
    return Returned(
        linkat(from.Fd(side), from.Name(side).c_str(), to.Fd(side), to.Name(side).c_str(), flags));
  });
}

void LinkDescriptor(World& world) {
  const int slot = PickFileSlot(world);
  const Path to = PickPath(world, Want::kNew);
  if (!S_ISREG(world.Stat(slot).st_mode)) return;
  world.Compare(format("linkat(/proc/self/fd/#{}, {})", slot, to.Show()), [&](Side& side) {
    const std::string from = format("/proc/self/fd/{}", side.fds[slot]);
    return Returned(
        linkat(AT_FDCWD, from.c_str(), AT_FDCWD, to.Full(side).c_str(), AT_SYMLINK_FOLLOW));
  });
}

void Symlink(World& world) {
  std::string target = PickName(world);
  if (world.Chance(30)) target += "/" + PickName(world);
  const Path path = PickPathAt(world, Want::kNew);
  world.Compare(format("symlinkat(\"{}\", {})", target, path.Show()), [&](Side& side) {
    return Returned(symlinkat(target.c_str(), path.Fd(side), path.Name(side).c_str()));
  });
}

void Readlink(World& world) {
  const Path path = PickPathAt(world, Want::kFile);
  const size_t capacity = world.OneOf({2, PATH_MAX});
  world.Compare(format("readlinkat({}, {})", path.Show(), capacity), [&](Side& side) {
    std::string target(capacity, '\0');
    const ssize_t length =
        readlinkat(path.Fd(side), path.Name(side).c_str(), target.data(), capacity);
    // "Not a link" is an answer too, and the usual one.
    if (length < 0 && errno == EINVAL) return Observation{.text = "not a link"};
    return ReadInto(length, std::move(target));
  });
}

void Realpath(World& world) {
  const Path path = PickPath(world, Want::kExisting);
  world.Compare(format("realpath({})", path.Show()), [&](Side& side) {
    std::string real(PATH_MAX, '\0');
    if (realpath(path.Full(side).c_str(), real.data()) == nullptr) return Returned(-1);
    return Observation{.text = real.c_str() + (real.starts_with(side.root) ? side.root.size() : 0)};
  });
}

}  // namespace

std::vector<Operation> NameOperations() {
  return {
      {"open", "core", 30, Open},        {"open of a directory", "core", 4, OpenDirectory},
      {"mkdir", "core", 6, Mkdir},       {"unlink", "core", 10, Unlink},
      {"rmdir", "core", 6, Rmdir},       {"rename", "core", 10, Rename},
      {"readdir", "core", 5, List},      {"chdir", "core", 2, Chdir},
      {"realpath", "core", 2, Realpath}, {"renameat2", "names", 6, RenameFlagged},
      {"O_PATH", "names", 2, OpenPath},  {"O_TMPFILE", "unnamed", 2, OpenUnnamed},
      {"link", "names", 6, Link},        {"link of a descriptor", "names", 2, LinkDescriptor},
      {"symlink", "names", 4, Symlink},  {"readlink", "names", 3, Readlink},
  };
}

}  // namespace evfs::model
