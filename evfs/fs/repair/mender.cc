#include "evfs/fs/repair/mender.h"

#include <unistd.h>

namespace evfs::fs {
namespace {

template <typename Body>
std::array<uint32_t, 2> InodesOf(const Body& body) {
  if constexpr (std::is_same_v<Body, RenameRecord>) {
    return {body.from_directory, body.to_directory};
  } else if constexpr (std::is_base_of_v<LinkRecord, Body>) {
    return {body.directory, body.inode};
  } else {
    return {body.inode, body.inode};
  }
}

}  // namespace

bool MakeStandIn(Tree& tree, NodeId node, uint32_t type) {
  const uint32_t access = S_ISDIR(type) ? S_IRWXU : S_IRUSR | S_IWUSR;
  const uint64_t size_bytes = S_ISDIR(type) ? kDirectoryBytes : 0;
  const InodeRecord record{node.inode, node.generation, type | access, geteuid(), getegid(),
                           0,          size_bytes};
  return !tree.Exists(node.inode) && tree.Apply(record, {}).ok();
}

void Mender::Doubt(uint32_t number) {
  if (tree_.Exists(number)) damage_.unsure_inodes.insert(number);
}

void Mender::Require(uint32_t number, uint32_t type) {
  if (tree_.Exists(number)) {
    if (!damage_.has_gaps || type == 0 || (tree_.inode(number).mode & S_IFMT) == type) return;
    // The number has been given to another file.
    if (!Destroy(number).ok()) return;
  }
  if (type == 0 || !MakeStandIn(tree_, {number, shm::kRoot.generation}, type)) return;
  if (!damage_.has_gaps) std::ignore = damage_.Report("inode {} is used but never made", number);
  damage_.stand_ins.insert(number);
  Doubt(number);
}

void Mender::Index(const Name& name) {
  if (!damage_.has_gaps || !tree_.IsDirectory(name.first)) return;
  if (const uint32_t number = tree_.Child(name.first, name.second)) names_.emplace(number, name);
}

void Mender::Loosen(const Name& name, uint32_t number) {
  if (!IsValidName(name.second)) return;
  damage_.loose_names[name] = number;
  names_.emplace(number, name);
}

uint32_t Mender::Remove(const Name& name) {
  if (const auto loose = damage_.loose_names.extract(name)) return loose.mapped();
  const uint32_t number = tree_.IsDirectory(name.first) ? tree_.Child(name.first, name.second) : 0;
  const UnlinkRecord record{{name.first, number, kKeepTimes}};
  return tree_.Apply(record, name.second).ok() ? number : 0;
}

// Whatever took these names from the inode is lost. It may have given them to another.
void Mender::Unname(uint32_t number) {
  for (auto next = names_.find(number); next != names_.end(); next = names_.find(number)) {
    const Name name = std::move(names_.extract(next).mapped());
    const auto loose = damage_.loose_names.find(name);
    if (loose != damage_.loose_names.end()) {
      if (loose->second == number) loose->second = 0;
    } else if (tree_.IsDirectory(name.first) && tree_.Child(name.first, name.second) == number) {
      Remove(name);
      damage_.loose_names[name] = 0;
    }
  }
}

Status Mender::Destroy(uint32_t number) {
  if (number <= shm::kRoot.inode || number >= kMaxInodes) {
    return {EUCLEAN, "an impossible inode is freed"};
  }
  Unname(number);
  damage_.loose_names.erase(damage_.loose_names.lower_bound({number, ""}),
                            damage_.loose_names.lower_bound({number + 1, ""}));
  if (!tree_.Exists(number)) return {};
  while (const EntryRef child = tree_.IsDirectory(number) ? tree_.names().Oldest(number) : 0) {
    Doubt(Remove({number, std::string(tree_.entry(child).name())}));
  }
  TRY(replay_.Apply(FreeRecord{number}, {}));
  damage_.stand_ins.erase(number);
  damage_.unsure_inodes.erase(number);
  return {};
}

template <typename Body>
Status Mender::Mend(const Body& body, std::string_view tail) {
  Require(body.inode, std::is_same_v<Body, XattrRecord> ? 0 : S_IFREG);
  return replay_.Apply(body, tail);
}

Status Mender::Mend(const InodeRecord& record, std::string_view target) {
  const uint32_t number = record.inode;
  if (std::exchange(in_gap_, false)) skipped_inodes_.push_back({last_inode_, number});
  last_inode_ = number;
  if (tree_.Exists(number)) {
    shm::Inode& node = tree_.inode(number);
    const bool same_type = ((node.mode ^ record.mode) & S_IFMT) == 0;
    if (same_type && record.generation != 0 && number != shm::kRoot.inode &&
        damage_.stand_ins.erase(number) != 0) {
      node.generation = record.generation;
    }
    if (damage_.has_gaps && (!same_type || node.generation != record.generation)) {
      TRY(Destroy(number));
      // The new one too may have been made in the gap.
      TRY(replay_.Apply(record, target));
      if (record.size_bytes != 0) Doubt(number);
    }
    damage_.stand_ins.erase(number);
  } else if (gap_unplaced_) {
    made_since_gap_.insert(number);
  }
  return replay_.Apply(record, target);
}

Status Mender::Mend(const FreeRecord& record, std::string_view tail) {
  return damage_.has_gaps ? Destroy(record.inode) : replay_.Apply(record, tail);
}

void Mender::PlaceGaps(const LinkRecord& next) {
  if (std::exchange(in_gap_, false)) {
    if (last_directory_ == 0) skipped_inodes_.push_back({last_inode_, tree_.end()});
    for (uint32_t number = last_directory_; number <= next.directory && number < tree_.end();
         ++number) {
      if (tree_.IsDirectory(number)) Doubt(number);
    }
  }
  for (const Range& numbers : std::exchange(skipped_inodes_, {})) {
    const uint64_t end = std::min<uint64_t>(numbers.end, tree_.end());
    for (uint64_t number = numbers.begin; number < end; ++number) Doubt(number);
  }
  last_directory_ = next.directory;
  gap_unplaced_ = false;
  made_since_gap_.clear();
}

Status Mender::Mend(const LinkRecord& record, std::string_view text) {
  Require(record.directory, S_IFDIR);
  if (record.time_ns == kKeepTimes) PlaceGaps(record);
  if (!damage_.has_gaps && tree_.Exists(record.inode)) return replay_.Apply(record, text);
  const Name name(record.directory, text);
  Doubt(Remove(name));
  if (tree_.IsDirectory(record.inode) && tree_.inode(record.inode).links != 0) {
    // A directory has one name, so this is another directory, or the same one in a new place.
    Doubt(record.inode);
    Unname(record.inode);
  }
  const Status linked = replay_.Apply(record, text);
  linked.ok() ? Index(name) : Loosen(name, record.inode);
  return linked;
}

Status Mender::Mend(const UnlinkRecord& record, std::string_view text) {
  Status removed = replay_.Apply(record, text);
  if (!removed.ok() && damage_.has_gaps) Doubt(Remove({record.directory, std::string(text)}));
  return removed;
}

Status Mender::Mend(const RenameRecord& record, std::string_view names) {
  if (!damage_.has_gaps || record.from_name_bytes > names.size()) {
    return replay_.Apply(record, names);
  }
  const Name from(record.from_directory, names.substr(0, record.from_name_bytes));
  const Name to(record.to_directory, names.substr(record.from_name_bytes));
  Require(to.first, S_IFDIR);
  if (!damage_.loose_names.contains(to) && replay_.Apply(record, names).ok()) {
    Index(from);
    Index(to);
    return {};
  }
  const uint32_t moved = Remove(from);
  const uint32_t other = Remove(to);
  Loosen(to, moved);
  if (record.exchange != 0) Loosen(from, other);
  return {};
}

void Mender::ApplyAll(std::string_view records) {
  const auto mend = [this](const auto& body, std::string_view tail) {
    Status status = Mend(body, tail);
    if (status.ok()) return status;
    for (const uint32_t number : InodesOf(body)) {
      // A gap explains why a directory cannot take a name, and the name is kept all the same.
      if (!damage_.has_gaps || !tree_.IsDirectory(number)) Doubt(number);
    }
    return status;
  };
  const Status malformed(EUCLEAN, kMalformedRecord);
  while (!records.empty()) {
    const std::optional<RawRecord> record = RawRecord::Take(records);
    const Status status = record ? record->Visit(mend, malformed) : malformed;
    if (!status.ok() && !damage_.has_gaps) std::ignore = damage_.Report("{}", status.message());
    if (!record) return NoteGap();
  }
}

void Mender::Apply(const Remnant& remnant) {
  if (remnant.state == Remnant::State::kSound) return ApplyAll(remnant.record);
  // If a doubtful record is wrong, the true one is missing.
  NoteGap();
  const auto attempt = [this]<typename Body>(const Body& body, std::string_view tail) {
    const bool applied = replay_.Apply(body, tail).ok();
    for (const uint32_t number : InodesOf(body)) Doubt(number);
    if constexpr (std::is_same_v<Body, LinkRecord>) {
      const Name name(body.directory, tail);
      if (!applied && !tree_.Exists(body.inode)) Loosen(name, body.inode);
      Index(name);
    } else if constexpr (std::is_same_v<Body, RenameRecord>) {
      if (applied) Index({body.from_directory, std::string(tail.substr(0, body.from_name_bytes))});
      if (applied) Index({body.to_directory, std::string(tail.substr(body.from_name_bytes))});
    }
    return applied;
  };
  std::string_view bytes = remnant.record;
  if (const std::optional<RawRecord> record = RawRecord::Take(bytes)) record->Visit(attempt, false);
}

void Mender::NoteGap() {
  in_gap_ = gap_unplaced_ = true;
  made_since_gap_.clear();
  if (std::exchange(damage_.has_gaps, true)) return;
  for (uint32_t number = 1; number < tree_.end(); ++number) {
    if (!tree_.IsDirectory(number)) continue;
    for (EntryRef ref = tree_.names().Oldest(number); ref != 0; ref = tree_.names().Newer(ref)) {
      names_.emplace(tree_.entry(ref).inode, Name(number, tree_.entry(ref).name()));
    }
  }
}

void Mender::Finish() {
  for (const auto& [name, number] : damage_.loose_names) Doubt(number);
  for (uint32_t number = 1; gap_unplaced_ && number < tree_.end(); ++number) {
    // One that has no name was made in the gap, if it is no orphan.
    if (!made_since_gap_.contains(number) || tree_.inode(number).links == 0) Doubt(number);
  }
}

}  // namespace evfs::fs
