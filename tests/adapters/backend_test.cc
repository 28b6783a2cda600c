// What the two database backends both promise.
#include <csignal>
#include <random>
#include <thread>

#include "tests/adapters/adapter_test.h"
#include "tests/databases/store.h"

namespace evfs::test {
namespace {

constexpr int kEndless = INT32_MAX;

template <typename Action>
testing::AssertionResult FailsWith(Action action, const std::string& phrase) {
  try {
    action();
  } catch (const std::runtime_error& failure) {
    return testing::AssertionResult(strstr(failure.what(), phrase.c_str()) != nullptr)
           << failure.what();
  }
  return testing::AssertionFailure() << "it succeeded";
}

class BackendTest : public AdapterTest {
 protected:
  // kBoth is the backend in a process that has the preload too.
  enum class Way { kBackend, kPreload, kBoth };

  // See tests/programs/database_model.cc. Each kind of database has a folder of its name.
  Command Model(const std::string& kind, Way way, bool engine_died, int steps) {
    const bool preload = way == Way::kPreload;
    Command command = PreloadedCommand({Program("database_model"), kind, preload ? "" : image(),
                                        (preload ? mount() : "") + "/" + kind, Path(kind),
                                        engine_died ? "synced" : "returned",
                                        std::to_string(random_()), std::to_string(steps)});
    if (way == Way::kBackend) command.environment.erase("LD_PRELOAD");
    return command;
  }
  std::unique_ptr<Store> Connect(const std::string& kind) {
    return OpenStore({.kind = kind, .device = image(), .folder = "/" + kind});
  }

  void KillAtRandom(const std::string& kind) {
    environment()["EVFS_CACHE"] = "8M";
    bool engine_died = false;
    for (int round = 0; round < 8 * Effort(); ++round) {
      SCOPED_TRACE("round " + std::to_string(round) + " of seed " + std::to_string(Seed()));
      Process model(
          Model(kind, round % 4 == 3 ? Way::kBoth : Way::kBackend, engine_died, kEndless));
      ASSERT_TRUE(model.WaitForOutput("running")) << model.Wait();
      std::this_thread::sleep_for(std::chrono::milliseconds(random_() % 300));
      engine_died = round % 3 != 0;
      if (engine_died) {
        ASSERT_TRUE(KillEngine());
      }
      if (round % 3 != 1) kill(model.pid(), SIGKILL);
      const Outcome end = model.Wait();
      ASSERT_TRUE(end.status == 128 + SIGKILL ||
                  (engine_died && end.status == 3 &&
                   end.err.find("engine has stopped") != std::string::npos))
          << end;
      ASSERT_FALSE(end.timed_out);
    }
    EXPECT_TRUE(Succeeds(Execute(Model(kind, Way::kBackend, engine_died, 1000))));
  }

  std::mt19937_64 random_{Seed()};
  const Arguments kinds_ = {"rocksdb", "leveldb"};
};
EVFS_TEST_EACH_DRIVER(BackendTest);

TEST_P(BackendTest, RocksDbSurvivesKills) { KillAtRandom("rocksdb"); }

TEST_P(BackendTest, LevelDbSurvivesKills) { KillAtRandom("leveldb"); }

TEST_P(BackendTest, ADatabasePassesBetweenTheBackendAndThePreload) {
  for (const std::string& kind : kinds_) {
    for (const Way way : {Way::kBackend, Way::kPreload, Way::kBoth}) {
      ASSERT_TRUE(Succeeds(Execute(Model(kind, way, false, 4000)))) << kind;
    }
    EXPECT_TRUE(Succeeds(Shell("grep -qi recover $EVFS_MOUNT/" + kind + "/LOG")));
  }
}

TEST_P(BackendTest, ASecondOpenerGetsTheLockError) {
  for (const std::string& kind : kinds_) {
    {
      Process holder(Model(kind, Way::kPreload, false, kEndless));
      ASSERT_TRUE(holder.WaitForOutput("running")) << holder.Wait();
      EXPECT_TRUE(FailsWith([&] { Connect(kind); }, "holds its lock"));
    }
    const auto store = Connect(kind);
    EXPECT_TRUE(FailsWith([&] { Connect(kind); }, "holds its lock"));
    for (const Way way : {Way::kBackend, Way::kPreload}) {
      const Outcome second = Execute(Model(kind, way, false, 1));
      EXPECT_EQ(second.status, 3);
      EXPECT_NE(second.err.find("/LOCK"), std::string::npos) << second;
    }
  }
}

TEST_P(BackendTest, AMissingVolumeIsNamed) {
  for (const std::string& kind : kinds_) {
    const StoreOptions options = {.kind = kind, .device = Path("none.img"), .folder = "/db"};
    EXPECT_TRUE(FailsWith([&] { OpenStore(options); }, Path("none.img")));
  }
}

// A lock that has been lost must not be followed by changes to the database that it guarded.
TEST_P(BackendTest, NoNewEngineIsUsedWhileALostLockIsHeld) {
  const auto attached = adapters::DatabaseVolume::Attach(image());
  ASSERT_TRUE(attached.ok());
  adapters::DatabaseVolume& files = **attached;
  adapters::DatabaseVolume::Lock lock;
  ASSERT_EQ(files.TakeLock("LOCK", lock), 0);
  ASSERT_TRUE(KillEngine());
  EXPECT_EQ(files.Call(evfs_mkdir, "d", 0755), -EIO);
  lock.reset();
  EXPECT_EQ(files.Call(evfs_mkdir, "d", 0755), 0);
}

TEST_P(BackendTest, LevelDbAcknowledgesNothingThatAFullVolumeWouldLose) {
  auto store = Connect("leveldb");
  FillVolume("filler", 0);
  EXPECT_TRUE(FailsWith([&] { store->Write("big", Noise(8 << 20, 1), false); }, "No space"));
  ASSERT_EQ(evfs_unlink(volume(), "filler"), 0);
  std::optional<std::string> promised;
  try {
    store->Write("after", "value", true);
    promised = "value";
  } catch (const std::runtime_error&) {
    // It may refuse until it is opened again.
  }
  store.reset();
  store = Connect("leveldb");
  EXPECT_EQ(store->Read("after"), promised);
  store->Write("after", "again", true);
}

}  // namespace
}  // namespace evfs::test
