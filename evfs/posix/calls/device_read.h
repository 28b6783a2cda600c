#pragma once

#include <sys/uio.h>

#include <optional>

#include "evfs/client/session/attachment.h"

namespace evfs::posix {

// A direct read that the kernel makes of the device, while the program goes on.
struct DeviceRead {
  // Nothing if the engine must serve it. The file has O_DIRECT, and the request has been checked.
  static std::optional<DeviceRead> Plan(client::File& file, const iovec& buffer,
                                        uint64_t offset_bytes);

  // False once the program has taken the device's number for a file of its own.
  bool HasDevice(client::File& file) const;
  // Whether the kernel's `result` stands. If not, the buffer is cleared, and must be read again.
  bool Accept(client::File& file, const iovec& buffer, long result) const;

  int fd = -1;
  shm::Reader::Located located;
};

}  // namespace evfs::posix
