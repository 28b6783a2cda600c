// Kernel devices and file systems of a test's own. Both need root, and go away with their object.
#pragma once

#include <fcntl.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

#include <string>

#include "evfs/base/unique_fd.h"

namespace evfs::test {

class LoopDevice {
 public:
  static constexpr char kWhyMissing[] = "cannot set up a loop device here";

  LoopDevice(const std::string& file, unsigned sector_bytes) {
    const UniqueFd control(open("/dev/loop-control", O_RDWR | O_CLOEXEC));
    const UniqueFd backing(open(file.c_str(), O_RDWR | O_CLOEXEC));
    loop_config config{};
    config.fd = backing.get();
    config.block_size = sector_bytes;
    config.info.lo_flags = LO_FLAGS_AUTOCLEAR;
    // Another test may take the free one first.
    for (int tries = 0; tries < 10 && control.valid() && path_.empty(); ++tries) {
      const std::string path =
          "/dev/loop" + std::to_string(ioctl(control.get(), LOOP_CTL_GET_FREE));
      fd_ = UniqueFd(open(path.c_str(), O_RDWR | O_CLOEXEC));
      if (fd_.valid() && ioctl(fd_.get(), LOOP_CONFIGURE, &config) == 0) path_ = path;
    }
  }

  // Empty if it could not be set up.
  const std::string& path() const { return path_; }

 private:
  UniqueFd fd_;
  std::string path_;
};

// A tmpfs that is mounted nowhere.
class SmallDisk {
 public:
  static constexpr char kWhyMissing[] = "cannot mount a tmpfs here";

  explicit SmallDisk(const char* size) {
    const UniqueFd context(fsopen("tmpfs", FSOPEN_CLOEXEC));
    if (context.valid() && fsconfig(context.get(), FSCONFIG_SET_STRING, "size", size, 0) == 0 &&
        fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) == 0) {
      mount_ = UniqueFd(fsmount(context.get(), FSMOUNT_CLOEXEC, 0));
    }
  }

  bool valid() const { return mount_.valid(); }
  std::string Path(const std::string& name) const {
    return "/proc/self/fd/" + std::to_string(mount_.get()) + "/" + name;
  }

 private:
  UniqueFd mount_;
};

}  // namespace evfs::test
