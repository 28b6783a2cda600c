// Power cuts and backups during the engine's chores: snapshots, compaction, growth and migration.
#include <gmock/gmock.h>

#include <cstdio>

#include "evfs/base/zeroes.h"
#include "evfs/blob/backup.h"
#include "evfs/blob/builtin_store.h"
#include "evfs/fs/data/cached_writes.h"
#include "evfs/fs/mount.h"
#include "tests/sim/crash/power_cuts.h"
#include "tests/sim/listing.h"
#include "tests/support/effort.h"
#include "tests/unit/engine_fixture.h"

namespace evfs::crash {
namespace {

constexpr uint32_t kPunch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;

// An engine with a workload, whose device is cut now and then.
struct Scene {
  Scene(Driver& driver, uint64_t volume_bytes, uint64_t seed, PowerCuts::Plan plan)
      : engine(driver, SimEngine::Format(driver, volume_bytes), seed),
        cuts(seed, plan),
        random(seed) {
    EVFS_CHECK(engine.Start({}, 1 + seed % 3).ok());
    workload.emplace(engine, History(), 0);
  }

  void Watch() {
    cuts.Watch(engine.device(), [this] { return workload->moment(); });
  }

  // Runs `start` on the first poller.
  void Begin(const std::function<void()>& start) {
    engine.StepUntil([&] { return start(), true; });
  }

  void Operate(uint64_t max_file_bytes) {
    DoRandomOperation(*workload, random, max_file_bytes);
    if (random() % 16 == 0) engine.Skip(random() % kSecondNs);
    engine.Step(random() % 4);
  }

  std::string Judge() {
    engine.Settle();
    engine.device().hooks() = {};
    std::string wrong = workload->history().JudgeLive(workload->client());
    if (wrong.empty()) wrong = cuts.Check(workload->history());
    if (wrong.empty()) return wrong;
    const std::string_view log = workload->log();
    return fmt::format("seed {}, {}{}", engine.seed(), wrong,
                       log.substr(log.size() - std::min<size_t>(log.size(), 6000)));
  }

  SimEngine engine;
  PowerCuts cuts;
  std::minstd_rand random;
  std::optional<Workload> workload;
};

template <typename T>
Task<Status> Dropping(Task<Result<T>> task) {
  const Result<T> result = co_await task;
  co_return result.status();
}

SimImage ReadGolden(const std::string& name) {
  const std::string command =
      fmt::format("zcat '{}/tests/golden/{}.img.gz'", EVFS_SOURCE_DIR, name);
  // NOLINTNEXTLINE(cert-env33-c)
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen(command.c_str(), "r"), pclose);
  SimImage image(32 * kMiB);
  std::vector<std::byte> bytes(image.size_bytes());
  EVFS_CHECK(fread(bytes.data(), 1, bytes.size(), pipe.get()) == bytes.size());
  image.Write(0, bytes);
  return image;
}

class ChoreCrashTest : public DriverTest {
 protected:
  static void ForEachSeed(int count, const std::function<void(uint64_t seed)>& run) {
    for (int index = 0; index < count * test::Effort() && !HasFailure(); ++index)
      run(test::Seed() + index);
  }
};

TEST_P(ChoreCrashTest, SnapshotsWhileAllChanges) {
  ForEachSeed(6, [](uint64_t seed) {
    const SmallSlices slices(2 + seed % 2);
    Scene scene(driver(), 48 * kMiB, seed, {.every = 24, .recovery_every = 64});
    // Without these, a snapshot would be over within one operation.
    for (int index = 0; index < 60; ++index) scene.workload->Make(fmt::format("filler{}", index));
    scene.Watch();
    for (int step = 0; step < 1000 || scene.engine.counters().snapshots <= 20; ++step) {
      ASSERT_LT(step, 4000) << "snapshots do not finish";
      scene.Begin([&] { scene.engine.volume().journal.StartSnapshot(); });
      scene.Operate(seed % 2 == 0 ? 64 * kKiB : 4 * kMiB);
      const std::string filler = fmt::format("filler{}", scene.random() % 60);
      if (step % 4 == 0) scene.workload->Remove(filler);
      if (step % 4 == 1) scene.workload->Make(filler);
      if (step % 8 == 2)
        scene.workload->Rename(filler, fmt::format("filler{}", scene.random() % 60));
    }
    EXPECT_EQ(scene.Judge(), "");
  });
}

TEST_P(ChoreCrashTest, PacksAreCompactedUnderWrites) {
  ForEachSeed(3, [](uint64_t seed) {
    Scene scene(driver(), 48 * kMiB, seed, {.every = 6, .recovery_every = 64});
    Workload& workload = *scene.workload;
    const auto name = [](int index) { return fmt::format("small{}", index); };
    for (int index = 0; index < 200; ++index) {
      workload.Make(name(index));
      workload.Write(name(index), index % 3 * kMiB, 64 * kKiB);
    }
    workload.SyncAll();
    for (int index = 0; index < 200; ++index) {
      if (index % 20 != 0) workload.Remove(name(index));
    }
    workload.SyncAll();
    scene.Watch();
    fs::Volume& volume = scene.engine.volume();
    const uint64_t packs = volume.packs.count();
    const std::function<bool()> never = [] { return false; };
    scene.Begin([&] { volume.background.Spawn(volume.reclaimer.Reclaim(never)); });
    while (volume.background.size() != 0) {
      const int index = static_cast<int>(scene.random() % 10) * 20;
      workload.Write(name(index), index % 3 * kMiB + scene.random() % (64 * kKiB), 100);
      if (scene.random() % 4 == 0) workload.Sync(name(index));
      scene.engine.Step(1 + scene.random() % 16);
    }
    workload.WaitFiveSeconds();
    EXPECT_EQ(scene.Judge(), "");
    EXPECT_GT(scene.engine.counters().pages_moved, 0U);
    EXPECT_EQ(FindLeak(scene.engine), "");
    EXPECT_EQ(volume.packs.count(), 1U) << "of " << packs;
  });
}

TEST_P(ChoreCrashTest, ClustersAreGatheredTrimmedAndCutUnderWrites) {
  ForEachSeed(3, [](uint64_t seed) {
    Scene scene(driver(), 64 * kMiB, seed, {.every = 8, .recovery_every = 64});
    Workload& workload = *scene.workload;
    workload.Make("a");
    workload.Allocate("a", 0, {0, 30 * kMiB});
    for (uint64_t cluster = 0; cluster < 30; ++cluster)
      workload.Write("a", cluster * kMiB + 5000, 9000);
    workload.Make("b");
    for (uint64_t piece = 0; piece < 15; ++piece) {
      workload.Write("b", kMiB + piece * 7 % 16 * 64 * kKiB, 32 * kKiB);
      workload.SyncAll();
    }
    scene.Watch();
    workload.Write("b", kMiB + 40 * kKiB, 60 * kKiB);
    workload.Write("b", kMiB + 170 * kKiB, 60 * kKiB);
    workload.Allocate("a", kPunch, {kMiB + 9000, 13 * kMiB});
    fs::Volume& volume = scene.engine.volume();
    scene.Begin([&] { volume.background.Spawn(Dropping(volume.compactor.TrimStep())); });
    for (int step = 0; step < 60; ++step) {
      const char* path = step % 3 == 0 ? "b" : "a";
      workload.Write(path,
                     (step % 3 == 0 ? 1 : 20 + scene.random() % 10) * kMiB + scene.random() % 20000,
                     100);
      if (scene.random() % 3 == 0) workload.Sync(path);
      scene.engine.Skip(kSecondNs / 8);
      scene.engine.Step(scene.random() % 16);
    }
    workload.WaitFiveSeconds();
    EXPECT_TRUE(volume.LayoutOf(workload.client().Find("b").inode).slot(1).has_value());
    EXPECT_GT(scene.engine.counters().pages_moved, 128U);
    seed % 2 == 0 ? workload.Truncate("a", 2 * kMiB + 1) : workload.Remove("a");
    workload.WaitFiveSeconds();
    EXPECT_EQ(scene.Judge(), "");
  });
}

TEST_P(ChoreCrashTest, GrowthLeavesTheOldSizeOrTheNew) {
  ForEachSeed(3, [](uint64_t seed) {
    Scene scene(driver(), 32 * kMiB, seed, {.every = 1, .recovery_every = 64});
    for (int step = 0; step < 100; ++step) scene.Operate(2 * kMiB);
    std::set<uint64_t> sizes{32 * kMiB};
    std::vector<SimImage> images;
    scene.engine.device().hooks().on_change = [&](const SimRequest& /*request*/) {
      scene.cuts.CutNow(scene.engine.device(), scene.workload->moment());
      for (const size_t tear_bytes : {8, 8, 512})
        images.push_back(scene.engine.device().CrashImage(scene.random(), tear_bytes));
    };
    for (const uint64_t size_bytes : {33 * kMiB, 600 * kMiB, 64 * 32 * kMiB}) {
      scene.engine.device().Enlarge(size_bytes);
      sizes.insert(size_bytes);
      TaskGroup growing;
      scene.Begin([&] { growing.Spawn(Dropping(scene.engine.maintenance().Grow(std::nullopt))); });
      while (growing.size() != 0) scene.Operate(2 * kMiB);
      ASSERT_TRUE(IsOk(scene.engine.Run(growing.Join())));
      EXPECT_EQ(scene.engine.store().device_bytes(), size_bytes);
      EXPECT_GT(scene.workload->client().Usage().total_pages * kPageBytes, size_bytes - 10 * kMiB);
    }
    EXPECT_EQ(scene.Judge(), "");
    for (const SimImage& image : images) {
      SimDevice device(image, 1);
      const auto store = RunTask(Builtin(), device, blobstore::LoadReadOnly(device));
      ASSERT_TRUE(IsOk(store.status()));
      ASSERT_TRUE(sizes.contains((*store)->device_bytes()));
    }
  });
}

TEST_P(ChoreCrashTest, ABackupIsTheVolumeOfOneInstantAndNoVolumeBefore) {
  ForEachSeed(3, [](uint64_t seed) {
    Scene scene(driver(), 48 * kMiB, seed, {});
    uint32_t overlapping = 0;
    for (int round = 0; round < 12; ++round) {
      for (int step = 0; step < 50; ++step) scene.Operate(4 * kMiB);
      SimDevice target(48 * kMiB, seed);
      Backup backup(target);
      TaskGroup copying;
      target.hooks().on_change = [&](const SimRequest& /*request*/) {
        std::array<std::byte, kPageBytes> first;
        target.contents().Read(0, first);
        EXPECT_TRUE(IsAllZero(first) || backup.copied_bytes() == backup.total_bytes());
      };
      Moment instant = scene.workload->moment();
      scene.engine.also_polled = &target;
      scene.Begin([&] { copying.Spawn(scene.engine.store().BackUp(backup)); });
      for (int step = 0; !backup.frozen(); ++step, ++overlapping) {
        instant.returned = scene.workload->moment().returned;
        scene.Operate(4 * kMiB);
        // As growth does.
        if (round % 3 == 0 && step == round) backup.Freeze();
      }
      instant.started = scene.workload->moment().started;
      for (; copying.size() != 0; ++overlapping) scene.Operate(4 * kMiB);
      ASSERT_TRUE(IsOk(scene.engine.Run(copying.Join())));
      scene.engine.also_polled = nullptr;
      EXPECT_LT(backup.total_bytes(), 44 * kMiB);
      scene.cuts.CutNow(SimDevice(target.durable(), 1), instant);
    }
    EXPECT_GT(overlapping, 50U);
    EXPECT_EQ(scene.Judge(), "");
  });
}

TEST_P(ChoreCrashTest, AFailingOrCancelledBackupLetsWritesGoOn) {
  ForEachSeed(6, [](uint64_t seed) {
    Scene scene(driver(), 48 * kMiB, seed, {});
    for (int step = 0; step < 200; ++step) scene.Operate(4 * kMiB);
    SimDevice target(48 * kMiB, seed);
    target.hooks().fail = [seed](const SimRequest& request) {
      return seed % 2 == 0 && request.op == SimOp::kWrite && request.index >= 2;
    };
    Backup backup(target);
    TaskGroup copying;
    scene.engine.also_polled = &target;
    scene.Begin([&] { copying.Spawn(scene.engine.store().BackUp(backup)); });
    scene.engine.StepUntil([&] { return backup.copied_bytes() >= 2 * kMiB; });
    if (seed % 2 != 0) scene.Begin([&] { backup.Cancel(); });
    for (int step = 0; step < 100; ++step) scene.Operate(4 * kMiB);
    EXPECT_EQ(scene.engine.Run(copying.Join()).code(), seed % 2 == 0 ? EIO : ECANCELED);
    scene.engine.also_polled = nullptr;
    EXPECT_EQ(scene.Judge(), "");
    EXPECT_EQ(SimEngine(Builtin(), target.contents()).Check(true).code(), EMEDIUMTYPE);
  });
}

TEST_P(ChoreCrashTest, AMigrationSurvivesACutAtEveryWrite) {
  for (const char* name : {"v1-builtin", "v1-spdk", "v1-full"}) {
    SCOPED_TRACE(name);
    std::minstd_rand random(test::Seed());
    std::vector<SimImage> images;
    SimEngine engine(driver(), ReadGolden(name), test::Seed());
    engine.device().hooks().on_change = [&](const SimRequest& /*request*/) {
      images.push_back(engine.device().CrashImage(random(), random() % 4 == 0 ? 8 : 512));
    };
    ASSERT_TRUE(IsOk(engine.Start()));
    engine.Wait(kSecondNs);
    EXPECT_EQ(engine.counters().snapshots, 1U) << "the checkpoint has got its parity";
    engine.device().hooks() = {};
    SimClient reference(engine);
    const Listing expected = ListAll(reference);
    ASSERT_GT(images.size(), 30U);
    for (const SimImage& image : images) {
      SimEngine again(driver(), image, random());
      ASSERT_THAT(again.Check(false)->problems, testing::IsEmpty());
      ASSERT_TRUE(IsOk(again.Start({}, 1 + random() % 3)));
      SimClient client(again);
      ASSERT_TRUE(ListAll(client) == expected);
      ASSERT_EQ(FindLeak(again), "");
      const auto supers = std::ranges::count_if(again.store().List(), [](const BlobInfo& blob) {
        const fs::Label label = *fs::Label::Decode(blob.label);
        return label.kind == fs::BlobKind::kSuper ? label.detail == fs::kFormatVersion : false;
      });
      ASSERT_EQ(supers, 1);
    }
  }
}

INSTANTIATE_FOR_DRIVERS(ChoreCrashTest);

}  // namespace
}  // namespace evfs::crash
