#include "evfs/posix/uring/flights.h"

#include "evfs/client/data/file_io.h"
#include "evfs/client/session/meter.h"

namespace evfs::posix {
namespace {

constinit const timespec kNever = {INT32_MAX, 0};
constinit const timespec kAtOnce = {};

}  // namespace

Flights::Flight& Flights::Take(const io_uring_sqe& entry, File* file, bool own) {
  void* const room = first_free_ != nullptr
                         ? std::exchange(first_free_, first_free_->next_free)
                         : static_cast<void*>(storage_ + end_++ * sizeof(Flight));
  Flight& flight = *new (room) Flight;
  flight.user_data = entry.user_data;
  flight.flags = entry.flags;
  const bool retained = file != nullptr && file->Retain();
  if (own) flight.request.emplace(entry, retained ? file : nullptr);
  if (file != nullptr && !retained) flight.request->Refuse(EBADF);
  ++count_;
  return flight;
}

void Flights::AddToSide(io_uring_sqe entry, Flight& flight, Part part) {
  entry.user_data = TagOf(flight, part);
  ++flight.awaited;
  side_.Add(entry);
}

void Flights::Drop(Flight& flight) {
  if (--flight.awaited != 0) return;
  if (flight.request && flight.request->file() != nullptr) flight.request->file()->Release();
  if (flight.slot != 0) side_.FreeSlot(flight.slot);
  flight.request.reset();
  flight.next_free = std::exchange(first_free_, &flight);
  --count_;
}

bool Flights::Start(const io_uring_sqe& entry, File* file) {
  if (count_ == kCapacity) return false;
  Launch(Take(entry, file, /*own=*/true));
  return true;
}

void Flights::Launch(Flight& flight) {
  const Request& request = *flight.request;
  File* const file = request.file();
  ++flight.awaited;
  if (file != nullptr && !ReadDevice(flight)) {
    client::CallQueue::Transfer transfer = {
        .file = file, .buffer = request.buffer(), .tags = {TagOf(flight, kKernels)}};
    if (request.reads() || request.writes()) transfer.offset_bytes = request.offset_bytes();
    if (request.reads()) {
      transfer.flags = (file->flags() & O_DIRECT) != 0 ? shm::kCallDirect : 0;
    } else if (request.writes()) {
      transfer.kind = shm::CallKind::kWriteDirect;
      transfer.flags = client::SyncCallFlags(file->flags());
    } else {
      transfer.kind = shm::CallKind::kSync;
      transfer.flags = request.data_only() ? shm::kCallDataOnly : 0;
    }
    auto started = queue_.Start(transfer);
    for (; started.code() == EAGAIN; started = queue_.Start(transfer)) {
      (void)queue_.queue_pair()->Doze([this] { return queue_.AnyFinished(); });
      CollectReplies();
    }
    if (started.ok() && !*started) return;
    Finish(flight, started.ok() ? (*started)->result : -started.code());
  } else if (file == nullptr) {
    Finish(flight, request.Run());
  }
  Drop(flight);
}

bool Flights::ReadDevice(Flight& flight) {
  const Request& request = *flight.request;
  const iovec& buffer = request.buffer();
  File& file = *request.file();
  if (!request.reads() || (file.flags() & O_DIRECT) == 0) return false;
  const std::optional planned = DeviceRead::Plan(file, buffer, request.offset_bytes());
  if (!planned) return false;
  flight.device_read = *planned;
  if (gathered_count_ == gathered_.size()) AddGathered();
  gathered_[gathered_count_++] = &flight;
  if (reads_until_gathering_ != 0) --reads_until_gathering_;
  ++flight.awaited;
  client::Meter::CountUntimed(file.attachment().session().activity, shm::Operation::kRead);
  const cpu_set_t& far = file.attachment().reader().view().header().device.far_processors;
  if (++device_reads_ == 1) meets_interrupt_ = !CPU_ISSET(ThisProcessor(), &far);
  return true;
}

void Flights::AddGathered() {
  for (Flight* flight : std::span(gathered_).first(std::exchange(gathered_count_, 0))) {
    const DeviceRead& planned = flight->device_read;
    const Request& request = *flight->request;
    // The number may be the program's by now.
    io_uring_sqe read = {.opcode = IORING_OP_READ,
                         .fd = planned.HasDevice(*request.file()) ? planned.fd : -1};
    read.off = planned.located.device_offset_bytes;
    read.addr = AsWord(request.buffer().iov_base);
    read.len = request.buffer().iov_len;
    read.user_data = TagOf(*flight, kDeviceRead);
    side_.Add(read);
  }
}

void Flights::FinishDeviceRead(Flight& flight, int result) {
  --device_reads_;
  const Request& request = *flight.request;
  File& file = *request.file();
  if (!flight.device_read.Accept(file, request.buffer(), result))
    return Finish(flight, request.Run());
  file.Report(IN_ACCESS);
  Finish(flight, result);
}

bool Flights::BeginChain(uint32_t links) {
  if (links > kMaxLinks || count_ + links > kCapacity) return false;
  side_.MakeRoom(2 * links);
  attended_ = false;
  return true;
}

void Flights::LinkOwn(const io_uring_sqe& entry, File* file, int refusal, bool last) {
  Flight& flight = Take(entry, file, /*own=*/true);
  if (refusal != 0) flight.request->Refuse(refusal);
  flight.request->KeepArguments();
  flight.caller = Caller::Current();
  flight.gated = !last;
  AddToSide({.opcode = IORING_OP_NOP, .flags = static_cast<uint8_t>(last ? 0 : IOSQE_IO_LINK)},
            flight, kTurn);
  if (last) return;
  io_uring_sqe gate = {.opcode = IORING_OP_TIMEOUT, .flags = IOSQE_IO_LINK};
  gate.addr = AsWord(&kNever);
  gate.len = 1;
  gate.timeout_flags = IORING_TIMEOUT_ETIME_SUCCESS;
  AddToSide(gate, flight, kGate);
}

void Flights::LinkKernels(io_uring_sqe entry, uint32_t slot, bool last) {
  Flight& flight = Take(entry, nullptr, /*own=*/false);
  flight.slot = slot;
  if (slot != 0) entry.fd = static_cast<int>(slot);
  entry.flags &= ~(IOSQE_CQE_SKIP_SUCCESS | IOSQE_IO_DRAIN | (last ? kLinks : 0));
  // A registered buffer is also plain memory.
  if (entry.opcode == IORING_OP_READ_FIXED || entry.opcode == IORING_OP_WRITE_FIXED) {
    entry.opcode = entry.opcode == IORING_OP_READ_FIXED ? IORING_OP_READ : IORING_OP_WRITE;
    entry.buf_index = 0;
  }
  AddToSide(entry, flight, kKernels);
}

bool Flights::Cancel(uint64_t user_data) {
  for (const Flight& flight : used()) {
    if (flight.awaited == 0 || flight.request || flight.user_data != user_data) continue;
    io_uring_sqe cancel = {.opcode = IORING_OP_ASYNC_CANCEL};
    cancel.addr = TagOf(flight, kKernels);
    side_.Add(cancel);
    return true;
  }
  return false;
}

void Flights::TakeTurn(Flight& flight) {
  const Caller own = Caller::Current();
  Caller::Become(flight.caller);
  const std::optional<long> result = flight.request->TryNow();
  Caller::Become(own);
  result ? Finish(flight, *result) : Launch(flight);
}

void Flights::Finish(Flight& flight, long result) {
  const bool fails = flight.request->Fails(result);
  Post(flight, result, fails);
  flight.failed = fails && (flight.flags & IOSQE_IO_HARDLINK) == 0;
  if (flight.gated) ChangeGate(flight);
}

void Flights::ChangeGate(Flight& flight) {
  io_uring_sqe change = {.opcode = IORING_OP_TIMEOUT_REMOVE};
  change.addr = TagOf(flight, kGate);
  if (!flight.failed) {
    change.addr2 = AsWord(&kAtOnce);
    change.timeout_flags = IORING_TIMEOUT_UPDATE;
  }
  AddToSide(change, flight, kGateChange);
}

void Flights::Post(const Flight& flight, long result, bool failed, uint32_t flags) {
  if (!failed && (flight.flags & IOSQE_CQE_SKIP_SUCCESS) != 0) return;
  side_.Add(MessageTo(target_.get(), flight.user_data, static_cast<int32_t>(result), flags));
  ++posted_;
}

void Flights::Handle(const SideRing::Completion& completion) {
  if (completion.user_data < kParts) return;
  Flight& flight = *reinterpret_cast<Flight*>(RoundDown(completion.user_data, kParts));
  switch (completion.user_data % kParts) {
    case kKernels:
      Post(flight, completion.res, completion.res < 0,
           completion.flags & (IORING_CQE_F_MORE | IORING_CQE_F_NOTIF));
      if ((completion.flags & IORING_CQE_F_MORE) != 0) return;
      break;
    case kTurn:
      completion.res == 0 ? TakeTurn(flight) : Post(flight, completion.res, /*failed=*/true);
      break;
    case kGate:
      flight.gated = false;
      break;
    case kGateChange:
      // The kernel may not have come to the gate yet.
      if (completion.res == -ENOENT && flight.gated) ChangeGate(flight);
      break;
    default:
      FinishDeviceRead(flight, completion.res);
  }
  Drop(flight);
}

void Flights::CollectReplies() {
  while (const auto done = queue_.TakeFinished()) {
    Flight& flight = *reinterpret_cast<Flight*>(done->tags[0]);
    Finish(flight, done->result);
    Drop(flight);
  }
}

void Flights::Collect() {
  CollectReplies();
  if (sleepers_ != 0 && side_.has_completions()) side_.Add({.opcode = IORING_OP_NOP});
  while (const auto completion = side_.TakeCompletion()) Handle(*completion);
  AddGathered();
  side_.Send();
}

}  // namespace evfs::posix
