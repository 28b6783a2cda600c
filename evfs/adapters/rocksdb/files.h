// RocksDB's kinds of file, other than those for reading tables.
#pragma once

#include <rocksdb/file_system.h>

#include <atomic>

#include "evfs/adapters/info_log.h"
#include "evfs/adapters/rocksdb/open_file.h"

namespace evfs::adapters {

using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::Slice;

class SequentialFile final : public rocksdb::FSSequentialFile {
 public:
  explicit SequentialFile(OpenFile file) : file_(std::move(file)) {}

  IOStatus Read(size_t bytes, const IOOptions&, Slice* data, char* scratch,
                IODebugContext*) override {
    IOStatus read = file_.Read(offset_, bytes, scratch, data);
    offset_ += data->size();
    return read;
  }
  IOStatus PositionedRead(uint64_t offset, size_t bytes, const IOOptions&, Slice* data,
                          char* scratch, IODebugContext*) override {
    return file_.Read(offset, bytes, scratch, data);
  }
  IOStatus Skip(uint64_t bytes) override {
    offset_ += bytes;
    return IOStatus::OK();
  }
  IOStatus InvalidateCache(size_t offset, size_t bytes) override {
    return file_.Advise(offset, bytes, POSIX_FADV_DONTNEED);
  }
  bool use_direct_io() const override { return file_.direct; }

 private:
  OpenFile file_;
  uint64_t offset_ = 0;
};

class WritableFile final : public rocksdb::FSWritableFile {
 public:
  WritableFile(OpenFile file, uint64_t size_bytes, const rocksdb::FileOptions& options)
      : FSWritableFile(options), file_(std::move(file)), size_bytes_(size_bytes) {}

  using FSWritableFile::Append;
  using FSWritableFile::PositionedAppend;
  IOStatus Append(const Slice& data, const IOOptions& options, IODebugContext* debug) override {
    return PositionedAppend(data, size_bytes_, options, debug);
  }
  IOStatus PositionedAppend(const Slice& data, uint64_t offset, const IOOptions&,
                            IODebugContext*) override {
    IOStatus written = file_.Write(offset, data);
    if (written.ok()) size_bytes_ = offset + data.size();
    return written;
  }
  IOStatus Truncate(uint64_t size_bytes, const IOOptions&, IODebugContext*) override {
    IOStatus cut = file_.Call("truncating", evfs_ftruncate, size_bytes);
    if (cut.ok()) size_bytes_ = size_bytes;
    return cut;
  }
  // RocksDB would set space aside here. The engine already grows files in whole clusters.
  void PrepareWrite(size_t, size_t, const IOOptions&, IODebugContext*) override {}
  IOStatus Allocate(uint64_t offset, uint64_t bytes, const IOOptions&, IODebugContext*) override {
    return file_.Call("allocating", evfs_fallocate, FALLOC_FL_KEEP_SIZE, offset, bytes);
  }

  // Nothing is buffered here: what was appended already survives this process.
  IOStatus Flush(const IOOptions&, IODebugContext*) override { return IOStatus::OK(); }
  IOStatus Sync(const IOOptions&, IODebugContext*) override {
    return file_.Call("syncing", evfs_fdatasync);
  }
  IOStatus Fsync(const IOOptions&, IODebugContext*) override {
    return file_.Call("syncing", evfs_fsync);
  }
  IOStatus RangeSync(uint64_t offset, uint64_t bytes, const IOOptions&, IODebugContext*) override {
    const unsigned wait = strict_bytes_per_sync_ ? SYNC_FILE_RANGE_WAIT_BEFORE : 0;
    return file_.Call("writing back", evfs_sync_file_range, offset, bytes,
                      wait | SYNC_FILE_RANGE_WRITE);
  }
  IOStatus InvalidateCache(size_t offset, size_t bytes) override {
    return file_.Advise(offset, bytes, POSIX_FADV_DONTNEED);
  }
  IOStatus Close(const IOOptions&, IODebugContext*) override { return file_.Close(); }

  uint64_t GetFileSize(const IOOptions&, IODebugContext*) override { return size_bytes_; }
  bool IsSyncThreadSafe() const override { return true; }
  bool use_direct_io() const override { return file_.direct; }

 private:
  OpenFile file_;
  uint64_t size_bytes_;
};

class RandomRwFile final : public rocksdb::FSRandomRWFile {
 public:
  explicit RandomRwFile(OpenFile file) : file_(std::move(file)) {}

  IOStatus Write(uint64_t offset, const Slice& data, const IOOptions&, IODebugContext*) override {
    return file_.Write(offset, data);
  }
  IOStatus Read(uint64_t offset, size_t bytes, const IOOptions&, Slice* data, char* scratch,
                IODebugContext*) const override {
    return file_.Read(offset, bytes, scratch, data);
  }
  IOStatus Flush(const IOOptions&, IODebugContext*) override { return IOStatus::OK(); }
  IOStatus Sync(const IOOptions&, IODebugContext*) override {
    return file_.Call("syncing", evfs_fdatasync);
  }
  IOStatus Fsync(const IOOptions&, IODebugContext*) override {
    return file_.Call("syncing", evfs_fsync);
  }
  IOStatus Close(const IOOptions&, IODebugContext*) override { return file_.Close(); }

 private:
  OpenFile file_;
};

class Directory final : public rocksdb::FSDirectory {
 public:
  explicit Directory(OpenFile file) : file_(std::move(file)) {}

  IOStatus Fsync(const IOOptions&, IODebugContext*) override {
    return file_.Call("syncing", evfs_fsync);
  }
  IOStatus Close(const IOOptions&, IODebugContext*) override { return file_.Close(); }

 private:
  OpenFile file_;
};

// RocksDB's own logger falls silent for good after one failed write, and in a build with
// assertions, as Debian's is, it ends the process at the next line.
class Logger final : public rocksdb::Logger {
 public:
  explicit Logger(OpenFile file) : file_(std::move(file)) {}

  using rocksdb::Logger::Logv;
  void Logv(const char* format, va_list arguments) override {
    size_bytes_ += AppendToInfoLog(file_.handle.get(), format, arguments);
  }
  size_t GetLogFileSize() const override { return size_bytes_; }

 private:
  // The file stays open until the logger goes, since another thread may still be logging.
  rocksdb::Status CloseImpl() override { return rocksdb::Status::OK(); }

  OpenFile file_;
  std::atomic<size_t> size_bytes_ = 0;
};

}  // namespace evfs::adapters
