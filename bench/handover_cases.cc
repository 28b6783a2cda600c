// The most that EvFS could gain on a drive. Only the engine writes to the device, so a write is
// another thread's. Each figure is the time of a call on ext4 over that of one bare request that
// does its job, with no file system's work at all.
#include <linux/futex.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <optional>
#include <thread>

#include "bench/case.h"
#include "bench/measure.h"
#include "bench/spinning.h"
#include "evfs/base/cpu.h"
#include "evfs/base/page_buffer.h"

namespace evfs::bench {
namespace {

using Work = std::function<void()>;

void Allow(const cpu_set_t& processors) {
  Require(sched_setaffinity(0, sizeof(processors), &processors) == 0, "sched_setaffinity failed");
}

void MoveTo(int processor) {
  cpu_set_t one = {};
  CPU_SET(processor, &one);
  Allow(one);
}

// Passes the turn between two threads.
class Turn {
 public:
  explicit Turn(bool sleeps) : sleeps_(sleeps) {}

  void Give() {
    given_ = 1;
    if (sleeps_) syscall(SYS_futex, &given_, FUTEX_WAKE_PRIVATE, 1);
  }
  void Await() {
    if (!sleeps_) YieldUntil([this] { return given_ != 0; });
    while (given_.exchange(0) == 0) syscall(SYS_futex, &given_, FUTEX_WAIT_PRIVATE, 0, nullptr);
  }

 private:
  const bool sleeps_;
  alignas(2 * kCacheLineBytes) std::atomic<uint32_t> given_ = 0;
};

struct Way {
  int caller_processor = 0;
  // None if the caller does the work itself.
  std::optional<int> server_processor = {};
  bool caller_sleeps = false;
  bool server_sleeps = false;
};

// On the first two processors, since a drive may interrupt only one. No idle server may spin.
std::vector<Way> Ways(const cpu_set_t& allowed, bool paced) {
  std::vector<int> processors;
  for (int each = 0; each < CPU_SETSIZE && processors.size() < 2; ++each) {
    if (CPU_ISSET(each, &allowed)) processors.push_back(each);
  }
  std::vector<Way> ways;
  for (const int caller : processors) {
    ways.push_back({caller});
    for (const int server : processors) {
      ways.push_back({caller, server, true, true});
      ways.push_back({caller, server, false, paced});
    }
  }
  return ways;
}

// As the cases count: the median of requests that are far apart, or else the mean.
double Time(const Work& work, bool paced) {
  if (!paced) return Microseconds(1000, [&](uint64_t /*step*/) { work(); }).value;
  std::vector<double> times(15);
  for (double& time : times) {
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
    const Stopwatch watch;
    work();
    time = watch.ms() * 1000;
  }
  return Median(times);
}

double TimeBy(const Way& way, const Work& work, bool paced) {
  MoveTo(way.caller_processor);
  if (!way.server_processor) return Time(work, paced);
  Turn asked(way.server_sleeps);
  Turn done(way.caller_sleeps);
  std::jthread server([&](const std::stop_token& stop) {
    MoveTo(*way.server_processor);
    done.Give();
    for (asked.Await(); !stop.stop_requested(); asked.Await()) {
      work();
      done.Give();
    }
  });
  done.Await();
  const double time = Time([&] { asked.Give(), done.Await(); }, paced);
  server.request_stop();
  asked.Give();
  return time;
}

// Adds the ratio of the best way for the caller's own request, and for another thread's. The best
// of many is partly the luckiest, so it is measured afresh.
void AddCeilings(Figures& figures, const Work& on_ext4, const Work& bare, bool paced = false) {
  cpu_set_t allowed = {};
  Require(sched_getaffinity(0, sizeof(allowed), &allowed) == 0, "sched_getaffinity failed");
  const auto ratio_of = [&](const Way& way, size_t turns) {
    const auto by_way = [&] {
      const double time = TimeBy(way, bare, paced);
      Allow(allowed);
      return time;
    };
    return RatioOf(turns, [&] { return Time(on_ext4, paced); }, by_way);
  };
  for (const bool served : {false, true}) {
    Way best;
    double best_ratio = 0;
    for (const Way& way : Ways(allowed, paced)) {
      if (way.server_processor.has_value() != served) continue;
      if (const double ratio = ratio_of(way, 7); ratio > best_ratio) best = way, best_ratio = ratio;
    }
    figures.emplace_back(ratio_of(best, 21));
  }
}

Figures Handovers(const std::string& folder) {
  constexpr uint32_t kPages = 2048;
  const PageBuffer pages(kPages * kPageBytes);
  const auto filled = [&](const std::string& name, int flags) {
    const UniqueFd file = Open(folder + name, O_WRONLY | O_CREAT | O_EXCL | O_DIRECT);
    Require(write(file.get(), pages.data(), pages.size()) == kPages * kPageBytes &&
                fsync(file.get()) == 0,
            "write failed");
    return Open(folder + name, O_WRONLY | flags);
  };
  const UniqueFd image = filled("/image", O_DIRECT);
  const UniqueFd cached = filled("/cached", 0);
  const UniqueFd log = Open(folder + "/log", O_WRONLY | O_CREAT | O_EXCL | O_APPEND);
  Random random;
  const auto put = [&](const UniqueFd& file, size_t bytes, int flags) -> Work {
    return [&, bytes, flags] {
      const iovec piece = {pages.data(), bytes};
      const off_t offset = random.Below(pages.size() / bytes) * bytes;
      Require(pwritev2(file.get(), &piece, 1, offset, flags) == static_cast<ssize_t>(bytes),
              "pwritev2 failed");
    };
  };
  Figures figures;
  Ring ring;
  ring.Register(pages.data());
  AddCeilings(figures, put(image, kPageBytes, 0), [&] {
    ring.WriteSpinning(image.get(), pages.data(), random.Below(kPages) * kPageBytes);
  });
  for (const size_t bytes : {kPageBytes, 2 * kPageBytes}) {
    AddCeilings(figures, put(cached, bytes, RWF_DSYNC), put(image, bytes, RWF_DSYNC));
  }
  AddCeilings(figures, put(log, 200, RWF_DSYNC), put(image, kPageBytes, RWF_DSYNC), /*paced=*/true);
  return figures;
}

}  // namespace

std::vector<Case> HandoverCases() {
  Case made = {.name = "floors-drive", .rows = {}, .machine_only = true, .slow = true};
  made.in_worker = Handovers;
  for (const std::string call : {"direct 4 KiB write", "durable 4 KiB write", "durable 8 KiB write",
                                 "every 3 ms: durable append"}) {
    made.rows.push_back({call + ": at best, by the caller", "x"});
    made.rows.push_back({call + ": at best, by another thread", "x"});
  }
  return {made};
}

}  // namespace evfs::bench
