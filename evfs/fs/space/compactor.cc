#include "evfs/fs/space/compactor.h"

#include "evfs/base/clock.h"

namespace evfs::fs {
namespace {

constexpr uint32_t kMovesPerStep = 8;
// Up to this many stay unused, so that a volume in steady use does not make and delete packs.
constexpr uint64_t kKeptPacks = 4;
// After a run that has freed nothing.
constexpr int64_t kRestNs = 10 * kSecondNs;

}  // namespace

Task<Result<bool>> Compactor::TrimStep() {
  const uint64_t before = parts_.space.slack_clusters();
  const Mutex::Guard held = co_await trimming_.Lock();
  if (parts_.space.slack_clusters() < before || before == 0) co_return before != 0;
  CO_TRY(co_await AskEach(parts_.shards,
                          [](ShardService& shard) { return shard.TrimBlobs(kMovesPerStep); }));
  co_return parts_.space.slack_clusters() < before;
}

Task<Result<bool>> Compactor::EmptyPacks(size_t most, uint32_t max_used, size_t kept) {
  const uint64_t before = parts_.packs.count();
  const Mutex::Guard held = co_await packing_.Lock();
  CO_TRY(co_await parts_.packs.DeleteEmpty(kept));
  if (parts_.packs.count() < before) co_return true;
  const std::vector<uint32_t> victims = parts_.packs.ChooseVictims(most, max_used);
  if (victims.empty()) co_return false;
  const Status moved = co_await AskEach(
      parts_.shards, [&victims](ShardService& shard) { return shard.Evacuate(victims); });
  Status status = co_await parts_.journal.Commit();
  if (status.ok()) status = co_await parts_.releases.ReleaseDurable();
  if (status.ok()) status = co_await parts_.packs.DeleteEmpty(kept);
  parts_.packs.ChooseVictims(0, 0);
  CO_TRY(moved);
  CO_TRY(status);
  co_return parts_.packs.count() < before;
}

Task<Result<bool>> Compactor::PackStep() { return EmptyPacks(kKeptPacks, kPackPages - 1, 0); }

// While there is plenty, a file keeps its slack until it is idle.
bool Compactor::WantsTrim() const {
  return parts_.space.slack_clusters() >= kMovesPerStep && !parts_.space.HasPlenty();
}

bool Compactor::WantsPacking() const {
  const uint64_t share = parts_.space.HasPlenty() ? 4 : 16;
  return parts_.space.spare_packs() > kKeptPacks + parts_.packs.count() / share;
}

bool Compactor::IsDue(int64_t now_ns) const {
  return !running_ && now_ns >= next_ns_ && (WantsTrim() || WantsPacking());
}

Task<Status> Compactor::RunInBackground(int64_t now_ns) {
  running_ = true;
  next_ns_ = now_ns + kRestNs;
  while (!stopped_ && (WantsTrim() || WantsPacking())) {
    Result<bool> freed = false;
    if (WantsTrim()) freed = co_await TrimStep();
    if (freed.ok() && !*freed && WantsPacking()) {
      // Each step looks at every file, so it takes more packs on a large volume.
      const size_t most = 4 * kKeptPacks + parts_.packs.count() / 64;
      freed = co_await EmptyPacks(most, kPackPages / 4 * (parts_.space.HasPlenty() ? 2 : 3),
                                  kKeptPacks);
    }
    if (!freed.ok() || !*freed) break;
    next_ns_ = 0;
  }
  running_ = false;
  co_return Status();
}

}  // namespace evfs::fs
