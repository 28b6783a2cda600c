#include "evfs/posix/calls/aio_device_reads.h"

#include <algorithm>

#include "evfs/client/data/file_io.h"
#include "evfs/client/session/meter.h"

namespace evfs::posix {
namespace {

iovec BufferOf(const iocb& request) {
  return {reinterpret_cast<void*>(request.aio_buf), request.aio_nbytes};
}

}  // namespace

bool AioDeviceReads::Start(aio_context_t id, client::File& file, const iocb& request) {
  if (in_flight_ == flights_.size()) return false;
  const uint64_t offset_bytes = request.aio_offset;
  const std::optional read = DeviceRead::Plan(file, BufferOf(request), offset_bytes);
  if (!read || !file.Retain()) return false;

  Flight& flight = *std::ranges::find(flights_, nullptr, &Flight::file);
  flight = {request, &request, &file, offset_bytes, *read};
  flight.sent.aio_fildes = read->fd;
  flight.sent.aio_offset = static_cast<int64_t>(read->located.device_offset_bytes);
  iocb* sent = &flight.sent;
  if (Kernel(SYS_io_submit, id, 1, &sent) != 1) {
    std::exchange(flight.file, nullptr)->Release();
    return false;
  }
  if (!read->HasDevice(file)) flight.read.fd = -1;
  client::Meter::CountUntimed(file.attachment().session().activity, shm::Operation::kRead);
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
    const iovec buffer = BufferOf(flight.sent);
    if (!flight.read.Accept(file, buffer, event.res)) {
      const Result<long> again = client::Read(file, {&buffer, buffer.iov_len},
                                              static_cast<int64_t>(flight.offset_bytes), O_DIRECT);
      event.res = AsKernel(again);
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
