#include "tests/sim/forgery.h"

#include "evfs/fs/frames.h"
#include "tests/sim/crash/power_cuts.h"

namespace evfs {
namespace {

Driver& Builtin() { return *SteppedDriver("builtin"); }

// Reads the start of every file, and removes every name.
Status Empty(SimClient& client, shm::NodeId directory) {
  for (const auto& [name, node] : client.List(directory)) {
    const uint32_t mode = client.Stat(node).mode;
    if (S_ISDIR(mode)) TRY(Empty(client, node));
    if (S_ISREG(mode)) TRY(client.Read(node, 0, 2 * kMiB));
    SimClient::Call remove = SimClient::On(
        directory, S_ISDIR(mode) ? shm::CallKind::kRemoveDirectory : shm::CallKind::kUnlink);
    remove.name = name;
    TRY(client.Do(remove));
  }
  return {};
}

}  // namespace

SimImage WithJournalFrame(const SimImage& image, std::string_view records) {
  SimEngine engine(Builtin(), image);
  EVFS_CHECK(engine.Start().ok());
  const fs::LogPlace& place = engine.volume().journal.place();
  const PageBuffer frame(fs::FramePages(records.size()) * kPageBytes);
  fs::EncodeFrame({0, fs::FrameKind::kJournal, place.volume_id, place.epoch, fs::kAnchorPages},
                  records, frame.data());
  const iovec buffer = frame.as_iovec();
  const uint64_t offset_bytes = fs::kAnchorPages * kPageBytes;
  EVFS_CHECK(engine.Run(engine.store().Write(place.journal, offset_bytes, {&buffer, 1})).ok());
  return engine.device().contents();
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
