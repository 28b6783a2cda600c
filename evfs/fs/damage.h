#pragma once

#include <cstdint>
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

  // Files that have lost data.
  std::set<uint32_t> hurt_inodes;
  struct LostName {
    uint32_t directory = 0;
    uint32_t inode = 0;
    std::string text;
  };
  // Names whose inode was gone when they were read.
  std::vector<LostName> lost_names;
  // Clusters, by blob and index, that may hold another blob's bytes.
  std::set<std::pair<BlobId, uint64_t>> shared_clusters;

 private:
  static constexpr uint64_t kMaxKept = 100;

  Policy policy_;
  uint64_t count_ = 0;
  std::vector<std::string> findings_;
};

}  // namespace evfs::fs
