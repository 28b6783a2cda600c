// What each kind of call does. shm/descriptor.h specifies them.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "evfs/base/result.h"
#include "evfs/base/task.h"
#include "evfs/engine/descriptions.h"
#include "evfs/engine/locks.h"
#include "evfs/engine/session_rings.h"
#include "evfs/fs/volume.h"
#include "evfs/shm/descriptor.h"

namespace evfs::engine {

// All that a call on the first poller may touch.
struct CallContext {
  fs::Volume& volume;
  Locks& locks;
  Descriptions& descriptions;
};

// A call, copied out of its ring. Only the lengths of its names have been checked.
struct IncomingCall {
  std::string_view name() const { return std::string_view(names).substr(0, call.name_bytes); }
  std::string_view other_name() const { return std::string_view(names).substr(call.name_bytes); }
  bool has(uint32_t flag) const { return (call.flags & flag) != 0; }

  // EINVAL if it does not lie within the channel's.
  Result<std::span<std::byte>> buffer() const;

  SessionRings* rings = nullptr;
  Channel* channel = nullptr;
  shm::Descriptor descriptor;
  shm::Call call;
  std::string names;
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

}  // namespace evfs::engine
