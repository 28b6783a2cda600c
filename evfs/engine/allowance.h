// Allowances: space that is set aside for threads ahead of their writes, so that those need not
// wait to hear of ENOSPC.
//
// A ring's `allowed_pages` counts from its first write, so the thread and the engine each keep a
// running sum and never write the same word.
#pragma once

#include <cstdint>
#include <optional>

#include "evfs/engine/session_rings.h"
#include "evfs/fs/space/quota.h"

namespace evfs::engine {

// For each write that is taken from the ring. Gives the pages for EndAllowance() once it is done,
// or nothing if the write is not in the allowance.
inline std::optional<uint32_t> Spend(Allowance& allowance, const shm::Descriptor& write) {
  allowance.taken_pages += write.cost_pages;
  if ((write.flags & shm::kWriteInAllowance) == 0 || write.cost_pages > allowance.left_pages) {
    return std::nullopt;
  }
  allowance.left_pages -= write.cost_pages;
  return write.cost_pages;
}

// Renews the allowance of a channel that writes, as far as the quota has space to spare.
void TopUp(fs::Quota& quota, Channel& channel);

// Takes the allowance back. The thread must be gone, or have been told a round ago.
void Cancel(fs::Quota& quota, Channel& channel);

}  // namespace evfs::engine
