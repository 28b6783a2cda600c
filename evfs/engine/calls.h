// What each kind of call does. shm/descriptor.h specifies them.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "evfs/base/result.h"
#include "evfs/base/task.h"
#include "evfs/engine/descriptions.h"
#include "evfs/engine/locks.h"
#include "evfs/engine/session.h"
#include "evfs/fs/volume.h"
#include "evfs/shm/descriptor.h"

namespace evfs::engine {

// All that a call may touch.
struct CallContext {
  fs::Volume& volume;
  Locks& locks;
  Descriptions& descriptions;
  // Ends once the processes that are dead by now hold nothing.
  std::function<Task<>()> notice_deaths;
};

// A call, copied out of its ring. Only the lengths of its names have been checked.
struct IncomingCall {
  std::string_view name() const { return std::string_view(names).substr(0, call.name_bytes); }
  std::string_view other_name() const { return std::string_view(names).substr(call.name_bytes); }
  bool has(uint32_t flag) const { return (call.flags & flag) != 0; }

  Session* session = nullptr;
  Channel* channel = nullptr;
  shm::Descriptor descriptor;
  shm::Call call;
  std::string names;
};

// Fills in all of `reply` but its error.
Task<Status> ServeCall(const CallContext& context, const IncomingCall& incoming, shm::Reply& reply);

// The part of those for locks.
Task<Status> ServeLockCall(const CallContext& context, const IncomingCall& incoming,
                           shm::Reply& reply);

}  // namespace evfs::engine
