// How a program gets an engine's shared memory.
//
// The engine listens on SOCK_SEQPACKET sockets, at the addresses of address.h. Each side checks the
// other's user with SO_PEERCRED. A connection starts with a Hello and is answered with a Welcome.
// If it is refused, or closed before the Welcome, no engine is serving: start one and try again.
//
// A process that has given up its user can no longer connect. It may send one end of a new socket
// pair over its session's socket instead, and the engine takes that as a connection.
//
// Nothing here allocates or calls a function that the preload library intercepts.
#pragma once

#include <cstdint>
#include <span>

#include "evfs/base/version.h"
#include "evfs/shm/node.h"

namespace evfs::shm {

// The release, a byte for each part, and a last byte that changes with any layout or meaning in
// this folder. The first two fields of Hello and of Welcome never move, so that two versions can
// refuse each other.
inline constexpr uint32_t kProtocolVersion =
    kMajorVersion << 24 | kMinorVersion << 16 | kPatchVersion << 8 | 14;

enum class HelloKind : uint32_t {
  // The Welcome carries four descriptors. Three are to be mapped whole and MAP_SHARED: a new
  // SessionMemory, the view (PROT_READ) and the commons. The last is the bell, a timerfd whose
  // ticks wake the first poller. That is quicker than a message. An eventfd would be too, but a
  // write to a number that has just passed to a file of the program would spoil that file.
  // The connection then stays open as the session's socket.
  kAttach = 1,
  // The Welcome carries the memfd of `node`, which a kMap call has made. Its offsets and size are
  // the file's.
  kMapping,
  // The Welcome is followed, in the same message, by the engine's status as JSON.
  kStatus,
  // The Welcome comes once everything is durable.
  kSync,
  // The Welcome comes once everything is durable and the device is free. Served for any version.
  kStop = 5,
  // The Welcome carries a read-only descriptor of the device, if ViewHeader::device says so.
  kDevice,
  // On a session's socket, with the process's /proc/self/pagemap. It is not answered.
  kPageTables,
  // Makes a queue of inotify events, which lasts as long as the connection, and whose watches are
  // numbered from `number`. The Welcome has its own number, and carries its bell: a file that is
  // touched whenever the queue stops being empty.
  kWatcher,
  // The Welcome carries a Ticket for `node` with the description `number`, which the sender holds.
  kTicket,
  // As kAttach, for a session that is the only one while it lasts. Either kind gets EBUSY if it
  // would end that.
  kAttachAlone,
  // Grows the volume to `number` bytes, or for 0 to its device. The Welcome has the new size there.
  kGrow,
  // With an empty file. The Welcome comes once that is a durable copy of the volume. To hang up
  // cancels it.
  kBackup,
  // As kStop, but EBUSY if a program is attached, or with kIfOnDemand if it is an engine that
  // stays.
  kStopIfIdle,
  // The Welcome carries the volume's meeting folder.
  kMeetingFolder,
};

// In Hello::number. For an attach: an idle engine that was started on demand, and is read-only,
// leaves.
inline constexpr uint64_t kWantsToWrite = 1;
// For an attach: the sender is attached already, and needs the first descriptor alone.
inline constexpr uint64_t kOnlySession = 2;
inline constexpr uint64_t kIfOnDemand = 1;

struct Hello {
  uint32_t version = kProtocolVersion;
  HelloKind kind = HelloKind::kAttach;
  // kAttach, for a session that is to outlive an exec: the `lock_owner` of the one it replaces.
  // Process locks last until no session has their owner. 0 for a new owner.
  uint64_t lock_owner = 0;
  NodeId node;
  uint64_t number = 0;
};

struct Welcome {
  uint32_t version = kProtocolVersion;
  // 0 or an errno value; EPROTO if the versions differ.
  int32_t error = 0;
  uint64_t lock_owner = 0;
  uint64_t view_bytes = 0;
  uint64_t commons_bytes = 0;
  uint64_t number = 0;
};

}  // namespace evfs::shm
