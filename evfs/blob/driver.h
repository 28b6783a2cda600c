// The seam between EvFS and what it runs on: a reactor and a blob store.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "evfs/base/result.h"
#include "evfs/base/task.h"
#include "evfs/bdev/device.h"
#include "evfs/bdev/reactor.h"
#include "evfs/blob/blob_store.h"

namespace evfs {

class Driver {
 public:
  virtual ~Driver() = default;

  virtual std::string_view name() const = 0;

  // Turns the calling thread into the first reactor, starts the others, and returns once all their
  // pollers have returned false. Each poller calls Device::Poll() and RunScheduled() itself. A
  // poller may sleep, but not for long. Once per process.
  Status Run(std::span<const Reactor> reactors) { return RunReactors(reactors); }
  Status Run(const std::function<bool()>& poller) {
    const Reactor only{[&poller] { return poller(); }};
    return RunReactors(std::span(&only, 1));
  }
  // Whether the driver has no work of its own queued, so that the calling poller may sleep.
  virtual bool idle() const = 0;

  // Inside Run() only. `device` must outlive the store.
  virtual Task<Result<std::unique_ptr<BlobStore>>> Format(Device& device) = 0;
  // EMEDIUMTYPE if the device holds no store of ours, EUCLEAN and the cause if the store is
  // damaged, and ENOTRECOVERABLE if it is so beyond SalvageStore(). Messages do not name the
  // device.
  virtual Task<Result<std::unique_ptr<BlobStore>>> Load(Device& device) = 0;

 private:
  virtual Status RunReactors(std::span<const Reactor> reactors) = 0;
};

}  // namespace evfs
