// The sockets on which an engine listens, and whom it lets in. First poller only.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "evfs/base/result.h"
#include "evfs/base/unique_fd.h"
#include "evfs/shm/address.h"

namespace evfs::engine {

class Doors {
 public:
  // A member may use the volume, but not stop its engine or grow it.
  enum class Rank : uint8_t { kStranger, kMember, kOwner };
  struct Visitor {
    // Invalid if nobody waits, or for want of descriptors.
    UniqueFd socket;
    Rank rank = Rank::kStranger;
  };

  Doors(const shm::EngineAddress& address, std::optional<gid_t> group)
      : address_(address), group_(group) {}

  // The caller must hold the device, since this replaces any socket that is in the way. Each joins
  // `epoll`, edge-triggered.
  Status Open(int epoll);
  void Close();
  // Makes the files again if they have been removed, and gives whether it has.
  bool Restore();

  bool Has(int fd) const;
  // Leaves errno at EAGAIN if nobody waits.
  Visitor Accept();
  // See shm::kBackDoor.
  UniqueFd OpenMeetingFolder() const;

 private:
  enum Door : uint8_t { kFolder, kNamespace, kBack };

  Status Listen(Door door, const sockaddr_un& address);
  Status OpenFolder();
  Rank RankOf(int socket, Door door) const;

  const shm::EngineAddress address_;
  const std::optional<gid_t> group_;
  int epoll_ = -1;
  std::array<UniqueFd, 3> sockets_;
  size_t next_ = 0;
  std::string socket_path_;
  std::string meeting_path_;
  // systemd-tmpfiles leaves a locked folder alone.
  UniqueFd folder_lock_;
};

// Whether a process lives that has given up the right to start the device's engine, and counts on
// one.
bool HasDependents(const std::string& device);

}  // namespace evfs::engine
