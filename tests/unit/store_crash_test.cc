// Power cuts and failing requests under each driver. What is left must load under every driver.
#include <map>
#include <random>

#include "tests/unit/store_fixture.h"

namespace evfs::blobstore {
namespace {

class StoreCrashTest : public DriverTest {};
INSTANTIATE_FOR_DRIVERS(StoreCrashTest);

// Each label's size, and under "" the size of the super blob's label.
using State = std::map<std::string, uint64_t>;
using Step = std::function<Status(SimStore&)>;

State StateOf(SimStore& store) {
  State state;
  for (const BlobInfo& blob : store->List()) {
    state[blob.label] = blob.clusters;
    if (blob.id == store->super_blob()) state[""] = blob.label.size();
  }
  return state;
}

BlobId Find(SimStore& store, const std::string& label) {
  const std::vector<BlobInfo> blobs = store->List();
  return std::ranges::find(blobs, label, &BlobInfo::label)->id;
}

Step Create(std::string label, uint64_t clusters) {
  return [=](SimStore& store) { return store.Run(CreateOnly(*store, label, clusters)); };
}
Step Resize(std::string label, uint64_t clusters) {
  return [=](SimStore& store) { return store.Run(store->Resize(Find(store, label), clusters)); };
}
Step Delete(std::string label) {
  return [=](SimStore& store) { return store.Run(store->Delete(Find(store, label))); };
}
Step SetSuper(std::string label) {
  return [=](SimStore& store) { return store.Run(store->SetSuperBlob(Find(store, label))); };
}

std::vector<Step> SmallSteps() {
  return {Create("a", 3), Create("bb", 0),  SetSuper("a"),   Resize("bb", 9), Resize("a", 1),
          SetSuper("bb"), Delete("a"),      Create("c", 21), Resize("bb", 0), Resize("c", 30),
          Delete("c"),    Create("ddd", 2), SetSuper("ddd")};
}

// Collects what a power cut might leave after each write and flush.
void CollectCuts(SimDevice& device, int per_change, std::vector<SimImage>& cuts) {
  device.hooks().on_change = [&device, &cuts, per_change](const SimRequest&) {
    for (int i = 0; i < per_change; ++i) {
      cuts.push_back(device.CrashImage(cuts.size() + 1000 * device.count(SimOp::kWrite),
                                       i % 2 == 0 ? 512 : 8));
    }
  };
}

// Every driver must find the same one of `states`, and the stamps in the first and the last of the
// clusters that `stamped` gives each blob.
Status CheckCut(const SimImage& cut, const std::vector<State>& states, const State& stamped = {}) {
  std::optional<State> first;
  for (Driver* driver : AllDrivers()) {
    SimStore store(*driver, cut);
    TRY(store.Load());
    const State state = StateOf(store);
    if (std::ranges::count(states, state) == 0) return Fail(EILSEQ, "a state that never was");
    if (state != first.value_or(state)) return Fail(EILSEQ, "the drivers disagree");
    first = state;
    for (const BlobInfo& blob : store->List()) {
      const auto found = stamped.find(blob.label);
      const uint64_t kept = found == stamped.end() ? 0 : std::min(found->second, blob.clusters);
      if (kept == 0) continue;
      TRY(store.Run(CheckStamp(*store, blob.id, blob.label, 0)));
      TRY(store.Run(CheckStamp(*store, blob.id, blob.label, kept - 1)));
    }
  }
  return {};
}

// Runs the steps, then a close, and checks the cuts in each.
Status CutEverywhere(SimStore& store, std::vector<Step> steps, int per_change) {
  TRY(store.Load());
  for (size_t i = 0; i <= steps.size(); ++i) {
    TRY(store.ForAllClusters(WriteStamp));
    TRY(store.Run(store->Flush()));
    const State before = StateOf(store);
    std::vector<SimImage> cuts;
    CollectCuts(store.device(), per_change, cuts);
    TRY(i < steps.size() ? steps[i](store) : store.Close());
    store.device().hooks().on_change = nullptr;
    const State after = i < steps.size() ? StateOf(store) : before;
    if (cuts.empty()) return Fail(EINVAL, "step {} wrote nothing", i);
    for (const SimImage& cut : cuts) {
      const Status status = CheckCut(cut, {before, after}, before);
      if (!status.ok()) return Fail(status.code(), "step {}: {}", i, status.message());
    }
    TRY(CheckCut(store.device().durable(), {after}, before));
  }
  return {};
}

TEST_P(StoreCrashTest, EachChangeIsAtomicAndDurable) {
  for (uint64_t seed = 0; seed < 3; ++seed) {
    SimStore store(driver(), EmptyStore(), seed);
    ASSERT_TRUE(IsOk(CutEverywhere(store, SmallSteps(), 8))) << "seed " << seed;
  }
}

TEST_P(StoreCrashTest, ChainsChangeAtomically) {
  SimStore store(driver(), CombedStore());
  EXPECT_TRUE(IsOk(CutEverywhere(
      store,
      {Create("a", 600), Resize("a", 1040), Resize("a", 520), Resize("a", 3), Resize("a", 700),
       Delete("a"), Create("b", 1), Create("c", 1), Delete("comb"), Create("d", 2000)},
      4)));
}

// With no flush of the caller's between them.
TEST_P(StoreCrashTest, BackToBackChangesSurviveInOrder) {
  SimStore store(driver(), EmptyStore());
  ASSERT_TRUE(IsOk(store.Load()));
  for (const Step& step : SmallSteps()) {
    const State before = StateOf(store);
    std::vector<SimImage> cuts;
    CollectCuts(store.device(), 8, cuts);
    ASSERT_TRUE(IsOk(step(store)));
    for (const SimImage& cut : cuts) ASSERT_TRUE(IsOk(CheckCut(cut, {before, StateOf(store)})));
  }
}

TEST_P(StoreCrashTest, EveryFlushIsNeeded) {
  // Whether a cut goes wrong when the device ignores one flush.
  const auto breaks_without = [](uint64_t flush) {
    SimStore store(driver(), EmptyStore());
    EVFS_CHECK(store.Load().ok());
    store.device().hooks().ignore_flush = [&](const SimRequest& it) { return it.index == flush; };
    for (const Step& step : {Create("a", 1), Create("b", 1), Create("c", 1), Create("d", 1)}) {
      const State before = StateOf(store);
      std::vector<SimImage> cuts;
      CollectCuts(store.device(), 32, cuts);
      EVFS_CHECK(step(store).ok());
      for (const SimImage& cut : cuts) {
        if (!CheckCut(cut, {before, StateOf(store)}).ok()) return true;
      }
    }
    return false;
  };
  EXPECT_FALSE(breaks_without(~uint64_t{0}));
  // The first settles the record that was loaded, which here is empty.
  for (uint64_t flush = 1; flush <= 6; ++flush) EXPECT_TRUE(breaks_without(flush)) << flush;
}

TEST_P(StoreCrashTest, FormatLeavesTheOldStoreOrNoneOrTheNew) {
  SimStore old(driver(), EmptyStore());
  ASSERT_TRUE(IsOk(old.Load()));
  for (const Step& step : SmallSteps()) ASSERT_TRUE(IsOk(step(old)));
  ASSERT_TRUE(IsOk(old.Run(old->Flush())));

  SimStore store(driver(), old.device().contents());
  std::vector<SimImage> cuts;
  CollectCuts(store.device(), 16, cuts);
  ASSERT_TRUE(IsOk(store.Format()));
  std::map<int, int> outcomes;
  for (const SimImage& cut : cuts) {
    const Status status = CheckCut(cut, {StateOf(old), State()});
    ASSERT_TRUE(status.ok() || status.code() == EMEDIUMTYPE || status.code() == EUCLEAN)
        << status.message();
    ++outcomes[status.code()];
  }
  EXPECT_GT(outcomes[0], 0);
  EXPECT_GT(outcomes[EMEDIUMTYPE], 0);
  EXPECT_TRUE(IsOk(CheckCut(store.device().durable(), {State()})));
}

// Each life starts from a cut in the last, and makes changes to several blobs at once.
TEST_P(StoreCrashTest, SurvivesCutUponCut) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    std::mt19937_64 random(seed);
    SimImage image = EmptyStore();
    State before;
    State after;
    for (int life = 0; life < 100; ++life) {
      SimStore store(driver(), image, random());
      ASSERT_TRUE(IsOk(store.Load())) << "seed " << seed << ", life " << life;
      State found = StateOf(store);
      std::vector<Task<Status>> tasks;
      State wanted;
      for (const std::string label : {"a", "b", "c", "d", "e"}) {
        const auto size_in = [&](const State& state) {
          return state.contains(label) ? static_cast<int64_t>(state.at(label)) : -1;
        };
        ASSERT_TRUE(size_in(found) == size_in(before) || size_in(found) == size_in(after))
            << "seed " << seed << ", life " << life;
        if (found.contains(label) && random() % 3 == 0) {
          tasks.push_back(store->Delete(Find(store, label)));
          continue;
        }
        wanted[label] = random() % 7;
        tasks.push_back(found.contains(label) ? store->Resize(Find(store, label), wanted[label])
                                              : CreateOnly(*store, label, wanted[label]));
      }
      std::vector<SimImage> cuts = {image};
      CollectCuts(store.device(), 2, cuts);
      ASSERT_TRUE(IsOk(store.Run(RunAll(std::move(tasks)))));
      image = cuts[random() % cuts.size()];
      before = std::move(found);
      after = std::move(wanted);
    }
  }
}

TEST_P(StoreCrashTest, AFailedRequestEndsAllChangeAndLosesNothing) {
  for (const SimOp op : {SimOp::kWrite, SimOp::kFlush}) {
    for (uint64_t index = 0; index < 24; ++index) {
      SimStore store(driver(), EmptyStore(), index);
      ASSERT_TRUE(IsOk(store.Load()));
      store.device().hooks().fail = [&](const SimRequest& it) {
        return it.op == op && it.index == index;
      };
      SimStore model(driver(), EmptyStore());
      ASSERT_TRUE(IsOk(model.Load()));
      State before;
      Status status;
      for (const Step& step : SmallSteps()) {
        before = StateOf(model);
        ASSERT_TRUE(IsOk(step(model)));
        if (status = step(store); !status.ok()) break;
      }
      ASSERT_EQ(status.code(), EIO) << index;
      const uint64_t writes = store.device().count(SimOp::kWrite);
      EXPECT_EQ(store.Run(CreateOnly(*store, "late", 0)).code(), EIO);
      EXPECT_EQ(store.Close().code(), EIO);
      EXPECT_EQ(store.device().count(SimOp::kWrite), writes);
      for (uint64_t seed = 0; seed < 4; ++seed) {
        ASSERT_TRUE(IsOk(CheckCut(store.device().CrashImage(seed), {before, StateOf(model)})));
      }
    }
  }
}

TEST_P(StoreCrashTest, FailedDataRequestsAndFlushesAreReported) {
  SimStore store(driver(), EmptyStore());
  ASSERT_TRUE(IsOk(store.Load()));
  const BlobId id = store.MustCreate("a", 1);
  store.device().hooks().fail = [](const SimRequest&) { return true; };
  EXPECT_EQ(store.Run(WriteStamp(*store, id, "a", 0)).code(), EIO);
  EXPECT_EQ(store.Run(CheckStamp(*store, id, "a", 0)).code(), EIO);
  EXPECT_EQ(store.Run(store->Flush()).code(), EIO);
  store.device().hooks().fail = nullptr;
  EXPECT_TRUE(IsOk(store.ForAllClusters(WriteStamp)));
  EXPECT_EQ(store.Run(store->Flush()).code(), EIO);
}

TEST_P(StoreCrashTest, AFailedReadFailsTheLoad) {
  for (uint64_t index = 0; index < 3; ++index) {
    SimStore store(driver(), CombedStore());
    store.device().hooks().fail = [&](const SimRequest& it) { return it.index >= index; };
    EXPECT_EQ(store.Load().code(), EIO) << index;
  }
}

}  // namespace
}  // namespace evfs::blobstore
