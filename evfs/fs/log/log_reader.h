// Finding a volume's checkpoint and journal, and replaying them. It writes nothing.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "evfs/fs/log/checkpoint.h"
#include "evfs/fs/log/replay.h"
#include "evfs/fs/log/segments.h"
#include "evfs/fs/repair/damage.h"

namespace evfs::fs {

// How far a long step has come.
using Progress = std::function<void(std::string_view step, uint64_t done, uint64_t total)>;

struct LogState {
  LogLocation location;
  // Copies of the anchor that are torn or behind.
  std::vector<uint32_t> stale_anchors;
  // As for Journal::Start().
  std::optional<std::string> replayed;
  // Where its last segment ends.
  uint64_t journal_end_page = kAnchorPages;
  // Those of the journal that a salvage could not read.
  std::set<uint64_t> unreadable_pages;
  // Those of the checkpoint that were bad, as they should be.
  std::vector<SegmentReader::MendedPage> mended_pages;
  bool lacks_parity = false;
};

// Sets the epoch, the anchor and the stale anchors. Gives whether either copy is intact.
Task<Result<bool>> ReadAnchors(SegmentReader& journal, LogState& state);

// `location` names the volume and its journal; `checkpoints` are the checkpoint blobs, by number.
Task<Result<LogState>> ReadLog(Volume& volume, LogLocation location,
                               const std::map<uint64_t, BlobInfo>& checkpoints, Replay& replay,
                               Damage& damage, const Progress& progress);

}  // namespace evfs::fs
