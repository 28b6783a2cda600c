#pragma once

#include <cstdint>
#include <vector>

#include "evfs/base/result.h"
#include "evfs/engine/session.h"
#include "evfs/shm/commons.h"

namespace evfs::engine {

// Hands out the Descriptions in the commons. Processes share them and die without a word, so nobody
// gives one back: those that no Reference names are collected. First poller only.
class Descriptions {
 public:
  Descriptions(const Sessions& sessions, shm::Commons& commons)
      : sessions_(sessions), commons_(commons) {}

  // See CallKind::kAssignDescriptions.
  Status Assign(Session& session, uint32_t first_reference, uint64_t count);

  // By number: whether some Reference has it, for a file that is open.
  std::vector<bool> FindOpen() const { return Mark(true); }

 private:
  std::vector<bool> Mark(bool open_only) const;
  void Collect();

  const Sessions& sessions_;
  shm::Commons& commons_;
  std::vector<uint32_t> unused_;
  // Those from here on have never been used.
  uint32_t end_ = 1;
  uint32_t collect_at_ = 0;
};

}  // namespace evfs::engine
