#include "evfs/engine/allowance.h"

#include <algorithm>
#include <utility>

namespace evfs::engine {
namespace {

// Enough for a ring full of the smallest appends, which cost a page each.
constexpr uint64_t kMaxAllowancePages = 32768;
// With less to give, a thread would ask again at once.
constexpr uint64_t kMinAllowancePages = 2 * kClusterPages;
// One channel gets at most this part of what is left.
constexpr uint64_t kShares = 16;
// Appends pay for a further cluster once, but may not need it until that allowance has ended.
constexpr uint64_t kSlackPages = kClusterPages;

}  // namespace

void TopUp(fs::Space& space, Channel& channel) {
  Allowance& allowance = channel.allowance;
  if (allowance.left_pages >= kMaxAllowancePages / 4 * 3) return;
  const uint64_t wanted = std::min(space.spare_pages() / kShares, kMaxAllowancePages);
  if (wanted < kMinAllowancePages || allowance.left_pages >= wanted / 4 * 3) return;
  if (!std::exchange(allowance.has_slack, true)) space.BeginAllowance(kSlackPages);
  space.BeginAllowance(wanted - std::exchange(allowance.left_pages, wanted));
  channel.consumer.channel().allowed_pages = allowance.taken_pages + allowance.left_pages;
}

void Cancel(fs::Space& space, Channel& channel) {
  Allowance& allowance = channel.allowance;
  if (std::exchange(allowance.has_slack, false)) space.EndAllowance(kSlackPages);
  space.EndAllowance(std::exchange(allowance.left_pages, 0));
}

}  // namespace evfs::engine
