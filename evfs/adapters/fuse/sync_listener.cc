#include "evfs/adapters/fuse/sync_listener.h"

#include <fcntl.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>

#include <string>

namespace evfs::fuse {
namespace {

// The device goes away with its last user.
UniqueFd MakeLoopDevice(std::string& path) {
  const UniqueFd control(open("/dev/loop-control", O_RDWR | O_CLOEXEC));
  const UniqueFd backing(memfd_create("evfs-sync", MFD_CLOEXEC));
  loop_config config{};
  config.fd = backing.get();
  config.info.lo_flags = LO_FLAGS_AUTOCLEAR;
  // Another program may take the free one first.
  for (int tries = 0; tries < 10 && control.valid(); ++tries) {
    path = "/dev/loop" + std::to_string(ioctl(control.get(), LOOP_CTL_GET_FREE));
    UniqueFd device(open(path.c_str(), O_RDWR | O_CLOEXEC));
    if (device.valid() && ioctl(device.get(), LOOP_CONFIGURE, &config) == 0) return device;
  }
  return {};
}

}  // namespace

UniqueFd MakeSyncListener() {
  const UniqueFd context(fsopen("fuseblk", FSOPEN_CLOEXEC));
  if (!context.valid()) return {};
  std::string path;
  const UniqueFd device = MakeLoopDevice(path);
  UniqueFd connection(open("/dev/fuse", O_RDWR | O_CLOEXEC));
  const auto set = [&context](const char* key, const std::string& value) {
    return fsconfig(context.get(), FSCONFIG_SET_STRING, key, value.c_str(), 0) == 0;
  };
  if (!device.valid() || !set("source", path) || !set("fd", std::to_string(connection.get())) ||
      !set("rootmode", "40000") || !set("user_id", "0") || !set("group_id", "0") ||
      fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) != 0) {
    return {};
  }
  // Its descriptor is never closed, since the end of the file system waits for its server.
  if (fsmount(context.get(), FSMOUNT_CLOEXEC, 0) < 0) return {};
  return connection;
}

}  // namespace evfs::fuse
