#include "evfs/engine/poller.h"

#include <algorithm>

#include "evfs/engine/allowance.h"
#include "evfs/engine/predictions.h"

namespace evfs::engine {
namespace {

Task<Status> Await(const std::function<Task<>()>& start) {
  co_await start();
  co_return Status();
}

// A write that a thread is storing in a mapping, and has not yet published. Inode 0 for none.
struct Storing {
  explicit Storing(const shm::Channel& channel)
      : node(std::bit_cast<shm::NodeId>(channel.storing.node.get())),
        range{channel.storing.begin_bytes, channel.storing.end_bytes} {}

  shm::NodeId node;
  Range range;
};

}  // namespace

Poller::Poller(const CallContext& context, fs::Shard& shard, Hooks hooks)
    : shard_(shard),
      volume_(shard.owner == kFirstPoller ? &context.volume : nullptr),
      hooks_(std::move(hooks)),
      rounds_(context, shard, sessions_, [this](SessionRings& rings) { Break(rings); }) {}

void Poller::Begin() {
  shard_.clients.Set(this);
  begun_ = true;
}

Rounds::Work Poller::Poll() {
  ++rounds_started_;
  const Rounds::Work work = begun_ ? rounds_.Run() : Rounds::Work();
  ++rounds_ended_;
  round_ended_.WakeAll();
  std::erase_if(draining_, [](const auto& entry) {
    if (entry.first->users == 0) entry.second->Set(true);
    return entry.first->users == 0;
  });
  return work;
}

void Poller::Tick(int64_t now_ns) {
  if (!begun_) return;
  // It frees orphans before their pages can be written back.
  if (volume_ != nullptr) volume_->upkeep.Tick(now_ns);
  shard_.upkeep.Tick(now_ns);
  if (!mending_.TakeDue(now_ns)) return;
  rounds_.MendCounters();
  sessions_.ForEach([this](SessionRings& rings) { AdoptStalledStores(rings); });
}

void Poller::AdoptStore(const shm::Channel& channel) {
  const Storing storing(channel);
  if (storing.node.inode != 0 && shard_.view.sharding().OwnerOf(storing.node.inode) == shard_.owner)
    shard_.mappings.Suspect(storing.node, storing.range);
}

// Such a thread is stopped, or a signal handler has jumped out of its write.
void Poller::AdoptStalledStores(SessionRings& rings) {
  for (Channel& channel : rings.channels) {
    const shm::Channel& shared = channel.consumer.channel();
    if (channel.storing_after == channel.latest_write()) AdoptStore(shared);
    channel.storing_after =
        shared.storing.node != 0 ? std::optional(channel.latest_write()) : std::nullopt;
  }
}

int64_t Poller::next_tick_ns() const {
  // The first poller's two timers are ticked together.
  return begun_ ? shard_.upkeep.timer().next_ns() : INT64_MAX;
}

void Poller::Break(SessionRings& rings) {
  Refuse(rings.number);
  Tell(kFirstPoller, [this, &session = rings.session] { hooks_.on_broken(session); });
}

void Poller::Refuse(uint64_t session_number) {
  SessionRings* rings = sessions_.Find(session_number);
  if (rings == nullptr || rings->closed) return;
  rounds_.Close(*rings);
  shard_.view.BumpWriterEpoch();
}

void Poller::LeaveMappings(const SessionRings& rings) {
  shard_.mappings.EndSession(rings.number);
  for (const shm::Channel& channel : rings.shared_channels()) AdoptStore(channel);
}

Task<Status> Poller::Retire(uint64_t session_number) {
  SessionRings& rings = *sessions_.Find(session_number);
  rings.retired = true;
  if (begun_) LeaveMappings(rings);
  co_await AwaitRound();
  rounds_.Close(rings);
  // For what came too late for that one.
  if (rings.users != 0) co_await AwaitRound();
  if (rings.users != 0) {
    Completion<bool> drained;
    draining_.emplace_back(&rings, &drained);
    co_await drained;
  }
  // One of those calls may have begun a watch.
  if (begun_) shard_.mappings.EndSession(rings.number);
  if (volume_ != nullptr) {
    for (Channel& channel : rings.channels) DropSpares(*volume_, channel);
  }
  departed_chained_writes_ += rings.chained_writes;
  sessions_.Erase(rings);
  co_return Status();
}

PollerReport Poller::Report(const Device* device) {
  shard_.quota.Report();
  PollerReport report;
  report.counters = shard_.counters;
  report.counters.sleeps = sleeps_;
  if (device != nullptr) {
    report.counters.bounced_pages = device->bounced_bytes() / kPageBytes;
    report.traffic = device->traffic();
  }
  report.busy_ns = busy_ns_;
  report.longest_turn_ns = longest_turn_ns_;
  report.cache_frames = shard_.mapped_pages.share();
  report.mapped_pages = shard_.mapped_pages.count();
  report.used_frames =
      shard_.cache.used() + std::min<uint64_t>(report.mapped_pages, shard_.mapped_pages.borrowed());
  report.dirty_frames = shard_.cache.dirty();
  report.events[0].chained = departed_chained_writes_;
  sessions_.ForEach([&report](const SessionRings& rings) {
    report.events[rings.number] = {rings.chained_writes, rings.users};
  });
  // A mapping that outlasts its programs has stores for which there has been no room yet. Pages
  // that could not be written get their retries for as long as the journal works.
  report.must_stay =
      shard_.mappings.any_stores() ||
      (shard_.write_back.failing() && shard_.cache.dirty() != 0 && shard_.journal.failure().ok());
  return report;
}

template <typename Visit>
void Poller::ForEachLiveReference(Visit visit) {
  sessions_.ForEach([&visit](const SessionRings& rings) {
    if (!rings.retired) ForEachReference(rings.shared, visit);
  });
}

void Poller::ForEachHeld(const std::function<void(shm::NodeId, bool mapped)>& visit) {
  ForEachLiveReference([&visit](const shm::Reference& reference) {
    const shm::NodeId node = reference.node();
    if (node.inode != 0) visit(node, (reference.flags & shm::kReferenceMapped) != 0);
  });
}

void Poller::NoteWriteError(shm::NodeId node, int error) {
  ForEachLiveReference([&](const shm::Reference& reference) {
    const uint32_t description = reference.description;
    if (reference.node() == node && description != 0 && description < shm::kMaxDescriptions) {
      shard_.commons.descriptions[description].write_error = error;
    }
  });
}

Task<> Poller::AwaitRound() {
  const uint64_t wanted = rounds_started_ + 1;
  while (rounds_ended_ < wanted) co_await round_ended_.Wait();
}

Task<> Poller::NoticeDeaths() {
  std::ignore = co_await Ask(kFirstPoller, [this] { return Await(hooks_.notice_deaths); });
}

int Poller::PageTablesOf(uint64_t session) {
  const SessionRings* rings = sessions_.Find(session);
  return rings != nullptr && !rings->retired ? rings->session.page_tables_fd.load() : -1;
}

bool Poller::IsPinned(shm::NodeId node, Range range) {
  bool pinned = false;
  sessions_.ForEach([&](const SessionRings& rings) {
    if (rings.retired) return;
    const uint32_t count = std::min(rings.shared.pin_count.load(), shm::Pin::kCount);
    for (const shm::Pin& pin : std::span(rings.shared.pins, count)) {
      pinned |= pin.Covers(node, range.begin, range.end);
    }
    // If that writer has died, these pages alone have its bytes until LeaveMappings().
    for (const shm::Channel& channel : rings.shared_channels()) {
      const Storing storing(channel);
      pinned |= storing.node == node && Overlap(storing.range, range);
    }
  });
  return pinned;
}

Task<> Poller::RevokeAllowances() {
  rounds_.set_renewing(false);
  sessions_.ForEach([](SessionRings& rings) {
    for (Channel& channel : rings.channels) channel.consumer.AllowPages(0);
  });
  shard_.view.BumpWriterEpoch();
  co_await AwaitRound();
  sessions_.ForEach([this](SessionRings& rings) {
    for (Channel& channel : rings.channels) Cancel(shard_.quota, channel);
  });
  rounds_.set_renewing(true);
}

void Poller::RevokeSpares() {
  sessions_.ForEach([this](SessionRings& rings) {
    for (Channel& channel : rings.channels) DropSpares(*volume_, channel);
  });
}

}  // namespace evfs::engine
