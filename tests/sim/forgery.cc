#include "tests/sim/forgery.h"

#include "evfs/base/zeroes.h"
#include "evfs/fs/log/segments.h"
#include "tests/sim/crash/power_cuts.h"

namespace evfs {
namespace {

Driver& Builtin() { return *SteppedDriver("builtin"); }

// Reads parts of every file, and removes every name.
Status Empty(SimClient& client, shm::NodeId directory) {
  for (const auto& [name, node] : client.List(directory)) {
    const uint32_t mode = client.Stat(node).mode;
    if (S_ISDIR(mode)) TRY(Empty(client, node));
    for (const uint64_t offset_bytes : {uint64_t{0}, kMiB - kPageBytes, 2 * kMiB}) {
      if (S_ISREG(mode)) TRY(client.Read(node, offset_bytes, 4 * kPageBytes));
    }
    SimClient::Call remove = SimClient::On(
        directory, S_ISDIR(mode) ? shm::CallKind::kRemoveDirectory : shm::CallKind::kUnlink);
    remove.name = name;
    TRY(client.Do(remove));
  }
  return {};
}

}  // namespace

Forger::Forger(SimImage image) : image_(std::move(image)) {
  SimEngine engine(Builtin(), image_);
  EVFS_CHECK(engine.Start().ok());
  location_ = engine.volume().journal.location();
  for (uint64_t at = 0; at < image_.size_bytes(); at += kClusterBytes) {
    fs::SegmentHeader header;
    image_.Read(at, std::as_writable_bytes(std::span(&header, 1)));
    if (header.kind == fs::SegmentKind::kAnchor) journal_bytes_ = at;
    if (header.kind == fs::SegmentKind::kCheckpoint &&
        header.epoch == location_.anchor.checkpoint_number) {
      checkpoint_bytes_ = at;
    }
  }
  EVFS_CHECK(journal_bytes_ != 0 && checkpoint_bytes_ != 0);
}

SimImage Forger::Forge(std::string_view records, Where where, Flaw flaw) const {
  SimImage image = image_;
  // Gives the page that follows the segment.
  const auto put = [&](fs::SegmentKind kind, uint32_t page, std::string_view payload, Flaw own) {
    const bool checkpoint = kind == fs::SegmentKind::kCheckpoint;
    const uint64_t start_bytes = checkpoint ? checkpoint_bytes_ : journal_bytes_;
    if (own == Flaw::kGapBefore) image.Write(start_bytes + page++ * kPageBytes, Zeroes(kPageBytes));
    const uint32_t pages = fs::SegmentPages(payload.size()) + checkpoint;
    const PageBuffer segment(pages * kPageBytes);
    const uint64_t epoch = checkpoint ? location_.anchor.checkpoint_number : location_.epoch;
    fs::EncodeSegment({0, kind, location_.volume_id, epoch, page}, payload, segment.data());
    if (own == Flaw::kChecksum) segment.data()[0] ^= std::byte{1};
    if (own == Flaw::kFirstPage) std::memset(segment.data(), 0, kPageBytes);
    // Or the parity would mend it.
    if (checkpoint && (own == Flaw::kChecksum || own == Flaw::kFirstPage)) {
      std::memset(segment.data() + (pages - 1) * kPageBytes, 0, kPageBytes);
    }
    image.Write(start_bytes + page * kPageBytes, segment.bytes());
    return page + pages;
  };
  if (where == Where::kJournal) {
    const uint32_t end = put(fs::SegmentKind::kJournal, fs::kAnchorPages, records, flaw);
    // Or the flaw would pass for a torn commit.
    if (flaw != Flaw::kNone) put(fs::SegmentKind::kJournal, end, {}, Flaw::kNone);
    return image;
  }
  fs::Anchor anchor = location_.anchor;
  if (where == Where::kForSnapshot) anchor.checkpoint_pages = 0;
  anchor.checkpoint_pages =
      put(fs::SegmentKind::kCheckpoint, anchor.checkpoint_pages, records, flaw);
  for (uint32_t copy = 0; copy < fs::kAnchorPages; ++copy) {
    put(fs::SegmentKind::kAnchor, copy, {reinterpret_cast<char*>(&anchor), sizeof(anchor)},
        Flaw::kNone);
  }
  return image;
}

std::string JudgeUnchanged(const SimImage& image) {
  SimEngine engine(Builtin(), image);
  const Status loaded = engine.Run(fs::ReadAge(engine.device())).status();
  const Result<fs::CheckReport> report = engine.Check(false);
  if (engine.device().count(SimOp::kWrite) != 0) return "a check has written";
  if (!report.ok()) return loaded.ok() ? "fsck fails on a volume that loads" : "";
  if (loaded.ok() || report->problem_count != 0) return "";
  return fmt::format("fsck misses this: {}", loaded.message());
}

std::string JudgeDamaged(const SimImage& image) {
  const Status mounted = SimEngine(Builtin(), image).Start();
  SimEngine engine(Builtin(), image);
  const Result<fs::CheckReport> repair = engine.Check(true);
  if (!repair.ok()) return mounted.ok() ? "fsck fails on a volume that mounts" : "";
  if (!mounted.ok() && repair->problem_count == 0) {
    return fmt::format("fsck misses this: {}", mounted.message());
  }
  const Result<fs::CheckReport> again = engine.Check(false);
  if (!again.ok()) return fmt::format("after a repair, fsck fails: {}", again.status().message());
  if (again->problem_count != 0) return "a repair leaves this: " + again->problems[0];
  Status status = engine.Start();
  if (status.ok()) {
    SimClient client(engine);
    status = Empty(client, shm::kRoot);
  }
  return status.ok() ? crash::FindLeak(engine)
                     : fmt::format("after a repair: {}", status.message());
}

}  // namespace evfs
