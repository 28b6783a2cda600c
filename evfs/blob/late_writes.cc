#include "evfs/blob/late_writes.h"

#include <cstring>
#include <vector>

#include "evfs/base/slice.h"
#include "evfs/base/sync.h"

namespace evfs {
namespace {

constexpr size_t kMaxWritesAtOnce = 32;

Task<Status> WriteRun(Device& target, uint64_t offset_bytes, std::vector<iovec> pages) {
  co_return co_await target.Write(offset_bytes, pages);
}

}  // namespace

void LateWrites::Add(uint64_t offset_bytes, const void* page) {
  std::unique_ptr<Page>& kept = waiting_[offset_bytes];
  if (!kept) kept = std::make_unique_for_overwrite<Page>();
  std::memcpy(kept->data(), page, kPageBytes);
}

Task<Status> LateWrites::RepeatOn(Device& target) {
  leaving_.swap(waiting_);
  TaskGroup writes;
  Slice slice;
  for (auto next = leaving_.begin(); next != leaving_.end();) {
    const uint64_t offset_bytes = next->first;
    std::vector<iovec> run;
    do {
      run.push_back({next->second->data(), kPageBytes});
    } while (++next != leaving_.end() && run.size() < kMaxIoBuffers &&
             next->first == offset_bytes + run.size() * kPageBytes);
    writes.Spawn(WriteRun(target, offset_bytes, std::move(run)));
    co_await writes.WaitForFewerThan(kMaxWritesAtOnce);
  }
  const Status status = co_await writes.Join();
  while (!leaving_.empty()) {
    leaving_.erase(leaving_.begin());
    co_await slice.Spend();
  }
  co_return status;
}

}  // namespace evfs
