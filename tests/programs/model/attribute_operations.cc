// Calls that read and change a file's attributes.
#include <fcntl.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tests/programs/model/operations.h"
#include "tests/programs/model/pick.h"
#include "tests/programs/model/tree.h"

namespace evfs::model {
namespace {

using fmt::format;

void StatNamed(World& world) {
  const Path path = PickPathAt(world, Want::kExisting);
  const int flags = world.OneOf({0, AT_SYMLINK_NOFOLLOW});
  world.Compare(format("fstatat({}, {:#x})", path.Show(), flags), [&](Side& side) {
    const std::string name = path.Name(side);
    struct stat info = {};
    if (path.base != Path::kAbsolute) {
      return Described(fstatat(path.Fd(side), name.c_str(), &info, flags), info);
    }
    return Described(flags == 0 ? stat(name.c_str(), &info) : lstat(name.c_str(), &info), info);
  });
}

void StatOpen(World& world) {
  const int slot = PickSlot(world);
  const int other_slot = PickSlot(world);
  world.Compare(format("fstat(#{}), same file as #{}?", slot, other_slot), [&](Side& side) {
    struct stat info = {};
    struct stat other = {};
    Observation seen = Described(fstat(side.fds[slot], &info), info);
    if (seen.error == 0 && fstat(side.fds[other_slot], &other) == 0) {
      seen.text += info.st_ino == other.st_ino && info.st_dev == other.st_dev ? " same" : " other";
    }
    return seen;
  });
}

void Statx(World& world) {
  const Path path = PickPathAt(world, Want::kExisting);
  world.Compare(format("statx({})", path.Show()), [&](Side& side) {
    struct statx wide = {};
    const int result = statx(path.Fd(side), path.Name(side).c_str(), 0, STATX_BASIC_STATS, &wide);
    struct stat info = {};
    info.st_mode = wide.stx_mode;
    info.st_uid = wide.stx_uid;
    info.st_gid = wide.stx_gid;
    info.st_nlink = wide.stx_nlink;
    info.st_size = static_cast<off_t>(wide.stx_size);
    return Described(result, info);
  });
}

void StatVolume(World& world) {
  const Path path = PickPath(world, Want::kExisting);
  const int slot = PickSlot(world);
  const bool named = world.Chance(50);
  world.Compare(
      named ? format("statvfs({})", path.Show()) : format("fstatvfs(#{})", slot), [&](Side& side) {
        struct statvfs info = {};
        const int result =
            named ? statvfs(path.Full(side).c_str(), &info) : fstatvfs(side.fds[slot], &info);
        if (result != 0) return Returned(result);
        const bool sane =
            info.f_bavail <= info.f_bfree && info.f_bfree <= info.f_blocks && info.f_blocks > 0;
        return Observation{.text = format("names of {}, sane {}", info.f_namemax, sane)};
      });
}

void Access(World& world) {
  const Path path = PickPathAt(world, Want::kExisting);
  const int mode = static_cast<int>(world.Below(9));
  world.Compare(format("faccessat({}, {})", path.Show(), mode), [&](Side& side) {
    const std::string name = path.Name(side);
    return Returned(path.base == Path::kAbsolute ? access(name.c_str(), mode)
                                                 : faccessat(path.Fd(side), name.c_str(), mode, 0));
  });
}

void Chmod(World& world) {
  const mode_t special = world.Chance(20) ? world.OneOf<mode_t>({S_ISVTX, S_ISGID}) : 0;
  // Whether a write clears the setgid bit of a file that its group cannot run varies with Linux.
  const mode_t mode = PickMode(world) | special | (special == S_ISGID ? S_IXGRP : 0);
  if (world.Chance(30)) {
    const int slot = PickSlot(world);
    world.Compare(format("fchmod(#{}, {:#o})", slot, mode),
                  [&](Side& side) { return Returned(fchmod(side.fds[slot], mode)); });
    return;
  }
  const Path path = PickPathAt(world, Want::kExisting);
  world.Compare(format("fchmodat({}, {:#o})", path.Show(), mode), [&](Side& side) {
    return Returned(fchmodat(path.Fd(side), path.Name(side).c_str(), mode, 0));
  });
}

void Chown(World& world) {
  const Path path = PickPathAt(world, Want::kExisting);
  const uid_t user = world.OneOf<uid_t>({geteuid(), static_cast<uid_t>(-1), 1234});
  const gid_t group = world.OneOf<gid_t>({getegid(), static_cast<gid_t>(-1), 4321});
  const int flags = world.OneOf({0, AT_SYMLINK_NOFOLLOW});
  world.Compare(
      format("fchownat({}, {}, {}, {:#x})", path.Show(), user, group, flags), [&](Side& side) {
        return Returned(fchownat(path.Fd(side), path.Name(side).c_str(), user, group, flags));
      });
}

void SetTimes(World& world) {
  const Path path = PickPathAt(world, Want::kExisting);
  timespec times[2];
  for (timespec& time : times) {
    time.tv_sec = static_cast<time_t>(world.Below(INT32_MAX));
    time.tv_nsec = static_cast<long>(world.Below(1'020'000'000));
  }
  world.Compare(
      format("utimensat({}, {}, {})", path.Show(), times[0].tv_nsec, times[1].tv_nsec),
      [&](Side& side) {
        const std::string name = path.Name(side);
        struct stat info = {};
        if (utimensat(path.Fd(side), name.c_str(), times, 0) != 0 ||
            fstatat(path.Fd(side), name.c_str(), &info, 0) != 0) {
          return Returned(-1);
        }
        return Observation{.text = format("{}.{} {}.{}", info.st_atim.tv_sec, info.st_atim.tv_nsec,
                                          info.st_mtim.tv_sec, info.st_mtim.tv_nsec)};
      });
}

void Xattr(World& world) {
  const Path path = PickPath(world, Want::kExisting);
  const char* name =
      world.OneOf<const char*>({"user.a", "user.a", "user.b", "user.longer-name", "unknown.a"});
  const std::string_view value = PickBytes(world, world.Below(world.OneOf({3, 500})));
  const int flags = world.OneOf<int>({0, 0, XATTR_CREATE, XATTR_REPLACE});
  const uint64_t kind = world.Below(6);
  const char* call = kind < 3 ? "set" : kind == 3 ? "get" : kind == 4 ? "remove" : "list";
  world.Compare(
      format("{}xattr({}, {}, {}, {})", call, path.Show(), name, value.size(), flags),
      [&](Side& side) {
        const std::string full = path.Full(side);
        if (kind < 3)
          return Returned(setxattr(full.c_str(), name, value.data(), value.size(), flags));
        if (kind == 4) return Returned(removexattr(full.c_str(), name));
        if (kind == 5) return ExtendedAttributes(full);
        std::string buffer(value.size(), '\1');
        const ssize_t size = getxattr(full.c_str(), name, buffer.data(), buffer.size());
        return ReadInto(size, std::move(buffer));
      });
}

}  // namespace

std::vector<Operation> AttributeOperations() {
  return {
      {"stat", "core", 10, StatNamed},   {"fstat", "core", 10, StatOpen},
      {"statx", "core", 3, Statx},       {"statvfs", "core", 2, StatVolume},
      {"access", "core", 4, Access},     {"chmod", "attributes", 5, Chmod},
      {"chown", "attributes", 4, Chown}, {"utimensat", "attributes", 4, SetTimes},
      {"xattrs", "xattrs", 15, Xattr},
  };
}

}  // namespace evfs::model
