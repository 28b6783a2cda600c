#include "evfs/engine/session_table.h"

#include <algorithm>

#include "evfs/base/clock.h"

namespace evfs::engine {

Result<Session*> SessionTable::Attach(uint64_t lock_owner) {
  TRY_ASSIGN(Region region,
             Region::Create("evfs-session", shm::SessionMemory::BytesFor(pollers_.size()),
                            Region::Others::kReadAndWrite));
  // An owner that this engine never gave out is from one that has died.
  if (lock_owner == 0 || !std::ranges::any_of(sessions_, [&](const Session& other) {
        return other.lock_owner == lock_owner;
      })) {
    lock_owner = ++last_lock_owner_;
  }
  Session& session = sessions_.emplace_back(std::move(region), ++count_ever_, lock_owner);
  LogAt(LogLevel::kDebug, "session {} begins", session.number);
  if (device_ != nullptr) {
    session.registered.emplace(*device_, session.shared.buffers, sizeof(session.shared.buffers));
  }
  for (const auto& poller : pollers_) poller->Announce(session);
  return &session;
}

void SessionTable::Detach(Session& session) {
  if (std::exchange(session.detached, true)) return;
  ending_.Spawn(End(std::ranges::find(sessions_, session.number, &Session::number)));
}

Task<> SessionTable::DetachAll() {
  for (Session& session : sessions_) Detach(session);
  return ending_.WaitForFewerThan(1);
}

void SessionTable::DropLocks(Session& session) {
  locks_.EndSession(session.shared);
  if (locks_.empty()) return;
  const uint64_t process = session.lock_owner;
  const bool process_lives = std::ranges::any_of(
      sessions_, [process](const Session& other) { return other.lock_owner == process; });
  const std::vector<bool> open = descriptions_.FindOpen();
  locks_.Revoke([&](LockOwner owner) {
    if (owner.kind == LockKind::kProcess) return owner.id == process && !process_lives;
    return owner.id >= open.size() || !open[owner.id];
  });
}

void SessionTable::ReportCloses(const Session& session) {
  if (volume_.view.header().watched_inodes == 0) return;
  std::vector<bool> open;
  ForEachReference(session.shared, [&](const shm::Reference& reference) {
    const shm::NodeId node = reference.node();
    if (!volume_.tree.Exists(node) || volume_.tree.inode(node.inode).watched == 0) return;
    if (open.empty()) open = descriptions_.FindOpen();
    ReportClose(volume_, node, reference.description, open);
  });
}

Task<Status> SessionTable::End(Sessions::iterator session) {
  co_await pollers_[kFirstPoller]->AwaitRound();
  LogAt(LogLevel::kDebug, "session {} of process {} ends", session->number,
        session->shared.pid.get());
  departed_.Add(*session);
  ForEachReference(session->shared, [this](const shm::Reference& reference) {
    if ((reference.flags & shm::kReferenceMapped) == 0) return;
    volume_.commons.unmaps[shm::LaneOf(reference.node().inode)].Note(FileTimeNs());
  });
  retired_.splice(retired_.end(), sessions_, session);
  DropLocks(*session);
  ReportCloses(*session);
  CO_TRY(co_await fs::AskEach(
      pollers_, [number = session->number](Poller& poller) { return poller.Retire(number); }));
  retired_.erase(session);
  co_return Status();
}

void SessionTable::Break(Session& session) {
  LogAt(LogLevel::kWarning, "process {} has garbage in a ring, and gets EIO from now on",
        session.shared.pid.get());
  for (const auto& poller : pollers_) {
    Tell(poller->poller(), [&poller, number = session.number] { poller->Refuse(number); });
  }
  if (on_broken) on_broken(session);
}

Task<> SessionTable::NoticeDeaths() {
  if (find_dead_sessions) find_dead_sessions();
  // Their End() has been waiting for longer, and so goes on first.
  if (std::ranges::any_of(sessions_, &Session::detached))
    co_await pollers_[kFirstPoller]->AwaitRound();
}

}  // namespace evfs::engine
