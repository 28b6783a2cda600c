// The calls of evfs.h on a queue. What cannot be left to the engine is done on the spot.

#include "evfs/client/api/handles.h"
#include "evfs/client/data/call_queue.h"
#include "evfs/client/data/file_io.h"

namespace evfs::api {
namespace {

using client::CallKind;
using Transfer = client::CallQueue::Transfer;

// One submission. The engine gets it in pieces.
struct Job {
  evfs_completion completion;
  // While it is in flight, so that its file may be closed.
  std::optional<AttachmentUse> session = {};
  uint64_t pieces = 1;
  Job* next = nullptr;
};

class Queue {
 public:
  Queue() = default;
  Queue(const Queue&) = delete;
  ~Queue() {
    for (evfs_completion dropped; Take({&dropped, 1}, EVFS_FOREVER) != 0;) {
    }
  }

  // `done_bytes` at the front of the transfer need no call.
  Status Start(const evfs_file& handle, Transfer transfer, size_t done_bytes, void* tag);
  // Runs `work` now, and keeps its result.
  template <typename Work>
  Status Perform(void* tag, Work work) {
    TRY_ASSIGN(Job * job, New<Job>(evfs_completion{tag, 0}));
    job->completion.result = work();
    EndPiece(*job, std::nullopt);
    return {};
  }
  size_t Take(std::span<evfs_completion> out, int64_t timeout_ns);

 private:
  void EndPiece(Job& job, std::optional<int64_t> limit);
  void EndPiece(const client::CallQueue::Outcome& done);
  void Collect();
  void Await(int64_t deadline_ns);

  client::CallQueue calls_;
  client::YieldBackoff backoff_;
  // Those that have finished, oldest first.
  Job* first_ = nullptr;
  Job** end_ = &first_;
};

// `limit` is a failure, or else where the data ended, which is the most that the job can give.
void Queue::EndPiece(Job& job, std::optional<int64_t> limit) {
  int64_t& result = job.completion.result;
  if (limit) result = std::min(result, *limit);
  if (--job.pieces != 0) return;
  job.session.reset();
  *std::exchange(end_, &job.next) = &job;
}

void Queue::EndPiece(const client::CallQueue::Outcome& done) {
  Job& job = *reinterpret_cast<Job*>(done.tags[0]);
  const auto start = static_cast<int64_t>(done.tags[1]);
  if (done.result == static_cast<long>(shm::kMaxTransferBytes)) {
    EndPiece(job, std::nullopt);
  } else {
    EndPiece(job, done.result < 0 ? done.result : start + done.result);
  }
}

void Queue::Collect() {
  while (const auto done = calls_.TakeFinished()) EndPiece(*done);
}

// The queue must not be idle.
void Queue::Await(int64_t deadline_ns) {
  calls_.queue_pair()->WakeEngine();
  const auto finished = [this] { return calls_.AnyFinished(); };
  backoff_.YieldUntil(finished, deadline_ns);
  // After a signal the caller waits again, and a lost engine fails the calls.
  if (!finished()) (void)calls_.queue_pair()->Doze(finished, deadline_ns);
  Collect();
}

Status Queue::Start(const evfs_file& handle, Transfer transfer, size_t done_bytes, void* tag) {
  const iovec whole = transfer.buffer;
  const uint64_t offset_bytes = transfer.offset_bytes;
  TRY_ASSIGN(Job * job, New<Job>(evfs_completion{tag, static_cast<int64_t>(whole.iov_len)},
                                 handle.volume.session));
  Result<std::optional<client::CallQueue::Outcome>> started = std::nullopt;
  do {
    transfer.buffer = {static_cast<char*>(whole.iov_base) + done_bytes,
                       std::min(whole.iov_len - done_bytes, shm::kMaxTransferBytes)};
    transfer.offset_bytes = offset_bytes + done_bytes;
    transfer.tags = {reinterpret_cast<uint64_t>(job), done_bytes};
    while ((started = calls_.Start(transfer)).code() == EAGAIN) Await(INT64_MAX);
    if (started.ok()) {
      ++job->pieces;
      if (const auto& done = *started) EndPiece(*done);
    }
    done_bytes += transfer.buffer.iov_len;
  } while (started.ok() && done_bytes < whole.iov_len);
  EndPiece(*job, started.ok() ? std::nullopt : std::optional(-started.code()));
  return {};
}

size_t Queue::Take(std::span<evfs_completion> out, int64_t timeout_ns) {
  Collect();
  if (first_ == nullptr && timeout_ns != 0) {
    int64_t now_ns = MonotonicNs();
    const int64_t deadline_ns = now_ns + std::min(timeout_ns, INT64_MAX - now_ns);
    while (first_ == nullptr && !calls_.idle() && now_ns < deadline_ns) {
      Await(deadline_ns);
      now_ns = MonotonicNs();
    }
  }
  size_t count = 0;
  for (; count < out.size() && first_ != nullptr; ++count) {
    out[count] = first_->completion;
    Delete(std::exchange(first_, first_->next));
  }
  if (first_ == nullptr) end_ = &first_;
  return count;
}

// Whether the engine can have it as it stands, with no check left to make.
bool IsPlain(const client::File& file, iovec buffer, uint64_t offset_bytes) {
  return file.attachment().alive() && file.regular() && buffer.iov_len != 0 &&
         offset_bytes <= shm::kMaxFileBytes &&
         buffer.iov_len <= shm::kMaxFileBytes - offset_bytes &&
         ((file.flags() & O_DIRECT) == 0 ||
          client::AlignedForDirect({&buffer, buffer.iov_len}, offset_bytes));
}

Status SubmitRead(Queue& queue, evfs_file& handle, iovec buffer, uint64_t offset, void* tag) {
  client::File& file = *handle.file;
  const bool in_place =
      file.attachment().reader().view().header().device.access == shm::DeviceAccess::kMapped;
  if (!file.readable() || in_place || !IsPlain(file, buffer, offset)) {
    return queue.Perform(
        tag, [&] { return evfs_pread(&handle, buffer.iov_base, buffer.iov_len, offset); });
  }
  const bool direct = (file.flags() & O_DIRECT) != 0;
  shm::Reader::Copied cached;
  if (!direct) {
    cached = file.attachment().reader().ReadCached(
        file.node().inode, offset, {static_cast<std::byte*>(buffer.iov_base), buffer.iov_len});
  }
  if (cached.complete) {
    return queue.Perform(
        tag, [&] { return file.attachment().alive() ? static_cast<int64_t>(cached.bytes) : -EIO; });
  }
  return queue.Start(handle,
                     {&file, CallKind::kRead, direct ? shm::kCallDirect : 0, buffer, offset},
                     cached.bytes, tag);
}

Status SubmitWrite(Queue& queue, evfs_file& handle, iovec buffer, uint64_t offset, void* tag) {
  client::File& file = *handle.file;
  if (!file.writable() || (file.flags() & (O_DIRECT | O_APPEND)) != O_DIRECT || file.set_id() ||
      !IsPlain(file, buffer, offset)) {
    return queue.Perform(
        tag, [&] { return evfs_pwrite(&handle, buffer.iov_base, buffer.iov_len, offset); });
  }
  return queue.Start(
      handle, {&file, CallKind::kWriteDirect, client::SyncCallFlags(file.flags()), buffer, offset},
      0, tag);
}

Status SubmitSync(Queue& queue, evfs_file& handle, bool data_only, void* tag) {
  if (!handle.volume.attachment().alive()) {
    return queue.Perform(tag, [&] { return (data_only ? evfs_fdatasync : evfs_fsync)(&handle); });
  }
  return queue.Start(handle, {handle.file, CallKind::kSync, data_only ? shm::kCallDataOnly : 0}, 0,
                     tag);
}

}  // namespace
}  // namespace evfs::api

struct evfs_queue {
  evfs::api::Queue queue;
};

namespace evfs::api {
#pragma GCC visibility push(default)
extern "C" {

int evfs_queue_create(evfs_queue** queue) {
  const Result<evfs_queue*> made = New<evfs_queue>();
  if (made.ok()) *queue = *made;
  return -made.code();
}

void evfs_queue_destroy(evfs_queue* queue) { Delete(queue); }

int evfs_submit_pread(evfs_queue* queue, evfs_file* file, void* buffer, size_t bytes,
                      uint64_t offset, void* tag) {
  return -SubmitRead(queue->queue, *file, {buffer, bytes}, offset, tag).code();
}

int evfs_submit_pwrite(evfs_queue* queue, evfs_file* file, const void* buffer, size_t bytes,
                       uint64_t offset, void* tag) {
  return -SubmitWrite(queue->queue, *file, {const_cast<void*>(buffer), bytes}, offset, tag).code();
}

int evfs_submit_fsync(evfs_queue* queue, evfs_file* file, void* tag) {
  return -SubmitSync(queue->queue, *file, /*data_only=*/false, tag).code();
}

int evfs_submit_fdatasync(evfs_queue* queue, evfs_file* file, void* tag) {
  return -SubmitSync(queue->queue, *file, /*data_only=*/true, tag).code();
}

int evfs_poll(evfs_queue* queue, evfs_completion* completions, int capacity, int64_t timeout_ns) {
  if (capacity <= 0 || timeout_ns < 0) return -EINVAL;
  return static_cast<int>(
      queue->queue.Take({completions, static_cast<size_t>(capacity)}, timeout_ns));
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace evfs::api
