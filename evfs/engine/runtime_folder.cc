#include "evfs/engine/runtime_folder.h"

#include <unistd.h>

#include "evfs/base/log.h"
#include "evfs/base/settings.h"

namespace evfs::engine {
namespace {

long Call(long number, long a, long b, long c, long d, long e) {
  const long result = syscall(number, a, b, c, d, e);
  return result < 0 ? -errno : result;
}

std::string_view Variable(const char* name) {
  const char* text = getenv(name);
  return text != nullptr ? text : "";
}

Status EnsurePrivate(const std::string& folder) {
  struct stat info = {};
  if ((mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) || lstat(folder.c_str(), &info) != 0) {
    return Fail(errno, "cannot make {}: {}; set EVFS_RUNTIME_DIR to another folder", folder,
                strerror(errno));
  }
  // Root may name another user's folder.
  const bool named_by_root = geteuid() == 0 && !Variable("EVFS_RUNTIME_DIR").empty();
  if (!S_ISDIR(info.st_mode) || (info.st_mode & (S_IWGRP | S_IWOTH)) != 0 ||
      (info.st_uid != geteuid() && !named_by_root)) {
    return Fail(EACCES, "{} is not a folder that only you can change; set EVFS_RUNTIME_DIR to one",
                folder);
  }
  // Services that have a network namespace of their own come in here.
  if (folder == shm::kSystemFolder && (info.st_mode & S_IXOTH) == 0) chmod(folder.c_str(), 0711);
  return {};
}

}  // namespace

Result<shm::EngineAddress> IdentifyEngine(const std::string& device) {
  std::string spdk_conf;
  if (device.starts_with("bdev:")) {
    TRY_ASSIGN(spdk_conf, ReadSpdkConf(device));
  }
  shm::EngineAddress address(Call);
  if (const int error = address.Identify(
          device.c_str(), {spdk_conf, Variable("CEPH_CONF"), Variable("CEPH_ARGS")})) {
    return Fail(error, "cannot find {}: {}; check {}", device, strerror(error),
                device.starts_with("bdev:")  ? "EVFS_SPDK_CONF"
                : device.starts_with("rbd:") ? "CEPH_CONF"
                                             : "EVFS_DEVICE");
  }
  if (address.At(address.kOwnFolder, RuntimeFolder(), 0)) return address;
  return Fail(ENAMETOOLONG, "EVFS_RUNTIME_DIR is too long for a socket; choose a shorter path");
}

std::string RuntimeFolder() {
  const std::string_view named = Variable("EVFS_RUNTIME_DIR");
  return std::string(named.empty() ? shm::DefaultRuntimeFolder(geteuid(), Call).view() : named);
}

Result<std::string> RuntimePath(const shm::EngineAddress& address, std::string_view ending) {
  const std::string folder = RuntimeFolder();
  TRY(EnsurePrivate(folder));
  return fmt::format("{}/{}{}", folder, address.name(), ending);
}

Result<std::string> RuntimePath(const std::string& device, std::string_view ending) {
  TRY_ASSIGN(const shm::EngineAddress address, IdentifyEngine(device));
  return RuntimePath(address, ending);
}

}  // namespace evfs::engine
