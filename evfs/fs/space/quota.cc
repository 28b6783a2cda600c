#include "evfs/fs/space/quota.h"

namespace evfs::fs {

Task<Status> Quota::Refill() {
  Report();
  const Space::Refill refill = co_await parts_.reclaimer.Ask(
      [spare = spare_pages()](Reclaimer& first) { return Finished(first.RefillQuota(spare)); });
  held_pages_ += refill.added_pages;
  target_pages_ = refill.target_pages;
  refused_ = target_pages_ == 0;
  co_return Status();
}

void Quota::RefillIfLow() {
  if (spare_pages() <= target_pages_ / 2 && refills_.size() == 0 && !refused_) {
    refills_.Spawn(Refill());
  }
}

bool Quota::TryTake(uint64_t pages, Space::Claim claim) {
  if (pages == 0) return true;
  RefillIfLow();
  if (pages > (claim == Space::Claim::kAllowance ? held_pages_ : spare_pages())) return false;
  held_pages_ -= pages;
  spent_pages_ += pages;
  return true;
}

Task<Status> Quota::Take(uint64_t pages, Space::Claim claim) {
  Report();
  CO_TRY(co_await parts_.reclaimer.Ask(
      [pages, claim](Reclaimer& reclaimer) { return reclaimer.Take(pages, claim); }));
  reported_.packed_pages += pages;
  refused_ = false;
  co_return Status();
}

void Quota::Report() {
  const uint64_t excess = spare_pages() - std::min(spare_pages(), target_pages_);
  held_pages_ -= excess;
  const uint64_t quota_pages = std::exchange(spent_pages_, 0) + excess;
  const Layouts::Totals change = parts_.layouts.totals() - reported_;
  reported_ = parts_.layouts.totals();
  if (quota_pages == 0 && change == Layouts::Totals()) return;
  parts_.space.TellLater([=](Space& space) { space.NoteReport(change, quota_pages); });
}

Task<> Quota::Return() {
  co_await refills_.WaitForFewerThan(1);
  target_pages_ = 0;
  Report();
}

void Quota::Tick() {
  refused_ = false;
  Report();
}

}  // namespace evfs::fs
