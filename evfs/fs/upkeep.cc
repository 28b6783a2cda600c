#include "evfs/fs/upkeep.h"

namespace evfs::fs {
namespace {

// Half a segment, so that what gathers during a commit still fits in one.
constexpr size_t kCommitBytes = kMaxSegmentBytes / 2;

}  // namespace

Task<Status> Upkeep::CommitAndRelease() {
  CO_TRY(co_await parts_.journal.Commit());
  if (parts_.releases.running()) co_return Status();
  co_return co_await parts_.releases.ReleaseDurable();
}

void Upkeep::Tick(int64_t now_ns) {
  if (timer_.stopped()) return;
  const bool due = timer_.TakeDue(now_ns);
  if (due || parts_.reclaimer.has_many_new_orphans()) parts_.reclaimer.ReapOrphans();
  const Journal& journal = parts_.journal;
  if (!journal.failure().ok()) parts_.gate.Review();
  if (journal.failure().ok() &&
      (due || (journal.pending_bytes() > kCommitBytes && !journal.committing()))) {
    parts_.background.Spawn(CommitAndRelease());
  }
  if (!journal.failure().ok()) return;
  if (due || journal.just_extended()) parts_.journal.ShedIfDue();
  if (due && parts_.compactor.IsDue(now_ns))
    parts_.background.Spawn(parts_.compactor.RunInBackground(now_ns));
}

}  // namespace evfs::fs
