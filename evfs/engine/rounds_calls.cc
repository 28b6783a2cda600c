// The part of rounds.h that sees a call through, once its round has started it, and that bumps
// counters on the engine's own account.
#include "evfs/engine/rounds.h"

namespace evfs::engine {

// After a bump of the engine's own.
void Rounds::CatchUp(uint32_t lane, uint64_t from_count, uint64_t count) {
  if (shard_.view.header().watermarks[lane].Read() != from_count) return Heat(lane);
  shm::PublishWatermark(shard_.view, lane, count);
}

// A writer that knows a file's size, or which pages its memfd has, sees the first bump, or else has
// its writes applied first.
Task<Status> Rounds::ServeBetweenBumps(const IncomingCall& incoming, shm::Reply& reply) {
  using Counter = shm::Commons::Counter;
  const uint32_t lane = shm::LaneOf(incoming.descriptor.node.inode);
  const uint64_t before = shard_.commons.counters[lane].Begin();
  ++lanes_[lane].calls_between;
  const bool raced = before != shard_.view.header().watermarks[lane].Read();
  CatchUp(lane, before, before + Counter::kBegin);
  if (raced) co_await shard_.clients->AwaitRound();
  const Status status = co_await ServeFileCall(shard_, context_.volume, incoming, reply);
  const uint64_t after = shard_.commons.counters[lane].End();
  --lanes_[lane].calls_between;
  CatchUp(lane, after - Counter::kEnd, after);
  co_return status;
}

void Rounds::MendCounters() {
  using Counter = shm::Commons::Counter;
  const uint32_t pollers = shard_.view.sharding().pollers();
  for (uint32_t lane = shard_.owner; lane < shm::kLanes; lane += pollers) {
    Counter& counter = shard_.commons.counters[lane];
    const uint64_t count = counter.Read();
    if (Counter::NobodyBetween(count)) continue;
    bool awaited = lanes_[lane].calls_between != 0;
    sessions_.ForEach([&](const SessionRings& rings) {
      for (const shm::Channel& channel : rings.shared_channels())
        awaited |= channel.bumping.IsIn(lane);
    });
    if (!awaited && counter.EndAll(count)) Heat(lane);
  }
}

Task<Status> Rounds::Serve(IncomingCall incoming) {
  shm::Reply reply;
  const shm::CallKind kind = incoming.call.kind;
  Task<Status> serve = shm::ExcludesLoneWriter(kind) ? ServeBetweenBumps(incoming, reply)
                       : shm::IsFileCall(kind)
                           ? ServeFileCall(shard_, context_.volume, incoming, reply)
                           : ServeCall(context_, incoming, reply);
  const Status status = co_await serve;
  reply.error = status.code();
  shard_.counters.no_space_errors += reply.error == ENOSPC;
  Channel& channel = *incoming.channel;
  if (!incoming.has(shm::kCallNoReply)) {
    channel.consumer.Answer(incoming.call.slot, incoming.call.serial, reply);
  }
  answers_ = {answers_.count + 1, answers_.afar || IsAfar(channel),
              incoming.has(shm::kCallBlocks) || kind == shm::CallKind::kSync,
              kind == shm::CallKind::kMap};
  channel.awaits_device = false;
  channel.consumer.WakeIfAsleep();
  --channel.calls_in_flight;
  --incoming.rings->users;
  co_return Status();
}

}  // namespace evfs::engine
