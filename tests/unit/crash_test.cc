// Power cuts under the whole engine. tests/sim/crash says what each one must leave.
#include <array>
#include <functional>

#include "evfs/fs/data/cached_writes.h"
#include "tests/sim/crash/power_cuts.h"
#include "tests/support/effort.h"
#include "tests/unit/engine_fixture.h"

namespace evfs::crash {
namespace {

constexpr uint64_t kVolumeBytes = 48 * kMiB;

uint32_t PollersFor(uint64_t seed) { return 1 + seed % 3; }

struct Step {
  void (*run)(Workload&);
  // What its variant with an fsync syncs.
  const char* path;
};

// Each works on what the others make or take away.
constexpr std::array kSteps{
    Step{[](Workload& w) { w.Make("c"), w.Write("c", 0, 100); }, "c"},
    Step{[](Workload& w) { w.Write("a", 3000, 2000); }, "a"},
    Step{[](Workload& w) {
           // The write gives the second cluster a slot, unless the file has been cut short.
           const auto a = w.history().names().find("a");
           if (a != w.history().names().end() &&
               w.history().content(a->second.id).size_bytes() > 1000)
             w.Allocate("a", FALLOC_FL_KEEP_SIZE, {kMiB, 2 * kMiB});
           w.Write("a", kMiB - 40 * kKiB, 80 * kKiB);
         },
         "a"},
    Step{[](Workload& w) { w.Write("a", fs::Write::kAppend, 3000); }, "a"},
    Step{[](Workload& w) { w.Truncate("a", 1000); }, "a"},
    Step{[](Workload& w) { w.Rename("a", "b"); }, "b"},
    Step{[](Workload& w) { w.Rename(w.history().names().contains("c") ? "c" : "b", "a"); }, "a"},
    Step{[](Workload& w) { w.Link("a", "c"); }, "c"},
    Step{[](Workload& w) { w.Remove("b"); }, ""},
    Step{[](Workload& w) { w.Make("d", S_IFDIR | 0755); }, "d"},
};
constexpr size_t kVariants = 2 * kSteps.size();

// A stopped volume with a packed file and one that has a blob.
struct Start {
  explicit Start(Driver& driver) : image(SimEngine::Format(driver, kVolumeBytes)) {
    SimEngine engine(driver, image);
    EVFS_CHECK(engine.Start().ok());
    {
      Workload workload(engine, {}, 0);
      workload.Make("a");
      workload.Write("a", 0, 6000);
      workload.Make("b");
      workload.Write("b", 0, 10);
      workload.Allocate("b", FALLOC_FL_KEEP_SIZE, {kMiB, 2 * kMiB});
      workload.Write("b", kMiB + 100, 5000);
      workload.SyncAll();
      history = workload.history();
      done = workload.moment().returned;
    }
    EVFS_CHECK(engine.Stop().ok());
    image = engine.device().durable();
  }

  SimImage image;
  History history;
  OpNumber done = 0;
};

// Gives what is wrong, if anything.
std::string RunSequence(Driver& driver, const Start& start, std::span<const size_t> sequence,
                        PowerCuts& cuts, uint64_t seed, uint32_t pollers, SimHooks hooks = {}) {
  SimEngine engine(driver, start.image, seed);
  EVFS_CHECK(engine.Start({}, pollers).ok());
  Workload workload(engine, start.history, start.done);
  // The first commit after a mount is a checkpoint. Most sequences are to meet the journal.
  if (seed % 8 != 0) EVFS_CHECK(engine.Run(engine.volume().journal.Checkpoint()).ok());
  engine.device().hooks() = std::move(hooks);
  cuts.Watch(engine.device(), [&workload] { return workload.moment(); });
  for (const size_t variant : sequence) {
    const Step& step = kSteps[variant / 2];
    step.run(workload);
    if (variant % 2 == 0) continue;
    workload.Sync(step.path);
    cuts.CutNow(engine.device(), workload.moment());
  }
  workload.WaitFiveSeconds();
  cuts.CutNow(engine.device(), workload.moment());
  engine.device().hooks() = {};
  std::string wrong = workload.history().JudgeLive(workload.client());
  if (wrong.empty()) wrong = cuts.Check(workload.history());
  return wrong.empty()
             ? wrong
             : fmt::format("seed {}, {} pollers, {}{}", seed, pollers, wrong, workload.log());
}

class CrashTest : public DriverTest {
 protected:
  static void Count(const PowerCuts& cuts) {
    fmt::print("{} crash states, {} of them in recovery\n", cuts.checked(),
               cuts.checked_in_recovery());
    EXPECT_GT(cuts.checked_in_recovery(), 0U);
  }

  // Calls `visit` for every `stride`-th sequence of this length.
  static void ForEachSequence(size_t length, size_t stride,
                              const std::function<bool(std::span<const size_t>)>& visit) {
    size_t count = 1;
    for (size_t i = 0; i < length; ++i) count *= kVariants;
    for (size_t number = test::Seed() % stride; number < count; number += stride) {
      std::vector<size_t> sequence;
      for (size_t rest = number; sequence.size() < length; rest /= kVariants)
        sequence.push_back(rest % kVariants);
      if (!visit(sequence)) return;
    }
  }

  void CutSequences(size_t length, size_t stride, PowerCuts& cuts) {
    const Start start(driver());
    uint64_t seed = test::Seed() + cuts.checked();
    ForEachSequence(length, stride, [&](std::span<const size_t> sequence) {
      ++seed;
      EXPECT_EQ(RunSequence(driver(), start, sequence, cuts, seed, PollersFor(seed)), "");
      return !HasFailure();
    });
  }

  // Gives the engine's counters.
  Counters CutLongWorkload(uint64_t seed, uint32_t operations, PowerCuts& cuts,
                           const std::function<void(Workload&, std::minstd_rand&)>& operate,
                           uint32_t skip_every) {
    SimEngine engine(driver(), SimEngine::Format(driver(), kVolumeBytes), seed);
    EVFS_CHECK(engine.Start({}, PollersFor(seed)).ok());
    Workload workload(engine, {}, 0);
    cuts.Watch(engine.device(), [&workload] { return workload.moment(); });
    std::minstd_rand random(seed);
    std::string wrong;
    for (uint32_t done = 1; done <= operations && wrong.empty(); ++done) {
      operate(workload, random);
      if (random() % skip_every == 0) engine.Skip(random() % kSecondNs);
      if (random() % 2 == 0) engine.Step(random() % 8);
      if (done % 100 == 0) wrong = workload.history().JudgeLive(workload.client());
      if (done % 100 == 0 && wrong.empty()) wrong = cuts.Check(workload.history());
    }
    engine.device().hooks() = {};
    const std::string_view log = workload.log();
    EXPECT_EQ(wrong, "") << "seed " << seed
                         << log.substr(log.size() - std::min<size_t>(log.size(), 8000));
    return engine.counters();
  }
};

TEST_P(CrashTest, EveryWriteOfEveryOneOrTwoOperations) {
  PowerCuts cuts(test::Seed(), {});
  CutSequences(1, 1, cuts);
  CutSequences(2, 1, cuts);
  Count(cuts);
  EXPECT_GE(cuts.checked(), 5000U);
}

// `make soak` leaves none out, and goes round with new seeds until each driver has had its share of
// a million states.
TEST_P(CrashTest, EveryWriteOfThreeOperations) {
  PowerCuts cuts(test::Seed(), {});
  constexpr uint64_t kSoakStates = 500'000;
  do {
    CutSequences(3, test::Effort() > 1 ? 1 : 41, cuts);
  } while (test::Effort() > 1 && cuts.checked() < kSoakStates && !HasFailure());
  Count(cuts);
}

TEST_P(CrashTest, RandomPointsOfLongWorkloads) {
  const bool soak = test::Effort() > 1;
  PowerCuts cuts(test::Seed(), {.every = soak ? 2U : 8U, .recovery_every = 32});
  for (int run = 0; run < 3 * test::Effort() && !HasFailure(); ++run) {
    constexpr std::array kMaxFileBytes{64 * kKiB, 3 * kMiB, 6 * kMiB};
    const auto operate = [&](Workload& workload, std::minstd_rand& random) {
      DoRandomOperation(workload, random, kMaxFileBytes[(run + run / 3) % 3]);
    };
    const Counters counters = CutLongWorkload(test::Seed() + run, 2000, cuts, operate, 16);
    EXPECT_GE(counters.checkpoints, 2U) << "the journal never wrapped";
  }
  Count(cuts);
}

// Time passes so fast here that write-back is nearly always under way, as for a busy database.
TEST_P(CrashTest, WritesAndSyncsThatRaceWithWriteBack) {
  const auto operate = [](Workload& workload, std::minstd_rand& random) {
    // With this, the next file is another poller's.
    if (workload.history().names().empty()) return workload.Make("first");
    if (!workload.history().names().contains("a")) return workload.Make("a");
    const uint64_t offset = random() % 2 * kMiB + random() % (3 * kPageBytes);
    const uint32_t roll = random() % 32;
    if (roll < 20) return workload.Write("a", offset, 1 + random() % 3000);
    if (roll < 27) return workload.Sync("a");
    if (roll < 30) return workload.DropCache("a");
    roll < 31 ? workload.Truncate("a", offset) : workload.Remove("a");
  };
  PowerCuts cuts(test::Seed(), {.every = test::Effort() > 1 ? 1U : 8U, .recovery_every = 32});
  for (int run = 0; run < 3 * test::Effort() && !HasFailure(); ++run) {
    CutLongWorkload(test::Seed() + run, 1500, cuts, operate, 1);
  }
  Count(cuts);
}

// A volume goes on from each cut, so what one recovery leaves behind meets later writes.
TEST_P(CrashTest, OneVolumeThroughManyCuts) {
  for (uint64_t seed = test::Seed(); seed < test::Seed() + 4 * test::Effort(); ++seed) {
    std::minstd_rand random(seed);
    SimImage image = SimEngine::Format(driver(), kVolumeBytes);
    History history;
    OpNumber done = 0;
    for (int life = 0; life < 50; ++life) {
      SimEngine engine(driver(), image, random());
      ASSERT_TRUE(IsOk(engine.Start({}, PollersFor(random()))));
      Workload workload(engine, history, done);
      ASSERT_EQ(history.JudgeLive(workload.client()), "") << "seed " << seed << ", life " << life;
      // With an fsync after each, the cut may lose nothing, and yet little is in its place.
      for (uint32_t left = random() % 12; left != 0; --left) {
        DoRandomOperation(workload, random, seed % 2 == 0 ? 16 * kKiB : 2 * kMiB);
        for (const auto& [path, node] : Names(workload.history().names())) workload.Sync(path);
        workload.Sync("");
        if (random() % 4 == 0) engine.Skip(kSecondNs);
        if (random() % 4 == 0) EVFS_CHECK(engine.Run(engine.volume().journal.Checkpoint()).ok());
      }
      history = workload.history();
      done = workload.moment().returned;
      image = engine.device().CrashImage(random());
    }
  }
}

// An overwrite changes no extent and no size, so no record of its own makes it be flushed first.
TEST_P(CrashTest, AnOverwriteIsOnTheDeviceBeforeTheRenameThatFollowsIt) {
  const Start start(driver());
  constexpr std::array<size_t, 3> kSequence{5, 4, 10};
  for (uint64_t seed = 1; seed <= 40; ++seed) {
    PowerCuts cuts(seed, {.recovery_every = UINT32_MAX});
    ASSERT_EQ(RunSequence(driver(), start, kSequence, cuts, seed, PollersFor(seed)), "");
  }
}

// The harness must notice the lack of any one of the flushes that this sequence needs.
TEST_P(CrashTest, FailsWhenAFlushIsLeftOut) {
  const Start start(driver());
  // An append, and a write that needs a blob, each with its fsync.
  constexpr std::array<size_t, 2> kSequence{7, 5};
  const auto is_noticed = [&](uint64_t dropped) {
    for (uint64_t seed = 1; seed < 64; ++seed) {
      uint64_t flushes = 0;
      SimHooks hooks;
      hooks.ignore_flush = [&](const SimRequest& /*request*/) { return flushes++ == dropped; };
      PowerCuts cuts(seed, {.recovery_every = UINT32_MAX});
      if (!RunSequence(driver(), start, kSequence, cuts, seed * 8 + 1, 1, hooks).empty())
        return true;
    }
    return false;
  };
  EXPECT_TRUE(is_noticed(0)) << "the flush of a small fsync";
  EXPECT_TRUE(is_noticed(2)) << "the flush between data and the record that exposes it";
  EXPECT_TRUE(is_noticed(3)) << "the flush of a commit";
}

INSTANTIATE_FOR_DRIVERS(CrashTest);

}  // namespace
}  // namespace evfs::crash
