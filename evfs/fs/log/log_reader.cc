#include "evfs/fs/log/log_reader.h"

#include <algorithm>
#include <array>

#include "evfs/base/sync.h"
#include "evfs/fs/repair/mender.h"

namespace evfs::fs {
namespace {

using Segment = std::optional<SegmentReader::Segment>;

constexpr uint64_t kMaxSegmentPages = kMaxSegmentBytes / kPageBytes;
// A power cut can tear only the last segment. So an intact one this near behind a bad one shows
// that the bad one was whole once.
constexpr uint64_t kLookAheadPages = 2 * kMaxSegmentPages;

class LogReader {
 public:
  LogReader(Volume& volume, LogLocation location, Replay& replay, Damage& damage,
            const Progress& progress)
      : store_(volume.store), replay_(replay), damage_(damage), progress_(progress) {
    state_.location = location;
    if (damage.salvaging()) mender_.emplace(volume.tree, replay, damage);
  }

  Task<Result<LogState>> Run(const std::map<uint64_t, BlobInfo>& checkpoints) {
    LogLocation& location = state_.location;
    SegmentReader journal(store_, location.journal, location.journal_pages, location.volume_id,
                          mender_ ? &state_.unreadable_pages : nullptr);
    SegmentReader anchors(store_, location.journal, std::min(location.journal_pages, kAnchorPages),
                          location.volume_id, &state_.unreadable_pages);
    CO_TRY_ASSIGN(anchored_, co_await ReadAnchors(anchors, state_));
    if (!mender_ && !std::exchange(state_.unreadable_pages, {}).empty() && !anchored_)
      co_return Status(EIO);
    Anchor& anchor = location.anchor;
    if (!anchored_) {
      CO_TRY(
          damage_.Report("both anchors of the journal are lost, and with them the latest changes"));
      // Of two, the newer one may be unfinished.
      if (!checkpoints.empty()) {
        anchor = {checkpoints.begin()->first, checkpoints.begin()->second.clusters * kClusterPages};
      }
    }

    if (const auto found = checkpoints.find(anchor.checkpoint_number); found != checkpoints.end()) {
      location.checkpoint = found->second.id;
      location.checkpoint_clusters = found->second.clusters;
      CO_TRY(co_await ReadCheckpoint());
    } else {
      CO_TRY(ReportGap("the checkpoint is missing, and with it all older files"));
    }
    CO_TRY(co_await ReadJournal(journal));
    if (!state_.unreadable_pages.empty()) {
      CO_TRY(damage_.Report("page {} of the journal cannot be read",
                            *state_.unreadable_pages.begin()));
    }
    // A page that cannot be read may be part of one more segment.
    if (!anchored_ ||
        state_.unreadable_pages.lower_bound(state_.journal_end_page) !=
            state_.unreadable_pages.lower_bound(state_.journal_end_page + kMaxSegmentPages)) {
      mender_->NoteGap();
    }
    if (mender_) mender_->Finish();
    co_return std::move(state_);
  }

 private:
  Status ReportGap(std::string_view cause) {
    TRY(damage_.Report("{}", cause));
    mender_->NoteGap();
    return {};
  }

  Status Apply(std::string_view records, std::string* metadata = nullptr) {
    if (!mender_) return replay_.ApplyAll(records, metadata);
    mender_->ApplyAll(records);
    return {};
  }

  // No intact segment starts in these pages.
  Task<Status> Salvage(SegmentReader& reader, SegmentKind kind, uint64_t epoch, Range pages) {
    if (pages.size() == 0) co_return Status();
    CO_TRY(damage_.Report("the {} fails its checksum at page {}",
                          kind == SegmentKind::kJournal ? "journal" : "checkpoint", pages.begin));
    for (uint64_t page = pages.begin, next = 0; page < pages.end; page = next) {
      CO_TRY_ASSIGN(const auto header, co_await reader.ReadHeader(kind, page));
      next = page + (header ? PagesOf(*header) : 1);
      while (!header && next < std::min(pages.end, page + kMaxSegmentPages)) {
        CO_TRY_ASSIGN(const auto following, co_await reader.ReadHeader(kind, next));
        if (following) break;
        ++next;
      }
      if (header && header->epoch != epoch) {
        mender_->NoteGap();
        continue;
      }
      std::optional<uint32_t> payload_bytes;
      if (header && next <= pages.end) payload_bytes = header->payload_bytes;
      next = std::min(next, pages.end);
      CO_TRY_ASSIGN(const auto bytes,
                    co_await reader.ReadPages(
                        page, payload_bytes ? SegmentPages(*payload_bytes) : next - page));
      const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
      for (const Remnant& remnant : FindRemnants(text, payload_bytes)) mender_->Apply(remnant);
    }
    co_return Status();
  }

  // Without an anchor, the checkpoint is taken to end with its last intact segment.
  Task<Status> ReadCheckpoint() {
    constexpr SegmentKind kKind = SegmentKind::kCheckpoint;
    LogLocation& location = state_.location;
    const uint64_t number = location.anchor.checkpoint_number;
    const uint64_t end =
        std::min(location.anchor.checkpoint_pages, location.checkpoint_clusters * kClusterPages);
    std::set<uint64_t> unreadable;
    SegmentReader reader(store_, location.checkpoint, end, location.volume_id, &unreadable);
    Range bad;
    while (bad.end < end) {
      if (progress_) progress_("checkpoint", bad.end, end);
      CO_TRY_ASSIGN(auto mended, co_await reader.Mend(bad.end));
      CO_TRY_ASSIGN(const Segment segment, co_await reader.Read(kKind, bad.end));
      if (!segment || segment->epoch != number) {
        if (!mender_ && !unreadable.empty()) co_return Status(EIO);
        ++bad.end;
        if (!mender_) break;
      } else if (bad.size() != 0) {
        CO_TRY(co_await Salvage(reader, kKind, number, bad));
        bad.begin = bad.end;
      } else {
        TaskGroup reading;
        reading.Spawn(reader.ReadAhead(bad.end + segment->pages));
        // The device starts on it at the next poll.
        co_await LaterTurn();
        const Status applied = Apply(segment->payload);
        CO_TRY(co_await reading.Join());
        CO_TRY(applied);
        bad.begin = bad.end += segment->pages;
        state_.lacks_parity |= segment->kind != kKind;
        if (mended) state_.mended_pages.push_back(std::move(*mended));
      }
    }
    if (anchored_) CO_TRY(co_await Salvage(reader, kKind, number, bad));
    if (std::exchange(location.anchor.checkpoint_pages, end) > end) {
      CO_TRY(ReportGap("the checkpoint is cut short"));
    }
    co_return Status();
  }

  Task<Status> ReadJournal(SegmentReader& reader) {
    const uint64_t epoch = state_.location.epoch;
    const uint64_t pages = state_.location.journal_pages;
    uint64_t& expected = state_.journal_end_page;
    for (uint64_t page = expected;
         page < pages && (mender_ || page < expected + kLookAheadPages);) {
      if (progress_) progress_("journal", page, pages);
      CO_TRY_ASSIGN(const Segment segment, co_await reader.Read(SegmentKind::kJournal, page));
      if (segment && segment->epoch > state_.location.epoch) {
        if (anchored_) CO_TRY(ReportGap("the journal is newer than its anchor"));
        // So that a repair starts an epoch which no segment has.
        state_.location.epoch = segment->epoch;
      }
      if (!segment || segment->epoch != epoch || !anchored_) {
        ++page;
      } else if (page != expected) {
        const Range bad{std::exchange(expected, page), page};
        CO_TRY(co_await Salvage(reader, SegmentKind::kJournal, epoch, bad));
      } else {
        if (!state_.replayed) state_.replayed.emplace();
        CO_TRY(Apply(segment->payload, &*state_.replayed));
        expected = page += SegmentPages(segment->payload.size());
      }
    }
    co_return Status();
  }

  BlobStore& store_;
  Replay& replay_;
  Damage& damage_;
  const Progress& progress_;
  // Only when salvaging.
  std::optional<Mender> mender_;
  LogState state_;
  bool anchored_ = false;
};

}  // namespace

Task<Result<bool>> ReadAnchors(SegmentReader& journal, LogState& state) {
  std::array<std::optional<uint64_t>, kAnchorPages> epochs;
  bool found = false;
  for (uint32_t copy = 0; copy < kAnchorPages; ++copy) {
    CO_TRY_ASSIGN(const Segment segment, co_await journal.Read(SegmentKind::kAnchor, copy));
    if (!segment || segment->payload.size() != sizeof(Anchor)) continue;
    epochs[copy] = segment->epoch;
    if (std::exchange(found, true) && segment->epoch <= state.location.epoch) continue;
    state.location.epoch = segment->epoch;
    std::memcpy(&state.location.anchor, segment->payload.data(), sizeof(Anchor));
  }
  for (uint32_t copy = 0; copy < kAnchorPages; ++copy) {
    if (epochs[copy] != state.location.epoch) state.stale_anchors.push_back(copy);
  }
  co_return found;
}

Task<Result<LogState>> ReadLog(Volume& volume, LogLocation location,
                               const std::map<uint64_t, BlobInfo>& checkpoints, Replay& replay,
                               Damage& damage, const Progress& progress) {
  LogReader reader(volume, location, replay, damage, progress);
  co_return co_await reader.Run(checkpoints);
}

}  // namespace evfs::fs
