#include "evfs/posix/calls/device_read.h"

#include "evfs/posix/maps/mappings.h"

namespace evfs::posix {

std::optional<DeviceRead> DeviceRead::Plan(File& file, const iovec& buffer, uint64_t offset_bytes) {
  if ((offset_bytes | buffer.iov_len) % kPageBytes != 0 ||
      mappings.AnyPaged(buffer.iov_base, buffer.iov_len)) {
    return std::nullopt;
  }
  Attachment& attachment = file.attachment();
  const auto located = attachment.reader().Locate(file.node().inode, offset_bytes, buffer.iov_len);
  const client::DeviceReader* const device =
      located.bytes == buffer.iov_len ? attachment.device() : nullptr;
  const int fd = device != nullptr ? device->fd() : -1;
  return fd >= 0 ? std::optional(DeviceRead{fd, located}) : std::nullopt;
}

bool DeviceRead::HasDevice(File& file) const {
  const client::DeviceReader* const device = file.attachment().device();
  return fd >= 0 && device != nullptr && device->fd() == fd;
}

bool DeviceRead::Accept(File& file, const iovec& buffer, long result) const {
  if (static_cast<size_t>(result) == buffer.iov_len && HasDevice(file) &&
      file.attachment().reader().IsStill(file.node(), located)) {
    return true;
  }
  // The program must not find what is not its file's, even beyond the count.
  (void)shm::GuardedZero(buffer.iov_base, buffer.iov_len);
  return false;
}

}  // namespace evfs::posix
