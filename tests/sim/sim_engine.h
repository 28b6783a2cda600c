#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <random>

#include "evfs/engine/poller.h"
#include "evfs/fs/repair/check.h"
#include "evfs/fs/volume.h"
#include "tests/sim/run_task.h"
#include "tests/sim/sim_device.h"

namespace evfs {

// The real engine on a simulated device and a simulated clock. It runs only while it is stepped,
// the same way for the same seed.
class SimEngine {
 public:
  // An image with an empty volume.
  static SimImage Format(Driver& driver, uint64_t size_bytes);

  SimEngine(Driver& driver, SimImage image, uint64_t seed = 1)
      : driver_(driver), device_(std::move(image), seed), random_(seed) {}
  SimEngine(const SimEngine&) = delete;
  ~SimEngine();

  Status Start(fs::VolumeOptions options = {}, CopyCrew* crew = nullptr);
  Status Stop();
  // While it is not started.
  Result<fs::CheckReport> Check(bool repair);

  // Aborts if that never comes true.
  void StepUntil(const std::function<bool()>& done);
  void Step(uint32_t steps);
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
      if (!std::exchange(started, true)) Detach(kKeep(task, result));
      return result.has_value();
    });
    return std::move(*result);
  }

  SimDevice& device() { return device_; }
  BlobStore& store() { return *store_; }
  fs::Volume& volume() { return *volume_; }
  engine::Poller& poller() { return *poller_; }
  int64_t now_ns() const { return now_ns_; }

 private:
  Task<Status> Open(fs::VolumeOptions options);
  Task<Status> Close();
  void StepOnce();

  Driver& driver_;
  SimDevice device_;
  std::minstd_rand random_;
  std::unique_ptr<BlobStore> store_;
  std::unique_ptr<fs::Volume> volume_;
  std::optional<engine::Poller> poller_;
  int64_t now_ns_ = kSecondNs;
  // How many steps in a row have found nothing to do.
  uint32_t idle_steps_ = 0;
};

}  // namespace evfs
