// The contract of blob_store.h, under each driver.
#include <random>

#include "tests/unit/store_fixture.h"

namespace evfs::blobstore {
namespace {

class BlobStoreTest : public DriverTest {};
INSTANTIATE_FOR_DRIVERS(BlobStoreTest);

// Every driver finds the same blobs and stamps after a power cut, and writes nothing to do so.
void ExpectAllDriversAgree(SimStore& store) {
  for (Driver* other : AllDrivers()) {
    SCOPED_TRACE(other->name());
    SimStore loaded(*other, store.device().durable());
    ASSERT_TRUE(IsOk(loaded.Load()));
    EXPECT_EQ(loaded.List(), store.List());
    EXPECT_EQ(loaded->super_blob(), store->super_blob());
    EXPECT_EQ(loaded->free_clusters(), store->free_clusters());
    EXPECT_TRUE(IsOk(loaded.ForAllClusters(CheckStamp)));
    EXPECT_TRUE(IsOk(loaded.Close()));
    EXPECT_EQ(loaded.device().count(SimOp::kWrite), 0);
  }
}

void StampAndCompare(SimStore& store) {
  ASSERT_TRUE(IsOk(store.ForAllClusters(WriteStamp)));
  ASSERT_TRUE(IsOk(store.Run(store->Flush())));
  ExpectAllDriversAgree(store);
}

TEST_P(BlobStoreTest, FormatsAnEmptyStore) {
  SimStore store(driver(), SimImage(kSmallDeviceBytes));
  ASSERT_TRUE(IsOk(store.Format()));
  EXPECT_EQ(store->total_clusters(), 30);
  EXPECT_EQ(store->free_clusters(), 30);
  EXPECT_TRUE(store->List().empty());
  EXPECT_FALSE(store->super_blob());
  ExpectAllDriversAgree(store);

  SimStore tiny(driver(), SimImage(kSmallDeviceBytes - kPageBytes));
  EXPECT_EQ(tiny.Format().code(), EINVAL);
  EXPECT_EQ(tiny.device().count(SimOp::kWrite), 0);
}

TEST_P(BlobStoreTest, FormatsWhenEachMaskTakesSeveralPages) {
  SimStore store(driver(), SimImage(32600 * kMiB + 3 * kPageBytes));
  ASSERT_TRUE(IsOk(store.Format()));
  store.MustCreate("one", 2);
  StampAndCompare(store);
}

TEST_P(BlobStoreTest, CreatesResizesAndDeletes) {
  SimStore store(driver(), EmptyStore());
  ASSERT_TRUE(IsOk(store.Load()));
  const std::string binary = std::string("\0\xff", 2) + std::string(kMaxLabelBytes - 2, '\0');
  const BlobId first = store.MustCreate(binary, 3);
  const BlobId second = store.MustCreate("empty", 0);
  const BlobId third = store.MustCreate("x", 5);
  ASSERT_TRUE(IsOk(store.Run(store->SetSuperBlob(third))));
  EXPECT_EQ(store.List(),
            (SimStore::Listing{{first, 3, binary}, {second, 0, "empty"}, {third, 5, "x"}}));
  EXPECT_EQ(store->free_clusters(), 22);
  StampAndCompare(store);

  ASSERT_TRUE(IsOk(store.Run(store->Resize(third, 2))));
  ASSERT_TRUE(IsOk(store.Run(store->Delete(first))));
  EXPECT_EQ(store->free_clusters(), 28);
  ExpectAllDriversAgree(store);

  ASSERT_TRUE(IsOk(store.Run(store->Resize(second, 28))));
  ASSERT_TRUE(IsOk(store.Run(store->Resize(third, 0))));
  EXPECT_EQ(store.MustCreate("again", 2), first);
  EXPECT_EQ(store->super_blob(), third);
  StampAndCompare(store);
}

TEST_P(BlobStoreTest, RefusesBadRequestsAndChangesNothing) {
  SimStore store(driver(), EmptyStore());
  ASSERT_TRUE(IsOk(store.Load()));
  const BlobId id = store.MustCreate("a", 2);
  ASSERT_TRUE(IsOk(store.Run(store->SetSuperBlob(id))));
  const uint64_t writes = store.device().count(SimOp::kWrite);
  const PageBuffer pages(2 * kPageBytes);
  const iovec buffer = pages.as_iovec();

  EXPECT_EQ(store.Run(store->Create("", 1)).code(), EINVAL);
  EXPECT_EQ(store.Run(store->Create(std::string(kMaxLabelBytes + 1, 'x'), 1)).code(), EINVAL);
  EXPECT_EQ(store.Run(store->Delete(id)).code(), EBUSY);
  for (const uint64_t clusters : {uint64_t{31}, uint64_t{1} << 32, ~uint64_t{0}}) {
    EXPECT_EQ(store.Run(store->Create("b", clusters)).code(), ENOSPC);
    EXPECT_EQ(store.Run(store->Resize(id, clusters)).code(), ENOSPC);
  }
  for (const BlobId unknown : {BlobId{0}, id + 1, id << 1, ~BlobId{0}}) {
    EXPECT_EQ(store.Run(store->Resize(unknown, 1)).code(), ENOENT);
    EXPECT_EQ(store.Run(store->Delete(unknown)).code(), ENOENT);
    EXPECT_EQ(store.Run(store->SetSuperBlob(unknown)).code(), ENOENT);
    EXPECT_EQ(store.Run(store->Read(unknown, 0, {&buffer, 1})).code(), ENOENT);
  }
  for (const uint64_t offset : {2 * kClusterBytes - kPageBytes, uint64_t{512}, 0 - kPageBytes}) {
    EXPECT_EQ(store.Run(store->Read(id, offset, {&buffer, 1})).code(), EINVAL);
    EXPECT_EQ(store.Run(store->Write(id, offset, {&buffer, 1})).code(), EINVAL);
  }
  EXPECT_EQ(store.device().count(SimOp::kWrite), writes);
  EXPECT_EQ(store->free_clusters(), 28);
  EXPECT_TRUE(IsOk(store.Run(store->Resize(id, 30))));
}

TEST_P(BlobStoreTest, TransfersCrossClustersAndBuffers) {
  SimStore store(driver(), CombedStore());
  ASSERT_TRUE(IsOk(store.Load()));
  constexpr uint64_t kPages = 5 * kClusterPages;
  const BlobId id = store.MustCreate("data", kPages / kClusterPages);
  const PageBuffer model(kPages * kPageBytes);
  const PageBuffer back(kPages * kPageBytes);
  std::mt19937_64 random(7);
  for (int round = 0; round < 20; ++round) {
    const uint64_t first = random() % kPages;
    std::vector<iovec> buffers;
    for (uint64_t at = first; at < kPages && buffers.size() < kMaxIoBuffers;) {
      const uint64_t count = std::min(1 + random() % (round % 2 == 0 ? 3 : 400), kPages - at);
      buffers.push_back({PageOf(model, at).data(), count * kPageBytes});
      for (const uint64_t end = at + count; at < end; ++at) Stamp(PageOf(model, at), "", random());
    }
    ASSERT_TRUE(IsOk(store.Run(store->Write(id, first * kPageBytes, buffers))));
    const iovec whole = back.as_iovec();
    ASSERT_TRUE(IsOk(store.Run(store->Read(id, 0, {&whole, 1}))));
    ASSERT_EQ(std::memcmp(back.data(), model.data(), model.size()), 0) << "round " << round;
  }
}

TEST_P(BlobStoreTest, TransfersOverlapResizes) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    SimStore store(driver(), EmptyStore(), seed);
    ASSERT_TRUE(IsOk(store.Load()));
    const BlobId id = store.MustCreate("a", 10);
    ASSERT_TRUE(IsOk(store.ForAllClusters(WriteStamp)));
    std::vector<Task<Status>> tasks;
    for (uint64_t i = 0; i < 1500; ++i) {
      if (i == 5 * seed) tasks.push_back(store->Resize(id, seed % 2 == 0 ? 4 : 25));
      tasks.push_back(CheckStamp(*store, id, "a", i % 4));
    }
    ASSERT_TRUE(IsOk(store.Run(RunAll(std::move(tasks))))) << "seed " << seed;
  }
}

TEST_P(BlobStoreTest, EveryClusterCanBeABlobAndChangesShareFlushes) {
  SimStore store(driver(), EmptyStore(700 * kMiB));
  ASSERT_TRUE(IsOk(store.Load()));
  const uint64_t total = store->total_clusters();
  std::vector<Task<Status>> creates;
  for (uint64_t i = 0; i <= total; ++i) creates.push_back(CreateOnly(*store, std::to_string(i), 1));
  EXPECT_EQ(store.Run(RunAll(std::move(creates))).code(), ENOSPC);
  EXPECT_EQ(store->List().size(), total);
  EXPECT_EQ(store->free_clusters(), 0);
  EXPECT_LT(store.device().count(SimOp::kFlush), total / 10);

  Status status;
  while (status.ok()) status = store.Run(CreateOnly(*store, "empty", 0));
  EXPECT_EQ(status.code(), ENOSPC);
  StampAndCompare(store);

  std::vector<Task<Status>> deletes;
  for (const BlobInfo& blob : store->List()) deletes.push_back(store->Delete(blob.id));
  ASSERT_TRUE(IsOk(store.Run(RunAll(std::move(deletes)))));
  store.MustCreate("all", total);
  StampAndCompare(store);
}

TEST_P(BlobStoreTest, FragmentedBlobsSpillIntoChains) {
  SimStore store(driver(), CombedStore());
  ASSERT_TRUE(IsOk(store.Load()));
  const BlobId id = store.MustCreate(std::string(kMaxLabelBytes, 'L'), 469);
  // The root holds 469 runs, and each page of the chain 508.
  for (const uint64_t clusters : {470, 977, 978, 469}) {
    SCOPED_TRACE(clusters);
    ASSERT_TRUE(IsOk(store.Run(store->Resize(id, clusters))));
    StampAndCompare(store);
  }
}

TEST_P(BlobStoreTest, ChainsHaveRoomWhenRootsHaveNone) {
  SimStore store(driver(), CombedStore());
  ASSERT_TRUE(IsOk(store.Load()));
  const BlobId id = store.MustCreate("big", store->free_clusters() - 1);
  std::vector<Task<Status>> tasks;
  tasks.reserve(2400);
  for (int i = 0; i < 2400; ++i) tasks.push_back(CreateOnly(*store, "empty", 0));
  ASSERT_EQ(store.Run(RunAll(std::exchange(tasks, {}))).code(), ENOSPC);

  tasks.push_back(store->Resize(IdOfRoot(0), 1050));
  tasks.push_back(store->Resize(id, 1050));
  ASSERT_TRUE(IsOk(store.Run(RunAll(std::move(tasks)))));
  StampAndCompare(store);
}

TEST_P(BlobStoreTest, LoadReadsOnlyTheMetadataInUse) {
  SimStore store(driver(), EmptyStore(4 * kGiB));
  uint64_t read_bytes = 0;
  store.device().hooks().fail = [&](const SimRequest& request) {
    read_bytes += request.length_bytes;
    return false;
  };
  ASSERT_TRUE(IsOk(store.Load()));
  EXPECT_LT(read_bytes, 100 * kKiB);
}

TEST_P(BlobStoreTest, AChangeCostsThreeWritesAndOneFlushAfterAnotherFlush) {
  SimStore store(driver(), EmptyStore());
  ASSERT_TRUE(IsOk(store.Load()));
  const BlobId id = store.MustCreate("a", 1);
  const auto expect_cheap = [&](Task<Status> change) {
    ASSERT_TRUE(IsOk(store.Run(store->Flush())));
    const uint64_t writes = store.device().count(SimOp::kWrite);
    const uint64_t flushes = store.device().count(SimOp::kFlush);
    const uint64_t reads = store.device().count(SimOp::kRead);
    ASSERT_TRUE(IsOk(store.Run(std::move(change))));
    EXPECT_EQ(store.device().count(SimOp::kWrite) - writes, 3)
        << "the log, the root and its parity";
    EXPECT_EQ(store.device().count(SimOp::kFlush) - flushes, 1);
    EXPECT_EQ(store.device().count(SimOp::kRead), reads);
  };
  expect_cheap(CreateOnly(*store, "b", 5));
  expect_cheap(store->Resize(id, 20));
  expect_cheap(store->Resize(id, 0));
  expect_cheap(store->Delete(id));
}

TEST_P(BlobStoreTest, LoadsFromALargerDevice) {
  const SimImage small = EmptyStore();
  std::vector<std::byte> bytes(small.size_bytes());
  small.Read(0, bytes);
  SimImage large(2 * small.size_bytes());
  large.Write(0, bytes);
  SimStore store(driver(), large);
  ASSERT_TRUE(IsOk(store.Load()));
  store.MustCreate("all", 30);
  StampAndCompare(store);
}

#ifndef EVFS_HAVE_SPDK
// Stands in for spdk_store_test.cc, which cannot even be compiled.
TEST(PlainSpdkTest, TakesTurnsWithEvfs) { GTEST_SKIP() << "the spdk driver is not built"; }
#endif

TEST(BuiltinStoreTest, BlobsThatGrowInTurnStayContiguous) {
  SimStore store(*SteppedDriver("builtin"), EmptyStore(256 * kMiB));
  ASSERT_TRUE(IsOk(store.Load()));
  const std::array ids = {store.MustCreate("a", 1), store.MustCreate("b", 1)};
  for (uint64_t clusters = 2; clusters <= 8; ++clusters) {
    for (const BlobId id : ids) ASSERT_TRUE(IsOk(store.Run(store->Resize(id, clusters))));
  }
  const PageBuffer whole(8 * kClusterBytes);
  const iovec buffer = whole.as_iovec();
  const uint64_t reads = store.device().count(SimOp::kRead);
  for (const BlobId id : ids) ASSERT_TRUE(IsOk(store.Run(store->Read(id, 0, {&buffer, 1}))));
  EXPECT_EQ(store.device().count(SimOp::kRead) - reads, ids.size());
}

}  // namespace
}  // namespace evfs::blobstore
