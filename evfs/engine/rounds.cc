#include "evfs/engine/rounds.h"

#include <fcntl.h>

#include <algorithm>

#include "evfs/base/huge_pages.h"
#include "evfs/engine/allowance.h"
#include "evfs/engine/predictions.h"

namespace evfs::engine {
namespace {

// A writer bumps the counter once more after the record that made its lane hot.
constexpr uint32_t kHeat = 4;
// A thread may abandon calls, so this is more than it has slots.
constexpr uint32_t kMaxCallsInFlight = 8 * shm::kReplySlots;
// A writer that has filled its ring goes on while the rest is applied. Small steps spread its wait
// over all its writes, but one that sleeps is left to until there is plenty of room.
constexpr uint64_t kGiveBackBytes = 8 * kKiB;
constexpr uint64_t kWakeBytes = shm::kRingBytes / 8;
constexpr size_t kPrefetchWrites = 4;

uint32_t LaneOf(const shm::Descriptor& descriptor) {
  return descriptor.op == shm::Op::kPrediction ? shm::kNamesLane
                                               : shm::LaneOf(descriptor.node.inode);
}

}  // namespace

void Rounds::Heat(uint32_t lane) {
  if (std::exchange(lanes_[lane].heat, kHeat) == 0) hot_lanes_.push_back(lane);
}

void Rounds::MarkBusy(SessionRings& rings, Channel& channel) {
  if (!std::exchange(channel.busy, true)) busy_.emplace_back(&rings, &channel);
}

bool Rounds::TakeCall(IncomingCall incoming, const std::byte* payload) {
  const shm::Call& call = incoming.call;
  if (incoming.channel->calls_in_flight >= kMaxCallsInFlight || !incoming.Copy(payload) ||
      (shm::IsFileCall(call.kind) ? !Owns(incoming.descriptor) : shard_.owner != kFirstPoller)) {
    return false;
  }
  ++incoming.channel->calls_in_flight;
  ++incoming.rings->users;
  // Its sender may have gone on, so it must come before every call that is not yet started.
  if (call.kind == shm::CallKind::kLock && call.mode == F_UNLCK) {
    events_.Spawn(Serve(std::move(incoming)));
  } else {
    calls_.push_back(std::move(incoming));
  }
  return true;
}

// False if the ring holds garbage.
bool Rounds::Take(SessionRings& rings, Channel& channel) {
  MarkBusy(rings, channel);
  while (true) {
    const uint64_t position = channel.consumer.position();
    shm::Descriptor descriptor;
    const std::byte* payload = nullptr;
    const shm::Consumer::Next next = channel.consumer.Take(descriptor, payload);
    if (next != shm::Consumer::Next::kRecord) return next == shm::Consumer::Next::kEmpty;
    if (descriptor.op == shm::Op::kCall) {
      if (!TakeCall({&rings, &channel, descriptor}, payload)) return false;
      continue;
    }
    if (descriptor.payload_bytes == 0 || descriptor.payload_bytes > shm::kMaxWriteBytes)
      return false;
    const bool predicted = descriptor.op == shm::Op::kPrediction;
    if (predicted ? shard_.owner != kFirstPoller : !Owns(descriptor)) return false;
    // Its failure would be reported to the next program that syncs the volume.
    if (descriptor.offset_bytes > shm::kMaxFileBytes - descriptor.payload_bytes) return false;
    ++rings.users;
    writes_.push_back({&rings, &channel, channel.Hold(position), payload, descriptor,
                       predicted ? std::nullopt : Spend(channel.allowance, descriptor),
                       predicted ? PrefetchPrediction(shard_, descriptor, payload) : 0});
  }
}

void Rounds::Close(SessionRings& rings) {
  rings.closed = true;
  for (Channel& channel : rings.channels) {
    channel.consumer.AllowPages(0);
    Cancel(shard_.quota, channel);
  }
}

void Rounds::Scan() {
  sessions_.ForEach([this](SessionRings& rings) {
    if (rings.closed) return;
    const size_t count = rings.shared_channels().size();
    while (rings.channels.size() < count) {
      rings.channels.emplace_back(shm::Consumer(rings.shared, rings.channels.size(), shard_.owner));
    }
    for (Channel& channel : rings.channels) {
      if (channel.consumer.Refresh() && !Take(rings, channel)) return on_broken_(rings);
    }
  });
}

void Rounds::Finish(const Taken& taken, const fs::Write& write, int error) {
  const shm::Descriptor& descriptor = taken.descriptor;
  if ((descriptor.flags & shm::kWriteAppend) != 0 && error == 0 &&
      descriptor.description < shm::kMaxDescriptions) {
    shm::Description& description = shard_.commons.descriptions[descriptor.description];
    if (description.serial == descriptor.description_serial) {
      description.append_end_bytes = write.offset_bytes + write.bytes.size();
    }
  }
  Channel& channel = *taken.channel;
  if (taken.number == channel.latest_write()) channel.verdict = error;
  shard_.quota.EndAllowance(taken.allowance_pages.value_or(0));
  channel.Finish(taken.number);
  --taken.rings->users;
}

Task<Status> Rounds::ApplyChained(Taken taken, fs::FileUse file, fs::Write write) {
  // It lasts until Finish(), so that a file whose chain has drained has its append offsets too.
  const EventChain::PendingChange pending(file->chain);
  const Status status = co_await shard_.writes.WriteChained(*file, write);
  // The writer has not waited to hear of it.
  if (!status.ok() && taken.allowance_pages) {
    shard_.errors.Latch(*file, status);
    shard_.mappings.Suspect(file->id(),
                            {write.offset_bytes, write.offset_bytes + write.bytes.size()});
    // Nor may it go on believing in the size that the write would have given.
    shard_.commons.counters[LaneOf(taken.descriptor)].Begin();
    shard_.commons.counters[LaneOf(taken.descriptor)].End();
    Heat(LaneOf(taken.descriptor));
  }
  Finish(taken, write, status.code());
  taken.channel->GiveBack(taken.channel->holds_writes() ? kGiveBackBytes : 1);
  co_return Status();
}

void Rounds::ApplyPredicted(const Taken& taken) {
  Channel& channel = *taken.channel;
  prediction_.rings = taken.rings;
  prediction_.channel = &channel;
  prediction_.descriptor = taken.descriptor;
  const bool sound = channel.calls_in_flight < kMaxCallsInFlight &&
                     prediction_.Copy(taken.payload) && !shm::IsFileCall(prediction_.call.kind);
  channel.Finish(taken.number);
  if (!sound) {
    on_broken_(*taken.rings);
  } else if (const auto reply = ApplyPrediction(context_.volume, prediction_)) {
    channel.consumer.Answer(shm::kPredictionSlot, prediction_.call.serial, *reply);
    channel.owes_wake = true;
  } else {
    ++channel.calls_in_flight;
    return calls_.push_back(prediction_);
  }
  --taken.rings->users;
}

void Rounds::Apply(const Taken& taken) {
  const shm::Descriptor& descriptor = taken.descriptor;
  if (descriptor.op == shm::Op::kPrediction) return ApplyPredicted(taken);
  const bool append = (descriptor.flags & shm::kWriteAppend) != 0;
  const bool stored =
      (descriptor.flags & shm::kWriteStored) != 0 && !shm::WasOvertaken(shard_.view, descriptor);
  fs::Write write{
      append ? fs::Write::kAppend : std::min(descriptor.offset_bytes, shm::kMaxFileBytes),
      {taken.payload, descriptor.payload_bytes},
      descriptor.time_ns,
      taken.allowance_pages ? fs::Space::Claim::kAllowance : fs::Space::Claim::kNew,
      stored ? fs::Write::Source::kCallThatStored : fs::Write::Source::kCall,
      descriptor.ticket};
  // The file may have been closed and freed since.
  fs::File* const file = shard_.files.Open(descriptor.node);
  if (file == nullptr) return Finish(taken, write, ENOENT);
  if (shard_.writes.TryWrite(*file, write)) return Finish(taken, write, 0);
  ++taken.rings->chained_writes;
  events_.Spawn(ApplyChained(taken, fs::FileUse(*file), write));
}

void Rounds::ApplyWrites(size_t count) {
  const std::span batch = std::span(writes_).first(count);
  const auto in_order = [](const Taken& a, const Taken& b) {
    return std::pair(LaneOf(a.descriptor), a.descriptor.ticket) <
           std::pair(LaneOf(b.descriptor), b.descriptor.ticket);
  };
  const auto elsewhere = [&](const Taken& taken) { return taken.channel != batch[0].channel; };
  // One ring is in the order of its tickets already.
  if (std::ranges::any_of(batch, elsewhere)) std::ranges::stable_sort(batch, in_order);

  const PageCache& cache = shard_.cache;
  for (size_t index = 0; index < count; ++index) {
    // Each step of a lookup is fetched a few writes before the next one needs it.
    const auto ahead = [&](size_t steps) -> const shm::Descriptor& {
      return batch[std::min(index + steps * kPrefetchWrites, count - 1)].descriptor;
    };
    if (index + kPrefetchWrites < count && ahead(1).op == shm::Op::kPrediction) {
      const uint32_t hash = batch[index + kPrefetchWrites].name_hash;
      shard_.view.PrefetchEntry(shard_.view.name_bucket_for(hash));
    } else if (index + kPrefetchWrites < count) {
      cache.PrefetchBucket(ahead(3).node.inode, ahead(3).offset_bytes);
      cache.PrefetchFrame(ahead(2).node.inode, ahead(2).offset_bytes);
      cache.PrefetchBytes(ahead(1).node.inode, ahead(1).offset_bytes);
    }
    Apply(batch[index]);
    batch[index].channel->GiveBack(kGiveBackBytes, kWakeBytes);
  }
  writes_.erase(writes_.begin(), writes_.begin() + count);
}

void Rounds::PublishWatermarks() {
  std::erase_if(hot_lanes_, [this](uint32_t lane) {
    shm::PublishWatermark(shard_.view, lane, lanes_[lane].count);
    return --lanes_[lane].heat == 0;
  });
}

Rounds::Work Rounds::Run() {
  for (const Taken& late : writes_) MarkBusy(*late.rings, *late.channel);
  Scan();
  if (busy_.empty() && !has_leftovers()) return {};
  const size_t calls = calls_.size();
  if (calls != 0) Scan();

  for (const Taken& taken : writes_) Heat(LaneOf(taken.descriptor));
  if (shard_.owner == kFirstPoller &&
      shard_.commons.counters[shm::kNamesLane].Read() != lanes_[shm::kNamesLane].count) {
    Heat(shm::kNamesLane);
  }
  for (size_t index = 0; index < calls; ++index) {
    // A writer that stopped between its two bumps leaves a lane that only a reader's call brings up
    // to date.
    const shm::CallKind kind = calls_[index].call.kind;
    if (kind == shm::CallKind::kAwaitWrites || kind == shm::CallKind::kRead) {
      Heat(LaneOf(calls_[index].descriptor));
    }
  }
  for (const uint32_t lane : hot_lanes_) lanes_[lane].count = shard_.commons.counters[lane].Read();

  // The writes that are known by now got their tickets before those counts, whatever they claim.
  const size_t known = writes_.size();
  if (!hot_lanes_.empty()) Scan();
  const auto is_due = [this](const Taken& taken) {
    const Lane& lane = lanes_[LaneOf(taken.descriptor)];
    return lane.heat != 0 && taken.descriptor.ticket < lane.count;
  };
  auto late = std::find_if_not(writes_.begin() + known, writes_.end(), is_due);
  if (std::any_of(late, writes_.end(), is_due))
    late = std::stable_partition(late, writes_.end(), is_due);

  Work work{static_cast<uint32_t>(late - writes_.begin()), static_cast<uint32_t>(calls)};
  for (auto it = writes_.begin(); it != late; ++it) {
    work.written_bytes += it->descriptor.payload_bytes;
    work.predictions += it->descriptor.op == shm::Op::kPrediction;
  }
  ApplyWrites(work.writes);
  // Before the watermark lets more be predicted.
  if (work.predictions != 0) context_.volume.gate.Review();
  PublishWatermarks();

  // A thread that waits for a verdict should find its allowance renewed when it goes on.
  for (const auto& [rings, channel] : busy_) {
    if (renewing_ && channel->latest_write() != 0 && !rings->closed && !rings->retired)
      TopUp(shard_.quota, *channel);
  }
  if (calls != 0) {
    work.caller = calls_[calls - 1].channel;
    work.caller_cpu = calls_[calls - 1].channel->consumer.channel().cpu;
    work.caller_blocked = calls_[calls - 1].has(shm::kCallBlocks);
    work.caller_flushes = shm::Flushes(calls_[calls - 1].call);
  }
  for (size_t index = 0; index < calls; ++index) {
    calls_[index].channel->awaits_device = calls_[index].has(shm::kCallBlocks);
    events_.Spawn(Serve(std::move(calls_[index])));
  }
  calls_.erase(calls_.begin(), calls_.begin() + calls);
  for (const auto& [rings, channel] : busy_) {
    work.from_afar |= IsAfar(*channel);
    channel->GiveBack();
    if (std::exchange(channel->owes_wake, false)) channel->consumer.WakeIfAsleep();
    channel->busy = false;
  }
  busy_.clear();

  work.calls_left = !calls_.empty();
  shard_.counters.writes += work.writes - work.predictions;
  shard_.counters.calls += work.calls + work.predictions;
  // Claims are spread at random, so a volume that uses many gains by fewer pages.
  constexpr uint64_t kManyPredictions = 4096;
  const uint64_t before = shard_.counters.predictions;
  shard_.counters.predictions += work.predictions;
  if (before < kManyPredictions && before + work.predictions >= kManyPredictions) {
    MakeHugePage(&shard_.commons);
  }
  return work;
}

}  // namespace evfs::engine
