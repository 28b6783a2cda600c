#include "evfs/fs/repair/losses.h"

#include <fmt/format.h>

#include "evfs/fs/repair/mender.h"

namespace evfs::fs {
namespace {

std::string PathOf(const Tree& tree, uint32_t directory, std::string_view name) {
  std::string path(name);
  while (tree.IsDirectory(directory) && tree.inode(directory).entry != 0) {
    const shm::Entry& entry = tree.entry(tree.inode(directory).entry);
    path = fmt::format("{}/{}", entry.name(), path);
    directory = entry.parent;
  }
  return "/" + path;
}

class Accountant {
 public:
  Accountant(Loaded& loaded, Damage& damage, CheckReport& report)
      : volume_(*loaded.volume),
        tree_(volume_.tree),
        data_(loaded.data),
        damage_(damage),
        report_(report) {}

  Task<Status> Run() {
    for (const uint32_t number : damage_.hurt_inodes) {
      harm_.emplace(number, "has zeroes in place of lost data");
    }
    for (const uint32_t number : damage_.unsure_inodes) {
      if (tree_.IsRegular(number)) co_await Examine(number);
    }
    for (const uint32_t number : damage_.stand_ins) {
      harm_.emplace(number, "has lost its owner, mode and times");
    }
    CO_TRY(Reattach());
    NameAll();
    co_return Status();
  }

 private:
  // Where the last page that holds data ends, less its zeroes.
  Task<uint64_t> EndOfData(uint32_t number) {
    const Layout& layout = volume_.LayoutOf(number);
    uint64_t end_bytes = 0;
    if (auto after = data_.lower_bound({number + 1, 0});
        after != data_.begin() && (--after)->first.first == number) {
      for (const Replay::Piece& piece : after->second) {
        const uint64_t used = piece.offset_bytes + piece.bytes.find_last_not_of('\0') + 1;
        end_bytes = std::max(end_bytes, after->first.second * kPageBytes + used);
      }
    }
    std::optional<uint32_t> last;
    const uint32_t beyond = tree_.inode(number).size_bytes / kPageBytes;
    for (auto page = layout.NextValid(beyond); page && *page != UINT32_MAX;
         page = layout.NextValid(*page + 1)) {
      last = page;
    }
    if (!last) co_return end_bytes;

    const BlobAddress address = LocatePage(layout, volume_.packs, *last);
    const PageBuffer bytes(kPageBytes);
    const iovec buffer = bytes.as_iovec();
    const Status read =
        co_await volume_.store.Read(address.blob, address.offset_bytes, std::span(&buffer, 1));
    const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    const uint64_t used = read.ok() ? text.find_last_not_of('\0') + 1 : kPageBytes;
    co_return std::max(end_bytes, *last * kPageBytes + used);
  }

  // Looks for signs that a lost record was this file's.
  Task<> Examine(uint32_t number) {
    shm::Inode& inode = tree_.inode(number);
    const uint64_t end_bytes = std::min(co_await EndOfData(number), shm::kMaxFileBytes);
    const bool longer = end_bytes > inode.size_bytes;
    if (longer) inode.size_bytes = end_bytes;
    for (uint32_t page = 0; page < DivideUp(inode.size_bytes, kPageBytes); ++page) {
      if (volume_.LayoutOf(number).IsValid(page) || data_.contains({number, page})) continue;
      harm_.emplace(number, "has holes, which may be lost data");
      break;
    }
    if (longer) harm_.emplace(number, "has lost its size, and now ends with its data");
    if (inode.size_bytes == 0) harm_.emplace(number, "is empty, and may have lost its data");
  }

  // The repair's snapshot records these changes, so they need no journal.
  bool GiveName(uint32_t directory, std::string_view name, uint32_t inode) {
    return tree_.Apply(LinkRecord{directory, inode, kKeepTimes}, name).ok();
  }

  Result<uint32_t> LostAndFound() {
    std::string name = "lost+found";
    while (const uint32_t taken = tree_.Child(shm::kRoot.inode, name)) {
      if (tree_.IsDirectory(taken)) return taken;
      name += '_';
    }
    const NodeId id = tree_.UnusedId();
    if (!MakeStandIn(tree_, id, S_IFDIR) || !GiveName(shm::kRoot.inode, name, id.inode)) {
      return Status(ENOSPC, "there is no room for lost+found");
    }
    return id.inode;
  }

  // What stays in the loose names has no inode.
  Status Reattach() {
    if (MakeStandIn(tree_, shm::kRoot, S_IFDIR)) harm_.emplace(shm::kRoot.inode, "is made anew");
    std::erase_if(damage_.loose_names, [this](const auto& loose) {
      return GiveName(loose.first.first, loose.first.second, loose.second);
    });
    for (uint32_t number = 1; number < tree_.end(); ++number) {
      if (!tree_.Exists(number) || tree_.inode(number).links != 0) continue;
      TRY_ASSIGN(const uint32_t folder, LostAndFound());
      std::string name = fmt::format("#{}", number);
      while (tree_.Child(folder, name) != 0) name += '_';
      if (!GiveName(folder, name, number)) return {ENOSPC, "there is no room in lost+found"};
      harm_.emplace(number, "has lost its name");
      ++report_.adopted;
    }
    return {};
  }

  void Name(uint32_t number, uint32_t directory, std::string_view name) {
    if (const auto found = harm_.find(number); found != harm_.end()) {
      report_.lost.push_back(fmt::format("{:?} {}", PathOf(tree_, directory, name), found->second));
    } else if (damage_.unsure_inodes.contains(number)) {
      report_.unsure.push_back(fmt::format(
          "{:?} {}", PathOf(tree_, directory, name),
          tree_.IsDirectory(number) ? "may lack names or changes" : "may lack changes"));
    }
  }

  void NameAll() {
    for (const auto& [name, number] : damage_.loose_names) {
      report_.lost.push_back(fmt::format("{:?} is lost{}", PathOf(tree_, name.first, name.second),
                                         number == 0 ? ", unless it was removed" : ""));
    }
    Name(shm::kRoot.inode, 0, "");
    for (uint32_t number = 1; number < tree_.end(); ++number) {
      if (!tree_.IsDirectory(number)) continue;
      for (EntryRef ref = tree_.names().Oldest(number); ref != 0; ref = tree_.names().Newer(ref)) {
        Name(tree_.entry(ref).inode, number, tree_.entry(ref).name());
      }
    }
  }

  Volume& volume_;
  Tree& tree_;
  const Replay::Data& data_;
  Damage& damage_;
  CheckReport& report_;
  // The worst that is known of each inode.
  std::map<uint32_t, std::string_view> harm_;
};

}  // namespace

Task<Status> AccountForLosses(Loaded& loaded, Damage& damage, CheckReport& report) {
  report.discarded_bytes = loaded.volume->packs.CountEmpty() * kPackClusters * kClusterBytes;
  for (const BlobInfo& blob : loaded.strays)
    report.discarded_bytes += blob.clusters * kClusterBytes;
  Accountant accountant(loaded, damage, report);
  co_return co_await accountant.Run();
}

}  // namespace evfs::fs
