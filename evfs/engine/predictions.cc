#include "evfs/engine/predictions.h"

#include <algorithm>
#include <bit>

#include "evfs/fs/names/names.h"

namespace evfs::engine {
namespace {

using shm::CallKind;
using shm::NameClaim;

Status UseSpare(fs::Volume& volume, const IncomingCall& incoming) {
  const shm::Call& call = incoming.call;
  Channel& channel = *incoming.channel;
  if (channel.spares.empty() || channel.spares.front() != call.other) return Status(ESTALE);
  TRY(fs::NameSpare(volume, {incoming.descriptor.node, incoming.name()}, call.other,
                    {call.mode, call.uid, call.gid}, incoming.descriptor.time_ns));
  channel.spares.pop_front();
  RenewSpares(volume, channel);
  return {};
}

Status Apply(fs::Volume& volume, const IncomingCall& incoming) {
  const fs::Name name{incoming.descriptor.node, incoming.name()};
  const int64_t time_ns = incoming.descriptor.time_ns;
  if (incoming.call.kind == CallKind::kUnlink) return fs::UnlinkAtOnce(volume, name, time_ns);
  if (!volume.gate.HasRoomForOne()) return Status(ENOSPC);
  if (incoming.call.kind == CallKind::kMake) return UseSpare(volume, incoming);
  if (incoming.call.kind != CallKind::kRename) return Status(ENOSYS);
  return fs::RenameAtOnce(volume, name, {incoming.call.other, incoming.other_name()}, time_ns);
}

// The sender of a kMake has moved on to the next spare, whatever comes of it. One that has jumped
// out of a signal handler may have passed over some.
void DropSparesBefore(fs::Volume& volume, Channel& channel, shm::NodeId spare, bool inclusive) {
  const auto found = std::ranges::find(channel.spares, spare);
  if (found == channel.spares.end()) return;
  for (auto count = found - channel.spares.begin() + inclusive; count != 0; --count) {
    fs::DropSpare(volume, channel.spares.front());
    channel.spares.pop_front();
  }
}

}  // namespace

uint32_t PrefetchPrediction(const fs::Shard& shard, const shm::Descriptor& descriptor,
                            const std::byte* payload) {
  shm::Call call;
  if (descriptor.payload_bytes < sizeof(call)) return 0;
  std::memcpy(&call, payload, sizeof(call));
  std::atomic_signal_fence(std::memory_order_seq_cst);
  const std::string_view names(reinterpret_cast<const char*>(payload + sizeof(call)),
                               descriptor.payload_bytes - sizeof(call));
  const auto prefetch = [&](uint32_t directory, std::string_view name) {
    const uint32_t hash = shm::HashName(directory, name);
    PrefetchForWrite(&shard.commons.claim(hash));
    __builtin_prefetch(&shard.view.name_bucket_for(hash));
    return hash;
  };
  if (call.name_bytes < names.size()) prefetch(call.other.inode, names.substr(call.name_bytes));
  return prefetch(descriptor.node.inode, names.substr(0, call.name_bytes));
}

std::optional<shm::Reply> ApplyPrediction(fs::Volume& volume, const IncomingCall& incoming) {
  const shm::Call& call = incoming.call;
  const bool makes = call.kind == CallKind::kMake;
  NameClaim& first = volume.commons.claim(incoming.descriptor.node.inode, incoming.name());
  NameClaim* const second = call.kind == CallKind::kRename
                                ? &volume.commons.claim(call.other.inode, incoming.other_name())
                                : nullptr;
  if (makes) DropSparesBefore(volume, *incoming.channel, call.other, false);
  // A claim may have been seized since, or have passed to the sender's next change.
  if (!NameClaim::SameChannel(first.Read(), call.claim) ||
      (second != nullptr && !NameClaim::SameChannel(second->Read(), call.claim)) ||
      !Apply(volume, incoming).ok()) {
    if (makes) DropSparesBefore(volume, *incoming.channel, call.other, true);
    return std::nullopt;
  }
  first.Replace(call.claim, 0);
  if (second != nullptr) second->Replace(NameClaim::After(call.claim), 0);
  return shm::Reply{.node = call.other};
}

void RenewSpares(fs::Volume& volume, Channel& channel) {
  shm::Channel::Spares& shared = channel.consumer.channel().spares;
  const uint64_t wanted = std::min<uint64_t>(channel.files_made++, shm::Channel::Spares::kMax);
  // Two at a time, so that the gate's margin covers them.
  for (int count = 0; count < 2 && channel.spares.size() < wanted && volume.gate.open() &&
                      volume.tree.count() + 1 < volume.view.geometry().max_inodes;
       ++count) {
    const shm::NodeId spare = channel.spares.emplace_back(fs::MakeSpare(volume));
    shared.nodes[channel.spares_end % shm::Channel::Spares::kMax] = std::bit_cast<uint64_t>(spare);
    shared.end.store(++channel.spares_end, std::memory_order_release);
  }
}

void DropSpares(fs::Volume& volume, Channel& channel) {
  if (channel.spares.empty()) return;
  channel.consumer.channel().spares.begin = channel.spares_end;
  DropSparesBefore(volume, channel, channel.spares.back(), true);
}

}  // namespace evfs::engine
