#include "evfs/fs/names/names.h"

#include <algorithm>
#include <cstdio>
#include <optional>
#include <string>

#include "evfs/fs/data/sync.h"
#include "evfs/fs/names/attributes.h"
#include "evfs/shm/acl.h"

namespace evfs::fs {
namespace {

using Seizure = PredictionGate::Seizure;

Status CheckDirectory(const Tree& tree, NodeId directory) {
  if (!tree.Exists(directory)) return Status(ENOENT);
  if (!tree.IsDirectory(directory.inode)) return Status(ENOTDIR);
  return Status(tree.inode(directory.inode).links != 0 ? 0 : ENOENT);
}

// The inode that has the name, or 0.
Result<uint32_t> Resolve(const Tree& tree, Name name) {
  TRY(CheckDirectory(tree, name.directory));
  if (name.text.size() > shm::kMaxNameBytes) return Status(ENAMETOOLONG);
  if (!IsValidName(name.text)) return Status(EINVAL);
  return tree.Child(name.directory.inode, name.text);
}

Status CheckUnused(const Tree& tree, Name name) {
  TRY_ASSIGN(const uint32_t existing, Resolve(tree, name));
  return Status(existing == 0 ? 0 : EEXIST);
}

Status CheckNewNode(const Tree& tree, Name name, const NewNode& node) {
  if (!IsValidMode(node.mode) || (!S_ISLNK(node.mode) && !node.target.empty()))
    return Status(EINVAL);
  if (S_ISLNK(node.mode) && node.target.empty()) return Status(ENOENT);
  if (node.target.size() > shm::kMaxSymlinkBytes) return Status(ENAMETOOLONG);
  if (name.text.empty() && S_ISREG(node.mode)) return CheckDirectory(tree, name.directory);
  return CheckUnused(tree, name);
}

// A program that syncs a file and then removes or renames it is committing, as SQLite does with its
// journal. On a kernel's file system only a power cut could undo that, but an engine can die alone.
void CommitIfSynced(Volume& volume, uint32_t number) {
  if (volume.tree.MayBeSynced(number)) volume.background.Spawn(volume.journal.Commit());
}

Status RemoveAtOnce(Volume& volume, Name name, bool directory, int64_t time_ns) {
  const Tree& tree = volume.tree;
  TRY_ASSIGN(const uint32_t number, Resolve(tree, name));
  if (number == 0) return Status(ENOENT);
  if (tree.IsDirectory(number) != directory) return Status(directory ? ENOTDIR : EISDIR);
  if (tree.inode(number).first_child != 0) return Status(ENOTEMPTY);
  volume.metadata.Change(UnlinkRecord{{name.directory.inode, number, time_ns}}, name.text);
  volume.watches.NoteRemoved({name.directory.inode, name.text}, number);
  volume.reclaimer.NoteIfOrphan(number);
  CommitIfSynced(volume, number);
  return {};
}

Task<Status> Remove(Volume& volume, Name name, bool directory, int64_t time_ns) {
  const Seizure seized(volume.gate, name.directory, name.text);
  // Programs may have predicted names in it.
  std::optional<PredictionGate::Closure> closure;
  if (directory) closure.emplace(volume.gate);
  if (directory || seized.contested()) co_await volume.clients->AwaitRound();
  CO_TRY(co_await volume.reclaimer.AdmitChange(Growth::kNone));
  co_return RemoveAtOnce(volume, name, directory, time_ns);
}

void InheritGroup(const shm::Inode& parent, NewNode& node) {
  if ((parent.mode & S_ISGID) == 0) return;
  node.gid = parent.gid;
  if (S_ISDIR(node.mode)) node.mode |= S_ISGID;
}

NodeId MakeInode(Volume& volume, const NewNode& node, int64_t time_ns) {
  const NodeId id = volume.tree.UnusedId();
  const uint64_t size_bytes = S_ISDIR(node.mode) ? kDirectoryBytes : node.target.size();
  volume.metadata.Change(InodeRecord{id.inode, id.generation, node.mode, node.uid, node.gid,
                                     node.device, size_bytes, time_ns, time_ns, time_ns},
                         node.target);
  volume.tree.SetMayBeSynced(id.inode, false);
  return id;
}

struct RenamePair {
  NodeId moved;
  // Inode 0 if the new name is unused.
  NodeId other;

  friend bool operator==(const RenamePair&, const RenamePair&) = default;
};

Result<RenamePair> CheckRename(const Tree& tree, Name from, Name to, uint32_t flags) {
  if (flags != 0 && flags != RENAME_NOREPLACE && flags != RENAME_EXCHANGE) return Status(EINVAL);
  const bool exchange = flags == RENAME_EXCHANGE;
  TRY_ASSIGN(const uint32_t moved, Resolve(tree, from));
  if (moved == 0) return Status(ENOENT);
  TRY_ASSIGN(const uint32_t other, Resolve(tree, to));
  if (other == 0 && exchange) return Status(ENOENT);
  if (other != 0 && flags == RENAME_NOREPLACE) return Status(EEXIST);
  if (tree.IsWithin(to.directory.inode, moved)) return Status(EINVAL);
  if (other != 0 && tree.IsWithin(from.directory.inode, other)) {
    return Status(exchange ? EINVAL : ENOTEMPTY);
  }
  if (other != 0 && other != moved && !exchange) {
    if (tree.IsDirectory(moved) != tree.IsDirectory(other)) {
      return Status(tree.IsDirectory(moved) ? ENOTDIR : EISDIR);
    }
    if (tree.inode(other).first_child != 0) return Status(ENOTEMPTY);
  }
  return RenamePair{tree.IdOf(moved), other != 0 ? tree.IdOf(other) : NodeId{}};
}

void Move(Volume& volume, Name from, Name to, RenamePair pair, bool exchange, int64_t time_ns) {
  const RenameRecord record{from.directory.inode, to.directory.inode, time_ns,
                            static_cast<uint32_t>(from.text.size()), exchange};
  volume.metadata.Change(record, std::string(from.text).append(to.text));
  volume.watches.NoteMoved({from.directory.inode, from.text}, {to.directory.inode, to.text},
                           pair.moved.inode, pair.other.inode, exchange);
  if (pair.other.inode != 0) {
    volume.journal.NoteDataExposed();
    volume.reclaimer.NoteIfOrphan(pair.other.inode);
    CommitIfSynced(volume, pair.other.inode);
  }
  CommitIfSynced(volume, pair.moved.inode);
}

// Follow it with the record that must not come before the data, and NoteDataExposed().
Task<Status> PersistData(Volume& volume, NodeId node) {
  if (!volume.tree.IsRegular(node.inode)) return Finished(Status());
  Shard& shard = volume.ShardOf(node.inode);
  return Ask(shard.poller(), [&shard, node] { return PersistIfActive(shard, node); });
}

}  // namespace

Task<Result<NodeId>> Make(Volume& volume, Name name, NewNode node, int64_t time_ns) {
  const Tree& tree = volume.tree;
  const Seizure seized(volume.gate, name.directory, name.text);
  if (seized.contested()) co_await volume.clients->AwaitRound();
  const size_t acl_bytes =
      tree.Exists(name.directory) && tree.inode(name.directory.inode).passes_on_acl
          ? tree.xattr(name.directory.inode, shm::kDefaultAcl).size()
          : 0;
  const size_t longest = std::max(std::max(name.text.size(), node.target.size()), acl_bytes);
  // Other failures come before ENOSPC.
  const Status admitted = co_await volume.reclaimer.AdmitChange(Growth::kNameAndInode, longest);
  CO_TRY(CheckNewNode(tree, name, node));
  CO_TRY(admitted);

  InheritGroup(tree.inode(name.directory.inode), node);
  node.mode = InheritedMode(tree, name.directory.inode, node.mode, node.umask);
  const NodeId id = MakeInode(volume, node, time_ns);
  InheritAcls(volume, name.directory.inode, id.inode);
  if (name.text.empty()) {
    volume.reclaimer.NoteUnnamed(id);
  } else {
    volume.metadata.Change(LinkRecord{name.directory.inode, id.inode, time_ns}, name.text);
    volume.watches.NoteNamed({name.directory.inode, name.text}, id.inode);
  }
  co_return id;
}

Task<Status> Link(Volume& volume, Name name, NodeId node, int64_t time_ns) {
  const Tree& tree = volume.tree;
  const Seizure seized(volume.gate, name.directory, name.text);
  if (seized.contested()) co_await volume.clients->AwaitRound();
  // A file that is written first and named afterwards must not appear without its data.
  if (volume.reclaimer.IsUnnamed(node.inode)) CO_TRY(co_await PersistData(volume, node));
  const Status admitted = co_await volume.reclaimer.AdmitChange(Growth::kName, name.text.size());
  if (!tree.Exists(node)) co_return Status(ENOENT);
  CO_TRY(CheckUnused(tree, name));
  if (tree.IsDirectory(node.inode)) co_return Status(EPERM);
  const uint32_t links = tree.inode(node.inode).links;
  if (links == 0 && !volume.reclaimer.IsUnnamed(node.inode)) co_return Status(ENOENT);
  if (links >= shm::kMaxLinks) co_return Status(EMLINK);
  CO_TRY(admitted);
  if (volume.reclaimer.NoteNamed(node.inode)) volume.journal.NoteDataExposed();
  volume.metadata.Change(LinkRecord{name.directory.inode, node.inode, time_ns}, name.text);
  volume.watches.NoteNamed({name.directory.inode, name.text}, node.inode);
  co_return Status();
}

Task<Status> Unlink(Volume& volume, Name name, int64_t time_ns) {
  return Remove(volume, name, false, time_ns);
}

Task<Status> RemoveDirectory(Volume& volume, Name name, int64_t time_ns) {
  return Remove(volume, name, true, time_ns);
}

Task<Status> Rename(Volume& volume, Name from, Name to, uint32_t flags, int64_t time_ns) {
  const bool exchange = flags == RENAME_EXCHANGE;
  const Seizure first(volume.gate, from.directory, from.text);
  const Seizure second(volume.gate, to.directory, to.text);
  if (first.contested() || second.contested()) co_await volume.clients->AwaitRound();
  std::optional<PredictionGate::Closure> closure;
  RenamePair pair;
  // The names may come to mean other files while this waits.
  for (RenamePair persisted;; persisted = pair) {
    const Status admitted = co_await volume.reclaimer.AdmitChange(Growth::kSlight, to.text.size());
    CO_TRY_ASSIGN(pair, CheckRename(volume.tree, from, to, flags));
    if (pair.moved == pair.other) co_return Status();
    CO_TRY(admitted);
    if (pair.other.inode == 0 || pair == persisted) break;
    if (!closure && volume.tree.IsDirectory(pair.other.inode)) {
      closure.emplace(volume.gate);
      co_await volume.clients->AwaitRound();
    }
    CO_TRY(co_await PersistData(volume, pair.moved));
    if (exchange) CO_TRY(co_await PersistData(volume, pair.other));
  }
  Move(volume, from, to, pair, exchange, time_ns);
  co_return Status();
}

NodeId MakeSpare(Volume& volume) {
  volume.reclaimer.CountSpares(1);
  return MakeInode(volume, {.mode = S_IFREG}, 0);
}

void DropSpare(Volume& volume, NodeId spare) {
  volume.reclaimer.CountSpares(-1);
  volume.reclaimer.NoteIfOrphan(spare.inode);
}

Status NameSpare(Volume& volume, Name name, NodeId spare, NewNode node, int64_t time_ns) {
  Tree& tree = volume.tree;
  if (!S_ISREG(node.mode) || !IsValidMode(node.mode)) return Status(EINVAL);
  TRY(CheckUnused(tree, name));
  InheritGroup(tree.inode(name.directory.inode), node);
  // Its poller may have applied a later write already.
  const int64_t change_ns = std::max<int64_t>(tree.inode(spare.inode).ctime_ns, time_ns);
  tree.SetAttributes(spare.inode, {node.mode, node.uid, node.gid, time_ns, {}}, change_ns);
  tree.StampIfUnwritten(spare.inode, time_ns);
  volume.metadata.LogAttributes(spare.inode);
  volume.metadata.Change(LinkRecord{name.directory.inode, spare.inode, change_ns}, name.text);
  volume.watches.NoteNamed({name.directory.inode, name.text}, spare.inode);
  volume.reclaimer.CountSpares(-1);
  return {};
}

Status UnlinkAtOnce(Volume& volume, Name name, int64_t time_ns) {
  return RemoveAtOnce(volume, name, false, time_ns);
}

Status RenameAtOnce(Volume& volume, Name from, Name to, int64_t time_ns) {
  TRY_ASSIGN(const RenamePair pair, CheckRename(volume.tree, from, to, RENAME_NOREPLACE));
  Move(volume, from, to, pair, false, time_ns);
  return {};
}

}  // namespace evfs::fs
