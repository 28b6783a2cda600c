// What each kind of call does. shm/descriptor.h specifies them.
#pragma once

#include "evfs/base/result.h"
#include "evfs/base/task.h"
#include "evfs/engine/descriptions.h"
#include "evfs/engine/incoming_call.h"
#include "evfs/engine/locks.h"
#include "evfs/fs/volume.h"
#include "evfs/shm/descriptor.h"

namespace evfs::engine {

// All that a call on the first poller may touch.
struct CallContext {
  fs::Volume& volume;
  Locks& locks;
  Descriptions& descriptions;
};

// These fill in all of `reply` but its error.

// For shm::IsFileCall(), on the poller of `shard`. Only for what is no regular file does it turn to
// the first.
Task<Status> ServeFileCall(fs::Shard& shard, OnFirstPoller<fs::Volume> volume,
                           const IncomingCall& incoming, shm::Reply& reply);
// For all others.
Task<Status> ServeCall(const CallContext& context, const IncomingCall& incoming, shm::Reply& reply);

// The part of those for locks.
Task<Status> ServeLockCall(const CallContext& context, const IncomingCall& incoming,
                           shm::Reply& reply);
// And that for inotify.
Status ServeWatchCall(const CallContext& context, const IncomingCall& incoming, shm::Reply& reply);
// Tells those who watch the file that a Reference to it has gone. `open` is as FindOpen() gives it,
// or empty for a description that was never shared.
void ReportClose(fs::Volume& volume, shm::NodeId node, uint32_t description,
                 const std::vector<bool>& open);

}  // namespace evfs::engine
