// One io_uring_enter()'s way through the entries of a ring.

#include "evfs/posix/calls/calls.h"
#include "evfs/posix/uring/ring.h"

namespace evfs::posix {
namespace {

constexpr io_uring_sqe kNothing = {.opcode = IORING_OP_NOP, .flags = IOSQE_CQE_SKIP_SUCCESS};

// Whether it means something only in the ring that it was given to.
bool NeedsItsRing(const io_uring_sqe& entry) {
  switch (entry.opcode) {
    case IORING_OP_POLL_REMOVE:
    case IORING_OP_TIMEOUT_REMOVE:
    case IORING_OP_ASYNC_CANCEL:
    case IORING_OP_FILES_UPDATE:
    case IORING_OP_PROVIDE_BUFFERS:
    case IORING_OP_REMOVE_BUFFERS:
    case IORING_OP_URING_CMD:
      return true;
    case IORING_OP_MSG_RING:
      return entry.addr == IORING_MSG_SEND_FD;
    case IORING_OP_SPLICE:
    case IORING_OP_TEE:
      if ((entry.splice_flags & SPLICE_F_FD_IN_FIXED) != 0) return true;
      [[fallthrough]];
    default:
      return FileIndexOf(entry) != 0 || (entry.flags & IOSQE_BUFFER_SELECT) != 0 ||
             entry.personality != 0;
  }
}

class Submission {
 public:
  Submission(Ring& ring, int fd, uint32_t flags)
      : ring_(ring),
        fd_(fd),
        flags_(flags & IORING_ENTER_REGISTERED_RING),
        sent_(ring.queues.entry_head()) {}

  Outcome Run(uint32_t count, bool flush_completions);

 private:
  io_uring_sqe& EntryAt(uint32_t position) const { return *ring_.queues.Entry(position); }
  bool IsOwn(const io_uring_sqe& entry) const;
  bool AnyOwn(uint32_t position, uint32_t end) const;

  void Replace(uint32_t position, io_uring_sqe with);
  void Answer(uint32_t position, long result, bool failed);
  bool SendUpTo(uint32_t end, uint32_t flags = 0);

  bool Drain(uint32_t position, uint32_t end);
  void Chain(uint32_t position, uint32_t end);
  std::optional<bool> Serve(uint32_t position, bool last);
  long Register(long fd, uint32_t file_index);
  long UpdateFiles(const io_uring_sqe& entry);
  void Defer(uint32_t position, uint32_t end);

  Ring& ring_;
  const int fd_;
  const uint32_t flags_;
  // The kernel has taken the entries before this.
  uint32_t sent_;
  Status failure_;
  bool stopped_ = false;
};

bool Submission::IsOwn(const io_uring_sqe& entry) const {
  if (ring_.FileOf(entry) != nullptr) return true;
  if (TakesPaths(entry)) return Request(entry, nullptr).ReachesMount();
  if (entry.opcode == IORING_OP_SPLICE)
    return (entry.splice_flags & SPLICE_F_FD_IN_FIXED) == 0 && Concerns(entry.splice_fd_in);
  if (!TakesFile(entry) || (entry.flags & IOSQE_FIXED_FILE) != 0) return false;
  if (entry.opcode == IORING_OP_CLOSE)
    return Sidecars::Peek(entry.fd) != nullptr || Concerns(entry.fd);
  return entry.opcode != IORING_OP_POLL_ADD && WatchesMount(entry.fd);
}

bool Submission::AnyOwn(uint32_t position, uint32_t end) const {
  while (position != end && !IsOwn(EntryAt(position))) ++position;
  return position != end;
}

void Submission::Replace(uint32_t position, io_uring_sqe with) {
  io_uring_sqe& entry = EntryAt(position);
  // If the kernel refuses it, the program hears of that.
  with.user_data = entry.user_data;
  ring_.library_skips = true;
  Ring::Replaced replaced = {position, &entry, {}, with.opcode, with.user_data};
  std::memcpy(replaced.original.data(), &entry, sizeof(entry));
  (void)ring_.replaced.Add(replaced);
  entry = with;
}

void Submission::Answer(uint32_t position, long result, bool failed) {
  const io_uring_sqe& entry = EntryAt(position);
  const bool silent = !failed && (entry.flags & IOSQE_CQE_SKIP_SUCCESS) != 0;
  if (silent) return Replace(position, kNothing);
  if (!ring_.nops_have_results) {
    return Replace(position,
                   MessageTo(ring_.own.get(), entry.user_data, static_cast<int32_t>(result)));
  }
  constexpr int kInjectResult = 1;
  io_uring_sqe nop = {.opcode = IORING_OP_NOP};
  nop.len = result;
  nop.rw_flags = kInjectResult;
  Replace(position, nop);
}

// False if the kernel has stopped short. What has been served stays replaced for the next call.
bool Submission::SendUpTo(uint32_t end, uint32_t flags) {
  if (!stopped_ && (end != sent_ || flags != 0)) {
    const Outcome taken =
        TryKernel(SYS_io_uring_enter, fd_, end - sent_, 0, flags_ | flags, nullptr, 0);
    failure_ = taken.status();
    sent_ += taken.ok() ? *taken : 0;
    stopped_ = sent_ != end;
  }
  // Programs fill in only the fields that they change. Another thread may have done so already.
  for (const Ring::Replaced& each : ring_.replaced) {
    if (static_cast<int32_t>(sent_ - each.position) > 0 && each.entry->opcode == each.opcode &&
        each.entry->user_data == each.user_data) {
      std::memcpy(each.entry, each.original.data(), each.original.size());
    }
  }
  (void)ring_.replaced.Resize(0);
  return !stopped_;
}

// Waits, if the chain asks for that, until every earlier entry has its completion. The kernel
// cannot do so any more. False if the chain has been dealt with.
bool Submission::Drain(uint32_t position, uint32_t end) {
  bool drains = false;
  for (uint32_t each = position; each != end; ++each) {
    drains |= (EntryAt(each).flags & IOSQE_IO_DRAIN) != 0;
    if ((EntryAt(each).flags & IOSQE_CQE_SKIP_SUCCESS) != 0) ring_.program_skips = true;
  }
  if (!ring_.drain_next && (!drains || (!ring_.library_skips && !AnyOwn(position, end))))
    return true;
  if (ring_.program_skips) {
    ring_.drain_next = false;
    for (uint32_t each = position; drains && each != end; ++each) {
      Answer(each, each == position ? -EOPNOTSUPP : -ECANCELED, /*failed=*/true);
    }
    return !drains;
  }
  if (!SendUpTo(position)) return false;
  const Queues& queues = ring_.queues;
  while (static_cast<int32_t>(sent_ - queues.completion_tail()) > 0 &&
         (queues.flags() & IORING_SQ_CQ_OVERFLOW) == 0) {
    if (Flights* const flights = ring_.flights) (void)flights->Await(UINT32_MAX);
    // Chains in the side ring go on only between the slices.
    const timespec slice = ToTimespec(kMillisecondNs);
    const io_uring_getevents_arg limit = {.ts = static_cast<uint64_t>(AsWord(&slice))};
    const uint32_t wanted =
        static_cast<int32_t>(sent_ - queues.completion_tail()) > 0 ? queues.ready() + 1 : 0;
    Kernel(SYS_io_uring_enter, fd_, 0, wanted,
           flags_ | IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG, &limit, sizeof(limit));
  }
  ring_.drain_next = drains;
  for (uint32_t each = position; each != end; ++each) EntryAt(each).flags &= ~IOSQE_IO_DRAIN;
  return true;
}

// Moves what an open has given into a slot.
long Submission::Register(long fd, uint32_t file_index) {
  if (fd < 0) return fd;
  const KernelFd opened(fd);
  File* const file = Process::current()->descriptors.Exchange(opened.get(), nullptr);
  const auto install = [&]() -> Outcome {
    TRY_ASSIGN(Flights * flights, ring_.MakeFlights());
    TRY_ASSIGN(const KernelFd filler, file != nullptr ? FixedFiles::MakeFiller() : KernelFd());
    const long result = flights->side().Install(file != nullptr ? filler.get() : opened.get(),
                                                ring_.own.get(), file_index);
    if (result >= 0)
      TRY(ring_.fixed.Set(file_index == IORING_FILE_INDEX_ALLOC ? result : file_index - 1, file));
    return result;
  };
  const Outcome installed = install();
  if (file != nullptr) file->Release();
  return AsKernel(installed);
}

long Submission::UpdateFiles(const io_uring_sqe& entry) {
  const Outcome updated = ring_.SetFiles(
      entry.off, reinterpret_cast<const int*>(entry.addr), entry.len, [&](const int* fds) {
        const io_uring_rsrc_update update = {.offset = static_cast<uint32_t>(entry.off),
                                             .data = static_cast<uint64_t>(AsWord(fds))};
        return TryKernel(SYS_io_uring_register, ring_.own.get(), IORING_REGISTER_FILES_UPDATE,
                         &update, entry.len);
      });
  return AsKernel(updated);
}

// Gives whether it has failed; or nothing if it is the kernel's, or must wait in a chain.
std::optional<bool> Submission::Serve(uint32_t position, bool last) {
  const io_uring_sqe& entry = EntryAt(position);
  std::optional<long> result;
  bool fails = false;
  if (entry.opcode == IORING_OP_FILES_UPDATE) {
    if (!ring_.MayConcern(entry) || static_cast<uint32_t>(entry.off) == IORING_FILE_INDEX_ALLOC)
      return std::nullopt;
    result = UpdateFiles(entry);
  } else if (entry.opcode == IORING_OP_ASYNC_CANCEL) {
    Flights* const flights = ring_.flights;
    if (flights == nullptr || entry.cancel_flags != 0 || !flights->Cancel(entry.addr))
      return std::nullopt;
    result = 0;
  } else if (!IsOwn(entry)) {
    return std::nullopt;
  } else {
    Request request(entry, ring_.FileOf(entry));
    result = request.TryNow();
    if (!result && !last) return std::nullopt;
    if (!result) {
      const Result<Flights*> flights = ring_.MakeFlights();
      if (flights.ok() && (*flights)->Start(entry, request.file())) {
        Replace(position, kNothing);
        return false;
      }
      result = request.Run();
    }
    if (FileIndexOf(entry) != 0) result = Register(*result, entry.file_index);
    fails = request.Fails(*result);
  }
  fails |= *result < 0;
  Answer(position, *result, fails);
  return fails;
}

void Submission::Chain(uint32_t position, uint32_t end) {
  while (position != end) {
    const uint8_t flags = EntryAt(position).flags;
    const std::optional<bool> failed = Serve(position, position + 1 == end);
    if (!failed) break;
    const bool cancels = *failed && (flags & IOSQE_IO_HARDLINK) == 0;
    for (++position;
         position != end && (cancels || EntryAt(position).opcode == IORING_OP_LINK_TIMEOUT);
         ++position) {
      // Linux says nothing of the rest if only the failure was asked for.
      cancels && (flags & IOSQE_CQE_SKIP_SUCCESS) != 0
          ? Replace(position, kNothing)
          : Answer(position, -ECANCELED, /*failed=*/true);
    }
  }
  if (AnyOwn(position, end)) return Defer(position, end);
  for (; position != end; ++position) {
    if (const uint32_t index = FileIndexOf(EntryAt(position)); index != 0)
      (void)ring_.fixed.Set(index - 1, nullptr);
  }
}

void Submission::Defer(uint32_t position, uint32_t end) {
  const Result<Flights*> made = ring_.MakeFlights();
  if (!made.ok() || !(*made)->BeginChain(end - position)) {
    Answer(position, made.ok() ? -ENOMEM : -made.code(), /*failed=*/true);
    while (++position != end) Answer(position, -ECANCELED, /*failed=*/true);
    return;
  }
  Flights& flights = **made;
  for (; position != end; ++position) {
    const io_uring_sqe& entry = EntryAt(position);
    const bool last = position + 1 == end;
    io_uring_sqe instead = kNothing;
    if (entry.opcode == IORING_OP_CLOSE && ring_.fixed.Find(entry.file_index - 1) != nullptr) {
      // The links before it hold the file, so the slot can be emptied now.
      (void)ring_.fixed.Set(entry.file_index - 1, nullptr);
      instead.opcode = IORING_OP_CLOSE;
      instead.file_index = entry.file_index;
      io_uring_sqe report = {.opcode = IORING_OP_NOP, .flags = entry.flags};
      report.user_data = entry.user_data;
      flights.LinkKernels(report, 0, last);
    } else if (NeedsItsRing(entry) || IsOwn(entry)) {
      flights.LinkOwn(entry, ring_.FileOf(entry), NeedsItsRing(entry) ? EOPNOTSUPP : 0, last);
    } else if ((entry.flags & IOSQE_FIXED_FILE) == 0) {
      flights.LinkKernels(entry, 0, last);
    } else if (const uint32_t slot = flights.side().TakeSlot(); slot != 0) {
      instead = FileTo(flights.side().fd(), entry.fd, slot + 1);
      flights.LinkKernels(entry, slot, last);
    } else {
      flights.LinkOwn(entry, nullptr, ENFILE, last);
    }
    Replace(position, instead);
  }
  // The side ring must have its files first.
  SendUpTo(end);
}

Outcome Submission::Run(uint32_t count, bool flush_completions) {
  const uint32_t first = sent_;
  const uint32_t limit = first + std::min(count, ring_.queues.pending());
  uint32_t position = first;
  while (position != limit && !stopped_ && ring_.queues.Entry(position) != nullptr) {
    uint32_t end = position + 1;
    while (end != limit && ring_.queues.Entry(end) != nullptr &&
           (EntryAt(end - 1).flags & kLinks) != 0)
      ++end;
    bool concerns = ring_.drain_next;
    for (uint32_t each = position; each != end; ++each) concerns |= ring_.MayConcern(EntryAt(each));
    if (concerns) {
      failure_ = ring_.KeepDescriptor(fd_);
      if (!failure_.ok()) break;
      if (Drain(position, end)) Chain(position, end);
    }
    position = end;
  }
  const Status failure = failure_;
  // The kernel counts a bad index as dropped.
  if (position != limit && failure.ok()) ++position;
  // The device works while the kernel takes the entries. A chain has been sent up to its end.
  Flights* flights = ring_.flights;
  if (flights != nullptr && flights->MayGather(ring_.queues.ready())) flights = nullptr;
  if (flights != nullptr) flush_completions |= flights->Attend();
  SendUpTo(position, flush_completions ? IORING_ENTER_GETEVENTS : 0);
  if (flights != nullptr) flights->Send();
  if (sent_ == first) TRY(failure.ok() ? failure_ : failure);
  return sent_ - first;
}

}  // namespace

Outcome Submit(Ring& ring, int fd, uint32_t count, uint32_t flags) {
  return Submission(ring, fd, flags).Run(count, (flags & IORING_ENTER_GETEVENTS) != 0);
}

}  // namespace evfs::posix
