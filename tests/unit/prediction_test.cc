// Changes of names that a program does not wait for.
#include <random>

#include "tests/unit/engine_fixture.h"

namespace evfs {
namespace {

using shm::CallKind;
using shm::NodeId;

class PredictionTest : public AnyPollersTest {
 protected:
  void SetUp() override {
    AnyPollersTest::SetUp();
    client_->StartPredicting();
  }

  static SimClient::Call Creation(SimClient& client, std::string_view path) {
    SimClient::Call call = client.At(path, CallKind::kMake);
    call.call.mode = S_IFREG | 0644;
    return call;
  }
  uint64_t UsedInodes() {
    const shm::VolumeUsage usage = client_->Usage();
    return usage.total_inodes - usage.free_inodes;
  }
};
INSTANTIATE_FOR_POLLERS(PredictionTest);

TEST_P(PredictionTest, TheyNeedNoPollerAndOthersSeeThem) {
  const uint64_t calls = counters().calls;
  const NodeId file = *client_->Make("first", S_IFREG | 0640);
  ASSERT_TRUE(IsOk(client_->Rename("first", "second")));
  ASSERT_TRUE(client_->Make("first").ok());
  ASSERT_TRUE(IsOk(client_->Unlink("first")));
  EXPECT_EQ(client_->Find("second"), file);
  EXPECT_EQ(client_->Find("first"), NodeId{});
  EXPECT_EQ(counters().calls, calls);

  SimClient other(*engine_);
  EXPECT_EQ(other.Find("second"), file);
  EXPECT_EQ(other.Stat(file).mode, S_IFREG | 0640U);
  EXPECT_EQ(other.List(shm::kRoot).size(), 1U);
}

TEST_P(PredictionTest, ACertainOneComesBeforeARivalThatWasSentEarlier) {
  SimClient rival(*engine_);
  const uint32_t serial = rival.Submit(Creation(rival, "name"));
  const auto sent = client_->Predict(Creation(*client_, "name"));
  ASSERT_TRUE(sent && sent->certain);
  EXPECT_TRUE(client_->AwaitPrediction(*sent).ok());
  engine_->Settle();
  EXPECT_EQ(rival.Poll(serial).value().error, EEXIST);
}

TEST_P(PredictionTest, OnlyOneProgramPredictsAName) {
  SimClient rival(*engine_);
  rival.StartPredicting();
  ASSERT_TRUE(client_->Predict(Creation(*client_, "name")).value().certain);
  EXPECT_FALSE(rival.Predict(Creation(rival, "name")));
  engine_->Settle();
  EXPECT_FALSE(rival.Predict(Creation(rival, "name")));
  EXPECT_EQ(rival.Make("name").code(), EEXIST);
}

TEST_P(PredictionTest, AProgramThatStopsWithAClaimHoldsNobodyUp) {
  shm::Commons& commons = engine_->volume().commons;
  ASSERT_TRUE(
      commons.claim(shm::kRoot.inode, "name").Replace(0, shm::NameClaim::TokenOf(999, 0, 1)));
  commons.counters[shm::kNamesLane].Begin();
  EXPECT_EQ(client_->Find("name"), NodeId{});
  ASSERT_TRUE(client_->Make("name").ok());
  const uint64_t calls = counters().calls;
  ASSERT_TRUE(IsOk(client_->Unlink("name")));
  EXPECT_EQ(counters().calls, calls) << "the claim is free again";
}

// The engine is stepped ever further into the other call before the prediction is made.
TEST_P(PredictionTest, ADirectoryNeverGoesWithACertainNameInIt) {
  SimClient rival(*engine_);
  for (uint32_t steps = 0; steps < 16; ++steps) {
    const std::string folder = fmt::format("folder{}", steps);
    const std::string path = folder + "/file";
    ASSERT_TRUE(rival.Make(folder, S_IFDIR | 0755).ok() &&
                rival.Make("empty" + folder, S_IFDIR | 0755).ok());
    const SimClient::Call creation = Creation(*client_, path);
    const std::string source = "empty" + folder;
    SimClient::Call removal = rival.At(folder, CallKind::kRemoveDirectory);
    if (steps % 2 == 1) {
      removal = rival.At(source, CallKind::kRename);
      removal.call.other = shm::kRoot;
      removal.other_name = folder;
    }
    const uint32_t serial = rival.Submit(removal);
    engine_->Step(steps / 2);
    const auto sent = client_->Predict(creation);
    const bool made = sent && client_->AwaitPrediction(*sent).ok();
    engine_->Settle();
    EXPECT_TRUE(made || !sent || !sent->certain);
    EXPECT_EQ(rival.Poll(serial).value().error, made ? ENOTEMPTY : 0) << steps;
  }
}

TEST_P(PredictionTest, ASyncKeepsTheNameWhicheverPollerHasTheFile) {
  for (const char* name : {"a", "b", "c"}) {
    engine_->Settle();
    const NodeId file = MakeFile(name, name);
    const std::string renamed = std::string(name) + "2";
    ASSERT_TRUE(IsOk(client_->Rename(name, renamed)));
    if (pollers_ > 1) engine_->Stall(kFirstPoller, 20);
    ASSERT_TRUE(IsOk(client_->Sync(file)));
  }
  CutPower();
  EXPECT_EQ(ReadFile("a2") + ReadFile("b2") + ReadFile("c2"), "abc");
  EXPECT_EQ(UsedInodes(), 4U) << "no spare is left";
}

TEST_P(PredictionTest, SparesAreNeitherCountedNorLeaked) {
  EXPECT_EQ(UsedInodes(), 1U);
  {
    SimClient other(*engine_);
    other.StartPredicting();
    ASSERT_TRUE(other.Make("last words").ok());
  }
  client_.emplace(*engine_);
  engine_->Settle();
  EXPECT_EQ(UsedInodes(), 2U);
  EXPECT_EQ(engine_->volume().tree.count(), 2U);
}

TEST_P(PredictionTest, AFullVolumeRefusesTheChangeItself) {
  SimClient idle(*engine_);
  idle.StartPredicting();
  const std::string stem(200, 'n');
  uint64_t made = 0;
  Result<NodeId> last = client_->Make(stem + "0");
  for (; last.ok(); last = client_->Make(stem + std::to_string(made))) ++made;
  EXPECT_EQ(last.code(), ENOSPC);
  EXPECT_GT(counters().predictions, made / 2);
  EXPECT_EQ(idle.List(shm::kRoot).size(), made);
  engine_->Settle();
  EXPECT_EQ(engine_->volume().tree.count(), made + 1) << "all spares are taken back";
}

TEST_P(PredictionTest, RandomChangesOfThreeProgramsAgreeWithAMap) {
  SimClient second(*engine_);
  SimClient third(*engine_);
  second.StartPredicting();
  const std::array clients{&*client_, &second, &third};
  std::map<std::string, NodeId> truth;
  std::minstd_rand random(seed_);
  SimClient* client = clients[0];
  for (int step = 0; step < 10'000 * test::Effort(); ++step) {
    SCOPED_TRACE(step);
    if (random() % 5 == 0) client = clients[random() % clients.size()];
    if (random() % 20 == 0) engine_->Step(random() % 3);
    const std::string name = std::to_string(random() % 12);
    const std::string other = std::to_string(random() % 40);
    const bool exists = truth.contains(name);
    const uint32_t choice = random() % 4;
    if (choice == 0) {
      const Result<NodeId> made = client->Make(name);
      ASSERT_EQ(made.code(), exists ? EEXIST : 0);
      if (!exists) truth[name] = *made;
    } else if (choice == 1) {
      ASSERT_EQ(client->Unlink(other).code(), truth.erase(other) != 0 ? 0 : ENOENT);
    } else if (choice == 2) {
      ASSERT_EQ(client->Rename(name, other).code(), exists ? 0 : ENOENT);
      if (!exists || name == other) continue;
      truth[other] = truth[name];
      truth.erase(name);
    } else {
      ASSERT_EQ(client->Find(name), exists ? truth[name] : NodeId{});
    }
  }
  EXPECT_EQ(third.List(shm::kRoot), truth);
  EXPECT_GT(counters().predictions, 500U);
}

}  // namespace
}  // namespace evfs
