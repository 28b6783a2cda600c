#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <random>

#include "evfs/base/chore_queue.h"
#include "evfs/base/slice.h"
#include "evfs/engine/engine.h"
#include "evfs/fs/repair/check.h"
#include "evfs/fs/volume.h"
#include "tests/sim/run_task.h"
#include "tests/sim/sim_device.h"

namespace evfs {

// Has chores go in slices of this many items, for as long as it lasts.
class SmallSlices {
 public:
  explicit SmallSlices(uint64_t items) { Slice::max_items = items; }
  SmallSlices(const SmallSlices&) = delete;
  ~SmallSlices() { Slice::max_items = Slice::kUsualItems; }
};

// The real engine on a simulated device and a simulated clock. It runs only while it is stepped,
// the same way for the same seed, which also decides how its pollers interleave.
class SimEngine {
 public:
  // An image with an empty volume.
  static SimImage Format(Driver& driver, uint64_t size_bytes);

  SimEngine(Driver& driver, SimImage image, uint64_t seed = 1);
  SimEngine(const SimEngine&) = delete;
  ~SimEngine();

  Status Start(fs::VolumeOptions options = {}, uint32_t pollers = 1);
  Status Stop();
  // While it is not started.
  Result<fs::CheckReport> Check(bool repair);

  // Aborts if that never comes true.
  void StepUntil(const std::function<bool()>& done);
  void Step(uint32_t steps);
  // Until no poller has anything to do.
  void Settle();
  // Leaves the poller out for this many steps.
  void Stall(PollerId poller, uint32_t steps) { rests_[poller] = steps; }
  // Lets time pass as it does for a poller that sleeps as much as it may, on a fast device.
  void Wait(int64_t duration_ns);
  // Time passes, and nothing runs.
  void Skip(int64_t duration_ns) { now_ns_ += duration_ns; }

  template <typename T>
  T Run(Task<T> task) {
    std::optional<T> result;
    constexpr auto kKeep = [](Task<T>& source, std::optional<T>& target) -> Task<> {
      target.emplace(co_await source);
    };
    bool started = false;
    StepUntil([&] {
      if (!std::exchange(started, true)) evfs::Detach(kKeep(task, result));
      return result.has_value();
    });
    return std::move(*result);
  }

  SimDevice& device() { return device_; }
  BlobStore& store() { return *store_; }
  fs::Volume& volume() { return *volume_; }
  engine::SessionTable& sessions() { return engine_->sessions(); }
  engine::Maintenance& maintenance() { return engine_->maintenance(); }
  // The most items that chores have dealt with in one step of a poller, since the last call.
  uint64_t TakeLongestTurn() { return std::exchange(longest_turn_, 0); }
  // Of all pollers together.
  Counters counters() const;
  std::vector<engine::PollerReport> Survey() { return Run(engine_->Survey()); }
  // As the first poller does for a program that attaches or dies.
  engine::Session& Attach();
  void Detach(engine::Session& session);
  // The first poller polls it too, if it is set.
  Device* also_polled = nullptr;

  uint64_t seed() const { return seed_; }
  int64_t now_ns() const { return now_ns_; }

 private:
  Task<Status> Open(fs::VolumeOptions options);
  Task<Status> Close();
  bool StepPoller(PollerId id);
  void ChooseWhoRests();

  // One of the same kind that no other engine is using, so that none runs another's messages.
  Driver& driver_;
  const uint64_t seed_;
  SimDevice device_;
  std::minstd_rand random_;
  std::unique_ptr<BlobStore> store_;
  std::unique_ptr<fs::Volume> volume_;
  std::optional<engine::Engine> engine_;
  std::unique_ptr<Mailbox::Group> mailboxes_ = Mailbox::MakeGroup(1);
  // By poller: for how many steps it is still to be left out.
  std::vector<uint32_t> rests_{0};
  std::array<ChoreQueue, kMaxPollers> chores_;
  int64_t now_ns_ = kSecondNs;
  // How many steps in a row have found nothing to do.
  uint32_t idle_steps_ = 0;
  uint64_t longest_turn_ = 0;
};

}  // namespace evfs
