#include "evfs/blob/guard_log.h"

#include <algorithm>
#include <array>

#include "evfs/base/log.h"
#include "evfs/base/zeroes.h"
#include "evfs/bdev/io_buffers.h"

namespace evfs::blobstore {
namespace {

struct LogHeader {
  std::array<char, 8> magic = {'E', 'V', 'F', 'S', 'G', 'L', 'O', 'G'};
  uint32_t version = 2;
  uint32_t page_count = 0;
  uint32_t blank_from = 0;
  uint32_t reserved = 0;
};

// One checksum over all the copies would not do: it is the same for any sealed pages.
struct LogEntry {
  uint32_t number = 0;
  uint32_t crc = 0;
};

constexpr size_t EntryOffset(size_t index) { return sizeof(LogHeader) + index * sizeof(LogEntry); }
constexpr size_t kGeometryOffset = kCrcOffset - sizeof(Geometry);
static_assert(sizeof(Geometry) == 12);
static_assert(EntryOffset(1) == 32 && EntryOffset(GuardLog::kMaxPages) <= kGeometryOffset);

}  // namespace

Task<Status> GuardLog::Load() {
  const PageBuffer first(kPageBytes);
  iovec buffer = first.as_iovec();
  torn_ = true;
  CO_TRY(co_await device_.Read(offset_bytes_, std::span(&buffer, 1)));
  const LogHeader ours;
  const auto header = LoadAt<LogHeader>(first.bytes(), 0);
  if (header.magic != ours.magic || !IsSealed(PageOf(first))) co_return Status();
  if (header.version > ours.version) {
    co_return Fail(ENOTSUP, "the volume was written by a newer EvFS; use that version");
  }
  if (header.page_count > kMaxPages) co_return BeyondRepair("the metadata log is too long");
  blank_from_ = header.blank_from;
  if (header.version > 1) geometry_ = LoadAt<Geometry>(first.bytes(), kGeometryOffset);
  torn_ = header.page_count != 0;
  if (header.page_count == 0) co_return Status();

  record_ = PageBuffer((1 + header.page_count) * kPageBytes);
  buffer = {PageOf(record_, 1).data(), header.page_count * kPageBytes};
  CO_TRY(co_await device_.Read(offset_bytes_ + kPageBytes, std::span(&buffer, 1)));
  for (size_t i = 0; i < header.page_count; ++i) {
    const auto entry = LoadAt<LogEntry>(first.bytes(), EntryOffset(i));
    if (PageCrc(copy(i)) != entry.crc ||
        !(IsSealed(copy(i)) || IsParity(copy(i)) || IsAllZero(copy(i)))) {
      numbers_.clear();
      co_return Status();
    }
    numbers_.push_back(entry.number);
  }
  torn_ = false;
  co_return Status();
}

Task<Status> GuardLog::Commit(std::vector<uint32_t> numbers, const MetadataImage& image,
                              const Geometry& geometry, uint32_t blank_from) {
  EVFS_CHECK(numbers.size() <= kMaxPages);
  PageBuffer record((1 + numbers.size()) * kPageBytes);
  LogHeader header;
  header.page_count = numbers.size();
  header.blank_from = blank_from;
  StoreAt(record.bytes(), 0, header);
  StoreAt(record.bytes(), kGeometryOffset, geometry);
  for (size_t i = 0; i < numbers.size(); ++i) {
    const Page page = PageOf(record, 1 + i);
    image.Get(numbers[i], page);
    StoreAt(record.bytes(), EntryOffset(i), LogEntry{numbers[i], PageCrc(page)});
  }
  Seal(PageOf(record));

  // The old record may be the only whole copy of its pages until they are durable in place. If it
  // was loaded, it may not even be durable itself.
  if (!in_place_flush_) {
    if (torn_) CO_TRY(co_await Spoil());
    if (!numbers_.empty()) CO_TRY(co_await Flush());
    CO_TRY(co_await WriteInPlace());
  }
  CO_TRY(co_await FlushThrough(in_place_flush_.value_or(0)));

  record_ = std::move(record);
  numbers_ = std::move(numbers);
  const iovec buffer = record_.as_iovec();
  CO_TRY(co_await tap_.Write(offset_bytes_, std::span(&buffer, 1)));
  CO_TRY(co_await Flush());
  co_return co_await WriteInPlace();
}

// A torn record has been taken as never written. Part of a new one, or even of a blank page, could
// supply just the bytes that it lacks, so it is first overwritten with bytes that no record has.
Task<Status> GuardLog::Spoil() {
  const PageBuffer noise(kPageBytes);
  std::ranges::fill(noise.bytes(), std::byte{0xa5});
  const iovec buffer = noise.as_iovec();
  co_return co_await tap_.Write(offset_bytes_, std::span(&buffer, 1));
}

Task<Status> GuardLog::WriteInPlace() {
  std::vector<iovec> buffers(numbers_.size());
  TaskGroup writes;
  for (size_t first = 0, end = 0; first < numbers_.size(); first = end) {
    while (end < numbers_.size() && numbers_[end] == numbers_[first] + (end - first)) ++end;
    buffers[first] = {PageOf(record_, 1 + first).data(), (end - first) * kPageBytes};
    writes.Spawn(tap_.Write(numbers_[first] * kPageBytes, std::span(&buffers[first], 1)));
  }
  CO_TRY(co_await writes.Join());
  in_place_flush_ = flushes_started_ + 1;
  co_return Status();
}

Task<Status> GuardLog::FlushThrough(uint64_t flush) {
  while (flushes_finished_ < flush && flush_failure_.ok()) {
    if (flushes_started_ > flushes_finished_) {
      co_await flush_finished_.Wait();
      continue;
    }
    ++flushes_started_;
    const Status flushed = co_await device_.Flush();
    if (flush_failure_.ok()) flush_failure_ = flushed;
    ++flushes_finished_;
    flush_finished_.WakeAll();
  }
  co_return flush_failure_;
}

Task<Status> GuardLog::WriteDurably(uint64_t offset_bytes, std::span<const iovec> buffers) {
  CO_TRY(flush_failure_);
  const Status written = co_await tap_.WriteDurably(offset_bytes, buffers);
  // A place that takes no write at all is no sign of a failed flush.
  if (!written.ok()) CO_TRY(co_await tap_.Write(offset_bytes, buffers));
  if (flush_failure_.ok()) flush_failure_ = written;
  co_return flush_failure_;
}

}  // namespace evfs::blobstore
