#include "evfs/fs/log_reader.h"

#include <algorithm>
#include <array>

#include "evfs/fs/frames.h"

namespace evfs::fs {
namespace {

using Frame = std::optional<FrameReader::Frame>;

// A power cut can tear only the last frame. So an intact one this near behind a bad one shows that
// the bad one was whole once.
constexpr uint64_t kLookAheadPages = 2 * kMaxFrameBytes / kPageBytes;

// Returns whether either copy is intact.
Task<Result<bool>> ReadAnchors(FrameReader& journal, LogState& state) {
  std::array<std::optional<uint64_t>, kAnchorPages> epochs;
  bool found = false;
  for (uint32_t copy = 0; copy < kAnchorPages; ++copy) {
    CO_TRY_ASSIGN(const Frame frame, co_await journal.Read(FrameKind::kAnchor, copy));
    if (!frame || frame->payload.size() != sizeof(Anchor)) continue;
    epochs[copy] = frame->epoch;
    if (std::exchange(found, true) && frame->epoch <= state.place.epoch) continue;
    state.place.epoch = frame->epoch;
    std::memcpy(&state.place.anchor, frame->payload.data(), sizeof(Anchor));
  }
  for (uint32_t copy = 0; copy < kAnchorPages; ++copy) {
    if (epochs[copy] != state.place.epoch) state.stale_anchors.push_back(copy);
  }
  co_return found;
}

// Without an anchor, the checkpoint is taken to end with its last intact frame.
Task<Status> ReadCheckpoint(BlobStore& store, const LogPlace& place, bool anchored, Replay& replay,
                            Damage& damage, const Progress& progress) {
  const uint64_t end = place.anchor.checkpoint_pages;
  FrameReader reader(store, place.checkpoint, end, place.volume_id);
  bool in_gap = false;
  for (uint64_t page = 0; page < end;) {
    if (progress) progress("checkpoint", page, end);
    CO_TRY_ASSIGN(const Frame frame, co_await reader.Read(FrameKind::kCheckpoint, page));
    const bool intact = frame && frame->epoch == place.anchor.checkpoint_number;
    if (intact) {
      CO_TRY(replay.ApplyAll(frame->payload));
    } else if (!in_gap && anchored) {
      CO_TRY(damage.Report("the checkpoint fails its checksum at page {}", page));
    }
    in_gap = !intact;
    page += intact ? FramePages(frame->payload.size()) : 1;
  }
  co_return Status();
}

Task<Status> ReadJournal(FrameReader& reader, LogState& state, bool anchored, Replay& replay,
                         Damage& damage, const Progress& progress) {
  const uint64_t epoch = state.place.epoch;
  const uint64_t pages = state.place.journal_pages;
  uint64_t expected = kAnchorPages;
  for (uint64_t page = expected;
       page < pages && (damage.salvaging() || page < expected + kLookAheadPages);) {
    if (progress) progress("journal", page, pages);
    CO_TRY_ASSIGN(const Frame frame, co_await reader.Read(FrameKind::kJournal, page));
    if (frame && frame->epoch > state.place.epoch) {
      if (anchored) CO_TRY(damage.Report("the journal is newer than its anchor"));
      // So that a repair starts an epoch which no frame has.
      state.place.epoch = frame->epoch;
    }
    if (!frame || frame->epoch != epoch || !anchored) {
      ++page;
      continue;
    }
    if (page != expected)
      CO_TRY(damage.Report("the journal fails its checksum at page {}", expected));
    if (!state.replayed) state.replayed.emplace();
    CO_TRY(replay.ApplyAll(frame->payload, &*state.replayed));
    expected = page += FramePages(frame->payload.size());
  }
  co_return Status();
}

}  // namespace

Task<Result<LogState>> ReadLog(BlobStore& store, LogPlace place,
                               const std::map<uint64_t, BlobInfo>& checkpoints, Replay& replay,
                               Damage& damage, const Progress& progress) {
  LogState state{place, {}, {}};
  FrameReader journal(store, place.journal, place.journal_pages, place.volume_id);
  CO_TRY_ASSIGN(const bool anchored, co_await ReadAnchors(journal, state));
  Anchor& anchor = state.place.anchor;
  if (!anchored) {
    CO_TRY(damage.Report("both anchors of the journal are lost, and with them the latest changes"));
    // Of two, the newer one may be unfinished.
    if (!checkpoints.empty()) {
      anchor = {checkpoints.begin()->first, checkpoints.begin()->second.clusters * kClusterPages};
    }
  }

  if (const auto found = checkpoints.find(anchor.checkpoint_number); found != checkpoints.end()) {
    state.place.checkpoint = found->second.id;
    state.place.checkpoint_clusters = found->second.clusters;
    if (anchor.checkpoint_pages > found->second.clusters * kClusterPages) {
      CO_TRY(damage.Report("the checkpoint is cut short"));
      anchor.checkpoint_pages = found->second.clusters * kClusterPages;
    }
    CO_TRY(co_await ReadCheckpoint(store, state.place, anchored, replay, damage, progress));
  } else {
    CO_TRY(damage.Report("the checkpoint is missing"));
  }
  CO_TRY(co_await ReadJournal(journal, state, anchored, replay, damage, progress));
  co_return state;
}

}  // namespace evfs::fs
