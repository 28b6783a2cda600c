// Writing and reading runs of records.
#pragma once

#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "evfs/fs/log/format.h"

namespace evfs::fs {

template <typename Body>
void AppendRecord(std::string& records, const Body& body, std::string_view tail = {}) {
  const RecordHeader header{Body::kKind, static_cast<uint16_t>(sizeof(body) + tail.size())};
  records.append(reinterpret_cast<const char*>(&header), sizeof(header));
  records.append(reinterpret_cast<const char*>(&body), sizeof(body));
  records.append(tail);
}

// A record that has not been checked.
struct RawRecord {
  // Takes the first record off `records`. Nothing if that is cut short.
  static std::optional<RawRecord> Take(std::string_view& records) {
    RecordHeader header;
    if (records.size() < sizeof(header)) return std::nullopt;
    std::memcpy(&header, records.data(), sizeof(header));
    if (records.size() - sizeof(header) < header.bytes) return std::nullopt;
    const RawRecord record{header.kind, records.substr(sizeof(header), header.bytes)};
    records.remove_prefix(sizeof(header) + header.bytes);
    return record;
  }

  // False if the record is too short for a Body.
  template <typename Body>
  bool Split(Body& body, std::string_view& tail) const {
    if (bytes.size() < sizeof(body)) return false;
    std::memcpy(static_cast<void*>(&body), bytes.data(), sizeof(body));
    tail = bytes.substr(sizeof(body));
    return true;
  }

  // What a HeadRecord stands for, unless it is impossible.
  std::optional<PackedRecord> Upgraded() const {
    HeadRecord head;
    std::string_view tail;
    if (!Split(head, tail) || head.inode >= kMaxInodes || head.pages == 0 ||
        head.first_page + head.pages > kClusterPages) {
      return std::nullopt;
    }
    return PackedRecord::Of(head.inode, head.block, head.first_page, head.pages);
  }

  // Calls `visitor` with the body, of its own type, and the tail. Gives `otherwise` if the record
  // is too short or of no known kind.
  template <typename Visitor, typename Outcome>
  Outcome Visit(const Visitor& visitor, const Outcome& otherwise) const {
    const auto as = [&](auto body) -> Outcome {
      std::string_view tail;
      if (!Split(body, tail)) return otherwise;
      return visitor(std::as_const(body), tail);
    };
    switch (kind) {
      case RecordKind::kInode:
        return as(InodeRecord());
      case RecordKind::kFree:
        return as(FreeRecord());
      case RecordKind::kLink:
        return as(LinkRecord());
      case RecordKind::kUnlink:
        return as(UnlinkRecord());
      case RecordKind::kRename:
        return as(RenameRecord());
      case RecordKind::kXattr:
        return as(XattrRecord());
      case RecordKind::kHead:
        if (const std::optional<PackedRecord> record = Upgraded()) {
          return visitor(*record, bytes.substr(sizeof(HeadRecord)));
        }
        return otherwise;
      case RecordKind::kPacked:
        return as(PackedRecord());
      case RecordKind::kCluster:
        return as(ClusterRecord());
      case RecordKind::kCut:
        return as(CutRecord());
      case RecordKind::kData:
        return as(DataRecord());
    }
    return otherwise;
  }

  RecordKind kind;
  std::string_view bytes;
};

}  // namespace evfs::fs
