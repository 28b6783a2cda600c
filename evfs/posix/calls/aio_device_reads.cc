#include "evfs/posix/calls/aio_device_reads.h"

#include <algorithm>
#include <cstring>

#include "evfs/client/data/file_io.h"
#include "evfs/client/session/meter.h"

namespace evfs::posix {

bool AioDeviceReads::Start(aio_context_t id, client::File& file, const iocb& request) {
  client::Attachment& attachment = file.attachment();
  const uint64_t offset_bytes = request.aio_offset;
  const auto located =
      attachment.reader().Locate(file.node().inode, offset_bytes, request.aio_nbytes);
  if (located.bytes != request.aio_nbytes || (offset_bytes | located.bytes) % kPageBytes != 0 ||
      in_flight_ == flights_.size()) {
    return false;
  }
  const client::DeviceReader* device = attachment.device();
  if (device == nullptr || device->fd() < 0 || !file.Retain()) return false;

  Flight& flight = *std::ranges::find(flights_, nullptr, &Flight::file);
  flight = {request, &request, &file, offset_bytes, located};
  flight.sent.aio_fildes = device->fd();
  flight.sent.aio_offset = static_cast<int64_t>(located.device_offset_bytes);
  iocb* sent = &flight.sent;
  if (Kernel(SYS_io_submit, id, 1, &sent) != 1) {
    std::exchange(flight.file, nullptr)->Release();
    return false;
  }
  // The program has taken the number for a file of its own.
  if (device->fd() != static_cast<int>(sent->aio_fildes)) flight.located.bytes = 0;
  client::Meter::CountUntimed(attachment.session().activity, shm::Operation::kRead);
  ++in_flight_;
  return true;
}

void AioDeviceReads::Finish(std::span<io_event> events) {
  for (io_event& event : events) {
    const uint64_t index = (event.obj - AsWord(flights_.data())) / sizeof(Flight);
    if (index >= flights_.size()) continue;
    Flight& flight = flights_[index];
    client::File& file = *std::exchange(flight.file, nullptr);
    event.obj = AsWord(flight.request);
    const iovec buffer = {reinterpret_cast<void*>(flight.sent.aio_buf), flight.sent.aio_nbytes};
    if (event.res != static_cast<int64_t>(buffer.iov_len) || flight.located.bytes == 0 ||
        !file.attachment().reader().IsStill(file.node(), flight.located)) {
      std::memset(buffer.iov_base, 0, buffer.iov_len);
      const Result<long> again = client::Read(file, {&buffer, buffer.iov_len},
                                              static_cast<int64_t>(flight.offset_bytes), O_DIRECT);
      event.res = again.ok() ? *again : -again.code();
    }
    file.Release();
    --in_flight_;
  }
}

void AioDeviceReads::Abandon() {
  for (const Flight& flight : flights_) {
    if (flight.file != nullptr) flight.file->Release();
  }
}

}  // namespace evfs::posix
