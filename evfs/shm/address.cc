#include "evfs/shm/address.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

namespace evfs::shm {
namespace {

// What all whom a user namespace does not map appear as.
constexpr uint32_t kUnmappedId = 65534;

long Word(const void* pointer) { return reinterpret_cast<long>(pointer); }

// FNV-1a.
uint64_t Hash(std::string_view text, uint64_t hash = 0xcbf29ce484222325) {
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return hash;
}

// A configuration file is known by its folder and its name, so that an editor may replace it.
int HashConfiguration(std::string_view path, SystemCall call, uint64_t& hash) {
  if (path.empty()) return 0;
  const size_t name_start = path.rfind('/') + 1;
  Text<1024> folder;
  if ((folder << std::string_view(path.data(), name_start) << ".").overflowed())
    return ENAMETOOLONG;
  struct stat about{};
  if (const long failure = call(SYS_stat, Word(folder.c_str()), Word(&about), 0, 0, 0))
    return static_cast<int>(-failure);
  path.remove_prefix(name_start);
  folder.Clear();
  folder << "/" << about.st_dev << "/" << about.st_ino << "/";
  hash = Hash(path, Hash(folder.view(), hash));
  return 0;
}

ucred PeerOf(int socket, SystemCall call) {
  ucred peer = {0, UINT32_MAX, UINT32_MAX};
  socklen_t bytes = sizeof(peer);
  call(SYS_getsockopt, socket, SOL_SOCKET, SO_PEERCRED, Word(&peer), Word(&bytes));
  return peer;
}

Text<32> TemporaryFolder(uid_t user) { return Text<32>() << "/tmp/evfs-" << user; }

}  // namespace

// Not by XDG_RUNTIME_DIR, which cron lacks and su passes on.
Text<32> DefaultRuntimeFolder(uid_t user, SystemCall call) {
  const auto writable = [call](const char* path) {
    return call(SYS_access, Word(path), W_OK, 0, 0, 0) == 0;
  };
  Text<32> folder;
  if (user == 0 && (writable("/run") || writable("/run/evfs"))) return folder << kSystemFolder;
  if (writable((folder << "/run/user/" << user).c_str())) return folder << "/evfs";
  return TemporaryFolder(user);
}

int EngineAddress::Identify(const char* device, const DeviceContext& context) {
  constexpr std::string_view kPmem = "pmem:";
  const std::string_view text = device;
  if (HasNoPath(text)) {
    const bool rbd = text.starts_with("rbd:");
    uint64_t hash = Hash(rbd ? context.ceph_args : "", Hash(text));
    const int error = HashConfiguration(rbd                         ? context.ceph_conf
                                        : text.starts_with("bdev:") ? context.spdk_conf
                                                                    : "",
                                        call_, hash);
    name_ << (rbd ? "rbd-" : "spdk-") << hash;
    return error;
  }
  struct stat about{};
  const char* path = device + (text.starts_with(kPmem) ? kPmem.size() : 0);
  if (const long failure = call_(SYS_stat, Word(path), Word(&about), 0, 0, 0))
    return static_cast<int>(-failure);
  if (S_ISBLK(about.st_mode)) {
    name_ << "block-" << about.st_rdev;
  } else if (S_ISCHR(about.st_mode)) {
    name_ << "dax-" << about.st_rdev;
  } else {
    name_ << "file-" << about.st_dev << "-" << about.st_ino;
  }
  owner_ = about.st_uid;
  group_ = about.st_gid;
  mode_ = about.st_mode;
  return 0;
}

std::optional<sockaddr_un> EngineAddress::At(Place place, std::string_view own_folder,
                                             uid_t user) const {
  Text<sizeof(sockaddr_un::sun_path)> path;
  path << (place == kOwnFolder   ? own_folder
           : place == kSystem    ? kSystemFolder
           : place == kTemporary ? TemporaryFolder(user).view()
                                 : std::string_view("\0evfs", 5));
  if ((path << "/" << name() << ".sock").overflowed()) return std::nullopt;
  sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = {}};
  path.view().copy(address.sun_path, path.size());
  return address;
}

bool EngineAddress::IsOwner(uid_t user) const {
  return mode_ != 0 && user == owner_ && user != kUnmappedId;
}

bool EngineAddress::IsPeerIn(int socket, gid_t group) const {
  if (PeerOf(socket, call_).gid == group) return true;
  std::array<gid_t, 256> groups;
  socklen_t bytes = sizeof(groups);
  return call_(SYS_getsockopt, socket, SOL_SOCKET, SO_PEERGROUPS, Word(&groups), Word(&bytes)) ==
             0 &&
         std::count(groups.data(), groups.data() + bytes / sizeof(gid_t), group) != 0;
}

// Whoever may write the device could put anything in the volume anyway.
bool EngineAddress::Believes(int socket, uid_t user) const {
  const uid_t peer = PeerOf(socket, call_).uid;
  return peer == user || peer == 0 || IsOwner(peer) || (mode_ & S_IWOTH) != 0 ||
         ((mode_ & S_IWGRP) != 0 && group_ != kUnmappedId && IsPeerIn(socket, group_));
}

int EngineAddress::ConnectTo(const sockaddr_un& address, uid_t user, bool any_user) const {
  // Anybody can listen in the namespace, and accept nothing.
  const int patience = address.sun_path[0] == '\0' ? SOCK_NONBLOCK : 0;
  const int socket = static_cast<int>(
      call_(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | patience, 0, 0, 0));
  if (socket < 0) return socket;
  long result = -EINTR;
  while (result == -EINTR)
    result = call_(SYS_connect, socket, Word(&address), sizeof(address), 0, 0);
  if (result == 0 && (any_user || Believes(socket, user))) {
    if (patience != 0) call_(SYS_fcntl, socket, F_SETFL, 0, 0, 0);
    return socket;
  }
  call_(SYS_close, socket, 0, 0, 0, 0);
  return result == 0 || result == -EACCES ? -EACCES : -ECONNREFUSED;
}

int EngineAddress::Connect(std::string_view own_folder, uid_t user, bool any_user) const {
  int failure = -ECONNREFUSED;
  for (const Place place : {kOwnFolder, kSystem, kTemporary, kNamespace}) {
    const std::optional<sockaddr_un> address = At(place, own_folder, user);
    const int result = address ? ConnectTo(*address, user, any_user) : -ECONNREFUSED;
    if (result != -ECONNREFUSED && result != -EACCES) return result;
    if (place == kOwnFolder) failure = result;
  }
  return failure;
}

}  // namespace evfs::shm
