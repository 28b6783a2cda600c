// Damaged metadata of the file system, and fsck.
#include <gmock/gmock.h>

#include "evfs/base/zeroes.h"
#include "evfs/blob/blob_pages.h"
#include "evfs/blob/super_block.h"
#include "evfs/fs/log/records.h"
#include "tests/sim/forgery.h"
#include "tests/support/effort.h"
#include "tests/unit/engine_fixture.h"

namespace evfs {
namespace {

using shm::NodeId;
using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

class DamageTest : public EngineTest {
 protected:
  void SetUp() override {
    EngineTest::SetUp();
    folder_ = *client_->Make("folder", S_IFDIR | 0755);
    small_ = MakeFile("folder/small", Noise(5000));
    other_ = MakeFile("other", Noise(100, 2));
    large_ = MakeFile("large", Noise(2 * kMiB + 1, 3));
    ASSERT_TRUE(IsOk(client_->SyncAll()));
  }

  // The pages that start with a segment of this kind.
  static std::vector<uint64_t> SegmentsOf(const SimImage& image, fs::SegmentKind kind) {
    std::vector<uint64_t> offsets;
    for (uint64_t at = 0; at < image.size_bytes(); at += kPageBytes) {
      fs::SegmentHeader header;
      image.Read(at, std::as_writable_bytes(std::span(&header, 1)));
      if (header.kind == kind) offsets.push_back(at);
    }
    return offsets;
  }

  template <typename Body>
  SimImage StopWith(const Body& body, std::string_view tail = {}) {
    std::string records;
    fs::AppendRecord(records, body, tail);
    return Forger(Stop()).Forge(records);
  }

  // Expects that only a repair makes the volume mount, and boots what that leaves.
  fs::CheckReport Repair(const SimImage& image) {
    SimEngine engine(Builtin(), image);
    EXPECT_EQ(engine.Start().code(), EUCLEAN);
    EXPECT_GT(engine.Check(false)->problem_count, 0U);
    EXPECT_EQ(engine.device().count(SimOp::kWrite), 0U);
    const Result<fs::CheckReport> report = engine.Check(true);
    EXPECT_TRUE(IsOk(report.status()));
    EXPECT_THAT(engine.Check(false)->problems, IsEmpty());
    Boot(engine.device().durable());
    return report.ok() ? *report : fs::CheckReport();
  }

  NodeId folder_, small_, other_, large_;
};

TEST_F(DamageTest, OneAnchorIsEnough) {
  const SimImage image = Stop();
  for (const uint64_t anchor : SegmentsOf(image, fs::SegmentKind::kAnchor)) {
    SimImage damaged = image;
    damaged.FlipBit(anchor + 35, 0);
    Boot(damaged);
    EXPECT_TRUE(ReadFile("folder/small") == Noise(5000));
  }
}

TEST_F(DamageTest, ARepairDoesWithoutBothAnchors) {
  SimImage image = Stop();
  for (const uint64_t anchor : SegmentsOf(image, fs::SegmentKind::kAnchor))
    image.FlipBit(anchor, 0);
  EXPECT_THAT(Repair(image).problems, Contains(HasSubstr("both anchors")));
  EXPECT_TRUE(ReadFile("large") == Noise(2 * kMiB + 1, 3));
}

TEST_F(DamageTest, ABadSegmentInsideTheJournalIsNotTakenForItsEnd) {
  for (const char* name : {"first", "second"})
    ASSERT_TRUE(IsOk(client_->Sync(MakeFile(name, name))));
  SimImage image = engine_->device().durable();
  const std::vector<uint64_t> segments = SegmentsOf(image, fs::SegmentKind::kJournal);
  ASSERT_GE(segments.size(), 2U);
  image.Write(segments[segments.size() - 2], Zeroes(kPageBytes));
  EXPECT_THAT(Repair(image).problems, Contains(HasSubstr("journal fails its checksum")));
  EXPECT_EQ(ReadFile("first"), "(missing)");
  EXPECT_EQ(ReadFile("second"), "second");
}

TEST_F(DamageTest, LogsOfSeveralClustersAreFoundWithoutTheirRoots) {
  Boot(SimEngine::Format(Builtin(), kGiB));
  // Large files come between the checkpoint's clusters, and the last files are in the journal
  // alone.
  constexpr int kFiles = 14'000;
  const auto name_of = [](int index) { return fmt::format("{:0250}", index); };
  for (int index = 0; index < kFiles; ++index) {
    MakeFile(name_of(index), index % 1000 == 0 ? Noise(3 * kMiB) : "");
    if (index % 300 != 299 && index != kFiles - 1) continue;
    fs::Journal& journal = engine_->volume().journal;
    ASSERT_TRUE(IsOk(index < 9000 ? engine_->Run(journal.Checkpoint()) : client_->SyncAll()));
  }
  const fs::LogLocation location = engine_->volume().journal.location();
  ASSERT_GT(location.checkpoint_clusters, 2U);
  SimImage image = engine_->device().durable();
  const auto geometry = *blobstore::Geometry::ForDevice(kGiB);
  for (const BlobId blob : {location.journal, location.checkpoint}) {
    const uint64_t page = geometry.metadata_start() + blobstore::RootOfId(blob);
    image.Write(page * kPageBytes, Zeroes(kPageBytes));
  }
  image.Write((geometry.metadata_end() - 1) * kPageBytes, Zeroes(kPageBytes));
  const fs::CheckReport report = Repair(image);
  EXPECT_THAT(report.problems, testing::ElementsAre(HasSubstr("journal's blob is missing"),
                                                    HasSubstr("checkpoint's blob is missing")));
  EXPECT_EQ(client_->List(shm::kRoot).size(), size_t{kFiles});
  EXPECT_TRUE(ReadFile(name_of(13'000)) == Noise(3 * kMiB));
}

TEST_F(DamageTest, ABlockWithTwoOwnersIsTakenFromBothAndTheyAreNamed) {
  const uint32_t block = engine_->volume().LayoutOf(small_.inode).block(0);
  const fs::CheckReport report = Repair(StopWith(fs::HeadRecord{other_.inode, block, 0, 1}));
  EXPECT_THAT(report.lost,
              testing::UnorderedElementsAre(HasSubstr("/folder/small"), HasSubstr("/other")));
  EXPECT_EQ(ReadFile("other"), std::string(100, '\0'));
  EXPECT_EQ(ReadFile("folder/small").substr(kPageBytes), Noise(5000).substr(kPageBytes));
}

TEST_F(DamageTest, OrphansGoToLostAndFound) {
  const SimImage image = StopWith(fs::UnlinkRecord{{shm::kRoot.inode, folder_.inode, 0}}, "folder");
  EXPECT_EQ(Repair(image).adopted, 1U);
  EXPECT_TRUE(ReadFile(fmt::format("lost+found/#{}/small", folder_.inode)) == Noise(5000));
}

TEST_F(DamageTest, NoNumberIsTooLargeToBeFreedAfterAGap) {
  std::string records;
  fs::AppendRecord(records, fs::LinkRecord{shm::kRoot.inode, 99, 0}, "loose");
  fs::AppendRecord(records, fs::FreeRecord{UINT32_MAX});
  const Forger forger(Stop());
  EXPECT_EQ(JudgeDamaged(forger.Forge(records, Forger::Where::kJournal, Forger::Flaw::kGapBefore)),
            "");
}

TEST_F(DamageTest, ALeakedBlobIsGivenBack) {
  const uint64_t free_clusters = engine_->store().free_clusters();
  ASSERT_TRUE(engine_->Run(engine_->store().Create("nobody's", 5)).ok());
  EXPECT_THAT(Repair(Stop()).problems, Contains(HasSubstr("leaks 5 clusters")));
  EXPECT_GE(engine_->store().free_clusters(), free_clusters);
}

TEST_F(DamageTest, ANewerFormatIsRefusedUntouched) {
  const fs::Label newer{fs::BlobKind::kSuper, fs::kFormatVersion + 1, 1};
  const BlobId id = *engine_->Run(engine_->store().Create(newer.Encode(), 0));
  ASSERT_TRUE(IsOk(engine_->Run(engine_->store().SetSuperBlob(id))));
  SimEngine engine(Builtin(), Stop());
  EXPECT_EQ(engine.Start().code(), EPROTO);
  EXPECT_EQ(engine.Check(true).code(), EPROTO);
  EXPECT_EQ(engine.device().count(SimOp::kWrite), 0U);
}

TEST_F(DamageTest, FlippedBitsInACheckpointNeverShowAsWrongData) {
  const SimImage image = Stop();
  const std::vector<uint64_t> segments = SegmentsOf(image, fs::SegmentKind::kCheckpoint);
  std::minstd_rand random(test::Seed());
  int refused = 0;
  for (int count = 0; count < 100 * test::Effort(); ++count) {
    SimImage damaged = image;
    for (int flips = 0; flips <= count % 3; ++flips) {
      damaged.FlipBit(segments[random() % segments.size()] + random() % 512, random() % 8);
    }
    ASSERT_EQ(JudgeDamaged(damaged), "") << count;
    if (SimEngine(Builtin(), damaged).Start().code() == EUCLEAN) {
      ASSERT_NE(count % 3, 0) << "the parity mends one page";
      ++refused;
      continue;
    }
    Boot(damaged);
    ASSERT_TRUE(ReadFile("folder/small") == Noise(5000) && ReadFile("other") == Noise(100, 2));
  }
  EXPECT_GT(refused, 0);
}

// Small numbers name the inodes, blocks and slots that exist.
TEST_F(DamageTest, RandomRecordsAreRefusedOrRepaired) {
  constexpr std::array<uint32_t, 16> kWords{0, 0, 0, 1,    1,       1,       2,       3,
                                            4, 5, 6, 1024, 0x10000, S_IFREG, S_IFDIR, UINT32_MAX};
  constexpr std::array<uint16_t, 11> kBodyBytes{56, 4, 16, 16, 24, 8, 12, 48, 12, 12, 12};
  constexpr std::array<std::string_view, 5> kTails{"", "x", "folder", "other", "small"};
  const Forger forger(Stop());
  for (uint64_t seed = test::Seed(); seed < test::Seed() + 500 * test::Effort(); ++seed) {
    std::minstd_rand random(seed);
    std::string records;
    for (uint32_t left = 1 + random() % 12; left != 0; --left) {
      const uint32_t kind = random() % kBodyBytes.size();
      const std::string_view tail = kTails[random() % kTails.size()];
      const fs::RecordHeader header{static_cast<fs::RecordKind>(kind + 1),
                                    static_cast<uint16_t>(kBodyBytes[kind] + tail.size())};
      records.append(reinterpret_cast<const char*>(&header), sizeof(header));
      for (size_t at = 0; at < kBodyBytes[kind]; at += sizeof(uint32_t)) {
        const uint32_t word = at == 0 ? 1 + random() % 6 : kWords[random() % kWords.size()];
        records.append(reinterpret_cast<const char*>(&word), sizeof(word));
      }
      records += tail;
    }
    const auto where = static_cast<Forger::Where>(random() % 3);
    const auto flaw = static_cast<Forger::Flaw>(random() % 3);
    ASSERT_EQ(JudgeDamaged(forger.Forge(records, where, flaw)), "") << "seed " << seed;
  }
}

}  // namespace
}  // namespace evfs
