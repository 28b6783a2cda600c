#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "evfs/base/log.h"
#include "evfs/blob/blob_store.h"

namespace evfs::fs {

// What is wrong with a volume. A mount stops at the first finding; fsck goes on, and keeps them.
class Damage {
 public:
  enum class Policy : uint8_t { kRefuse, kSalvage };

  explicit Damage(Policy policy) : policy_(policy) {}

  bool salvaging() const { return policy_ == Policy::kSalvage; }

  // Gives EUCLEAN, unless the caller is to leave the damaged part out and go on.
  template <typename... Args>
  Status Report(fmt::format_string<Args...> format, Args&&... args) {
    std::string what = fmt::format(format, std::forward<Args>(args)...);
    if (!salvaging()) return {EUCLEAN, what};
    if (count_++ < kMaxKept) findings_.push_back(std::move(what));
    return {};
  }

  uint64_t count() const { return count_; }
  // The first of them.
  const std::vector<std::string>& findings() const { return findings_; }

  // The inodes that are not as they were: those that have lost data, those that have lost their
  // attributes, and those that a lost record may have changed.
  std::set<uint32_t> hurt_inodes;
  std::set<uint32_t> stand_ins;
  std::set<uint32_t> unsure_inodes;
  // Names that the tree could not take, by directory and text, with their inode or 0.
  std::map<std::pair<uint32_t, std::string>, uint32_t> loose_names;
  // Whether any record is lost.
  bool has_gaps = false;
  // Clusters, by blob and index, that may hold another blob's bytes.
  std::set<std::pair<BlobId, uint64_t>> shared_clusters;

 private:
  static constexpr uint64_t kMaxKept = 100;

  Policy policy_;
  uint64_t count_ = 0;
  std::vector<std::string> findings_;
};

}  // namespace evfs::fs
