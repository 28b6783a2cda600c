#include "evfs/blob/salvage.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <set>
#include <tuple>

#include "evfs/base/log.h"
#include "evfs/base/zeroes.h"
#include "evfs/blob/builtin_store.h"

namespace evfs {
namespace blobstore {
namespace {

using Effect = StoreDamage::Effect;

// Looking for a flipped bit takes milliseconds, and with more bad pages than this, is not the cure.
constexpr size_t kMaxPagesToCorrect = 64;

// CRC-32C over a page tells any one flipped bit from any other, and from any two.
bool CorrectOneBit(Page page) {
  size_t ones = 0;
  for (const std::byte byte : page) ones += std::popcount(std::to_integer<uint8_t>(byte));
  if (ones == 1) {
    std::ranges::fill(page, std::byte{0});
    return true;
  }
  for (size_t bit = 0; bit < 8 * kPageBytes; ++bit) {
    page[bit / 8] ^= std::byte{1} << bit % 8;
    if (IsSealed(page)) return true;
    page[bit / 8] ^= std::byte{1} << bit % 8;
  }
  return false;
}

// Most of a page is the zeroes after its descriptors, and the checksum shows where those began.
bool CorrectPadding(Page page) {
  std::array<std::byte, kPageBytes> trial;
  std::ranges::copy(page, trial.begin());
  for (size_t at = kCrcOffset - sizeof(kNoPage); at-- != 0;) {
    if (std::exchange(trial[at], std::byte{0}) == std::byte{0} || !IsSealed(trial)) continue;
    std::ranges::copy(trial, page.begin());
    return true;
  }
  return false;
}

void AppendCluster(std::vector<ClusterRun>& runs, uint32_t cluster) {
  if (runs.empty() || runs.back().end() != cluster) runs.push_back({cluster, 0});
  ++runs.back().count;
}

class Salvage {
 public:
  Salvage(Device& device, SalvageMode mode)
      : device_(device), repair_(mode == SalvageMode::kRepair) {}

  Task<Result<SalvagedStore>> Run(std::span<const FoundBlob> found) {
    CO_TRY(co_await LoadGuard());
    if (guard_->log_unreadable()) MendSuperBlock(Effect::kNone, "the metadata log cannot be read");
    for (const std::string& cause : guard_->bad_pages()) damage_.push_back({Effect::kNone, cause});
    MendPages();
    for (const FoundBlob& blob : found) CO_TRY(Restore(blob));
    CountOwners();
    for (BlobRecord& blob : kept_.blobs) CO_TRY(co_await Unshare(blob));
    CheckSuperBlob();
    if (repair_ && !damage_.empty()) {
      CO_TRY(co_await guard_->Flush());  // Copies before the roots that lead to them.
      CO_TRY(co_await guard_->CommitMended());
      CO_TRY(co_await guard_->Flush());  // The log is found only through the super block.
    }
    auto store = std::make_unique<BuiltinStore>(std::move(guard_), std::move(kept_), !repair_);
    for (const BlobId id : changed_) {
      if (repair_) CO_TRY(co_await store->Rewrite(id));
    }
    SalvagedStore salvaged{std::move(store), std::move(damage_), {}};
    for (uint32_t cluster = next_free_; cluster < claimed_.size(); ++cluster) {
      if (!claimed_[cluster]) salvaged.unowned.push_back(cluster);
    }
    co_return salvaged;
  }

 private:
  const Geometry& geometry() const { return guard_->geometry(); }

  Task<Status> LoadGuard() {
    CO_TRY(co_await device_.Connect());
    if (repair_) CO_TRY(co_await device_.Claim());
    const PageBuffer buffer(kPageBytes);
    const Page page = PageOf(buffer);
    const Status read = co_await Guard::ReadSuperPage(device_, page);
    if (!read.ok()) std::ranges::fill(page, std::byte{0});
    auto loaded = co_await Guard::LoadAll(device_, page);
    if (loaded.ok() || IsSealed(page) || loaded.code() == ENOTSUP) {
      CO_TRY_ASSIGN(guard_, std::move(loaded));
      co_return Status();
    }
    if (CorrectOneBit(page) && IsSealed(page)) {
      CO_TRY_ASSIGN(guard_, co_await Guard::LoadAll(device_, page));
      MendSuperBlock(Effect::kNone, "the super block has a flipped bit");
      co_return Status();
    }
    const bool rebuilt = co_await RebuildSuperBlock(page);
    if (rebuilt) co_return Status();
    CO_TRY(read.status());
    if (loaded.code() != EUCLEAN) co_return loaded.status();
    co_return BeyondRepair("its super block is destroyed");
  }

  // The log at the end of the device has the layout, or in format 1 that follows from the size.
  // Taking it on trust could destroy whatever else the device holds by now, so mostly sound
  // metadata must be where it says.
  Task<bool> RebuildSuperBlock(Page page) {
    Result<Geometry> layout = Geometry::ForDevice(device_.size_bytes());
    if (!layout.ok()) co_return false;
    Tap tap(device_);
    GuardLog log(tap, layout->size_bytes());
    if (const Status read = co_await log.Load(); !read.ok()) co_return false;
    layout->cluster_mask_pages = MaskPages(layout->metadata_pages);
    if (log.geometry()) layout = *log.geometry();
    EncodeSuperBlock({*layout, std::nullopt}, page);
    auto loaded = co_await Guard::LoadAll(device_, page);
    if (!loaded.ok() || !(*loaded)->found_log()) co_return false;
    const StoreScan scan = (*loaded)->Scan();
    if (scan.blobs.size() <= scan.problems.size()) co_return false;
    guard_ = std::move(*loaded);
    MendSuperBlock(guard_->super_blob() ? Effect::kNone : Effect::kSuperBlobUnset,
                   "the super block is destroyed");
    co_return true;
  }

  void MendSuperBlock(Effect effect, std::string cause) {
    std::array<std::byte, kPageBytes> page;
    guard_->image().Get(0, page);
    guard_->Mend(0, page);
    damage_.push_back({effect, std::move(cause)});
  }

  void MendPages() {
    const std::vector<uint32_t> numbers = guard_->image().PagesFrom(geometry().metadata_start());
    std::array<std::byte, kPageBytes> page;
    size_t bad_pages = 0;
    for (const uint32_t number : numbers) {
      guard_->image().Get(number, page);
      if (IsSealed(page) || IsParity(page)) continue;
      const uint32_t index = number - geometry().metadata_start();
      if (++bad_pages <= kMaxPagesToCorrect && CorrectOneBit(page)) {
        guard_->Mend(number, page);
        damage_.push_back(
            {Effect::kNone, fmt::format("metadata page {} has a flipped bit", index)});
      } else if (bad_pages <= kMaxPagesToCorrect && CorrectPadding(page)) {
        guard_->Mend(number, page);
        damage_.push_back({Effect::kNone, fmt::format("metadata page {} has stray bytes", index)});
      } else {
        Drop(index, page, fmt::format("metadata page {} is unreadable or corrupt", index));
      }
    }
    for (const uint32_t number : numbers) {
      guard_->image().Get(number, page);
      if (IsSealed(page) && DecodeLinks(page).sequence == 0) {
        KeepWhatIsSound(number - geometry().metadata_start(), page);
      }
    }
  }

  void Drop(uint32_t index, ConstPage page, std::string cause) {
    BlobRecord guess;
    std::ignore = DecodeBlobPage(page, guess);
    damage_.push_back({Effect::kLost, std::move(cause), IdOfRoot(index), std::move(guess.label)});
    const std::array<std::byte, kPageBytes> blank{};
    guard_->Mend(geometry().metadata_start() + index, blank);
  }

  void KeepWhatIsSound(uint32_t root, ConstPage page) {
    BlobRecord blob;
    const Status status = ReadBlob(geometry(), guard_->image(), root, blob);
    if (!status.ok()) {
      std::string cause = fmt::format("blob {:#x} {}", blob.id, status.message());
      if (blob.label.empty()) return Drop(root, page, std::move(cause));
      damage_.push_back({Effect::kShortened, std::move(cause), blob.id, blob.label});
      changed_.insert(blob.id);
    }
    kept_.blobs.push_back(std::move(blob));
  }

  Status Restore(const FoundBlob& found) {
    std::set<uint32_t> taken;
    for (const BlobRecord& blob : kept_.blobs) {
      taken.insert(RootOfId(blob.id));
      taken.insert(blob.chain.begin(), blob.chain.end());
    }
    uint32_t root = 0;
    while (taken.contains(root) || IdOfRoot(root) == guard_->super_blob()) ++root;
    if (root >= geometry().metadata_pages) return BeyondRepair("its metadata is full");
    BlobRecord& blob = kept_.blobs.emplace_back(BlobRecord{IdOfRoot(root), found.label, {}, {}});
    for (const uint32_t cluster : found.clusters) AppendCluster(blob.runs, cluster);
    changed_.insert(blob.id);
    damage_.push_back({Effect::kNone, found.cause});
    return {};
  }

  void CountOwners() {
    owners_.assign(geometry().clusters + 1, 0);
    for (const BlobRecord& blob : kept_.blobs) {
      for (const ClusterRun& run : blob.runs) {
        ++owners_[run.first];
        --owners_[run.end()];
      }
    }
    std::partial_sum(owners_.begin(), owners_.end(), owners_.begin());
    claimed_.assign(geometry().clusters, false);
    next_free_ = geometry().first_data_cluster();
  }

  std::optional<uint32_t> TakeFreeCluster() {
    while (next_free_ < geometry().clusters && owners_[next_free_] != 0) ++next_free_;
    if (next_free_ == geometry().clusters) return std::nullopt;
    return next_free_++;
  }

  // Nothing here tells which owner of a cluster is the true one, so each but the first gets a copy.
  Task<Status> Unshare(BlobRecord& blob) {
    std::vector<ClusterRun> runs;
    std::vector<uint64_t> shared;
    uint64_t clusters = 0;
    bool room = true;
    for (const ClusterRun& run : blob.runs) {
      for (uint32_t cluster = run.first; room && cluster < run.end(); ++cluster) {
        uint32_t kept = cluster;
        if (claimed_[cluster]) {
          changed_.insert(blob.id);
          const std::optional<uint32_t> copy = TakeFreeCluster();
          room = copy.has_value();
          if (!room) break;
          if (repair_) CO_TRY(co_await CopyCluster(cluster, kept = *copy));
        }
        claimed_[cluster] = true;
        if (owners_[cluster] > 1) shared.push_back(clusters);
        AppendCluster(runs, kept);
        ++clusters;
      }
    }
    if (changed_.contains(blob.id)) blob.runs = std::move(runs);
    if (!shared.empty()) {
      std::string cause =
          fmt::format("blob {:#x} shares {} of its clusters with another", blob.id, shared.size());
      damage_.push_back(
          {Effect::kShared, std::move(cause), blob.id, blob.label, std::move(shared)});
    }
    if (!room) {
      std::string cause =
          fmt::format("blob {:#x} shares clusters that there is no room to copy", blob.id);
      damage_.push_back({Effect::kShortened, std::move(cause), blob.id, blob.label});
    }
    co_return Status();
  }

  Task<Status> CopyCluster(uint32_t from, uint32_t to) {
    const PageBuffer bytes(kClusterBytes);
    const iovec buffer = bytes.as_iovec();
    CO_TRY(co_await guard_->Read(from * kClusterBytes, std::span(&buffer, 1)));
    co_return co_await guard_->Write(to * kClusterBytes, std::span(&buffer, 1));
  }

  void CheckSuperBlob() {
    kept_.super_blob = guard_->super_blob();
    if (!kept_.super_blob || std::ranges::count(kept_.blobs, *kept_.super_blob, &BlobRecord::id)) {
      return;
    }
    damage_.push_back({Effect::kSuperBlobUnset, "the super blob is missing", *kept_.super_blob});
    kept_.super_blob.reset();
    std::array<std::byte, kPageBytes> page;
    EncodeSuperBlock({geometry(), std::nullopt}, page);
    guard_->Mend(0, page);
  }

  Device& device_;
  const bool repair_;
  std::unique_ptr<Guard> guard_;
  StoreScan kept_;
  std::vector<StoreDamage> damage_;
  // Blobs whose pages no longer say what `kept_` does.
  std::set<BlobId> changed_;

  // By cluster: how many blobs list it, and whether one of them has been given it.
  std::vector<int64_t> owners_;
  std::vector<bool> claimed_;
  uint32_t next_free_ = 0;
};

}  // namespace
}  // namespace blobstore

Task<Result<SalvagedStore>> SalvageStore(Device& device, SalvageMode mode,
                                         std::span<const FoundBlob> found) {
  blobstore::Salvage salvage(device, mode);
  co_return co_await salvage.Run(found);
}

}  // namespace evfs
