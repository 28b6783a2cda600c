// What a program puts in its ring, and what it gets back.
//
// The engine checks structure (kinds, existence, emptiness, loops, limits) and gives the errno that
// Linux would. It checks no permission, open mode or sticky bit: the client does, with the caller's
// ids. A call on a freed inode gives ENOENT, but for kAwaitWrites. A call takes effect after every
// write, by any thread, that returned before it was made and that it could depend on.
//
// Writes, and calls for which IsFileCall(), go to the poller that owns `node`. All else goes to the
// first.
#pragma once

#include <cstdint>

#include "evfs/base/units.h"
#include "evfs/shm/node.h"

namespace evfs::shm {

enum class Op : uint8_t {
  // The rest of the ring is unused; the next descriptor is at its start.
  kWrap = 1,
  // The payload is the data, at most kMaxWriteBytes. There is no reply.
  kWrite,
  // The payload is a Call, then its `name`, then its `other_name`.
  kCall,
  // The same for a kMake of a regular file, a kUnlink, or a kRename to an unused name, whose sender
  // has claimed the names and expects success: see shm/predictor.h. It has a ticket of kNamesLane.
  kPrediction,
};

inline constexpr uint32_t kMaxWriteBytes = 256 * kKiB;
// Of all the parts of a kAppend.
inline constexpr uint64_t kMaxAppendBytes = 64 * kMiB;

// kWrite: the engine picks the offset, and stores where it ended in the Description.
inline constexpr uint8_t kWriteAppend = 1;
// kWrite: `cost_pages` came out of the channel's allowance, so it must not fail for space.
inline constexpr uint8_t kWriteInAllowance = 2;
// kWrite: the program has put the bytes in those of its pages that the file's memfd has.
inline constexpr uint8_t kWriteStored = 4;

struct Descriptor {
  Op op = Op::kCall;
  uint8_t flags = 0;
  uint16_t cost_pages = 0;
  uint32_t payload_bytes = 0;
  NodeId node;
  uint64_t offset_bytes = 0;
  uint64_t ticket = 0;
  // The caller's CLOCK_REALTIME_COARSE, for the times that the event sets.
  int64_t time_ns = 0;
  // For appends, syncs and locks. 0 for none.
  uint32_t description = 0;
  uint32_t description_serial = 0;
};
static_assert(sizeof(Descriptor) == 48);

// Below, `node`, `offset` and `description` are the Descriptor's, "the buffer" is `length_bytes` of
// the channel's buffer from `buffer_offset`, and "gives" names Reply::value.
enum class CallKind : uint16_t {
  // Returns once the writes to `node` are applied. With kCallStores, its times and blocks also show
  // the stores through its mappings. With kCallAbandoned, a write that will never be published may
  // have stored `length_bytes` from `offset`.
  kAwaitWrites = 1,
  // The outcome of the channel's latest kWrite, which was to `node`.
  kVerdict,
  // Fills the buffer from `offset`; gives the byte count, short only at the end of the file. With
  // kCallDirect and page-aligned arguments, the device writes to the buffer itself. With
  // kCallLocate it may give EAGAIN instead, once the view says where the first page lies.
  kRead,
  // Writes the buffer at `offset` and waits for the device. Page-aligned arguments bypass the
  // cache. Gives the offset at which it ended. Takes kCallAppend and kCallSync.
  kWriteDirect,
  // Sets the size to `offset`.
  kTruncate,
  // fallocate(`mode`, `offset`, `length_bytes`).
  kAllocate,
  // posix_fadvise(`offset`, `length_bytes`, `mode`); length 0 runs to the end of the file.
  kAdvise,
  // lseek(`offset`, `mode`) for SEEK_DATA and SEEK_HOLE; gives the offset.
  kSeek,
  // fsync of any kind of inode; fdatasync with kCallDataOnly. For msync, `offset` and
  // `length_bytes` say where to look for stores. Gives 1 if the file had a new size to record.
  kSync,
  // sync_file_range with the flags in `mode`.
  kSyncRange,
  // syncfs.
  kSyncVolume,
  // Fills the buffer with a VolumeUsage.
  kUsage,

  // Makes `name` in directory `node`, with `mode` (type included), `uid`, `gid` and `device`; a
  // symlink's target is `other_name`. The directory passes on its group if it is setgid, and its
  // default ACL. If it has none, `length_bytes` is a umask that is still to be applied. Gives
  // Reply::node. With kCallOpen, also stores it in Reference number `reference`, and then an empty
  // `name` makes a file without one. A prediction names its spare file in `other`.
  kMake,
  // Gives `other` the further name `name` in directory `node`. Only a file that was made without
  // a name may gain one while it has none.
  kLink,
  kUnlink,
  kRemoveDirectory,
  // From `name` in `node` to `other_name` in `other`, with renameat2's flags in `mode`.
  kRename,
  // Fills the buffer with linux_dirent64 records, "." and ".." first, from the position `offset`
  // (0, or a d_off). Gives the byte count; the next position is Reply::second.
  kList,
  // Sets what the kSet flags name. Always sets the change time.
  kSetAttributes,
  // As the system calls, for the attribute `name`, with the value or list in the buffer and
  // setxattr's flags in `mode`. Length 0 asks for the size. Namespaces are the client's affair.
  // An access ACL changes the mode too, and with kCallDropSetGid clears that bit.
  kGetXattr,
  kSetXattr,
  kListXattrs,
  kRemoveXattr,

  // Takes a lock of type `mode` (F_RDLCK, F_WRLCK or F_UNLCK) on `length_bytes` (0: to infinity)
  // from `offset`. It belongs to the process, or with kCallOfdLock or kCallFlock to `description`.
  // An OFD lock shows process `uid`, if that is not 0. A conflict gives EAGAIN. With kCallWait it
  // may give EDEADLK, and otherwise the bell of thread
  // number `reference` rings once it is worth asking again. A process that closes a descriptor of a
  // file it has locked must unlock all of it. A process's unlock need not be waited for: it
  // comes before any call that is made after it was sent. Count it in LockPermits first.
  kLock,
  // The same arguments. Gives the type of a conflicting lock, or F_UNLCK; with its start in
  // Reply::second, its length in Reply::third and its process in Reply::pid.
  kTestLock,
  // Drops the locks of `description` on `node`, unless an open Reference still has it. Call it
  // after clearing the Reference, before reusing a description that ever locked.
  kReleaseLocks,
  // Thread number `reference` no longer waits for a lock on `node`.
  kCancel,

  // Gives the file a memfd, which HelloKind::kMapping then hands out. First mark a Reference with
  // kReferenceMapped: the memfd follows the file while any process has one. Without kCallPaged, it
  // fills `length_bytes` from `offset`, and they stay. With kCallWritable, any process may store
  // there, and every page is hashed to find out.
  kMap,
  // Fills the memfd's page at `offset`, and others by the madvise() advice in `mode`. If
  // `length_bytes` is not 0 it fills those, or with kCallAhead as many as the cache holds. ENXIO
  // beyond the end of the file.
  kFault,
  // This process may store to `length_bytes` from `offset`, which it has at `address`. Its page
  // tables say where, if it has sent them. It replaces what was watched at those addresses.
  kWatch,
  // Those at `address` are about to be unmapped.
  kUnwatch,
  // Gives a Description to each of the `length_bytes` References from number `reference` that has
  // none. They must lie below SessionMemory::reference_count. ENFILE if there are too few.
  kAssignDescriptions,
  // An append that is too long for one kWrite. The buffer is its part from `offset` on. The engine
  // keeps the parts that have kCallMore, and then lets no other write come between them. The last
  // gives how many bytes of all were written, with the offset at which they end in Reply::second.
  kAppend,
  // Returns once the predictions that have returned are applied, and the first poller, which frees
  // what no Reference holds, is in no search of them that began before the call.
  kAwaitNames,
  // Of the pages in `length_bytes` from `offset`: gives how many are cached, with those that are
  // dirty in Reply::second, and those being written in Reply::third.
  kCountCached,
  // Sets Inode::write_hint to `mode`.
  kSetWriteHint,

  // inotify_add_watch() of `node` with the mask `mode`, for the watcher number `address`. Gives the
  // watch's number, which is `reference` unless that is 0.
  kAddWatch,
  // Of the watch number `reference`.
  kRemoveWatch,
  // Fills the buffer with that watcher's events, and gives the byte count. If some are left,
  // Reply::second is 1 and its bell rings again. With kCallAhead it only counts them all.
  kTakeEvents,
  // The event `mode`, which the engine does not see, has happened to `node`. The file was opened in
  // the directory `reference`.
  kReport,
  // A Reference to `node` with `description` is gone. With kCallShared, there may be others.
  kReportClose,
};

constexpr bool IsFileCall(CallKind kind) {
  return (kind >= CallKind::kAwaitWrites && kind <= CallKind::kSyncRange) ||
         (kind >= CallKind::kMap && kind <= CallKind::kUnwatch) || kind == CallKind::kAppend ||
         kind == CallKind::kCountCached;
}

constexpr bool MayChangeSize(CallKind kind) {
  return kind == CallKind::kWriteDirect || kind == CallKind::kTruncate ||
         kind == CallKind::kAllocate || kind == CallKind::kAppend;
}

// These come between the two bumps of the file's lane.
constexpr bool ExcludesLoneWriter(CallKind kind) {
  return MayChangeSize(kind) || kind == CallKind::kFault;
}

inline constexpr uint32_t kCallSync = 1 << 0;
inline constexpr uint32_t kCallDataOnly = 1 << 1;
inline constexpr uint32_t kCallDirect = 1 << 2;
inline constexpr uint32_t kCallAppend = 1 << 3;
inline constexpr uint32_t kCallOpen = 1 << 4;
inline constexpr uint32_t kCallWait = 1 << 5;
inline constexpr uint32_t kCallOfdLock = 1 << 6;
inline constexpr uint32_t kCallFlock = 1 << 7;
inline constexpr uint32_t kCallWritable = 1 << 8;
inline constexpr uint32_t kSetMode = 1 << 9;
inline constexpr uint32_t kSetUid = 1 << 10;
inline constexpr uint32_t kSetGid = 1 << 11;
inline constexpr uint32_t kSetAtime = 1 << 12;
inline constexpr uint32_t kSetMtime = 1 << 13;
inline constexpr uint32_t kCallStores = 1 << 14;
inline constexpr uint32_t kCallMore = 1 << 15;
// For any call that is not waited for. Its answer could come after that to the slot's next call,
// from another poller, and hide it.
inline constexpr uint32_t kCallNoReply = 1 << 16;
inline constexpr uint32_t kCallLocate = 1 << 17;
// A hint: the call needs the device, and its thread does nothing until the answer comes.
inline constexpr uint32_t kCallBlocks = 1 << 18;
inline constexpr uint32_t kCallPaged = 1 << 19;
inline constexpr uint32_t kCallAhead = 1 << 20;
inline constexpr uint32_t kCallDropSetGid = 1 << 21;
inline constexpr uint32_t kCallShared = 1 << 22;
inline constexpr uint32_t kCallAbandoned = 1 << 23;

struct Call {
  CallKind kind = CallKind::kAwaitWrites;
  // Which of the channel's replies to fill, and the serial that marks it done.
  uint16_t slot = 0;
  uint32_t serial = 0;
  uint32_t flags = 0;
  uint32_t mode = 0;
  NodeId other;
  uint64_t length_bytes = 0;
  int64_t atime_ns = 0;
  int64_t mtime_ns = 0;
  uint32_t buffer_offset = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint32_t device = 0;
  uint32_t reference = 0;
  uint16_t name_bytes = 0;
  uint16_t other_name_bytes = 0;
  union {
    // Of a prediction: its token for `name`. That for `other_name` has the next serial.
    uint64_t claim = 0;
    uint64_t address;
  };
};
static_assert(sizeof(Call) == 80);

inline bool Flushes(const Call& call) {
  return call.kind == CallKind::kSync || call.kind == CallKind::kSyncVolume ||
         (call.flags & kCallSync) != 0;
}

struct Reply {
  // 0 or an errno value.
  int32_t error = 0;
  int32_t pid = 0;
  NodeId node;
  uint64_t value = 0;
  uint64_t second = 0;
  uint64_t third = 0;
};

struct VolumeUsage {
  uint64_t total_pages = 0;
  uint64_t free_pages = 0;
  uint64_t total_inodes = 0;
  uint64_t free_inodes = 0;
};

}  // namespace evfs::shm
