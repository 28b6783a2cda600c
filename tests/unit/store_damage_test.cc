// Damaged metadata: a load says so, and salvage keeps what it can.
#include <gmock/gmock.h>

#include <random>

#include "evfs/base/zeroes.h"
#include "tests/unit/store_fixture.h"

namespace evfs::blobstore {
namespace {

using Effect = StoreDamage::Effect;
using Findings = std::vector<std::pair<Effect, std::string>>;
using testing::HasSubstr;

class StoreDamageTest : public DriverTest {
 protected:
  // Stamped blobs "a" (the super blob), "b" and "c" of 3 clusters each, on pages 0 to 2.
  static SimImage ThreeBlobs() {
    SimStore store(driver(), EmptyStore());
    EVFS_CHECK(store.Load().ok());
    for (const char* label : {"a", "b", "c"}) store.MustCreate(label, 3);
    EVFS_CHECK(store.Run(store->SetSuperBlob(IdOfRoot(0))).ok());
    EVFS_CHECK(store.ForAllClusters(WriteStamp).ok() && store.Close().ok());
    return store.device().contents();
  }

  // As if that page were bad too.
  static SimImage WithoutParity(SimImage image) {
    image.Write((Geometry::ForDevice(image.size_bytes())->metadata_end() - 1) * kPageBytes,
                Zeroes(kPageBytes));
    return image;
  }

  static Status Load(const SimImage& image) {
    SimStore store(driver(), image);
    Status status = store.Load();
    EXPECT_EQ(store.device().count(SimOp::kWrite), 0);
    return status;
  }

  // Checks `image`, then repairs it. Both must find the same, and the result must be sound.
  static Result<Findings> Repair(SimImage& image) {
    SimStore check(driver(), image);
    TRY_ASSIGN(const std::vector<StoreDamage> seen, check.Salvage(SalvageMode::kReadOnly));
    EXPECT_EQ(check.Run(CreateOnly(*check, "x", 0)).code(), EROFS);
    const SimStore::Listing foreseen = check.List();
    EXPECT_TRUE(IsOk(check.Close()));
    EXPECT_EQ(check.device().count(SimOp::kWrite), 0);

    SimStore repair(driver(), image);
    TRY_ASSIGN(const std::vector<StoreDamage> damage, repair.Salvage(SalvageMode::kRepair));
    EXPECT_EQ(damage.size(), seen.size());
    image = repair.device().durable();

    SimStore loaded(driver(), image);
    TRY(loaded.Load());
    EXPECT_EQ(loaded.List(), foreseen);
    SimStore again(driver(), image);
    EXPECT_TRUE(again.Salvage(SalvageMode::kRepair)->empty());
    EXPECT_EQ(again.device().count(SimOp::kWrite), 0);

    Findings findings;
    for (const StoreDamage& it : damage) findings.emplace_back(it.effect, it.label);
    return findings;
  }

  static void ExpectRepair(SimImage& image, const Findings& expected) {
    const Result<Findings> findings = Repair(image);
    ASSERT_TRUE(IsOk(findings.status()));
    EXPECT_EQ(*findings, expected);
  }

  static void ExpectStampedBlobs(const SimImage& image, size_t count) {
    SimStore store(driver(), image);
    ASSERT_TRUE(IsOk(store.Load()));
    EXPECT_EQ(store.List().size(), count);
    EXPECT_TRUE(IsOk(store.ForAllClusters(CheckStamp)));
  }
};
INSTANTIATE_FOR_DRIVERS(StoreDamageTest);

void Fill(SimImage& image, uint64_t offset_bytes, size_t bytes, uint8_t value) {
  image.Write(offset_bytes, std::vector(bytes, std::byte{value}));
}

BlobRecord RootOf(const SimImage& image, uint32_t index) {
  SimImage::Page page;
  image.Read(MetadataOffset(image, index), page);
  BlobRecord blob;
  blob.id = IdOfRoot(index);
  EVFS_CHECK(DecodeBlobPage(page, blob).ok());
  return blob;
}

TEST_P(StoreDamageTest, OtherContentsAreNoVolume) {
  SimImage image(kSmallDeviceBytes);
  EXPECT_EQ(Load(image).code(), EMEDIUMTYPE);
  EXPECT_EQ(Load(SimImage(0)).code(), EMEDIUMTYPE);
  EXPECT_EQ(Repair(image).code(), EMEDIUMTYPE);
  // A volume that something else was put on top of is not taken back.
  image = ThreeBlobs();
  Fill(image, 0, 64 * kKiB, 0x3c);
  EXPECT_EQ(Load(image).code(), EMEDIUMTYPE);
  EXPECT_EQ(Repair(image).code(), EMEDIUMTYPE);
}

TEST_P(StoreDamageTest, ATruncatedImageIsNamedAsSuch) {
  std::vector<std::byte> start(kMiB);
  ThreeBlobs().Read(0, start);
  SimImage image(16 * kMiB);
  image.Write(0, start);
  EXPECT_EQ(Load(image).code(), ENOTRECOVERABLE);
  EXPECT_THAT(Load(image).message(), HasSubstr("has only 16M"));
  EXPECT_THAT(Repair(image).status().message(), HasSubstr("has only 16M"));
}

TEST_P(StoreDamageTest, AFlippedBitIsFoundAndCorrected) {
  const SimImage sound = WithoutParity(ThreeBlobs());
  std::mt19937_64 random(1);
  for (int round = 0; round < 40; ++round) {
    // The super block, a root, or a blank page; mostly in the part that has fields.
    const uint64_t page = round % 5 == 4 ? 0 : MetadataOffset(sound, round % 5);
    SimImage image = sound;
    image.FlipBit(page + random() % (round < 30 ? 96 : kPageBytes), random() % 8);
    const Status status = Load(image);
    ASSERT_EQ(status.code(), round % 5 == 3 ? 0 : EUCLEAN) << round;
    EXPECT_THAT(status.message(), HasSubstr(status.ok() ? "" : "fails its checksum"));
    ExpectRepair(image, {{Effect::kNone, ""}});
    ExpectStampedBlobs(image, 3);
  }
}

TEST_P(StoreDamageTest, AnyOnePageOfManyBlobsAndTheirChainsIsRebuilt) {
  SimStore store(driver(), CombedStore());
  ASSERT_TRUE(IsOk(store.Load()));
  for (int index = 0; index < 70; ++index)
    store.MustCreate(std::to_string(index), index == 40 ? 600 : 1);
  ASSERT_TRUE(IsOk(store.Run(store->Delete(IdOfRoot(10)))));
  const SimStore::Listing expected = store.List();
  ASSERT_TRUE(IsOk(store.Close()));
  for (uint32_t index = 0; index < 2 * 80; ++index) {
    SimImage image = store.device().contents();
    Fill(image, MetadataOffset(image, index / 2), kPageBytes, index % 2 * 0x77);
    SimStore damaged(driver(), image);
    ASSERT_TRUE(IsOk(damaged.Load())) << index;
    ASSERT_EQ(damaged.List(), expected) << index;
    ASSERT_TRUE(IsOk(damaged.Run(damaged->Mend())));
    SimStore mended(driver(), damaged.device().durable());
    ASSERT_TRUE(mended.Salvage(SalvageMode::kReadOnly)->empty()) << index;
    ASSERT_EQ(mended.List(), expected) << index;
  }
}

TEST_P(StoreDamageTest, ARuinedRootCostsOnlyItsBlob) {
  SimImage image = WithoutParity(ThreeBlobs());
  Fill(image, MetadataOffset(image, 1) + 3584, 512, 0x11);
  EXPECT_THAT(Load(image).message(), HasSubstr("page 1 fails its checksum"));
  ExpectRepair(image, {{Effect::kLost, "b"}});
  ExpectStampedBlobs(image, 2);

  // The log has a copy of the parity.
  Fill(image, image.size_bytes() - kLogBytes, kPageBytes, 0);
  image = WithoutParity(image);
  Fill(image, MetadataOffset(image, 0), kPageBytes, 0);
  EXPECT_THAT(Load(image).message(), HasSubstr("the super blob is missing"));
  ExpectRepair(image, {{Effect::kSuperBlobUnset, ""}});
  ExpectStampedBlobs(image, 1);
}

TEST_P(StoreDamageTest, ARuinedSuperBlockIsRebuilt) {
  for (const uint8_t value : {0x00, 0x77}) {
    SimImage image = ThreeBlobs();
    Fill(image, 0, kPageBytes, value);
    EXPECT_FALSE(Load(image).ok());
    ExpectRepair(image, {{Effect::kSuperBlobUnset, ""}});
    ExpectStampedBlobs(image, 3);
  }
}

TEST_P(StoreDamageTest, AnUnreadablePageIsLostButAFailingDeviceIsLeftAlone) {
  const SimImage image = WithoutParity(ThreeBlobs());
  const uint64_t bad = MetadataOffset(image, 2);
  for (const uint64_t bad_bytes : {kPageBytes, kMiB}) {
    SimStore store(driver(), image);
    store.device().hooks().fail = [&](const SimRequest& it) {
      return it.op == SimOp::kRead && it.offset_bytes < bad + bad_bytes &&
             bad < it.offset_bytes + it.length_bytes;
    };
    const auto damage = store.Salvage(SalvageMode::kRepair);
    EXPECT_EQ(damage.code(), bad_bytes == kPageBytes ? 0 : EIO);
    ExpectStampedBlobs(store.device().contents(), bad_bytes == kPageBytes ? 2 : 3);
  }
}

TEST_P(StoreDamageTest, ABrokenChainShortensItsBlob) {
  SimStore store(driver(), CombedStore());
  ASSERT_TRUE(IsOk(store.Load()));
  ASSERT_TRUE(IsOk(store.ForAllClusters(WriteStamp)));
  SimImage image = store.device().contents();
  Fill(image, MetadataOffset(image, 2), kPageBytes, 0);
  EXPECT_EQ(Load(image).code(), EUCLEAN);
  ExpectRepair(image, {{Effect::kShortened, "comb"}});
  ExpectStampedBlobs(image, 1);
  SimStore repaired(driver(), image);
  ASSERT_TRUE(IsOk(repaired.Load()));
  EXPECT_EQ(repaired->List()[0].clusters, 501 + 508);
}

TEST_P(StoreDamageTest, EachOwnerOfAClusterGetsACopy) {
  SimImage image = ThreeBlobs();
  const uint32_t taken = RootOf(image, 1).runs[0].first + 1;
  PlantBlob(image, {IdOfRoot(3), "ghost", {{30, 1}, {taken, 2}}, {}});
  EXPECT_THAT(Load(image).message(), HasSubstr("has another owner"));

  SimStore store(driver(), image);
  std::vector<SimImage> cuts;
  store.device().hooks().on_change = [&](const SimRequest&) {
    for (int i = 0; i < 4; ++i) cuts.push_back(store.device().CrashImage(cuts.size()));
  };
  const auto damage = store.Salvage(SalvageMode::kRepair);
  ASSERT_TRUE(IsOk(damage.status()));
  store.device().hooks() = {};
  ASSERT_EQ(damage->size(), 2);
  for (const StoreDamage& it : *damage) {
    EXPECT_EQ(it.effect, Effect::kShared);
    EXPECT_EQ(it.shared_clusters, (std::vector<uint64_t>{1, 2}));
  }
  // The repair can be cut short anywhere and run again.
  for (SimImage& cut : cuts) {
    ASSERT_TRUE(IsOk(Repair(cut).status()));
    SimStore repaired(driver(), cut);
    ASSERT_TRUE(IsOk(repaired.Load()));
    EXPECT_TRUE(IsOk(repaired.Run(CheckStamp(*repaired, IdOfRoot(3), "b", 2))));
    ASSERT_TRUE(IsOk(repaired.Run(WriteStamp(*repaired, IdOfRoot(3), "ghost", 2))));
    ASSERT_TRUE(IsOk(repaired.Run(repaired->Delete(IdOfRoot(3)))));
    EXPECT_TRUE(IsOk(repaired.ForAllClusters(CheckStamp)));
  }
}

TEST_P(StoreDamageTest, WithoutRoomForCopiesTheSecondOwnerIsShortened) {
  SimImage image = EmptyStore();
  PlantBlob(image, {IdOfRoot(0), "first", {{1, 28}}, {}});
  PlantBlob(image, {IdOfRoot(1), "second", {{1, 5}}, {}});
  ExpectRepair(
      image,
      {{Effect::kShared, "first"}, {Effect::kShared, "second"}, {Effect::kShortened, "second"}});
}

// Changes with a good checksum reach the checks behind it.
TEST_P(StoreDamageTest, AnyBytesGiveAnErrorOrAWorkingStore) {
  const SimImage small = ThreeBlobs();
  const SimImage combed = CombedStore();
  int refused = 0;
  for (uint64_t seed = 0; seed < 600; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    SimImage image = seed % 20 == 0 ? combed : small;
    const uint64_t log = Geometry::ForDevice(image.size_bytes())->size_bytes();
    const uint64_t choice = random() % 8;
    const uint64_t offset = choice == 0 ? 0 : choice == 1 ? log : MetadataOffset(image, choice % 3);
    SimImage::Page page;
    image.Read(offset, page);
    for (uint64_t count = 1 + random() % 3; count > 0; --count) {
      const size_t at = random() % 8 == 0 ? 4088 + random() % 4 : random() % 96;
      page[at] = static_cast<std::byte>(random() % 2 == 0 ? random() % 8 : random());
    }
    Seal(page);
    image.Write(offset, page);

    const Status status = Load(image);
    refused += status.ok() ? 0 : 1;
    const Result<Findings> findings = Repair(image);
    if (!findings.ok()) {
      EXPECT_LE(choice, 1) << findings.status().message();
      EXPECT_EQ(findings.code(), status.code());
      continue;
    }
    EXPECT_EQ(findings->empty(), status.ok());
    SimStore store(driver(), image);
    ASSERT_TRUE(IsOk(store.Load()));
    store.MustCreate("rest", store->free_clusters());
    ASSERT_TRUE(IsOk(store.ForAllClusters(WriteStamp)));
    ASSERT_TRUE(IsOk(store.ForAllClusters(CheckStamp)));
  }
  EXPECT_GT(refused, 300);
}

}  // namespace
}  // namespace evfs::blobstore
