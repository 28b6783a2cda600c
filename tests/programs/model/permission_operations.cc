// Calls by other users, among files with any owner and any mode. Only root can arrange that.
#include <fcntl.h>
#include <sys/fsuid.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstdio>

#include "tests/programs/model/operations.h"

namespace evfs::model {
namespace {

using fmt::format;

// The visit's own folder. A symlink in it would make results depend on the kernel's settings.
constexpr const char* kFolder = "visited";
constexpr std::array kPaths{"visited/d", "visited/d/e", "visited/d/a", "visited/d/e/a",
                            "visited/a"};
constexpr size_t kFolders = 2;

using Call = std::function<Observation(Side&)>;

uint32_t PickId(World& world) { return world.OneOf({1001, 1001, 1002, 0}); }

mode_t PickAnyMode(World& world) {
  const mode_t often = world.OneOf({0, 0111, 0311, 0777});
  return often | world.Below(ALLPERMS + 1);
}

Observation Stat(const Side& side, const char* path) {
  struct stat info = {};
  return Described(fstatat(side.root_fd, path, &info, 0), info);
}

// Opens the file, and does `more` with it.
Call WithFile(const char* path, int flags, mode_t mode, const std::function<long(int)>& more) {
  return [=](Side& side) {
    const int fd = openat(side.root_fd, path, flags | O_CLOEXEC, mode);
    if (fd < 0) return Returned(fd);
    Observation seen = Returned(more(fd));
    close(fd);
    return seen;
  };
}

std::pair<std::string, Call> PickCall(World& world, const char* path) {
  const char* other = kPaths[world.Below(kPaths.size())];
  const mode_t mode = PickAnyMode(world);
  const uid_t uid = world.Chance(50) ? -1 : PickId(world);
  const gid_t gid = world.Chance(30) ? -1 : PickId(world);
  const int wanted = 1 + world.Below(7);
  const int flags =
      world.OneOf({O_RDONLY, O_WRONLY, O_RDWR | O_TRUNC, O_WRONLY | O_CREAT | O_EXCL});
  const int removal = world.OneOf({0, 0, AT_REMOVEDIR});
  const bool now = world.Chance(50);
  const auto plain = [](auto call) -> Call {
    return [call](Side& side) { return Returned(call(side.root_fd)); };
  };
  switch (world.Below(10)) {
    case 0:
      return {format("open({:#o}, {:#o}) and write", flags, mode),
              WithFile(path, flags, mode, [](int fd) { return write(fd, "x", 1); })};
    case 1:
      return {"fsetxattr", WithFile(path, O_RDONLY, 0,
                                    [](int fd) { return fsetxattr(fd, "user.a", "x", 1, 0); })};
    case 2:
      return {format("mkdir({:#o})", mode), plain([=](int at) { return mkdirat(at, path, mode); })};
    case 3:
      return {format("unlinkat({})", removal),
              plain([=](int at) { return unlinkat(at, path, removal); })};
    case 4:
      return {format("rename to {}", other),
              plain([=](int at) { return renameat(at, path, at, other); })};
    case 5:
      return {format("chmod({:#o})", mode),
              plain([=](int at) { return fchmodat(at, path, mode, 0); })};
    case 6:
      return {format("chown({}, {})", uid, gid),
              plain([=](int at) { return fchownat(at, path, uid, gid, 0); })};
    case 7:
      return {format("access({})", wanted),
              plain([=](int at) { return faccessat(at, path, wanted, AT_EACCESS); })};
    case 8: {
      static constexpr timespec kTimes[2] = {{1, 2}, {3, 4}};
      return {format("utimensat, to now {}", now),
              plain([=](int at) { return utimensat(at, path, now ? nullptr : kTimes, 0); })};
    }
    default:
      return {"stat", [=](Side& side) { return Stat(side, path); }};
  }
}

void Furnish(World& world, const char* path, mode_t type) {
  const mode_t mode = PickAnyMode(world);
  const uid_t uid = PickId(world);
  const gid_t gid = PickId(world);
  world.Compare(format("make {} with mode {:#o} for {}:{}", path, type | mode, uid, gid),
                [&](Side& side) {
                  const int at = side.root_fd;
                  if ((S_ISDIR(type) ? mkdirat(at, path, 0) : mknodat(at, path, type, 0)) != 0 ||
                      fchownat(at, path, uid, gid, 0) != 0 || fchmodat(at, path, mode, 0) != 0) {
                    world.Fail(format("cannot make {}", path));
                  }
                  return Stat(side, path);
                });
}

void RemoveAll(int folder, const char* name) {
  if (unlinkat(folder, name, 0) == 0 || errno != EISDIR) return;
  const int inner = openat(folder, name, O_PATH | O_CLOEXEC);
  for (const char* child : {"a", "d", "e"}) RemoveAll(inner, child);
  close(inner);
  unlinkat(folder, name, AT_REMOVEDIR);
}

void Visit(World& world) {
  Furnish(world, kFolder, S_IFDIR);
  for (size_t index = 0; index < kPaths.size(); ++index) {
    if (index < kFolders || world.Chance(70))
      Furnish(world, kPaths[index], index < kFolders ? S_IFDIR : S_IFREG);
  }
  for (int step = 0; step < 20; ++step) {
    const uid_t uid = PickId(world);
    const gid_t gid = PickId(world);
    const char* path = kPaths[world.Below(kPaths.size())];
    const std::pair<std::string, Call> call = PickCall(world, path);
    world.Compare(format("as {}:{}, on {}: {}", uid, gid, path, call.first), [&](Side& side) {
      setfsgid(gid);
      setfsuid(uid);
      Observation seen = call.second(side);
      setfsuid(geteuid());
      setfsgid(getegid());
      seen.text += ", leaving " + Stat(side, path).text;
      return seen;
    });
  }
  world.Compare(format("remove {}", kFolder), [](Side& side) {
    RemoveAll(side.root_fd, kFolder);
    return Stat(side, kFolder);
  });
}

}  // namespace

std::vector<Operation> PermissionOperations() {
  if (geteuid() != 0) return {};
  return {{"other users", "users", 3, Visit}};
}

}  // namespace evfs::model
