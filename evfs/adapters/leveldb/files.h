// LevelDB's kinds of file.
#pragma once

#include <leveldb/env.h>

#include <array>
#include <atomic>

#include "evfs/adapters/database_volume.h"
#include "evfs/adapters/info_log.h"

namespace evfs::adapters::level {

using leveldb::Slice;
using leveldb::Status;

inline Status Failure(int result, const std::string& what, const std::string& cause) {
  return result == -ENOENT ? Status::NotFound(what, cause) : Status::IOError(what, cause);
}

struct OpenFile {
  Status Check(int64_t result) const {
    const auto code = static_cast<int>(result);
    return result >= 0 ? Status::OK() : Failure(code, path, Explain(handle.get(), code));
  }
  Status Read(uint64_t offset, size_t bytes, Slice* data, char* scratch) const {
    const int64_t result = evfs_pread(handle.get(), scratch, bytes, offset);
    *data = {scratch, static_cast<size_t>(std::max<int64_t>(result, 0))};
    return Check(result);
  }

  FileHandle handle;
  std::string path;
};

class SequentialFile final : public leveldb::SequentialFile {
 public:
  explicit SequentialFile(OpenFile file) : file_(std::move(file)) {}

  Status Read(size_t bytes, Slice* data, char* scratch) override {
    Status read = file_.Read(offset_, bytes, data, scratch);
    offset_ += data->size();
    return read;
  }
  Status Skip(uint64_t bytes) override {
    offset_ += bytes;
    return Status::OK();
  }

 private:
  OpenFile file_;
  uint64_t offset_ = 0;
};

// With the kernel, LevelDB maps its tables, and a fault fetches much around it. Here a table is
// fetched whole once it has had so many reads that, had they missed, they would have cost as much.
class RandomAccessFile final : public leveldb::RandomAccessFile {
 public:
  RandomAccessFile(OpenFile file, uint64_t size_bytes)
      : file_(std::move(file)), reads_left_(static_cast<int64_t>(size_bytes / kBytesPerMiss)) {}

  Status Read(uint64_t offset, size_t bytes, Slice* data, char* scratch) const override {
    Status read = file_.Read(offset, bytes, data, scratch);
    if (reads_left_.load(std::memory_order_relaxed) > 0 && --reads_left_ == 0) {
      evfs_fadvise(file_.handle.get(), 0, 0, POSIX_FADV_WILLNEED);
    }
    return read;
  }

 private:
  // About what a device moves in the time of one small read.
  static constexpr uint64_t kBytesPerMiss = 128 << 10;

  OpenFile file_;
  mutable std::atomic<int64_t> reads_left_;
};

// LevelDB appends each record in a few small pieces and then flushes, so those are gathered.
class WritableFile final : public leveldb::WritableFile {
 public:
  WritableFile(OpenFile file, uint64_t size_bytes) : file_(std::move(file)), offset_(size_bytes) {}
  ~WritableFile() override { Close(); }

  Status Append(const Slice& data) override {
    if (file_.handle == nullptr) return file_.Check(-EBADF);
    if (data.size() > buffer_.size() - buffered_) {
      if (Status flushed = Flush(); !flushed.ok()) return flushed;
      if (data.size() > buffer_.size()) return Write(data);
    }
    std::copy_n(data.data(), data.size(), buffer_.data() + buffered_);
    buffered_ += data.size();
    return Status::OK();
  }
  Status Flush() override {
    return buffered_ != 0 ? Write({buffer_.data(), std::exchange(buffered_, 0)}) : Status::OK();
  }
  // This makes the file's name durable too, so a manifest needs no sync of its folder.
  Status Sync() override {
    if (Status flushed = Flush(); !flushed.ok()) return flushed;
    return file_.Check(file_.handle != nullptr ? evfs_fdatasync(file_.handle.get()) : -EBADF);
  }
  Status Close() override {
    Status flushed = Flush();
    file_.handle.reset();
    return flushed;
  }

 private:
  // LevelDB goes on appending to a log after a failure, as if the bytes had been written. Whatever
  // followed would be misaligned, and so lost at the next recovery even if it had been synced.
  Status Write(const Slice& data) {
    if (!failure_.ok()) return failure_;
    failure_ = file_.Check(evfs_pwrite(file_.handle.get(), data.data(), data.size(), offset_));
    offset_ += data.size();
    return failure_;
  }

  OpenFile file_;
  uint64_t offset_;
  Status failure_;
  size_t buffered_ = 0;
  std::array<char, 32 << 10> buffer_;
};

class Logger final : public leveldb::Logger {
 public:
  explicit Logger(OpenFile file) : file_(std::move(file)) {}

  void Logv(const char* format, std::va_list arguments) override {
    AppendToInfoLog(file_.handle.get(), format, arguments);
  }

 private:
  OpenFile file_;
};

}  // namespace evfs::adapters::level
