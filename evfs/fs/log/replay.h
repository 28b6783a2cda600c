#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "evfs/fs/log/records.h"
#include "evfs/fs/repair/damage.h"
#include "evfs/fs/volume.h"

namespace evfs::fs {

inline constexpr char kMalformedRecord[] = "a record is cut short or of no known kind";

// Rebuilds a volume's memory from records that it does not believe. It writes nothing.
class Replay {
 public:
  struct Piece {
    uint32_t offset_bytes = 0;
    std::string bytes;
  };
  // File data that no later record has revoked, by inode and page, oldest first.
  using Data = std::map<std::pair<uint32_t, uint32_t>, std::vector<Piece>>;

  Replay(Volume& volume, Damage& damage) : volume_(volume), damage_(damage) {}

  // Stops at the first that does not fit, with EUCLEAN. Also appends all but the DataRecords to
  // `metadata`, if that is given.
  Status ApplyAll(std::string_view records, std::string* metadata = nullptr);

  Data& data() { return data_; }

  template <typename Body>
  Status Apply(const Body& body, std::string_view tail) {
    return volume_.tree.Apply(body, tail);
  }
  Status Apply(const FreeRecord& record, std::string_view tail);
  Status Apply(const PackedRecord& record, std::string_view tail);
  Status Apply(const ClusterRecord& record, std::string_view tail);
  Status Apply(const CutRecord& record, std::string_view tail);
  Status Apply(const DataRecord& record, std::string_view bytes);

 private:
  Status BadExtent(uint32_t inode);
  void Revoke(uint32_t inode, uint32_t first, uint32_t end);

  Volume& volume_;
  Damage& damage_;
  Data data_;
  std::vector<uint32_t> unused_blocks_;
};

}  // namespace evfs::fs
