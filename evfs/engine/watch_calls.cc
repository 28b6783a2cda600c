// The calls for inotify.
#include <fcntl.h>

#include "evfs/engine/calls.h"

namespace evfs::engine {

void ReportClose(fs::Volume& volume, shm::NodeId node, uint32_t description,
                 const std::vector<bool>& open) {
  if (!volume.tree.Exists(node) || description >= shm::kMaxDescriptions) return;
  const shm::Description& closed = volume.commons.descriptions[description];
  const uint32_t flags = closed.open_flags;
  if ((flags & O_PATH) == 0 && (description >= open.size() || !open[description])) {
    volume.watches.NoteEvent(node.inode,
                             (flags & O_ACCMODE) == O_RDONLY ? IN_CLOSE_NOWRITE : IN_CLOSE_WRITE,
                             closed.client_word);
  }
  volume.watches.NoteReleased(node.inode);
}

Status ServeWatchCall(const CallContext& context, const IncomingCall& incoming, shm::Reply& reply) {
  fs::Watches& watches = context.volume.watches;
  const shm::Call& call = incoming.call;
  const shm::NodeId node = incoming.descriptor.node;
  const auto number = static_cast<int32_t>(call.reference);
  switch (call.kind) {
    case shm::CallKind::kAddWatch: {
      TRY_ASSIGN(reply.value, watches.AddWatch(call.address, node, call.mode, number));
      return {};
    }
    case shm::CallKind::kRemoveWatch:
      return watches.RemoveWatch(call.address, number);
    case shm::CallKind::kTakeEvents: {
      if (incoming.has(shm::kCallAhead)) {
        reply.value = watches.PendingBytes(call.address);
        return {};
      }
      bool more = false;
      TRY_ASSIGN(const std::span<std::byte> buffer, incoming.buffer());
      TRY_ASSIGN(reply.value, watches.TakeEvents(call.address, buffer, more));
      reply.second = more;
      return {};
    }
    case shm::CallKind::kReport:
      if (!context.volume.tree.Exists(node)) return Status(ENOENT);
      watches.NoteEvent(node.inode, call.mode, call.reference);
      return {};
    default:
      ReportClose(
          context.volume, node, incoming.descriptor.description,
          incoming.has(shm::kCallShared) ? context.descriptions.FindOpen() : std::vector<bool>());
      return {};
  }
}

}  // namespace evfs::engine
