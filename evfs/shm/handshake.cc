#include "evfs/shm/handshake.h"

#include <sys/socket.h>

#include <cerrno>
#include <string_view>

namespace evfs::shm {
namespace {

using SocketPath = Text<sizeof(sockaddr_un::sun_path)>;

int ToAddress(const SocketPath& path, sockaddr_un& address) {
  address = {};
  address.sun_family = AF_UNIX;
  path.view().copy(address.sun_path, path.size());
  return path.overflowed() ? ENAMETOOLONG : 0;
}

// Every name of an image file or a device leads to the same one.
void AddSocketName(const struct stat& device, SocketPath& path) {
  if (S_ISBLK(device.st_mode)) {
    path << "/block-" << device.st_rdev;
  } else if (S_ISCHR(device.st_mode)) {
    path << "/dax-" << device.st_rdev;
  } else {
    path << "/file-" << device.st_dev << "-" << device.st_ino;
  }
}

// FNV-1a.
uint64_t Hash(std::string_view text, uint64_t hash = 0xcbf29ce484222325) {
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return hash;
}

// A configuration file is known by its folder and its name, so that an editor may replace it.
int HashConfiguration(std::string_view path, StatFunction stat_function, uint64_t& hash) {
  const size_t name_start = path.rfind('/') + 1;
  Text<1024> folder;
  if ((folder << std::string_view(path.data(), name_start) << ".").overflowed())
    return ENAMETOOLONG;
  struct stat about{};
  if (const int error = stat_function(folder.c_str(), &about); error != 0) return error;
  path.remove_prefix(name_start);
  folder.Clear();
  folder << "/" << about.st_dev << "/" << about.st_ino << "/";
  hash = Hash(path, Hash(folder.view(), hash));
  return 0;
}

}  // namespace

Text<32> DefaultRuntimeFolder(uid_t user) {
  // Not XDG_RUNTIME_DIR: a login shell, cron and sudo must all find the same engine.
  return Text<32>() << "/tmp/evfs-" << user;
}

int DeviceSocketAddress(const char* folder, const char* device, const char* spdk_conf,
                        StatFunction stat_function, sockaddr_un& address) {
  constexpr std::string_view kPmem = "pmem:";
  const std::string_view name = device;
  SocketPath path;
  path << folder;
  if (name.starts_with("nvme:") || name.starts_with("bdev:")) {
    uint64_t hash = Hash(name);
    if (name.starts_with("bdev:") && spdk_conf != nullptr && spdk_conf[0] != '\0') {
      if (const int error = HashConfiguration(spdk_conf, stat_function, hash)) return error;
    }
    path << "/spdk-" << hash;
  } else {
    struct stat about{};
    const int error = stat_function(device + (name.starts_with(kPmem) ? kPmem.size() : 0), &about);
    if (error != 0) return error;
    AddSocketName(about, path);
  }
  return ToAddress(path << ".sock", address);
}

}  // namespace evfs::shm
