// Each page of a volume's metadata, damaged in each way, against a list of what the volume held.

#include <gmock/gmock.h>

#include <set>

#include "evfs/base/zeroes.h"
#include "evfs/blob/super_block.h"
#include "evfs/fs/log/segments.h"
#include "tests/sim/listing.h"
#include "tests/support/effort.h"
#include "tests/unit/engine_fixture.h"

namespace evfs {
namespace {

using shm::NodeId;
using testing::IsEmpty;

enum class Harm : uint8_t { kZeroed, kGarbled, kScratched, kUnreadable };
// A snapshot, a checkpoint with the changes since, and one with a journal.
enum class State : uint8_t { kStopped, kCheckpointed, kKilled };

// The quoted paths that lines of a report start with.
std::set<std::string> PathsIn(const std::vector<std::string>& lines) {
  std::set<std::string> paths;
  for (const std::string& line : lines) paths.insert(line.substr(0, line.rfind('"') + 1));
  return paths;
}

class RepairTest : public EngineTest, public testing::WithParamInterface<std::tuple<State, Harm>> {
 protected:
  Listing List() { return ListAll(*client_); }

  // Files come, grow, shrink, move, replace each other and go, so numbers and blocks are reused.
  void Churn(uint32_t steps) {
    for (uint32_t step = 0; step < steps; ++step) {
      const std::string fresh = fmt::format("d{}/f{}", random_() % 5, ++serial_);
      const uint32_t choice = paths_.size() < 10 ? 0 : random_() % 12;
      if (choice < 7) {
        MakeFile(fresh, Noise(random_() % 50 == 0 ? 0 : 1 + random_() % 6000, serial_));
        paths_.push_back(fresh);
        continue;
      }
      std::swap(paths_[random_() % paths_.size()], paths_.back());
      std::string& path = paths_.back();
      const NodeId file = client_->Find(path);
      Status status;
      if (choice == 7) status = client_->Write(file, fs::Write::kAppend, Noise(3000, serial_));
      if (choice == 8) status = client_->Do(SimClient::On(file, shm::CallKind::kTruncate, 100));
      if (choice == 9) status = client_->Rename(std::exchange(path, fresh), fresh);
      if (choice == 10) {
        MakeFile(fresh, Noise(500, serial_));
        status = client_->Rename(fresh, path);
      } else if (choice == 11) {
        status = client_->Unlink(path);
        paths_.pop_back();
      }
      if (status.ok() && random_() % 20 == 0) status = client_->SyncAll();
      ASSERT_TRUE(IsOk(status)) << choice;
    }
    ASSERT_TRUE(IsOk(client_->SyncAll()));
  }

  void MakeSample(State state) {
    for (int folder = 0; folder < 5; ++folder) {
      ASSERT_TRUE(client_->Make(fmt::format("d{}", folder), S_IFDIR | 0755).ok());
    }
    MakeFile("large", Noise(2 * kMiB + 5));
    ASSERT_TRUE(client_->Make("d0/symlink", S_IFLNK | 0777, "../large").ok());
    ASSERT_TRUE(IsOk(client_->Link("large", "d1/link")));
    Churn(700);
    if (state != State::kStopped) {
      Boot(Stop());
      Churn(300);
      ASSERT_TRUE(IsOk(engine_->Run(engine_->volume().journal.Checkpoint())));
    }
    if (state == State::kKilled) {
      Churn(150);
      ASSERT_TRUE(IsOk(client_->Sync(MakeFile("synced", Noise(9000)))));
      // Damage to the last segment looks like a commit that a power cut tore, so this one says
      // little.
      ASSERT_TRUE(IsOk(client_->Link("large", "brief")) && IsOk(client_->Unlink("brief")));
      ASSERT_TRUE(IsOk(client_->SyncAll()));
    }
    truth_ = List();
    sample_ = state == State::kStopped ? Stop() : engine_->device().durable();
  }

  // Blobstore's, the guard's log, and the segments that count.
  std::set<uint64_t> MetadataPages() {
    Boot(sample_);
    const uint64_t number = engine_->volume().journal.location().anchor.checkpoint_number;
    const auto geometry = *blobstore::Geometry::ForDevice(sample_.size_bytes());
    std::set<uint64_t> pages{geometry.size_bytes() / kPageBytes,
                             geometry.size_bytes() / kPageBytes + 1};
    for (uint64_t page = 0; page < geometry.metadata_start() + 12; ++page) pages.insert(page);
    pages.insert(geometry.metadata_end() - 1);
    std::map<std::pair<fs::SegmentKind, uint64_t>, std::set<uint64_t>> segments;
    for (uint64_t page = 0; page < sample_.size_bytes() / kPageBytes; ++page) {
      fs::SegmentHeader header;
      sample_.Read(page * kPageBytes, std::as_writable_bytes(std::span(&header, 1)));
      if (header.volume_id != engine_->volume().journal.location().volume_id) continue;
      for (uint32_t at = 0; at < fs::PagesOf(header); ++at) {
        segments[{header.kind, header.epoch}].insert(page + at);
      }
      if (header.kind == fs::SegmentKind::kCheckpoint && header.epoch == number) {
        const uint64_t parity = page + fs::PagesOf(header) - 1;
        for (uint64_t own = page; own < parity; ++own) parity_of_[own] = parity;
      }
      // The parity of a lone page is a copy of it.
      page += fs::PagesOf(header) - 1;
    }
    for (const auto& [key, own] : segments) {
      if (segments.contains({key.first, key.second + 1})) continue;
      pages.insert(own.begin(), own.end());
      if (key.first == fs::SegmentKind::kJournal) journal_pages_.insert(own.begin(), own.end());
    }
    return pages;
  }

  SimImage Harmed(uint64_t page, Harm harm) {
    SimImage image = sample_;
    const std::string noise = Noise(kPageBytes, random_());
    if (harm == Harm::kZeroed) image.Write(page * kPageBytes, Zeroes(kPageBytes));
    if (harm == Harm::kGarbled) image.Write(page * kPageBytes, std::as_bytes(std::span(noise)));
    if (harm == Harm::kScratched) {
      const size_t bytes = 1 + random_() % 40;
      image.Write(page * kPageBytes + random_() % (kPageBytes - bytes),
                  std::as_bytes(std::span(noise)).first(bytes));
    }
    return image;
  }

  static void FailUntilWritten(SimDevice& device, uint64_t page, Harm harm) {
    device.hooks().fail = [page, unreadable =
                                     harm == Harm::kUnreadable](const SimRequest& request) mutable {
      const bool hit = page * kPageBytes - request.offset_bytes < request.length_bytes;
      if (hit && request.op == SimOp::kWrite) unreadable = false;
      return hit && unreadable;
    };
  }

  fs::CheckReport Repair(uint64_t page, Harm harm) {
    SimEngine engine(Builtin(), Harmed(page, harm));
    FailUntilWritten(engine.device(), page, harm);
    const Result<fs::CheckReport> preview = engine.Check(false);
    EXPECT_EQ(engine.device().count(SimOp::kWrite), 0U);
    const Result<fs::CheckReport> report = engine.Check(true);
    const Result<fs::CheckReport> after = engine.Check(false);
    Boot(engine.device().durable());
    for (const auto* result : {&preview, &report, &after}) {
      EXPECT_TRUE(IsOk(result->status()));
      if (!result->ok()) return {};
    }
    EXPECT_EQ(preview->lost, report->lost);
    EXPECT_EQ(preview->unsure, report->unsure);
    EXPECT_THAT(after->problems, IsEmpty());
    return *report;
  }

  // Gives how many files are no longer whole under any name.
  size_t ExpectAllWrongOnesNamed(const fs::CheckReport& report) {
    const Listing found = List();
    std::set<std::string> named = PathsIn(report.lost);
    named.merge(PathsIn(report.unsure));
    const auto is_named = [&](const std::string& path) {
      return named.contains(fmt::format("{:?}", path.empty() ? "/" : path));
    };
    const auto contents = [](const Listing& listing) {
      std::set<Held> all;
      for (const auto& [path, held] : listing) all.insert(held);
      return all;
    };
    const std::set<Held> true_contents = contents(truth_);
    const auto folder_of = [](const std::string& path) { return path.substr(0, path.rfind('/')); };
    for (const auto& [path, held] : found) {
      if (truth_.contains(path) ? truth_[path] == held : path == "/lost+found") continue;
      const std::string folder = folder_of(path);
      const bool moved_whole = !folder.empty() && folder != "/lost+found" &&
                               !truth_.contains(folder) && true_contents.contains(held);
      EXPECT_TRUE(moved_whole || is_named(path)) << path << " is wrong";
    }
    for (const auto& [path, held] : truth_) {
      if (found.contains(path) || is_named(path)) continue;
      // A name that is itself lost cannot be given, but the folder that lacks it is.
      std::string folder = path;
      while (!folder.empty() && !found.contains(folder)) folder = folder_of(folder);
      EXPECT_TRUE(is_named(folder)) << path << " is gone";
    }
    const std::set<Held> kept = contents(found);
    return std::ranges::count_if(true_contents, [&](auto& held) { return !kept.contains(held); });
  }

  std::minstd_rand random_{static_cast<uint32_t>(test::Seed())};
  uint32_t serial_ = 0;
  std::vector<std::string> paths_;
  Listing truth_;
  SimImage sample_{0};
  std::set<uint64_t> journal_pages_;
  // For each other page of the checkpoint.
  std::map<uint64_t, uint64_t> parity_of_;
};

std::string NameOf(const testing::TestParamInfo<std::tuple<State, Harm>>& info) {
  constexpr std::array kStates{"stopped", "checkpointed", "killed"};
  constexpr std::array kHarms{"zeroed", "garbled", "scratched", "unreadable"};
  return fmt::format("{}_{}", kStates[static_cast<size_t>(std::get<0>(info.param))],
                     kHarms[static_cast<size_t>(std::get<1>(info.param))]);
}
INSTANTIATE_TEST_SUITE_P(, RepairTest,
                         testing::Combine(testing::Values(State::kStopped, State::kCheckpointed,
                                                          State::kKilled),
                                          testing::Values(Harm::kZeroed, Harm::kGarbled,
                                                          Harm::kScratched, Harm::kUnreadable)),
                         NameOf);

TEST_P(RepairTest, KeepsWhatIsIntactAndNamesTheRest) {
  const auto [state, harm] = GetParam();
  ASSERT_NO_FATAL_FAILURE(MakeSample(state));
  size_t harmful_pages = 0;
  for (const uint64_t page : MetadataPages()) {
    SCOPED_TRACE(fmt::format("page {}, seed {}", page, test::Seed()));

    const fs::CheckReport report = Repair(page, harm);
    const size_t wrong = ExpectAllWrongOnesNamed(report);
    harmful_pages += !report.lost.empty() || !report.unsure.empty();
    // Only the journal has no parity. A file's smallest record is that of its pages.
    if (journal_pages_.contains(page)) {
      EXPECT_LE(wrong, kPageBytes / (sizeof(fs::RecordHeader) + sizeof(fs::PackedRecord)));
    } else {
      EXPECT_EQ(wrong + report.lost.size() + report.unsure.size(), 0U);
    }
    if (HasFailure()) return;
  }
  EXPECT_TRUE(harmful_pages != 0 || state != State::kKilled);
}

TEST_P(RepairTest, AStartMendsAnyOnePageOfTheCheckpointOrOfABlob) {
  const auto [state, harm] = GetParam();
  ASSERT_NO_FATAL_FAILURE(MakeSample(state));
  const auto geometry = *blobstore::Geometry::ForDevice(sample_.size_bytes());
  for (const uint64_t page : MetadataPages()) {
    if (page < geometry.metadata_start() || page >= geometry.size_bytes() / kPageBytes ||
        journal_pages_.contains(page))
      continue;
    SCOPED_TRACE(fmt::format("page {}, seed {}", page, test::Seed()));
    const std::vector<std::string_view> drivers = BuiltDrivers();
    SimEngine engine(*SteppedDriver(drivers[page % drivers.size()]), Harmed(page, harm));
    FailUntilWritten(engine.device(), page, harm);
    ASSERT_TRUE(IsOk(engine.Start()));
    {
      SimClient client(engine);
      ASSERT_TRUE(ListAll(client) == truth_);
    }
    SimEngine killed(Builtin(), engine.device().durable());
    ASSERT_THAT(killed.Check(false)->problems, IsEmpty());
  }
}

// What the parity cannot mend is still accounted for.
TEST_P(RepairTest, NamesWhatTwoBadPagesOfACheckpointTake) {
  const auto [state, harm] = GetParam();
  ASSERT_NO_FATAL_FAILURE(MakeSample(state));
  std::ignore = MetadataPages();
  const SimImage whole = sample_;
  size_t harmful_pages = 0;
  for (const auto& [page, parity] : parity_of_) {
    SCOPED_TRACE(fmt::format("page {}, seed {}", page, test::Seed()));
    sample_ = whole;
    sample_.Write(parity * kPageBytes,
                  std::as_bytes(std::span<const char>(Noise(kPageBytes, random_()))));
    const fs::CheckReport report = Repair(page, harm);
    EXPECT_LE(ExpectAllWrongOnesNamed(report),
              kPageBytes / (sizeof(fs::RecordHeader) + sizeof(fs::PackedRecord)));
    harmful_pages += !report.lost.empty() || !report.unsure.empty();
    if (HasFailure()) return;
  }
  EXPECT_GT(harmful_pages, 0U);
}

}  // namespace
}  // namespace evfs
