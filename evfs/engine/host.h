#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "evfs/base/settings.h"
#include "evfs/bdev/open_device.h"
#include "evfs/blob/driver.h"
#include "evfs/fs/volume.h"

namespace evfs::engine {

// An open device and the driver whose reactor works on it.
class Host {
 public:
  static Result<Host> Create(const Settings& settings, Result<std::unique_ptr<Device>> device);

  Driver& driver() { return *driver_; }
  Device& device() { return *device_; }

  // Runs `task` to its end on the reactor, and releases the device. `step` is called over and over
  // meanwhile. It returns false to leave the polling of the device, and the waiting for it, to the
  // host. With `step_other`, each further poller of the settings gets a reactor of its own, on
  // which that is called until it returns false.
  Status Run(Task<Status> task, const std::function<bool()>& step = {},
             const std::function<bool(PollerId)>& step_other = {});

  // Has Run() poll another device too, or with null no longer.
  void AlsoPoll(Device* other) { other_ = other; }

  // Turns a failure to load the volume into a line that names the device and the way out.
  Status Explain(const Status& failure) const;

 private:
  Host(const Settings& settings, std::unique_ptr<Driver> driver, std::unique_ptr<Device> device)
      : name_(settings.device),
        pollers_(settings.pollers),
        cpus_(settings.cpus),
        driver_(std::move(driver)),
        device_(std::move(device)) {}

  std::string name_;
  uint32_t pollers_;
  std::vector<int> cpus_;
  std::unique_ptr<Driver> driver_;
  std::unique_ptr<Device> device_;
  Device* other_ = nullptr;
};

DeviceOptions DeviceOptionsFor(const Settings& settings);
fs::VolumeOptions VolumeOptionsFor(const Settings& settings);

}  // namespace evfs::engine
