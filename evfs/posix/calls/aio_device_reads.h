#pragma once

#include <linux/aio_abi.h>

#include <array>
#include <span>

#include "evfs/posix/calls/device_read.h"

namespace evfs::posix {

// The direct reads of one context that go straight to the device, as requests in that same context
// of the kernel's. One thread at a time.
class AioDeviceReads {
 public:
  // False if the engine must serve it. The file has O_DIRECT, and the request has been checked.
  bool Start(aio_context_t id, client::File& file, const iocb& request);
  // Makes the kernel's events for those reads into the ones that the program expects.
  void Finish(std::span<io_event> events);
  // For a context that is being destroyed.
  void Abandon();
  bool idle() const { return in_flight_ == 0; }

 private:
  struct Flight {
    // What the kernel has, and names in its event.
    iocb sent;
    const iocb* request;
    // Null for a free one.
    client::File* file;
    uint64_t offset_bytes;
    DeviceRead read;
  };

  uint32_t in_flight_ = 0;
  std::array<Flight, 256> flights_ = {};
};

}  // namespace evfs::posix
