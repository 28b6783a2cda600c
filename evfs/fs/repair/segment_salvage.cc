#include "evfs/fs/repair/segment_salvage.h"

#include <algorithm>

#include "evfs/base/range_set.h"
#include "evfs/fs/log/records.h"
#include "evfs/fs/names/tree.h"

namespace evfs::fs {
namespace {

using State = Remnant::State;

// Other bytes are most unlikely to pass for this many records in a row.
constexpr int kRecordsToResume = 4;

bool IsNumber(uint32_t inode) { return inode != 0 && inode < kMaxInodes; }

bool LooksRight(const InodeRecord& record, std::string_view target) {
  return IsNumber(record.inode) && record.generation != 0 && IsValidMode(record.mode) &&
         record.size_bytes <= shm::kMaxFileBytes &&
         (target.empty() || (S_ISLNK(record.mode) && target.size() == record.size_bytes));
}
bool LooksRight(const FreeRecord& record, std::string_view tail) {
  return IsNumber(record.inode) && tail.empty();
}
bool LooksRight(const LinkRecord& record, std::string_view name) {
  return IsNumber(record.directory) && IsNumber(record.inode) && IsValidName(name);
}
bool LooksRight(const RenameRecord& record, std::string_view names) {
  return IsNumber(record.from_directory) && IsNumber(record.to_directory) && record.exchange <= 1 &&
         record.from_name_bytes < names.size() &&
         IsValidName(names.substr(0, record.from_name_bytes)) &&
         IsValidName(names.substr(record.from_name_bytes));
}
bool LooksRight(const XattrRecord& record, std::string_view tail) {
  return IsNumber(record.inode) && record.name_bytes != 0 && record.name_bytes <= tail.size() &&
         record.remove <= 1;
}
bool LooksRight(const PackedRecord& record, std::string_view tail) {
  return IsNumber(record.inode) && record.block < kEndBlock &&
         record.first_page % kClusterPages + record.pages() <= kClusterPages && tail.empty();
}
bool LooksRight(const ClusterRecord& record, std::string_view tail) {
  return IsNumber(record.inode) && record.cluster != 0 && record.moved <= 1 && tail.empty();
}
bool LooksRight(const CutRecord& record, std::string_view tail) {
  return IsNumber(record.inode) && record.first_page < record.end_page && tail.empty();
}
bool LooksRight(const DataRecord& record, std::string_view bytes) {
  return IsNumber(record.inode) && !bytes.empty() &&
         record.offset_bytes + bytes.size() <= kPageBytes;
}

// The length of what looks like a record at the start of `bytes`, or 0.
size_t RecordBytes(std::string_view bytes) {
  const std::optional<RawRecord> record = RawRecord::Take(bytes);
  const auto check = [](const auto& body, std::string_view tail) { return LooksRight(body, tail); };
  return record && record->Visit(check, false) ? sizeof(RecordHeader) + record->bytes.size() : 0;
}

// `end` is where the records may stop.
bool ResumesAt(std::string_view segment, size_t at, size_t end) {
  for (int count = 0; count < kRecordsToResume && at < end; ++count) {
    const size_t bytes = RecordBytes(segment.substr(at));
    if (bytes == 0) return false;
    at += bytes;
  }
  return true;
}

}  // namespace

std::vector<Remnant> FindRemnants(std::string_view pages, std::optional<uint32_t> payload_bytes) {
  const std::string_view segment =
      payload_bytes ? pages.substr(0, sizeof(SegmentHeader) + *payload_bytes) : pages;
  // With no header, only the zeroes at the end of the last page can be taken for padding.
  const size_t end = payload_bytes
                         ? segment.size()
                         : std::max(segment.find_last_not_of('\0') + 1,
                                    segment.size() - kPageBytes + sizeof(SegmentHeader) + 1);
  std::vector<Range> records;
  std::vector<State> page_states(pages.size() / kPageBytes, State::kSound);
  bool located = false;
  for (size_t at = sizeof(SegmentHeader); at < end;) {
    if (const size_t bytes = RecordBytes(segment.substr(at))) {
      records.push_back({at, at + bytes});
      at += bytes;
      continue;
    }
    // The damage may start inside the record before.
    const size_t from = records.empty() ? 0 : records.back().begin;
    const size_t broke_at = at;
    while (++at < end && !ResumesAt(segment, at, end)) {
    }
    const size_t to = at < end ? at : pages.size();
    // If whole pages are destroyed, that explains the break. Less may come with more nearby.
    const Range whole{DivideUp(from, kPageBytes), to / kPageBytes};
    const bool destroyed = whole.begin < whole.end && whole.end * kPageBytes > broke_at;
    const Range bad = destroyed ? whole : Range{from / kPageBytes, DivideUp(to, kPageBytes)};
    for (uint64_t page = bad.begin; page < bad.end; ++page) {
      page_states[page] = std::max(page_states[page], destroyed ? State::kGap : State::kDoubtful);
    }
    located = true;
  }
  // Pages that a lost write left as they were have no header, and hold the records of old.
  if (!payload_bytes && page_states[0] != State::kGap) located = false;

  std::vector<Remnant> remnants;
  size_t reached = sizeof(SegmentHeader);
  for (const Range& record : records) {
    const State state = std::max(*std::max_element(&page_states[record.begin / kPageBytes],
                                                   &page_states[(record.end - 1) / kPageBytes] + 1),
                                 located ? State::kSound : State::kDoubtful);
    if (state == State::kGap) continue;
    if (std::exchange(reached, record.end) != record.begin) remnants.emplace_back();
    remnants.push_back({state, segment.substr(record.begin, record.size())});
  }
  if (reached < end) remnants.emplace_back();
  return remnants;
}

}  // namespace evfs::fs
