// SPDK's real reactor, and the devices that need it. A process starts that once, so each use is a
// child, forked before any test has started SPDK: GoogleTest runs death tests first.
#include <sys/prctl.h>

#include "evfs/base/clock.h"
#include "evfs/bdev/spdk_device.h"
#include "evfs/blob/drivers.h"
#include "tests/sim/nvme_target.h"
#include "tests/sim/shared_disk.h"
#include "tests/unit/device_fixture.h"

namespace evfs {
namespace {

using testing::Eq;
using testing::ExitedWithCode;
using testing::HasSubstr;
using testing::Matcher;

struct Use {
  std::string name;
  DeviceOptions options = {};
  bool blank = false;
  std::string driver = "spdk";
};

[[noreturn]] void RunAndExit(const Use& use, const Job& job) {
  const auto run = [&]() -> Status {
    TRY_ASSIGN(const std::unique_ptr<Driver> driver, MakeDriver(use.driver));
    TRY_ASSIGN(const std::unique_ptr<Device> device,
               use.blank ? OpenBlankDevice(use.name, std::nullopt, false, use.options)
                         : OpenDevice(use.name, use.options));
    return TryRunTask(*driver, *device, ThenRelease(job(*driver, *device), *device));
  };
  const Status status = run();
  if (!status.ok()) LogLine(status.message());
  _exit(status.code());
}

void ExpectExit(const Use& use, const Job& job, int code, const Matcher<const std::string&>& said) {
  EXPECT_EXIT(RunAndExit(use, job), ExitedWithCode(code), said) << use.name;
}
void ExpectQuietSuccess(const Use& use, const Job& job) { ExpectExit(use, job, 0, Eq("")); }
void ExpectRefusal(const Use& use, int code, const std::string& text) {
  const auto one_line = [](const std::string& all) { return std::ranges::count(all, '\n') == 1; };
  ExpectExit(use, CheckStampedStore, code, AllOf(HasSubstr(text), testing::Truly(one_line)));
}

void ExpectHoldsAStore(const std::string& name, const DeviceOptions& options = {}) {
  ExpectQuietSuccess({name, options, true}, MakeStampedStore);
  ExpectRefusal({name, options, true}, EEXIST, "--force");
  ExpectQuietSuccess({name, options}, CheckStampedStore);
}

void ExpectImageHoldsTheStore(const std::string& path) {
  EXPECT_TRUE(IsOk(RunJob(*SteppedDriver("builtin"), OpenDevice(path), CheckStampedStore)));
}

class ReactorDeathTest : public FolderTest {
 protected:
  void SetUp() override {
    if (BuiltDrivers().front() != "spdk") GTEST_SKIP() << "the spdk driver is not built";
  }

  // A configuration with these calls to the bdev subsystem.
  DeviceOptions Config(const std::string& calls) const {
    return {WriteFile("spdk.json",
                      R"({"subsystems": [{"subsystem": "bdev", "config": [)" + calls + "]}]}")};
  }
  std::string FileBdev(const char* module, const char* name, unsigned sector_bytes = 0) const {
    BlankFile(name);
    return fmt::format(
        R"({{"method": "bdev_{0}_create", "params": {{"name": "{1}", "filename": "{1}"{2}}}}})",
        module, name, sector_bytes > 0 ? fmt::format(R"(, "block_size": {})", sector_bytes) : "");
  }
  static std::string Raid(const char* level) {
    return fmt::format(R"(, {{"method": "bdev_raid_create", "params":
        {{"name": "array", {}, "base_bdevs": ["a", "b"]}}}})",
                       level);
  }
};

// The thread's name and processors, and DPDK's variable.
std::string Surroundings() {
  std::array<char, 16> name{};
  prctl(PR_GET_NAME, name.data());
  cpu_set_t processors;
  sched_getaffinity(0, sizeof(processors), &processors);
  return fmt::format("{} {} {}", name.data(), CPU_COUNT(&processors), getenv("RUNTIME_DIRECTORY"));
}

Task<Status> CheckIdleAndUnchanged(Driver& driver, Device& device, std::string before) {
  CO_TRY(co_await MakeStampedStore(driver, device));
  if (Surroundings() != before) co_return Fail(EILSEQ, "{} became {}", before, Surroundings());
  co_return Status(driver.idle() && !device.Poll() ? 0 : EBUSY);
}

TEST_F(ReactorDeathTest, LeavesNoTraceAndIdles) {
  std::filesystem::create_directory(Path("run"));
  setenv("RUNTIME_DIRECTORY", Path("run").c_str(), 1);
  ExpectQuietSuccess({BlankFile("image")},
                     [before = Surroundings()](Driver& driver, Device& device) {
                       return CheckIdleAndUnchanged(driver, device, before);
                     });
  unsetenv("RUNTIME_DIRECTORY");
  EXPECT_TRUE(std::filesystem::is_empty(Path("run")));
  ExpectImageHoldsTheStore(Path("image"));
}

TEST_F(ReactorDeathTest, StartsWithoutOpenSslsConfiguration) {
  setenv("OPENSSL_CONF", Path("missing").c_str(), 1);
  ExpectQuietSuccess({BlankFile("image")}, MakeStampedStore);
  unsetenv("OPENSSL_CONF");
}

TEST_F(ReactorDeathTest, Raid0HoldsAStore) {
  ExpectHoldsAStore("bdev:array",
                    Config(FileBdev("aio", "a", 512) + "," + FileBdev("aio", "b", 512) +
                           Raid(R"("raid_level": "raid0", "strip_size_kb": 64)")));
}

TEST_F(ReactorDeathTest, Raid1HoldsAStoreOnEachMember) {
  const DeviceOptions options =
      Config(FileBdev("aio", "a", 4096) + "," + FileBdev("aio", "b", 4096) +
             Raid(R"("raid_level": "raid1")"));
  ExpectHoldsAStore("bdev:array", options);
  ExpectImageHoldsTheStore(Path("a"));
  ExpectImageHoldsTheStore(Path("b"));

  ExpectRefusal({"bdev:a", options}, EBUSY, "part of another");
  ExpectRefusal({"bdev:other", options}, ENODEV, "use one of 'array'");
  ExpectRefusal({"bdev:array", options, false, "builtin"}, ENOTSUP, "EVFS_DRIVER=spdk");
  const auto held = OpenDevice(Path("b"));
  ExpectRefusal({"bdev:array", options}, EBUSY, "/b is in use");
}

TEST_F(ReactorDeathTest, AMirrorThatSpdkWouldRunIsRefusedByName) {
  const std::string members = FileBdev("aio", "a", 4096) + "," + FileBdev("aio", "b", 4096);
  ExpectRefusal({"bdev:arrayp0", Config(members + Raid(R"("raid_level": "raid1")") + R"(,
      {"method": "bdev_split_create", "params": {"base_bdev": "array", "split_count": 1}})")},
                ENOTSUP, "raid1 array \"array\"");
  ExpectRefusal(
      {"bdev:array", Config(members + Raid(R"("raid_level": "raid1", "superblock": true)"))},
      ENOTSUP, "raid1 array \"array\"");
  EXPECT_EQ(std::ifstream(Path("a")).get(), 0) << "SPDK has written its superblock";
}

TEST_F(ReactorDeathTest, ThePmemBdevHoldsAStore) {
  ExpectHoldsAStore("bdev:a", Config(FileBdev("evfs_pmem", "a")));
  ExpectImageHoldsTheStore("pmem:" + Path("a"));
  const auto held = OpenDevice(Path("a"));
  ExpectRefusal({"bdev:a", {Path("spdk.json")}}, EINVAL, "/a is in use");
}

// The null bdev is one that every build of SPDK has.
TEST_F(ReactorDeathTest, ABdevThatCannotFlushNeedsTheUsersWord) {
  DeviceOptions options = Config(R"({"method": "bdev_null_create",
      "params": {"name": "a", "num_blocks": 16384, "block_size": 4096}})");
  ExpectRefusal({"bdev:a", options}, ENOTSUP, "EVFS_DEVICE_CACHE_SAFE=1");
  options.cache_is_safe = true;
  ExpectQuietSuccess({"bdev:a", options}, [](Driver&, Device& device) -> Task<Status> {
    CO_TRY(co_await device.Connect());
    co_return co_await device.Flush();
  });
}

TEST_F(ReactorDeathTest, ABadConfigurationIsNamed) {
  ExpectRefusal({"bdev:a"}, EINVAL, "EVFS_SPDK_CONF");
  ExpectRefusal({"bdev:a", {Path("missing")}}, ENOENT, "cannot read");
  ExpectRefusal({"bdev:a", {WriteFile("bad", "{\n,")}}, EINVAL, "line 2");
  ExpectRefusal({"bdev:a", {WriteFile("bad", "[1]")}}, EINVAL, "subsystems");
  ExpectRefusal({"bdev:a", Config("7")}, EINVAL, "spdk.json");
  ExpectRefusal({"bdev:a", Config(R"({"method": "bdev_typo"})")}, EINVAL, "bdev_typo");
  ExpectRefusal({"bdev:a", Config(FileBdev("aio", "a", 100))}, EINVAL, "spdk.json");
  ExpectRefusal({"bdev:a", Config(FileBdev("aio", "a", 8192))}, ENOTSUP, "8192 bytes");
  const DeviceOptions options = Config(FileBdev("aio", "a", 512));
  std::filesystem::remove(Path("a"));
  ExpectRefusal({"bdev:a", options}, ENOENT, "fallocate");
}

TEST_F(ReactorDeathTest, APortWithNoTargetIsRefused) {
  const test::LoopbackPort port;
  const std::string name = fmt::format("nvme:tcp://127.0.0.1:{}/nqn.a", port.number());
  ExpectRefusal({name}, EHOSTUNREACH, "check that it runs");
  // Now it accepts, and never answers.
  ASSERT_EQ(listen(port.fd(), 8), 0);
  ExpectRefusal({name}, EHOSTUNREACH, "check that it runs");
}

class NvmeTcpDeathTest : public ReactorDeathTest {
 protected:
  void SetUp() override {
    ReactorDeathTest::SetUp();
    if (!IsSkipped() && test::NvmeTarget::Program().empty()) {
      GTEST_SKIP() << test::NvmeTarget::kWhyMissing;
    }
  }
};

TEST_F(NvmeTcpDeathTest, HoldsAStoreWithEitherSectorSize) {
  for (const unsigned sector_bytes : {512, 4096}) {
    test::NvmeTarget target(BlankFile("disk"), sector_bytes);
    ASSERT_TRUE(target.Start());
    ExpectHoldsAStore(target.device());
    ExpectRefusal({target.device() + "x"}, EHOSTUNREACH, "NQN");
    target.Kill();
    ExpectImageHoldsTheStore(Path("disk"));
  }
}

Task<Status> RestartUnder(test::NvmeTarget& target, Device& device, bool flush_first) {
  const PageBuffer page(kPageBytes);
  const iovec buffer = page.as_iovec();
  CO_TRY(co_await device.Connect());
  CO_TRY(co_await device.Write(0, std::span(&buffer, 1)));
  if (flush_first) CO_TRY(co_await device.Flush());
  target.Kill();
  if (!target.Start()) co_return Status(ECHILD);
  CO_TRY(co_await device.Read(0, std::span(&buffer, 1)));
  co_return co_await device.Flush();
}

TEST_F(NvmeTcpDeathTest, ARestartOfTheTargetFailsOnlyAFlushThatCouldBeALie) {
  test::NvmeTarget target(BlankFile("disk"), 4096);
  for (const bool flushed : {true, false}) {
    const auto job = [&](Driver&, Device& device) { return RestartUnder(target, device, flushed); };
    for (const Use& use :
         {Use{target.device()}, Use{"bdev:targetn1", Config(target.AttachCall())}}) {
      EXPECT_EXIT(if (target.Start()) RunAndExit(use, job), ExitedWithCode(flushed ? 0 : EIO),
                  HasSubstr(flushed ? "" : "broke before a flush"))
          << use.name;
    }
  }
}

[[maybe_unused]] Task<Status> ReserveAndWrite(Device& device, uint64_t key, uint64_t stale_key) {
  CO_TRY(co_await device.Connect());
  CO_TRY_ASSIGN(const uint64_t holder, co_await device.Reserve(key, stale_key));
  Log("held by {}", holder);
  co_return co_await WriteNumber(device, 100, key);
}

// Below the claim, which would not let these writes out.
TEST_F(NvmeTcpDeathTest, TheTargetRefusesTheWritesOfAllButTheHolder) {
  test::NvmeTarget target(BlankFile("disk"), 4096);
  ASSERT_TRUE(target.Start());
  const auto attempt = [&]([[maybe_unused]] uint64_t key, [[maybe_unused]] uint64_t stale_key) {
#ifdef EVFS_HAVE_SPDK
    const auto driver = MakeDriver("spdk");
    const auto devices = spdk::MakeSpdkDevices(*ParseDeviceName(target.device()), {});
    Device& device = *devices->members[0].device;
    _exit(TryRunTask(**driver, device, ReserveAndWrite(device, key, stale_key)).code());
#endif
  };
  EXPECT_EXIT(attempt(1, 0), ExitedWithCode(0), "held by 1");
  EXPECT_EXIT(attempt(2, 0), ExitedWithCode(EIO), "held by 1");
  EXPECT_EXIT(attempt(3, 1), ExitedWithCode(0), "held by 3");
  const auto claim = [](Driver&, Device& device) -> Task<Status> {
    CO_TRY(co_await device.Connect());
    co_return co_await device.Claim();
  };
  ExpectExit({target.device()}, claim, EBUSY, HasSubstr("another program"));
}

Task<Status> ReadAfterSignal(test::NvmeTarget& target, Device& device, int signal) {
  if (!target.Start()) co_return Status(ECHILD);
  CO_TRY(co_await device.Connect());
  kill(target.pid(), signal);
  siginfo_t about;
  waitid(P_PID, target.pid(), &about, WEXITED | WSTOPPED | WNOWAIT);
  const PageBuffer page(kPageBytes);
  const iovec buffer = page.as_iovec();
  const int64_t start_ns = MonotonicNs();
  const Status status = co_await device.Read(0, std::span(&buffer, 1));
  Log("waited {} s", (MonotonicNs() - start_ns) / kSecondNs);
  co_return MonotonicNs() - start_ns < 30 * kSecondNs ? status : Status(ETIMEDOUT);
}

TEST_F(NvmeTcpDeathTest, ADeadTargetFailsRequestsInTheStatedTime) {
  test::NvmeTarget target(BlankFile("disk"), 4096);
  const auto job = [&](Driver&, Device& device) {
    return ReadAfterSignal(target, device, SIGKILL);
  };
  ExpectExit({target.device()}, job, EIO, HasSubstr("waited"));
}

TEST_F(NvmeTcpDeathTest, ASilentTargetFailsRequestsInTheStatedTime) {
  test::NvmeTarget target(BlankFile("disk"), 4096);
  const auto job = [&](Driver&, Device& device) {
    return ReadAfterSignal(target, device, SIGSTOP);
  };
  ExpectExit({target.device()}, job, EIO, HasSubstr("waited"));
}

}  // namespace
}  // namespace evfs
