#include "evfs/client/data/call_queue.h"

#include <algorithm>

#include "evfs/client/session/meter.h"

namespace evfs::client {
namespace {

void Count(const CallQueue::Transfer& transfer) {
  shm::Activity& activity = transfer.file->attachment().session().activity;
  if (transfer.kind == CallKind::kRead) Meter::CountReadMiss(activity);
  Meter::CountUntimed(activity, transfer.kind == CallKind::kRead   ? shm::Operation::kRead
                                : transfer.kind == CallKind::kSync ? shm::Operation::kSync
                                                                   : shm::Operation::kWrite);
}

}  // namespace

std::optional<uint32_t> CallQueue::FindRoom(size_t bytes) const {
  const auto found =
      std::search_n(page_used_.begin(), page_used_.end(), DivideUp(bytes, kPageBytes), false);
  if (found == page_used_.end()) return std::nullopt;
  return found - page_used_.begin();
}

void CallQueue::MarkRoom(const Flight& flight, bool used) {
  std::fill_n(&page_used_[flight.first_page], DivideUp(flight.transfer.buffer.iov_len, kPageBytes),
              used);
}

Result<std::optional<CallQueue::Outcome>> CallQueue::Start(const Transfer& transfer) {
  File& file = *transfer.file;
  const std::optional<uint32_t> first_page = FindRoom(transfer.buffer.iov_len);
  if (!first_page || in_flight_ == flights_.size() ||
      (!idle() && &lease_->attachment != &file.attachment())) {
    return Status(EAGAIN);
  }
  Attachment& attachment = file.attachment();
  if (transfer.kind == CallKind::kWriteDirect) TRY(attachment.MayChange());
  if (!file.Retain()) return Status(EBADF);
  bool waits = false;
  if (idle()) {
    QueuePairPool::Slot* free = attachment.queue_pairs().TakeFree(attachment, QueuePairUse::kQueue);
    waits = free == nullptr;
    lease_.emplace(
        attachment,
        waits ? attachment.queue_pairs().Take(attachment, QueuePairUse::kDevice) : *free);
  }
  uint16_t slot = 0;
  while (flights_[slot].serial != 0) ++slot;

  shm::Call call = {.kind = transfer.kind,
                    .slot = slot,
                    .flags = transfer.flags,
                    .length_bytes = transfer.buffer.iov_len,
                    .buffer_offset = static_cast<uint32_t>(*first_page * kPageBytes)};
  QueuePair& queue_pair = *lease_->queue_pair;
  const bool copied = transfer.kind != CallKind::kWriteDirect ||
                      shm::GuardedCopy(queue_pair.buffer() + call.buffer_offset,
                                       transfer.buffer.iov_base, call.length_bytes);
  const Result<uint32_t> serial =
      copied ? queue_pair.Send(file.MakeCall(call, transfer.offset_bytes)) : Status(EFAULT);
  if (!serial.ok()) {
    if (idle()) lease_.reset();
    file.Release();
    return serial.status();
  }
  queue_pair.WakeEngine();
  Count(transfer);
  flights_[slot] = {transfer, *serial, *first_page};
  MarkRoom(flights_[slot], true);
  slot_end_ = std::max<uint16_t>(slot_end_, slot + 1);
  ++in_flight_;
  if (!waits) return std::nullopt;
  (void)queue_pair.AwaitReply(slot, *serial, QueuePair::WaitsFor::kDevice);
  return TakeFinished();
}

bool CallQueue::AnyFinished() const {
  for (uint16_t slot = 0; slot < slot_end_; ++slot) {
    if (flights_[slot].serial != 0 && queue_pair()->TakeReply(slot, flights_[slot].serial))
      return true;
  }
  return false;
}

std::optional<CallQueue::Outcome> CallQueue::TakeFinished() {
  for (uint16_t slot = 0; slot < slot_end_; ++slot) {
    Flight& flight = flights_[slot];
    if (flight.serial == 0) continue;
    std::optional<shm::Reply> reply = queue_pair()->TakeReply(slot, flight.serial);
    if (!reply && lease_->attachment.alive()) continue;
    if (!reply) reply = shm::Reply{.error = EIO};

    const Transfer& transfer = flight.transfer;
    size_t bytes = transfer.buffer.iov_len;
    if (reply->error == 0 && transfer.kind == CallKind::kRead) {
      bytes = std::min(bytes, reply->value);
      if (!shm::GuardedCopy(transfer.buffer.iov_base,
                            queue_pair()->buffer() + flight.first_page * kPageBytes, bytes)) {
        reply->error = EFAULT;
      }
    }
    MarkRoom(flight, false);
    flight.serial = 0;
    if (--in_flight_ == 0) {
      lease_.reset();
      slot_end_ = 0;
    }
    if (reply->error == 0 && bytes != 0) {
      transfer.file->Report(transfer.kind == CallKind::kRead ? IN_ACCESS : IN_MODIFY);
    }
    transfer.file->Release();
    return Outcome{transfer.tags, reply->error != 0 ? -reply->error : static_cast<long>(bytes)};
  }
  return std::nullopt;
}

}  // namespace evfs::client
