// Engines on several machines that reach one disk, in simulated time. None can tell of another's
// end, since all live on in this process.
#include <fcntl.h>

#include <list>
#include <thread>

#include "evfs/bdev/claimed_device.h"
#include "evfs/bdev/device_records.h"
#include "evfs/bdev/file_device.h"
#include "tests/programs/call_filter.h"
#include "tests/sim/shared_disk.h"
#include "tests/support/effort.h"
#include "tests/unit/device_fixture.h"

namespace evfs {
namespace {

constexpr uint64_t kPage = 100;
constexpr int64_t kStepNs = 5 * kMillisecondNs;
int64_t now_ns = 0;

struct Machine {
  explicit Machine(SharedDisk& disk) {
    auto made = std::make_unique<DiskPath>(disk);
    path = made.get();
    device = MakeClaimedDevice(std::move(made), 0, [] { return now_ns; });
  }

  DiskPath* path;
  std::unique_ptr<Device> device;
  bool paused = false;
};

Task<Status> ConnectAndClaim(Device& device) {
  CO_TRY(co_await device.Connect());
  co_return co_await device.Claim();
}

// The parameter is whether the disk has reservations.
class ClaimTest : public testing::TestWithParam<bool> {
 protected:
  ClaimTest() { disk_.fences = GetParam(); }
  ~ClaimTest() override { EndAll(); }

  void Step() {
    now_ns += kStepNs;
    for (Machine& machine : machines_) {
      if (!machine.paused) machine.device->Poll();
    }
    disk_.Poll();
    RunScheduled();
  }
  void Pass(int64_t duration_ns) {
    for (const int64_t end_ns = now_ns + duration_ns; now_ns < end_ns;) Step();
  }
  Status Await(const Outcome& outcome) {
    for (const int64_t end_ns = now_ns + 200 * kSecondNs; !*outcome && now_ns < end_ns;) Step();
    return outcome->value_or(Status(ETIMEDOUT));
  }
  Status Run(Task<Status> task) { return Await(Launch(std::move(task))); }
  Status Release(Machine& machine) { return Run(ThenRelease(Finished(Status()), *machine.device)); }

  Machine& Add() { return machines_.emplace_back(disk_); }
  Machine& AddHolder() {
    EXPECT_TRUE(IsOk(Run(ConnectAndClaim(*Add().device))));
    return machines_.back();
  }
  void EndAll() {
    disk_.hooks() = {};
    for (Machine& machine : machines_) {
      machine.paused = false;
      machine.path->SetStalled(false);
    }
    for (Machine& machine : machines_) EXPECT_TRUE(IsOk(Release(machine)));
    machines_.clear();
  }

  SharedDisk disk_{kMinDeviceBytes, test::Seed()};
  std::list<Machine> machines_;
};
INSTANTIATE_TEST_SUITE_P(, ClaimTest, testing::Bool(),
                         [](const auto& fences) { return fences.param ? "fenced" : "unfenced"; });

TEST_P(ClaimTest, ASecondIsRefusedSoonWithTheHoldersHost) {
  Machine& holder = AddHolder();
  Pass(100 * kSecondNs);
  const int64_t start_ns = now_ns;
  const Status refusal = Run(ConnectAndClaim(*Add().device));
  std::array<char, 65> host{};
  gethostname(host.data(), host.size() - 1);
  EXPECT_THAT(refusal, FailsWith(EBUSY, "in use"));
  EXPECT_THAT(refusal, FailsWith(EBUSY, host.data()));
  EXPECT_LT(now_ns - start_ns, 2 * kClaimRenewalNs);
  EXPECT_TRUE(IsOk(Run(WriteNumber(*holder.device, kPage, 1))));
}

TEST_P(ClaimTest, AReleasedDeviceIsFreeAtOnce) {
  ASSERT_TRUE(IsOk(Release(AddHolder())));
  const int64_t start_ns = now_ns;
  AddHolder();
  EXPECT_LT(now_ns - start_ns, kSecondNs / 2);
}

TEST_P(ClaimTest, ASilentHolderIsTakenOverAndThenWritesNothing) {
  Machine& old = AddHolder();
  old.paused = true;
  const int64_t start_ns = now_ns;
  Machine& heir = AddHolder();
  EXPECT_LT(now_ns - start_ns, 30 * kSecondNs);
  ASSERT_TRUE(IsOk(Run(WriteNumber(*heir.device, kPage, 2))));

  old.paused = false;
  EXPECT_THAT(Run(WriteNumber(*old.device, kPage, 1)), FailsWith(EIO, "taken the device over"));
  EXPECT_EQ(Run(old.device->Flush()).code(), EIO);
  EXPECT_TRUE(old.device->evicted());
  ASSERT_TRUE(IsOk(Release(old)));
  EXPECT_EQ(NumberAt(disk_.contents(), kPage), 2U);
  EXPECT_EQ(Run(ConnectAndClaim(*Add().device)).code(), EBUSY);
  EXPECT_TRUE(IsOk(Run(WriteNumber(*heir.device, kPage, 3))));
}

TEST_P(ClaimTest, AHolderKnowsOfOneThatCameAndWentWhileItWasPaused) {
  Machine& old = AddHolder();
  old.paused = true;
  ASSERT_TRUE(IsOk(Release(AddHolder())));
  old.paused = false;
  EXPECT_EQ(Run(WriteNumber(*old.device, kPage, 1)).code(), EIO);
  EXPECT_EQ(NumberAt(disk_.contents(), kPage), 0U);
}

TEST_P(ClaimTest, APauseThatNobodyUsesDoesNoHarm) {
  Machine& holder = AddHolder();
  holder.paused = true;
  Pass(100 * kSecondNs);
  holder.paused = false;
  EXPECT_TRUE(IsOk(Run(WriteNumber(*holder.device, kPage, 1))));
}

TEST_P(ClaimTest, AHolderThatCannotRenewStopsWritingUntilItCan) {
  Machine& holder = AddHolder();
  disk_.hooks().fail = [](const SimRequest& request) {
    return request.op == SimOp::kWrite && request.offset_bytes == kClaimPage * kPageBytes;
  };
  Pass(kClaimLeaseNs);
  EXPECT_EQ(Run(WriteNumber(*holder.device, kPage, 1)).code(), EIO);
  EXPECT_EQ(NumberAt(disk_.contents(), kPage), 0U);
  disk_.hooks() = {};
  EXPECT_TRUE(IsOk(Run(WriteNumber(*holder.device, kPage, 1))));
}

TEST_P(ClaimTest, OnlyAReservationStopsAWriteThatIsLongOnItsWay) {
  Machine& old = AddHolder();
  old.path->SetStalled(true);
  const Outcome late = Launch(WriteNumber(*old.device, kPage, 1));
  ASSERT_TRUE(IsOk(Run(WriteNumber(*AddHolder().device, kPage, 2))));
  old.path->SetStalled(false);
  EXPECT_EQ(Await(late).ok(), !disk_.fences);
  EXPECT_EQ(NumberAt(disk_.contents(), kPage), disk_.fences ? 2U : 1U);
  EXPECT_EQ(Run(old.device->Flush()).code(), EIO);
}

TEST_P(ClaimTest, OfThoseWhoStartTogetherAtMostOneWins) {
  int races = 0;
  int wins = 0;
  for (uint64_t seed = test::Seed(); seed < test::Seed() + 200 * test::Effort(); ++seed) {
    std::minstd_rand random(seed);
    std::vector<Outcome> outcomes;
    for (int count = 0; count < 3; ++count) {
      outcomes.push_back(Launch(ConnectAndClaim(*Add().device)));
      Pass(static_cast<int64_t>(random() % 4) * kStepNs);
    }
    for (int turn = 0; turn < 40; ++turn) {
      std::next(machines_.begin(), random() % 3)->path->SetStalled(random() % 2 == 0);
      Step();
    }
    for (Machine& machine : machines_) machine.path->SetStalled(false);
    const auto won = [this](const Outcome& outcome) { return Await(outcome).ok(); };
    const auto winners = std::ranges::count_if(outcomes, won);
    ASSERT_LE(winners, 1) << "seed " << seed;
    ++races;
    wins += winners == 1;
    EndAll();
  }
  EXPECT_GT(wins, races * 9 / 10);
}

class QueuedWriteTest : public FolderTest, public testing::WithParamInterface<std::string> {};
INSTANTIATE_TEST_SUITE_P(, QueuedWriteTest, testing::Values("io_uring", "aio"),
                         [](const auto& name) { return name.param; });

TEST_P(QueuedWriteTest, IsNotSentOnceItIsNoLongerAllowed) {
  UniqueFd file(open(BlankFile("image").c_str(), O_RDWR | O_CLOEXEC));
  Result<std::unique_ptr<Device>> device = Status(EINVAL);
  // A filter binds only its thread.
  const auto make = [&] { device = MakeFileDevice(std::move(file), kMinDeviceBytes); };
  if (GetParam() == "aio") {
    std::thread([&] {
      EVFS_CHECK(test::EnterContainerFilter());
      make();
    }).join();
  } else {
    make();
  }
  ASSERT_TRUE(IsOk(device.status()));
  bool allowed = true;
  (*device)->SetWriteCheck([&allowed](uint64_t) { return allowed; });
  // More than the ring holds.
  std::vector<Outcome> outcomes;
  for (uint64_t page = 0; page < 300; ++page)
    outcomes.push_back(Launch(WriteNumber(**device, page, 1)));
  allowed = false;
  while (RunScheduled() || (*device)->in_flight() != 0) (*device)->Poll();
  for (const Outcome& outcome : outcomes) ASSERT_EQ(outcome->value_or(Status()).code(), ECANCELED);
  // One that the poller would wait for.
  (*device)->SetMayWait(true);
  const Outcome lone = Launch(WriteNumber(**device, 0, 1));
  while (RunScheduled() || (*device)->in_flight() != 0) (*device)->Poll();
  EXPECT_EQ(lone->value_or(Status()).code(), ECANCELED);
  EXPECT_EQ(std::ifstream(Path("image")).get(), 0);
}

}  // namespace
}  // namespace evfs
