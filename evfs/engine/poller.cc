#include "evfs/engine/poller.h"

#include <algorithm>

#include "evfs/base/clock.h"
#include "evfs/engine/allowance.h"

namespace evfs::engine {

Poller::Poller(fs::Volume& volume)
    : volume_(volume),
      life_(volume.view),
      rounds_({volume, locks_, descriptions_, [this] { return NoticeDeaths(); }}, sessions_,
              [this](Session& session) {
                if (on_broken) on_broken(session);
              }) {
  volume_.clients.Set(this);
}

Poller::~Poller() { volume_.clients.Set(nullptr); }

Result<Session*> Poller::Attach(uint64_t lock_owner) {
  TRY_ASSIGN(Region region, Region::Create("evfs-session", sizeof(shm::SessionMemory),
                                           Region::Others::kReadAndWrite));
  // An owner that this engine never gave out is from one that has died.
  if (lock_owner == 0 || !std::ranges::any_of(sessions_, [&](const Session& other) {
        return other.lock_owner == lock_owner;
      })) {
    lock_owner = ++last_lock_owner_;
  }
  Session& session = sessions_.emplace_back(std::move(region), lock_owner);
  session.number = ++sessions_ever_;
  LogAt(LogLevel::kDebug, "session {} begins", session.number);
  if (device != nullptr) {
    session.registered.emplace(*device, session.shared.channels, sizeof(session.shared.channels));
  }
  return &session;
}

void Poller::Detach(Session& session) {
  session.detached = true;
  detaching_ = true;
}

void Poller::Retire(Sessions::iterator session) {
  LogAt(LogLevel::kDebug, "session {} of process {} ends", session->number,
        session->shared.pid.get());
  departed_.Add(*session);
  session->ForEachReference([this](const shm::Reference& reference) {
    if ((reference.flags & shm::kReferenceMapped) == 0) return;
    volume_.commons.unmaps[shm::LaneOf(reference.node().inode)].Note(FileTimeNs());
  });
  retired_.splice(retired_.end(), sessions_, session);
  for (Channel& channel : session->channels) Cancel(volume_.space, channel);
  locks_.CancelAll(session->shared);
  if (locks_.empty()) return;
  const uint64_t process = session->lock_owner;
  const bool process_lives = std::ranges::any_of(
      sessions_, [process](const Session& other) { return other.lock_owner == process; });
  const std::vector<bool> open = descriptions_.FindOpen();
  locks_.Revoke([&](LockOwner owner) {
    if (owner.kind == LockOwner::kProcess) return owner.id == process && !process_lives;
    return owner.id >= open.size() || !open[owner.id];
  });
}

Rounds::Work Poller::Poll() {
  // Only those that were detached before the round are known to be drained by it.
  std::vector<Sessions::iterator> leaving;
  if (std::exchange(detaching_, false)) {
    for (auto it = sessions_.begin(); it != sessions_.end(); ++it) {
      if (it->detached) leaving.push_back(it);
    }
  }
  ++rounds_started_;
  const Rounds::Work work = rounds_.Run(crew);
  for (const Sessions::iterator session : leaving) Retire(session);
  if (!retired_.empty())
    retired_.remove_if([](const Session& session) { return session.users == 0; });
  ++rounds_ended_;
  round_ended_.WakeAll();
  return work;
}

Task<> Poller::AwaitRound() {
  const uint64_t wanted = rounds_started_ + 1;
  while (rounds_ended_ < wanted) co_await round_ended_.Wait();
}

Task<> Poller::NoticeDeaths() {
  if (find_dead_sessions) find_dead_sessions();
  if (std::ranges::any_of(sessions_, &Session::detached)) co_await AwaitRound();
}

void Poller::ForEachHeld(const std::function<void(shm::NodeId, bool mapped)>& visit) {
  for (const Session& session : sessions_) {
    session.ForEachReference([&visit](const shm::Reference& reference) {
      const shm::NodeId node = reference.node();
      if (node.inode != 0) visit(node, (reference.flags & shm::kReferenceMapped) != 0);
    });
  }
}

void Poller::NoteWriteError(shm::NodeId node, int error) {
  for (const Session& session : sessions_) {
    session.ForEachReference([&](const shm::Reference& reference) {
      const uint32_t description = reference.description;
      if (reference.node() != node || description == 0 || description >= shm::kMaxDescriptions)
        return;
      volume_.commons.descriptions[description].write_error = error;
    });
  }
}

Task<> Poller::RevokeAllowances() {
  rounds_.set_renewing(false);
  for (Session& session : sessions_) {
    for (Channel& channel : session.channels) channel.consumer.channel().allowed_pages = 0;
  }
  volume_.view.BumpWriterEpoch();
  if (find_dead_sessions) find_dead_sessions();
  co_await AwaitRound();
  for (Session& session : sessions_) {
    for (Channel& channel : session.channels) Cancel(volume_.space, channel);
  }
  rounds_.set_renewing(true);
}

Task<> Poller::Stop() {
  life_.End();
  volume_.view.BumpWriterEpoch();
  for (Session& session : sessions_) Detach(session);
  co_await AwaitRound();
  // For what came too late for that one.
  co_await AwaitRound();
  co_await rounds_.Drain();
}

}  // namespace evfs::engine
