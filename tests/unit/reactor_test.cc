// Several reactors under each driver. A process starts them once, so each use is a child.
#include "evfs/bdev/reactor.h"

#include <sys/prctl.h>

#include <atomic>
#include <set>

#include "evfs/blob/drivers.h"
#include "tests/unit/device_fixture.h"

namespace evfs {
namespace {

using testing::ExitedWithCode;
using testing::HasSubstr;

std::set<int> Processors() {
  cpu_set_t set;
  sched_getaffinity(0, sizeof(set), &set);
  std::set<int> processors;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) processors.insert(cpu);
  }
  return processors;
}

[[noreturn]] void Exit(const Status& status) {
  if (!status.ok()) LogLine(status.message());
  _exit(status.code());
}

// Each poller finishes only once the one before it has, so all must be running together.
Status RunInRelay(const std::string& driver_name, const std::vector<int>& cpus) {
  struct Seen {
    pid_t thread = 0;
    std::set<int> processors;
    std::array<char, 16> name{};
  };
  const std::set<int> allowed = Processors();
  std::vector<Seen> seen(cpus.size());
  std::atomic<size_t> left = cpus.size();
  std::vector<Reactor> reactors;
  for (size_t index = 0; index < cpus.size(); ++index) {
    const auto poller = [&, index] {
      // The first reactor is neither the first to finish nor the last.
      if (left != (index + 1) % cpus.size() + 1) return usleep(100) == 0;
      seen[index] = {gettid(), Processors()};
      prctl(PR_GET_NAME, seen[index].name.data());
      --left;
      return false;
    };
    reactors.push_back({poller, cpus[index]});
  }
  TRY_ASSIGN(const std::unique_ptr<Driver> driver, MakeDriver(driver_name));
  TRY(driver->Run(reactors));

  std::set<pid_t> threads;
  for (size_t index = 0; index < cpus.size(); ++index) {
    threads.insert(seen[index].thread);
    if (seen[index].processors != (cpus[index] < 0 ? allowed : std::set{cpus[index]}) ||
        (index != 0 && seen[index].name.data() != fmt::format("evfs-poller-{}", index))) {
      return Fail(EILSEQ, "reactor {} is misplaced or misnamed", index);
    }
  }
  const bool apart = threads.size() == cpus.size() && seen[0].thread == gettid();
  return Status(left == 0 && apart && Processors() == allowed ? 0 : EILSEQ);
}

class ReactorsDeathTest : public DriverTest {};
INSTANTIATE_FOR_DRIVERS(ReactorsDeathTest);

TEST_P(ReactorsDeathTest, EachHasAThreadThatFloatsOrIsPinned) {
  const int first = *Processors().begin();
  const int last = *Processors().rbegin();
  for (const std::vector<int>& cpus : {std::vector{last}, {-1, -1}, {last, -1, first, last}}) {
    EXPECT_EXIT(Exit(RunInRelay(GetParam(), cpus)), ExitedWithCode(0), testing::Eq(""));
  }
}

TEST_P(ReactorsDeathTest, AProcessorThatIsNotThereIsRefused) {
  EXPECT_EXIT(Exit(RunInRelay(GetParam(), {-1, CPU_SETSIZE - 1})), ExitedWithCode(EINVAL),
              HasSubstr("processor 1023"));
}

class SteppedReactorsTest : public DriverTest {};
INSTANTIATE_FOR_DRIVERS(SteppedReactorsTest);

TEST_P(SteppedReactorsTest, TakeTurns) {
  std::string calls;
  const auto reactor = [&calls](char name, int times) {
    return Reactor{[&calls, name, times]() mutable {
      calls += name;
      return --times > 0;
    }};
  };
  ASSERT_TRUE(IsOk(driver().Run(std::array{reactor('a', 2), reactor('b', 4), reactor('c', 1)})));
  EXPECT_EQ(calls, "abcabbb");
}

}  // namespace
}  // namespace evfs
