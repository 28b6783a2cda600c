// A volume is an SPDK Blobstore: SPDK alone, with no guard and no help, loads and changes one.
#include <spdk/blob.h>

#include "evfs/blob/spdk_bs_device.h"
#include "evfs/blob/spdk_call.h"
#include "tests/unit/store_fixture.h"

namespace evfs::blobstore {
namespace {

// Deletes one blob, unloads, and gives the free clusters that the load found.
Task<Result<uint64_t>> DeleteWithPlainSpdk(Device& device, BlobId id) {
  SpdkBsDevice plain(device);
  SpdkOperation<spdk_blob_store*> load;
  spdk_bs_load(&plain, nullptr, load.DoneWith, &load);
  CO_TRY_ASSIGN(spdk_blob_store* const store, co_await load.Wait("load"));
  const uint64_t free_clusters = spdk_bs_free_cluster_count(store);
  SpdkOperation remove;
  spdk_bs_delete_blob(store, id, remove.Done, &remove);
  CO_TRY(co_await remove.Wait("delete"));
  SpdkOperation unload;
  spdk_bs_unload(store, unload.Done, &unload);
  CO_TRY(co_await unload.Wait("unload"));
  co_await plain.WaitForRelease();
  co_return free_clusters;
}

class PlainSpdkTest : public DriverTest {};
INSTANTIATE_FOR_DRIVERS(PlainSpdkTest);

TEST_P(PlainSpdkTest, TakesTurnsWithEvfs) {
  SimImage image = CombedStore();
  for (int turn = 0; turn < 2; ++turn) {
    SimStore ours(driver(), image);
    ASSERT_TRUE(IsOk(ours.Load()));
    ours.MustCreate("kept" + std::to_string(turn), 5);
    SimStore::Listing expected = ours.List();
    const BlobId doomed = ours.MustCreate("doomed", 600);
    const uint64_t free_clusters = ours->free_clusters();
    ASSERT_TRUE(IsOk(ours.ForAllClusters(WriteStamp)));
    // The second time, the log still holds the root that SPDK is about to erase.
    ASSERT_TRUE(IsOk(turn == 0 ? ours.Close() : ours.Run(ours->Flush())));

    SimDevice device(ours.device().durable(), 1);
    const Result<uint64_t> found =
        RunTask(*SteppedDriver("spdk"), device, DeleteWithPlainSpdk(device, doomed));
    ASSERT_TRUE(IsOk(found.status()));
    EXPECT_EQ(*found, free_clusters);

    image = device.contents();
    SimStore again(driver(), image);
    ASSERT_TRUE(IsOk(again.Load()));
    EXPECT_EQ(again.List(), expected);
    EXPECT_TRUE(IsOk(again.ForAllClusters(CheckStamp)));
  }
}

}  // namespace
}  // namespace evfs::blobstore
