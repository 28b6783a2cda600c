// Where a device's engine listens, and which engines a program believes.
//
// Nothing here allocates or calls a function that the preload library intercepts.
#pragma once

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cstdint>
#include <optional>

#include "evfs/base/text.h"

namespace evfs::shm {

// Makes a system call, and gives its result or a negated errno.
using SystemCall = long (*)(long number, long a, long b, long c, long d, long e);

inline constexpr std::string_view kSystemFolder = "/run/evfs";
// The folder of the user's sockets and logs, unless EVFS_RUNTIME_DIR names another.
Text<32> DefaultRuntimeFolder(uid_t user, SystemCall call);

// A socket in a volume's *meeting folder*, which only the engine can open. A process that was given
// the folder may come in here, whoever it is by now. It holds a shared flock on the folder to say
// that it will.
inline constexpr std::string_view kBackDoor = "door";

inline bool HasNoPath(std::string_view device) {
  return device.starts_with("nvme:") || device.starts_with("bdev:") || device.starts_with("rbd:");
}

// What makes a name that has no path mean one device. Any of them may be empty.
struct DeviceContext {
  std::string_view spdk_conf;
  std::string_view ceph_conf;
  std::string_view ceph_args;
};

class EngineAddress {
 public:
  // In the order in which they are tried. An engine listens in its own folder, and in its network
  // namespace, where nothing can remove or hide the socket.
  enum Place : uint8_t { kOwnFolder, kSystem, kTemporary, kNamespace };

  explicit EngineAddress(SystemCall call) : call_(call) {}

  // `device` is as in EVFS_DEVICE. Gives 0 or an errno value.
  int Identify(const char* device, const DeviceContext& context);
  // The same for every name of one device.
  std::string_view name() const { return name_.view(); }
  // Nothing if the path is too long.
  std::optional<sockaddr_un> At(Place place, std::string_view own_folder, uid_t user) const;

  // Gives a connection to an engine that `user` believes, or a negated errno: EACCES if there is
  // only another's in `own_folder`, and otherwise ECONNREFUSED. With `any_user`, all are believed.
  int Connect(std::string_view own_folder, uid_t user, bool any_user = false) const;
  // The same for one address.
  int ConnectTo(const sockaddr_un& address, uid_t user, bool any_user = false) const;

  bool IsOwner(uid_t user) const;
  bool IsPeerIn(int socket, gid_t group) const;

 private:
  bool Believes(int socket, uid_t user) const;

  SystemCall call_;
  Text<56> name_;
  // Of the device's file. The mode is 0 if it has none.
  uid_t owner_ = 0;
  gid_t group_ = 0;
  mode_t mode_ = 0;
};

}  // namespace evfs::shm
