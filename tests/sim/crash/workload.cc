#include "tests/sim/crash/workload.h"

#include <fcntl.h>

#include <cstdio>
#include <cstring>

#include "evfs/fs/data/cached_writes.h"

namespace evfs::crash {
namespace {

using shm::CallKind;
using shm::NodeId;

// Takes `path`, and all below it, out of `names`, under the new prefix.
Names TakeTree(Names& names, const std::string& path, const std::string& renamed) {
  Names taken;
  std::erase_if(names, [&](const auto& entry) {
    if (entry.first != path && !entry.first.starts_with(path + "/")) return false;
    taken[renamed + entry.first.substr(path.size())] = entry.second;
    return true;
  });
  return taken;
}

}  // namespace

// The history knows nothing of its files, so no commit may part their coming from their going.
void Workload::StartPredicting() {
  fs::Journal& journal = engine_.volume().journal;
  const fs::Journal::Mark before = journal.appended();
  client_.StartPredicting();
  if (journal.committing() || journal.durable() > before) EVFS_CHECK(client_.SyncAll().ok());
}

void Workload::Begin(std::string what) { log_ += fmt::format("\n{}: {}", ++moment_.started, what); }

bool Workload::End(const Status& status) {
  if (!status.ok()) log_ += fmt::format(": {}", status.message());
  moment_.returned = moment_.started;
  return status.ok();
}

NodeId Workload::FileAt(const std::string& path) const {
  const auto found = history_.names().find(path);
  return found != history_.names().end() && S_ISREG(found->second.mode) ? found->second.id
                                                                        : NodeId{};
}

void Workload::Make(const std::string& path, uint32_t mode) {
  Begin(fmt::format("make {} {:o}", path, mode));
  const std::string target = S_ISLNK(mode) ? fmt::format("target{}", moment_.started) : "";
  const Result<NodeId> made = client_.Make(path, mode, target);
  if (!End(made.status())) return;
  Names names = history_.names();
  names[path] = {*made, mode, target};
  history_.SetNames(moment_.started, std::move(names));
  if (S_ISREG(mode)) history_.SetContent(moment_.started, *made, {});
}

void Workload::MakeThenName(const std::string& path, size_t bytes) {
  Begin(fmt::format("make, write {} bytes and name {}", bytes, path));
  constexpr uint32_t kMode = S_IFREG | 0600;
  SimClient::Call make = SimClient::On(shm::kRoot, CallKind::kMake, 0, 0, kMode);
  make.call.flags = shm::kCallOpen;
  make.call.reference = client_.Hold({});
  const Result<shm::Reply> made = client_.Ask(make);
  Status status = made.status();
  if (status.ok()) status = client_.Write(made->node, 0, Pattern(moment_.started, {0, bytes}));
  if (status.ok()) {
    SimClient::Call link = client_.At(path, CallKind::kLink);
    link.call.other = made->node;
    status = client_.Do(link);
  }
  client_.Release(make.call.reference);
  if (!End(status)) return;
  Names names = history_.names();
  names[path] = {made->node, kMode, ""};
  history_.SetNames(moment_.started, std::move(names));
  Content content;
  content.Put({0, bytes}, moment_.started);
  history_.SetContent(moment_.started, made->node, content);
}

void Workload::Link(const std::string& from, const std::string& to) {
  Begin(fmt::format("link {} {}", from, to));
  if (!End(client_.Link(from, to))) return;
  Names names = history_.names();
  names[to] = names.at(from);
  history_.SetNames(moment_.started, std::move(names));
}

void Workload::Remove(const std::string& path) {
  Begin("remove " + path);
  Names names = history_.names();
  const bool directory = names.contains(path) && S_ISDIR(names.at(path).mode);
  if (!End(directory ? client_.Do(client_.At(path, CallKind::kRemoveDirectory))
                     : client_.Unlink(path))) {
    return;
  }
  names.erase(path);
  history_.SetNames(moment_.started, std::move(names));
}

void Workload::Rename(const std::string& from, const std::string& to, uint32_t flags) {
  Begin(fmt::format("rename {} {} {}", from, to, flags));
  if (!End(client_.Rename(from, to, flags))) return;
  Names names = history_.names();
  const NodeId moved = names.at(from).id;
  const NodeId other = names.contains(to) ? names.at(to).id : NodeId{};
  if (moved == other) return;
  Names arriving = TakeTree(names, from, to);
  Names leaving = TakeTree(names, to, from);
  names.merge(arriving);
  if (flags == RENAME_EXCHANGE) names.merge(leaving);
  history_.SetNames(moment_.started, std::move(names));
  if (other.inode != 0) history_.TieToNames(moved);
  if (flags == RENAME_EXCHANGE) history_.TieToNames(other);
}

void Workload::ChangeNode(NodeId id, const std::function<void(Node&)>& change) {
  Names names = history_.names();
  for (auto& [path, node] : names) {
    if (node.id == id) change(node);
  }
  history_.SetNames(moment_.started, std::move(names));
}

void Workload::Chmod(const std::string& path, uint32_t permissions) {
  Begin(fmt::format("chmod {} {:o}", path, permissions));
  SimClient::Call call =
      SimClient::On(client_.Find(path), CallKind::kSetAttributes, 0, 0, permissions);
  call.call.flags = shm::kSetMode;
  if (!End(client_.Do(call))) return;
  ChangeNode(call.descriptor.node,
             [&](Node& node) { node.mode = (node.mode & S_IFMT) | permissions; });
}

void Workload::SetXattr(const std::string& path, const std::string& value) {
  Begin(fmt::format("setxattr {} '{}'", path, value));
  SimClient::Call call = SimClient::On(
      FileAt(path), value.empty() ? CallKind::kRemoveXattr : CallKind::kSetXattr, 0, value.size());
  call.name = kXattrName;
  std::memcpy(client_.buffer(), value.data(), value.size());
  if (End(client_.Do(call)))
    ChangeNode(call.descriptor.node, [&](Node& node) { node.text = value; });
}

Status Workload::StoreThroughMapping(NodeId file, Range range) {
  if (range.end > history_.content(file).size_bytes()) return Status(EFAULT);
  const uint32_t reference = client_.Hold(file, shm::kReferenceMapped);
  SimClient::Call map = SimClient::On(file, CallKind::kMap, range.begin, range.size());
  const bool paged = moment_.started % 4 != 0;
  map.call.flags = shm::kCallWritable | (paged ? shm::kCallPaged : 0);
  Status status = client_.Do(map);
  if (status.ok() && paged) {
    status = client_.Do(SimClient::On(file, CallKind::kFault, range.begin, range.size()));
  }
  if (status.ok()) {
    const int memfd = engine_.volume().ShardOf(file.inode).files.Find(file)->mapping->fd();
    EVFS_CHECK(pwrite(memfd, Pattern(moment_.started, range).data(), range.size(), range.begin) >
               0);
  }
  client_.Release(reference);
  return status;
}

void Workload::Write(const std::string& path, uint64_t offset_bytes, size_t bytes, How how) {
  const NodeId file = FileAt(path);
  if (file.inode == 0) return;
  Content content = history_.content(file);
  const uint64_t begin = offset_bytes == fs::Write::kAppend ? content.size_bytes() : offset_bytes;
  const Range range{begin, begin + bytes};
  Begin(fmt::format("write {} from {} to {}, way {}", path, range.begin, range.end,
                    static_cast<int>(how)));
  const std::string_view pattern = Pattern(moment_.started, range);
  Status status;
  if (how == How::kCached) status = client_.Write(file, offset_bytes, pattern);
  if (how == How::kDirect) status = client_.WriteDirect(file, offset_bytes, pattern);
  if (how == How::kMapped) status = StoreThroughMapping(file, range);
  if (!End(status)) return;
  // A direct write past the end first extends the file to the end of its last page.
  if (how == How::kDirect && begin >= RoundUp(content.size_bytes(), kPageBytes)) {
    content.Resize(RoundUp(content.size_bytes(), kPageBytes));
    history_.SetContent(moment_.started, file, content);
  }
  content.Put(range, moment_.started);
  history_.SetContent(moment_.started, file, std::move(content));
}

void Workload::Truncate(const std::string& path, uint64_t size_bytes) {
  Begin(fmt::format("truncate {} to {}", path, size_bytes));
  const NodeId file = FileAt(path);
  if (!End(client_.Do(SimClient::On(file, CallKind::kTruncate, size_bytes)))) return;
  Content content = history_.content(file);
  content.Resize(size_bytes);
  history_.SetContent(moment_.started, file, std::move(content));
}

void Workload::Allocate(const std::string& path, uint32_t mode, Range range) {
  Begin(fmt::format("fallocate {} {:#x} from {} to {}", path, mode, range.begin, range.end));
  const NodeId file = FileAt(path);
  if (!End(client_.Do(SimClient::On(file, CallKind::kAllocate, range.begin, range.size(), mode))))
    return;
  Content content = history_.content(file);
  if ((mode & ~FALLOC_FL_KEEP_SIZE) != 0) content.Put(range, 0);
  if ((mode & FALLOC_FL_KEEP_SIZE) == 0) content.Resize(std::max(content.size_bytes(), range.end));
  history_.SetContent(moment_.started, file, std::move(content));
}

void Workload::DropCache(const std::string& path) {
  Begin("drop the cache of " + path);
  End(client_.Do(SimClient::On(FileAt(path), CallKind::kAdvise, 0, 0, POSIX_FADV_DONTNEED)));
}

void Workload::Sync(const std::string& path, bool data_only) {
  Begin("fsync " + path);
  SimClient::Call call = SimClient::On(client_.Find(path), CallKind::kSync);
  if (data_only) call.call.flags = shm::kCallDataOnly;
  if (End(client_.Do(call))) history_.Promise(moment_.started, call.descriptor.node);
}

void Workload::SyncAll() {
  Begin("syncfs");
  if (End(client_.SyncAll())) history_.Promise(moment_.started);
}

void Workload::WaitFiveSeconds() {
  Begin("wait");
  engine_.Wait(5 * kSecondNs);
  End({});
  history_.Promise(moment_.started);
}

}  // namespace evfs::crash
