#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "evfs/engine/calls.h"
#include "evfs/engine/session_rings.h"
#include "evfs/fs/data/cached_writes.h"
#include "evfs/fs/volume.h"

namespace evfs::engine {

// Takes events from all of a poller's rings and starts them in an order that keeps the visibility
// promise. A round
//
//  1. scans the rings, and scans them again if it found a call: whatever returned before that call
//     was made is then known;
//  2. reads the counters of the lanes that it knows to be in use;
//  3. scans once more, which finds every write that was complete at those counts;
//  4. applies or chains the writes below the counts, by ticket, and publishes the counts;
//  5. starts the calls of the first scan.
//
// A prediction counts as a write to the names' lane. All else waits for the next round. It never
// waits for a ticket.
class Rounds {
 public:
  struct Work {
    uint32_t writes = 0;
    uint32_t calls = 0;
    // Among the writes.
    uint32_t predictions = 0;
    uint64_t written_bytes = 0;
    // Of the last call: its channel, only to tell it from others, and where its thread was.
    const void* caller = nullptr;
    int32_t caller_cpu = 0;
    // It has kCallBlocks.
    bool caller_blocked = false;
    bool caller_flushes = false;
    // Some call was found too late for this round.
    bool calls_left = false;
    // Some of it came from another processor.
    bool from_afar = false;
  };

  // The calls that have been answered.
  struct Answers {
    uint32_t count = 0;
    // Some thread was on another processor.
    bool afar = false;
    // The latest was for a thread that waited for the device.
    bool waited = false;
    // Its thread may come to the socket next, for a memfd.
    bool mapped = false;
  };

  // `context` is the first poller's. `on_broken` is called when a session's ring turns out to hold
  // garbage.
  Rounds(const CallContext& context, fs::Shard& shard, PollerSessions& sessions,
         std::function<void(SessionRings&)> on_broken)
      : context_(context), shard_(shard), sessions_(sessions), on_broken_(std::move(on_broken)) {}

  Work Run();
  // Reads the session's rings no more, and takes its allowances back.
  void Close(SessionRings& rings);
  // Makes the second bump for writers that never will. Until then, no thread could count as alone
  // in their lanes.
  void MendCounters();
  bool has_leftovers() const { return !writes_.empty() || !calls_.empty() || !hot_lanes_.empty(); }
  // Since this was last asked.
  Answers TakeAnswers() { return std::exchange(answers_, {}); }
  // Whether channels get new allowances.
  void set_renewing(bool renewing) { renewing_ = renewing; }

 private:
  struct Taken {
    SessionRings* rings;
    Channel* channel;
    uint64_t number;
    const std::byte* payload;
    shm::Descriptor descriptor;
    // As Spend() gave it.
    std::optional<uint32_t> allowance_pages;
    // Of a prediction, as a hint.
    uint32_t name_hash;
  };

  struct Lane {
    uint64_t count = 0;
    // Rounds left for which its counter is read. 0 if it is not in `hot_lanes_`.
    uint32_t heat = 0;
    // Calls that are between the engine's own bumps.
    uint32_t calls_between = 0;
  };

  bool IsAfar(const Channel& channel) const {
    return channel.consumer.channel().cpu != shard_.view.header().pollers[shard_.owner].cpu;
  }
  void Scan();
  bool Take(SessionRings& rings, Channel& channel);
  bool TakeCall(IncomingCall incoming, const std::byte* payload);
  bool Owns(const shm::Descriptor& descriptor) const {
    return shard_.view.sharding().OwnerOf(descriptor.node.inode) == shard_.owner;
  }
  void MarkBusy(SessionRings& rings, Channel& channel);
  void Heat(uint32_t lane);
  void CatchUp(uint32_t lane, uint64_t from_count, uint64_t count);
  void ApplyWrites(size_t count);
  void Apply(const Taken& taken);
  void ApplyPredicted(const Taken& taken);
  Task<Status> ApplyChained(Taken taken, fs::FileUse file, fs::Write write);
  void Finish(const Taken& taken, const fs::Write& write, int error);
  void PublishWatermarks();
  Task<Status> Serve(IncomingCall incoming);
  Task<Status> ServeBetweenBumps(const IncomingCall& incoming, shm::Reply& reply);

  const CallContext context_;
  fs::Shard& shard_;
  PollerSessions& sessions_;
  const std::function<void(SessionRings&)> on_broken_;
  std::vector<Taken> writes_;
  std::vector<IncomingCall> calls_;
  std::vector<std::pair<SessionRings*, Channel*>> busy_;
  std::array<Lane, shm::kAllLanes> lanes_;
  std::vector<uint32_t> hot_lanes_;
  TaskGroup events_;
  bool renewing_ = true;
  Answers answers_;
  // Kept for the memory of its names.
  IncomingCall prediction_;
};

}  // namespace evfs::engine
