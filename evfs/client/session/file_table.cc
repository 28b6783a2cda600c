#include "evfs/client/session/file_table.h"

#include <bit>
#include <cstddef>

#include "evfs/base/clock.h"

namespace evfs::client {
namespace {

// How many references get a description in one call.
constexpr uint32_t kAssignBatch = 16;

shm::Reference& ReferenceOf(const File& file) {
  return file.connection().session().references[file.reference()];
}

}  // namespace

bool File::Retain() {
  uint32_t uses = uses_.load();
  while (uses != 0 && !uses_.compare_exchange_weak(uses, uses + 1)) {
  }
  return uses != 0;
}

void File::Release() {
  if (uses_.fetch_sub(1) == 1) connection_->files().Close(*this);
}

bool File::AddMapping() {
  if (!Retain()) return false;
  if (mappings_++ == 0) ReferenceOf(*this).flags = shm::kReferenceMapped;
  // Pairs with View::BumpMappingEpoch().
  shm::StoreLoadFence();
  return true;
}

void File::RemoveMapping() {
  if (writable_) connection_->commons().unmaps[shm::LaneOf(node_.inode)].Note(FileTimeNs());
  if (--mappings_ == 0) {
    ReferenceOf(*this).flags = 0;
    connection_->StopLending();
  }
  Release();
}

[[gnu::noinline]] void File::SendReport(uint32_t event) const {
  if (connection_->reader().view().header().unread_event == shm::EventKey(node_.inode, event))
    return;
  // If this fails the engine has gone, which those who watch will hear of.
  (void)connection_->files().Call(
      *connection_, MakeCall({.kind = CallKind::kReport, .mode = event, .reference = home()}));
}

uint32_t File::LostLocks() const {
  if (description_number_ == 0) return 0;
  int64_t own_locks = description_->own_locks;
  bool process_locks = description_->process_locks != 0;
  for (const auto kind :
       {shm::LockKind::kProcess, shm::LockKind::kDescription, shm::LockKind::kFlock}) {
    // It has no permits, and must not make a session while the fences are locked.
    if (connection_->borrows()) break;
    const uint32_t owner = shm::PermitSet::OwnerOf(kind, description_number_);
    const shm::PermitSet& set = connection_->session().permits.SetFor(node_, owner);
    if (!set.IsFor(node_, owner)) continue;
    const bool held = set.Read().held != 0;
    if (kind == shm::LockKind::kProcess) {
      process_locks |= held;
    } else if (!held) {
      // The engine counts a description's permits as a lock.
      --own_locks;
    }
  }
  lost_locks_ |= (own_locks > 0 ? kLostOwnLock : 0) | (process_locks ? kLostProcessLock : 0);
  // A description counts the locks of every process that shares it.
  return lost_locks_ & (locker_ == FileTable::process_number ? UINT32_MAX : kLostOwnLock);
}

Status FileTable::Call(Connection& connection, const OutgoingCall& outgoing) {
  const QueuePairLease queue_pair(queue_pairs_->Take(connection, UseFor(outgoing.call)));
  return queue_pair->Call(outgoing).status();
}

File& FileTable::Prepare(Connection& connection, uint32_t reference) {
  shm::SessionMemory::Raise(used_words_, reference / kWordBits + 1);
  File& fresh = file(reference);
  fresh.connection_ = &connection;
  fresh.reference_ = reference;
  fresh.node_ = {};
  fresh.description_number_ = 0;
  fresh.mappings_ = 0;
  fresh.locker_.store(0, std::memory_order_relaxed);
  fresh.lost_locks_.store(0, std::memory_order_relaxed);
  fresh.hand_overs_ = hand_overs_.load();
  fresh.uses_.store(1, std::memory_order_relaxed);
  return fresh;
}

Status FileTable::Describe(File& file) {
  const uint32_t number = ReferenceOf(file).description;
  if (number == 0 || number >= shm::kMaxDescriptions) return Status(EIO);
  file.description_ = &file.connection_->commons().descriptions[number];
  std::atomic_signal_fence(std::memory_order_release);
  file.description_number_ = number;
  file.description_serial_ = file.description_->serial;
  return {};
}

Result<File*> FileTable::Take(Connection& connection) {
  uint32_t reference = 0;
  while (true) {
    if (reference >= shm::kMaxReferences) return Status(ENFILE);
    TRY(files_.MakeRoom(reference));
    const std::atomic_ref word(taken_[reference / kWordBits]);
    uint64_t taken = word.load(std::memory_order_relaxed);
    if (taken == UINT64_MAX) {
      reference += kWordBits;
    } else if (word.compare_exchange_weak(taken, taken | (taken + 1))) {
      return &Prepare(connection, reference + std::countr_one(taken));
    }
  }
}

Result<File*> FileTable::Reserve(Connection& connection) {
  TRY_ASSIGN(File * taken, Take(connection));
  File& fresh = *taken;
  Status assigned;
  if (ReferenceOf(fresh).description == 0) {
    const uint32_t first = RoundDown(fresh.reference_, kAssignBatch);
    shm::SessionMemory::Raise(connection.session().reference_count, first + kAssignBatch);
    const shm::Call assign = {
        .kind = CallKind::kAssignDescriptions, .length_bytes = kAssignBatch, .reference = first};
    assigned = Call(connection, {.node = shm::kRoot, .call = assign});
  }
  if (!Describe(fresh).ok()) {
    fresh.Release();
    return assigned.ok() ? Status(EIO) : assigned;
  }
  fresh.description_->serial = ++fresh.description_serial_;
  fresh.description_->offset_bytes.store(0, std::memory_order_relaxed);
  fresh.description_->client_state.store(0, std::memory_order_relaxed);
  if (fresh.description_->write_error != 0) fresh.description_->write_error = 0;
  return &fresh;
}

Status FileTable::Hold(File& file, NodeId node, bool already_held) {
  ReferenceOf(file).Hold(node);
  Attributes attributes;
  TRY(file.connection_->ReadAppliedAttributes(node, attributes));
  if (attributes.links != 0) return {};
  if (!already_held) return Status(ENOENT);
  // A search for references that has passed this one must end before the other can be dropped.
  return Call(file.connection(), {.node = node, .call = {.kind = CallKind::kAwaitNames}});
}

void FileTable::Complete(File& file, NodeId node, uint32_t mode, int flags, uint32_t home) {
  const int access = flags & O_ACCMODE;
  file.node_ = node;
  file.mode_ = mode;
  file.path_only_ = (flags & O_PATH) != 0;
  file.readable_ = !file.path_only_ && (access == O_RDONLY || access == O_RDWR);
  file.writable_ = !file.path_only_ && (access == O_WRONLY || access == O_RDWR);
  file.description_->open_flags.store(flags, std::memory_order_relaxed);
  file.description_->client_word.store(home, std::memory_order_relaxed);
}

void FileTable::Close(File& file) {
  shm::Reference& reference = ReferenceOf(file);
  const bool locked = file.description_number_ != 0 &&
                      (file.description_->client_state.load() & File::kEverLocked) != 0;
  reference.flags = 0;
  reference.Release();
  // Pairs with the count in HandOver: either it misses the file, or the description is let go.
  shm::StoreLoadFence();
  const bool handed_over = file.hand_overs_ != hand_overs_.load() || file.hand_overs_ % 2 != 0;
  if (handed_over) file.connection().StopLending();
  if (locked) {
    // If this fails the engine has gone, and the locks with it.
    (void)Call(file.connection(), file.MakeCall({.kind = CallKind::kReleaseLocks}));
  }
  if (file.connection().reader().Watched(file.node_.inode) != 0) [[unlikely]] {
    const uint32_t flags = handed_over ? shm::kCallShared : 0;
    (void)Call(file.connection(), file.MakeCall({.kind = CallKind::kReportClose, .flags = flags}));
  }
  if (handed_over) reference.description = 0;
  std::atomic_ref(taken_[file.reference_ / kWordBits])
      .fetch_and(~(uint64_t{1} << file.reference_ % kWordBits));
}

void FileTable::HandOver::Copy(const File& file, shm::SessionMemory& heir,
                               bool with_mappings) const {
  const shm::Reference& from = ReferenceOf(file);
  const uint32_t description = from.description;
  const NodeId node = from.node();
  if (node == NodeId{}) return;
  shm::SessionMemory::Raise(heir.reference_count, file.reference() + 1);
  shm::Reference& to = heir.references[file.reference()];
  to.description = description;
  to.flags = with_mappings ? from.flags.get() : 0;
  to.Hold(node);
}

void FileTable::HandOver::CopyAll(shm::SessionMemory& heir) const {
  table_.ForEachTaken([&](uint32_t reference) {
    const File& file = table_.file(reference);
    if (file.uses_ != 0) Copy(file, heir, /*with_mappings=*/true);
  });
}

Result<File*> FileTable::Inherit(Connection& connection, uint32_t reference) {
  if (reference >= shm::kMaxReferences) return Status(EBADF);
  TRY(files_.MakeRoom(reference));
  if (file(reference).Retain()) return &file(reference);
  taken_[reference / kWordBits] |= uint64_t{1} << reference % kWordBits;
  return Share(Prepare(connection, reference));
}

Result<File*> FileTable::Receive(Connection& connection, NodeId node, uint32_t description) {
  TRY_ASSIGN(File * received, Take(connection));
  shm::SessionMemory::Raise(connection.session().reference_count, received->reference_ + 1);
  ReferenceOf(*received).description = description;
  ReferenceOf(*received).Hold(node);
  Result<File*> shared = Share(*received);
  if (!shared.ok()) received->Release();
  return shared;
}

// Completes a file whose Reference has come from another session.
Result<File*> FileTable::Share(File& inherited) {
  // An odd count marks its description as shared.
  inherited.hand_overs_ = 1;
  Attributes attributes;
  TRY(Describe(inherited));
  TRY(inherited.connection().ReadAppliedAttributes(ReferenceOf(inherited).node(), attributes));
  Complete(inherited, attributes.node, attributes.mode, inherited.flags(), inherited.home());
  return &inherited;
}

Result<File*> FileTable::InheritLost(Connection& connection, NodeId node, uint32_t locks) {
  TRY_ASSIGN(File * lost, Take(connection));
  ReferenceOf(*lost).description = 1;
  TRY(Describe(*lost));
  Complete(*lost, node, S_IFREG, O_RDWR, 0);
  lost->lost_locks_ = locks;
  NoteLocked(*lost);
  return lost;
}

void FileTable::NoteLocked(File& file) {
  locked_.fetch_or(LockBit(file.node_.inode));
  file.locker_.store(process_number, std::memory_order_relaxed);
}

void FileTable::ForgetProcessLocks(NodeId node) {
  ForEachTaken([&](uint32_t reference) {
    if (file(reference).node_ == node) file(reference).locker_ = 0;
  });
}

void FileTable::ForgetUses() {
  ForEachTaken([this](uint32_t reference) { file(reference).uses_ = 0; });
}

bool FileTable::Recount(File& file, const shm::SessionMemory& session) {
  const shm::Reference& reference = session.references[file.reference_];
  if (reference.node() != file.node_ || reference.description != file.description_number_) {
    return false;
  }
  file.hand_overs_ = 1;
  ++file.uses_;
  return true;
}

void FileTable::CloseUnused(shm::SessionMemory* session) {
  for (uint32_t reference = 0; reference < used_words_ * kWordBits; ++reference) {
    uint64_t& word = taken_[reference / kWordBits];
    const uint64_t bit = uint64_t{1} << reference % kWordBits;
    if ((word & bit) != 0 && file(reference).uses_ != 0) continue;
    word &= ~bit;
    if (session == nullptr) continue;
    session->references[reference].Release();
    session->references[reference].description = 0;
    session->references[reference].flags = 0;
  }
}

uint64_t FileTable::Fingerprint() {
  uint64_t hash = 1;
  ForEachTaken([&](uint32_t index) {
    if (file(index).uses_ == 0) return;
    const shm::Reference& reference = ReferenceOf(file(index));
    hash = shm::MixBits(hash ^ std::bit_cast<uint64_t>(reference.node()));
    hash =
        shm::MixBits(hash ^ (uint64_t{reference.description} << 32 | index << 1 | reference.flags));
  });
  return hash;
}

bool FileTable::any_open() const {
  for (uint32_t word = 0; word < used_words_; ++word) {
    if (__atomic_load_n(&taken_[word], __ATOMIC_RELAXED) != 0) return true;
  }
  return false;
}

}  // namespace evfs::client
