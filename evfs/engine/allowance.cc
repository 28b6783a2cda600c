#include "evfs/engine/allowance.h"

#include <algorithm>
#include <utility>

namespace evfs::engine {
namespace {

// With less to give, a thread would ask again at once.
constexpr uint64_t kMinAllowancePages = 2 * kClusterPages;
// Appends pay for a further page once, but may not need it until that allowance has ended.
constexpr uint64_t kSlackPages = 1;

}  // namespace

void TopUp(fs::Quota& quota, Channel& channel) {
  Allowance& allowance = channel.allowance;
  const uint64_t fair = quota.fair_allowance_pages();
  const uint64_t spare = quota.spare_pages() - std::min(quota.spare_pages(), kSlackPages);
  const uint64_t wanted = std::min(fair, allowance.left_pages + spare);
  if (wanted < kMinAllowancePages || allowance.left_pages >= wanted / 4 * 3) return;
  if (!std::exchange(allowance.has_slack, true)) quota.BeginAllowance(kSlackPages);
  quota.BeginAllowance(wanted - std::exchange(allowance.left_pages, wanted));
  channel.consumer.AllowPages(allowance.taken_pages + allowance.left_pages);
}

void Cancel(fs::Quota& quota, Channel& channel) {
  Allowance& allowance = channel.allowance;
  if (std::exchange(allowance.has_slack, false)) quota.EndAllowance(kSlackPages);
  quota.EndAllowance(std::exchange(allowance.left_pages, 0));
}

}  // namespace evfs::engine
