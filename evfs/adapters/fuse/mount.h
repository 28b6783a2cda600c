// What the handlers of the kernel's requests share. Any thread.
//
// The kernel checks permissions. Unless the mount is exclusive, it caches neither names nor
// attributes, since other processes change the volume behind its back.
#pragma once

#define FUSE_USE_VERSION 312
#include <fuse3/fuse_lowlevel.h>

#include <bit>
#include <memory>

#include "evfs/adapters/fuse/engines.h"
#include "evfs/adapters/fuse/pins.h"
#include "evfs/client/names/caller.h"

namespace evfs::fuse {

using client::Attachment;
using client::Attributes;
using client::File;

struct Mount {
  // How long the kernel may keep a name or attributes. What an engine loses as it dies shows after.
  double cache_seconds() const { return exclusive ? 1 : 0; }

  Engines engines;
  Pins pins;
  // Whether file data goes through the kernel's page cache.
  bool kernel_cache = false;
  // Whether it is the engine's only session.
  bool exclusive = false;
};

inline Mount& MountOf(fuse_req_t request) {
  return *static_cast<Mount*>(fuse_req_userdata(request));
}

inline File& FileOf(const fuse_file_info* info) { return *reinterpret_cast<File*>(info->fh); }

// Owns what it makes, and passes every check that the kernel has made already.
client::Caller CallerOf(fuse_req_t request);

// Before a change of a file's data.
Status DropSetIdFor(fuse_req_t request, Attachment& attachment, shm::NodeId node);

// A node as it is now.
struct Node : Attributes {
  Attachment* attachment = nullptr;
};
// It starts a new engine if need be. ESTALE, on which the kernel looks the path up again, if the
// node has been freed or the number is from an earlier engine.
Result<Node> FindNode(fuse_req_t request, fuse_ino_t number);
// The same, and EIO if the caller has lost a lock.
Result<Node> FindNodeToChange(fuse_req_t request, fuse_ino_t number);

// Runs `body`, which replies unless it fails.
template <typename Body>
void Serve(fuse_req_t request, Body body) {
  if (const Status served = body(); !served.ok()) fuse_reply_err(request, served.code());
}
// For a request whose only reply is its outcome.
template <typename Body>
void Answer(fuse_req_t request, Body body) {
  fuse_reply_err(request, body().code());
}

// Replies to an open, or with `entry` to a create. It takes over the use of the file.
void ReplyOpened(fuse_req_t request, File& file, fuse_file_info* info,
                 const fuse_entry_param* entry = nullptr);
// Drops the record locks that were taken through a file that is being closed.
void ReleaseLocks(fuse_ino_t number, const File& file);

void AddNameHandlers(fuse_lowlevel_ops& handlers);
void AddAttributeHandlers(fuse_lowlevel_ops& handlers);
void AddFileHandlers(fuse_lowlevel_ops& handlers);
void AddLockHandlers(fuse_lowlevel_ops& handlers);

}  // namespace evfs::fuse
