#include "evfs/adapters/rocksdb/random_reads.h"

#include <array>
#include <optional>
#include <utility>

namespace evfs::adapters {
namespace {

using rocksdb::FSReadRequest;
using rocksdb::IODebugContext;
using rocksdb::IOOptions;
// Its request is const in some releases.
template <typename Function>
Function CallbackOf(IOStatus (rocksdb::FSRandomAccessFile::*)(FSReadRequest&, const IOOptions&,
                                                              Function, void*, void**,
                                                              rocksdb::IOHandleDeleter*,
                                                              IODebugContext*));
using Callback = decltype(CallbackOf(&rocksdb::FSRandomAccessFile::ReadAsync));

// A request's tag points to one of these. Under its lane's mutex.
using Outcome = std::optional<int64_t>;

// A queue that threads share. An iterator may move between threads with a read in flight, and a
// process may have more threads than it can have busy queues.
struct Lane {
  // Locks a lane that is free, if there is one.
  static Lane& Take(std::unique_lock<std::mutex>& lock);

  void Submit(const OpenFile& file, const FSReadRequest& request, Outcome& outcome) {
    int result = queue != nullptr ? 0 : evfs_queue_create(&queue);
    if (result == 0) {
      result = evfs_submit_pread(queue, file.handle.get(), request.scratch, request.len,
                                 request.offset, &outcome);
    }
    if (result != 0) outcome = result;
  }
  int64_t Await(const Outcome& outcome) const {
    while (!outcome) {
      std::array<evfs_completion, 32> done;
      const int count = evfs_poll(queue, done.data(), done.size(), EVFS_FOREVER);
      for (int i = 0; i < count; ++i) *static_cast<Outcome*>(done[i].tag) = done[i].result;
    }
    return *outcome;
  }

  alignas(64) std::mutex mutex;
  evfs_queue* queue = nullptr;
};

Lane& Lane::Take(std::unique_lock<std::mutex>& lock) {
  static std::array<Lane, 64> lanes;
  static thread_local size_t favourite = 0;
  for (size_t tries = 0; tries < lanes.size(); ++tries) {
    lock = std::unique_lock(lanes[favourite].mutex, std::try_to_lock);
    if (lock) return lanes[favourite];
    favourite = (favourite + 1) % lanes.size();
  }
  lock = std::unique_lock(lanes[favourite].mutex);
  return lanes[favourite];
}

struct AsyncRead {
  ~AsyncRead() { Await(); }

  int64_t Await() const {
    const std::lock_guard guard(lane->mutex);
    return lane->Await(outcome);
  }

  std::shared_ptr<const OpenFile> file;
  FSReadRequest request;
  // Empty once it has been called.
  Callback callback;
  void* argument;
  Lane* lane = nullptr;
  Outcome outcome = {};
};

class RandomReader final : public rocksdb::FSRandomAccessFile {
 public:
  explicit RandomReader(OpenFile file) : file_(std::make_shared<OpenFile>(std::move(file))) {}

  IOStatus Read(uint64_t offset, size_t bytes, const IOOptions&, rocksdb::Slice* data,
                char* scratch, IODebugContext*) const override {
    if (scratch != nullptr || bytes == 0) return file_->Read(offset, bytes, scratch, data);
    // With allow_mmap_reads, plain and cuckoo tables ask once for all of the file, and keep it.
    const std::lock_guard guard(mutex_);
    return file_->Read(offset, bytes, kept_.emplace_back(new char[bytes]).get(), data);
  }

  IOStatus MultiRead(FSReadRequest* requests, size_t count, const IOOptions&,
                     IODebugContext*) override {
    std::vector<Outcome> outcomes(count);
    std::unique_lock<std::mutex> lock;
    Lane& lane = Lane::Take(lock);
    for (size_t i = 0; i < count; ++i) lane.Submit(*file_, requests[i], outcomes[i]);
    for (size_t i = 0; i < count; ++i) {
      FSReadRequest& request = requests[i];
      request.status = file_->EndRead(lane.Await(outcomes[i]), request.scratch, &request.result);
    }
    return IOStatus::OK();
  }

  IOStatus ReadAsync(FSReadRequest& request, const IOOptions&, Callback callback, void* argument,
                     void** handle, rocksdb::IOHandleDeleter* deleter, IODebugContext*) override {
    auto* read = new AsyncRead{file_, {}, std::move(callback), argument};
    read->request.offset = request.offset;
    read->request.len = request.len;
    read->request.scratch = request.scratch;
    std::unique_lock<std::mutex> lock;
    read->lane = &Lane::Take(lock);
    read->lane->Submit(*file_, request, read->outcome);
    *handle = read;
    *deleter = [](void* erased) { delete static_cast<AsyncRead*>(erased); };
    return IOStatus::OK();
  }

  IOStatus Prefetch(uint64_t offset, size_t bytes, const IOOptions&, IODebugContext*) override {
    return bytes != 0 ? file_->Advise(offset, bytes, POSIX_FADV_WILLNEED) : IOStatus::OK();
  }
  void Hint(AccessPattern pattern) override {
    constexpr std::array kAdvice = {POSIX_FADV_NORMAL, POSIX_FADV_RANDOM, POSIX_FADV_SEQUENTIAL,
                                    POSIX_FADV_WILLNEED, POSIX_FADV_DONTNEED};
    static_assert(kNormal == 0 && kRandom == 1 && kSequential == 2 && kWontNeed == 4);
    file_->Advise(0, 0, kAdvice[pattern]).PermitUncheckedError();
  }
  IOStatus InvalidateCache(size_t offset, size_t bytes) override {
    return file_->Advise(offset, bytes, POSIX_FADV_DONTNEED);
  }
  bool use_direct_io() const override { return file_->direct; }

 private:
  std::shared_ptr<const OpenFile> file_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<char[]>> kept_;
};

}  // namespace

std::unique_ptr<rocksdb::FSRandomAccessFile> NewRandomReader(OpenFile file) {
  return std::make_unique<RandomReader>(std::move(file));
}

void FinishReads(const std::vector<void*>& handles, bool abort) {
  for (void* handle : handles) {
    auto* read = static_cast<AsyncRead*>(handle);
    if (read == nullptr || !read->callback) continue;
    FSReadRequest& request = read->request;
    request.status = read->file->EndRead(read->Await(), request.scratch, &request.result);
    // RocksDB's header says that an aborted read has no callback, but its reader frees its own
    // state only there, and its own file system does as this does.
    if (abort) {
      request.result = {};
      request.status = IOStatus::Aborted();
    }
    std::exchange(read->callback, nullptr)(request, read->argument);
  }
}

}  // namespace evfs::adapters
