// A mirror of simulated disks that fall behind, fail and lose power.
#include "evfs/bdev/device_records.h"
#include "evfs/bdev/lone_device.h"
#include "evfs/bdev/mirror_device.h"
#include "tests/sim/shared_disk.h"
#include "tests/support/effort.h"
#include "tests/unit/device_fixture.h"

namespace evfs {
namespace {

// Three regions, with two pages of each in use.
constexpr uint64_t kBytes = 48 * kMiB;
constexpr std::array<uint64_t, 6> kPages{10, 11, 5000, 5001, 9000, 9001};
using Images = std::vector<SimImage>;

template <typename T>
T RunOn(Device& device, Task<T> task) {
  return RunTask(*SteppedDriver("builtin"), device, std::move(task));
}

class Rig {
 public:
  explicit Rig(const Images& images, uint64_t seed = 1, bool formatting = false) {
    std::vector<MirrorMember> members;
    for (const SimImage& image : images) {
      disks_.push_back(std::make_unique<SharedDisk>(image, seed++));
      members.push_back({std::string(1, static_cast<char>('a' + members.size())),
                         std::make_unique<DiskPath>(*disks_.back())});
    }
    mirror_ = members.size() == 1
                  ? MakeLoneDevice(std::move(members[0].device), formatting)
                  : MakeMirror(std::move(members), DeviceOptions().read_age, formatting);
  }
  ~Rig() { Stop(); }

  Device& mirror() { return *mirror_; }
  SharedDisk& disk(size_t index) { return *disks_[index]; }

  Status Start() {
    TRY(RunOn(*mirror_, mirror_->Connect()));
    return RunOn(*mirror_, mirror_->Claim());
  }
  Status Fill(uint64_t number) {
    for (const uint64_t page : kPages) TRY(RunOn(*mirror_, WriteNumber(*mirror_, page, number)));
    return RunOn(*mirror_, mirror_->Flush());
  }
  // Each page is read twice at once, which spreads the reads over the members.
  std::vector<uint64_t> Numbers() {
    const PageBuffer bytes(2 * kPages.size() * kPageBytes);
    std::vector<iovec> buffers;
    std::vector<uint64_t> numbers(2 * kPages.size());
    for (size_t at = 0; at < numbers.size(); ++at) {
      buffers.push_back({bytes.data() + at * kPageBytes, kPageBytes});
    }
    TaskGroup reads;
    for (size_t at = 0; at < numbers.size(); ++at) {
      reads.Spawn(mirror_->Read(kPages[at / 2] * kPageBytes, std::span(&buffers[at], 1)));
    }
    EXPECT_TRUE(IsOk(RunOn(*mirror_, reads.Join())));
    for (size_t at = 0; at < numbers.size(); ++at) {
      std::memcpy(&numbers[at], buffers[at].iov_base, sizeof(uint64_t));
    }
    return numbers;
  }
  void FinishRebuild() {
    while (mirror_->rebuilding()) {
      mirror_->Poll();
      RunScheduled();
    }
  }
  Images Stop() {
    for (auto& disk : disks_) disk->hooks().on_change = {};
    EXPECT_TRUE(IsOk(RunOn(*mirror_, ThenRelease(Finished(Status()), *mirror_))));
    Images images;
    for (auto& disk : disks_) images.push_back(disk->durable());
    return images;
  }
  Images CutPower(uint64_t seed) const {
    Images images;
    for (const auto& disk : disks_) images.push_back(disk->CrashImage(seed++));
    return images;
  }

 private:
  std::vector<std::unique_ptr<SharedDisk>> disks_;
  std::unique_ptr<Device> mirror_;
};

Images Filled(const Images& images, uint64_t number, bool formatting = false) {
  Rig rig(images, 1, formatting);
  EXPECT_TRUE(IsOk(rig.Start()));
  EXPECT_TRUE(IsOk(rig.Fill(number)));
  rig.FinishRebuild();
  return rig.Stop();
}
Images NewMirror(size_t members = 2) { return Filled(Images(members, SimImage(kBytes)), 1, true); }

// What the mirror shows, which must be the same at once, after its rebuild, and on each member.
std::vector<uint64_t> Believed(const Images& images) {
  Rig rig(images);
  EXPECT_TRUE(IsOk(rig.Start()));
  std::vector<uint64_t> numbers = rig.Numbers();
  rig.FinishRebuild();
  EXPECT_EQ(rig.mirror().warning(), "");
  EXPECT_EQ(rig.Numbers(), numbers);
  for (const SimImage& image : rig.Stop()) {
    Rig alone({image});
    EXPECT_TRUE(IsOk(alone.Start()));
    EXPECT_EQ(alone.Numbers(), numbers);
  }
  return numbers;
}

void ExpectRefused(const Images& images, const std::string& text) {
  Rig rig(images);
  EXPECT_THAT(rig.Start(), FailsWith(ENOTUNIQ, text));
  for (size_t index = 0; index < images.size(); ++index) {
    EXPECT_EQ(rig.disk(index).count(SimOp::kWrite), 0U);
  }
}

TEST(MirrorTest, KeepsTheDeviceContract) {
  Rig rig(NewMirror());
  EXPECT_TRUE(IsOk(RunOn(rig.mirror(), CheckDeviceContract(rig.mirror()))));
}

TEST(MirrorTest, AnOlderOrBlankMemberIsRebuiltAndNeverRead) {
  for (const size_t members : {2, 3}) {
    const Images old = NewMirror(members);
    Rig running(old);
    ASSERT_TRUE(IsOk(running.Start()) && IsOk(running.Fill(2)));
    // Only one flush behind.
    const Images recent = running.CutPower(1);
    ASSERT_TRUE(IsOk(running.Fill(3)));
    for (const Images& latest : {running.CutPower(1), running.Stop()}) {
      for (size_t stale = 0; stale < members; ++stale) {
        for (const SimImage& copy : {old[stale], recent[stale], SimImage(kBytes)}) {
          Images images = latest;
          images[stale] = copy;
          EXPECT_THAT(Believed(images), testing::Each(3U)) << stale << " of " << members;
        }
      }
    }
  }
}

TEST(MirrorTest, AMemberThatWasUsedAloneIsTheNewer) {
  const Images old = NewMirror();
  const SimImage alone = Filled({old[1]}, 2)[0];
  EXPECT_THAT(Believed({old[0], alone}), testing::Each(2U));
  ExpectRefused({Filled({old[0]}, 3)[0], alone}, "each been written without the other");
  ExpectRefused({Filled(old, 3)[0], alone}, "each been written without the other");
}

TEST(MirrorTest, AMemberOfAnotherMirrorIsNotOverwritten) {
  ExpectRefused({NewMirror()[0], NewMirror()[1]}, "different mirrors");
  SimImage foreign(kBytes);
  foreign.FlipBit(0, 0);
  ExpectRefused({NewMirror()[0], foreign}, "holds no sound volume");
}

TEST(MirrorTest, AMemberThatIsHalfRebuiltIsOfNoUseWithoutItsSource) {
  const Images old = NewMirror();
  Rig rig({Filled(old, 2)[0], old[1]});
  ASSERT_TRUE(IsOk(rig.Start()));
  EXPECT_THAT(rig.mirror().warning(), testing::HasSubstr("\"b\" is being rebuilt"));
  const Images half = rig.Stop();
  ExpectRefused({half[1]}, "being rebuilt");
  ExpectRefused({old[0], half[1]}, "being rebuilt");
  EXPECT_THAT(Believed(half), testing::Each(2U));
}

TEST(MirrorTest, AMemberThatFailsIsDroppedAndLaterRebuilt) {
  for (const SimOp op : {SimOp::kWrite, SimOp::kFlush}) {
    for (const size_t failing : {0, 1}) {
      Rig rig(NewMirror());
      ASSERT_TRUE(IsOk(rig.Start()) && IsOk(rig.Fill(2)));
      const auto fails = [op](const SimRequest& request) { return request.op == op; };
      rig.disk(failing).hooks().fail = fails;
      ASSERT_TRUE(IsOk(rig.Fill(3)) && IsOk(rig.Fill(4)));
      EXPECT_THAT(rig.mirror().warning(), testing::HasSubstr("has failed"));
      EXPECT_THAT(rig.Numbers(), testing::Each(4U));
      EXPECT_THAT(Believed(rig.CutPower(1)), testing::Each(4U));
      rig.disk(1 - failing).hooks().fail = fails;
      EXPECT_EQ(rig.Fill(5).code(), EIO);
    }
  }
}

TEST(MirrorTest, AReadThatFailsGoesToAnotherMember) {
  Rig rig(NewMirror());
  ASSERT_TRUE(IsOk(rig.Start()));
  rig.disk(0).hooks().fail = [](const SimRequest& request) { return request.op == SimOp::kRead; };
  EXPECT_THAT(rig.Numbers(), testing::Each(1U));
}

// Each life starts from a random moment of the last, which may be in the midst of its rebuild.
TEST(MirrorTest, PowerCutsLoseNothingFlushedAndLeaveNoDifference) {
  for (uint64_t seed = test::Seed(); seed < test::Seed() + 12 * test::Effort(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    std::minstd_rand random(seed);
    const Images first = NewMirror();
    Images images = Filled(first, 2);
    if (const size_t stale = random() % 4; stale < 2) images[stale] = first[stale];
    uint64_t number = 2;
    uint64_t flushed = 2;
    for (int life = 0; life < 5; ++life) {
      Rig rig(images, random());
      uint64_t changes = 0;
      uint64_t flushed_now = flushed;
      for (const size_t index : {0, 1}) {
        rig.disk(index).hooks().on_change = [&](const SimRequest&) {
          if (random() % ++changes != 0) return;
          images = rig.CutPower(random());
          flushed = flushed_now;
        };
      }
      ASSERT_TRUE(IsOk(rig.Start()));
      for (uint32_t fills = random() % 4; fills != 0; --fills) {
        ASSERT_TRUE(IsOk(rig.Fill(++number)));
        flushed_now = number;
      }
      if (random() % 2 == 0) rig.FinishRebuild();
      rig.Stop();
      ASSERT_THAT(Believed(images), testing::Each(testing::Ge(flushed))) << "life " << life;
    }
  }
}

}  // namespace
}  // namespace evfs
