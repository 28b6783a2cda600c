#include "evfs/posix/hand_over.h"

#include <sys/prctl.h>

#include <charconv>
#include <new>

#include "evfs/client/complaints.h"
#include "evfs/posix/environment.h"
#include "evfs/posix/path.h"

namespace evfs::posix {
namespace {

using client::FileTable;

constexpr std::string_view kVariable = "EVFS_HAND_OVER";
constexpr std::string_view kPreload = "LD_PRELOAD";
// For those two, the stage's variable and the null at the end.
constexpr size_t kAddedSlots = 4;

// Followed by its mounts, and then its entries.
struct Record {
  // Changes with the layout, since the next program may load another build of the library.
  static constexpr uint64_t kMagic =
      0x4576'0000'1000'0000 + (uint64_t{shm::kProtocolVersion} << 20) + sizeof(Mount);
  static constexpr long kPreloadUntouched = -2;
  static constexpr long kPreloadAdded = -1;

  struct Session {
    bool present = false;
    bool holds_locks = false;
    int socket = -1;
    std::array<int, 3> regions{};
    shm::Welcome welcome;
  };
  struct Entry {
    // AT_FDCWD for the working directory.
    int fd;
    uint32_t mount;
    uint32_t reference;
    // If not 0, the file has lost these locks with its engine, and has no reference.
    uint32_t lost_locks = 0;
    shm::NodeId node = {};
    uint64_t volume_id = 0;
  };

  Mount* mounts() { return reinterpret_cast<Mount*>(this + 1); }
  Entry* entries() { return reinterpret_cast<Entry*>(mounts() + mount_count); }
  size_t bytes() { return AsWord(entries() + entry_count) - AsWord(this); }

  uint64_t magic = kMagic;
  uint32_t mount_count = 0;
  uint32_t entry_count = 0;
  // Or else how long LD_PRELOAD's entry was before the library was put at its end.
  long preload_bytes = kPreloadUntouched;
  std::array<Session, kMaxMounts> sessions;
  client::SettingText executable;
  StagedLibraries libraries;
};

bool Survives(int fd) { return Kernel(SYS_fcntl, fd, F_GETFD) == 0; }

// Another user cannot attach by itself.
bool NeedsSession(const Attachment& attachment) {
  return Kernel(SYS_geteuid) != attachment.settings().user;
}

char* Append(char* out, std::string_view text) { return out + text.copy(out, text.size()); }

// Lists the files that the next program gets from the attachment, and copies their references.
void AddEntries(Record& record, Attachment& attachment, shm::Session& heir, size_t room) {
  const Process& process = *Process::current;
  const auto mount = static_cast<uint32_t>(setup->IndexOf(attachment));
  const FileTable::HandOver hand_over(attachment.files());
  const auto add = [&](int fd, const File& file) {
    if (&file.attachment() != &attachment || record.entry_count == room) return;
    const bool locked =
        process.parent == nullptr && attachment.files().MayHaveLocked(file.node().inode);
    // One that the exec closes goes along only so that its locks can be dropped afterwards.
    if (fd != AT_FDCWD && !locked && !Survives(fd)) return;
    record.sessions[mount].holds_locks |= locked;
    hand_over.Copy(file, heir, /*with_mappings=*/false);
    record.entries()[record.entry_count++] = {fd, mount, file.reference()};
  };
  if (const File* directory = process.directory) add(AT_FDCWD, *directory);
  process.descriptors.ForEach(add);
}

// The next program must be kept from changing the volume too, for as long as it has these.
void AddLostLocks(Record& record, size_t room) {
  const Process& process = *Process::current;
  process.descriptors.ForEach([&](int fd, const File& file) {
    const Attachment& attachment = file.attachment();
    const auto mount = static_cast<uint32_t>(setup->IndexOf(attachment));
    const bool listed =
        record.sessions[mount].present && &attachment == process.volumes[mount].current();
    if (listed || attachment.alive() || record.entry_count == room) return;
    const uint32_t locks =
        file.LostLocks() & (process.parent == nullptr ? UINT32_MAX : File::kLostOwnLock);
    if (locks == 0 || !Survives(fd)) return;
    record.entries()[record.entry_count++] = {fd,    mount,       0,
                                              locks, file.node(), attachment.volume_id()};
  });
}

// The index that the mount has from here on, or kMaxMounts if there is no room.
size_t AddMount(const Mount& inherited, Setup& fresh) {
  for (size_t index = 0; index < fresh.mount_count; ++index) {
    Mount& mount = fresh.mount_storage[index];
    if (mount.path.view() != inherited.path.view() ||
        mount.settings.device.view() != inherited.settings.device.view()) {
      continue;
    }
    mount.settings.user = inherited.settings.user;
    mount.settings.runtime_folder = inherited.settings.runtime_folder;
    return index;
  }
  if (fresh.mount_count == kMaxMounts) return kMaxMounts;
  fresh.mount_storage[fresh.mount_count] = inherited;
  return fresh.mount_count++;
}

Attachment* TakeSession(const Record::Session& session, size_t index, const Setup& fresh) {
  if (!session.present) return nullptr;
  client::Greeting greeting = {.welcome = session.welcome, .socket = KernelFd(session.socket)};
  for (size_t i = 0; i < greeting.regions.size(); ++i)
    greeting.regions[i] = KernelFd(session.regions[i]);
  if (index == kMaxMounts) return nullptr;
  const Result<Attachment*> attachment =
      Attachment::Create(fresh.mounts()[index].settings, std::move(greeting));
  if (!attachment.ok()) {
    Complain("cannot take over the open files of ", fresh.mounts()[index].path.view(), ": ",
             attachment.status().message(), "; check 'ulimit -a'");
    return nullptr;
  }
  Process::current->volumes[index].set_current(*attachment);
  return *attachment;
}

void TakeEntries(Record& record, uint32_t mount, Attachment& attachment) {
  Process& process = *Process::current;
  const std::span entries(record.entries(), record.entry_count);
  for (const Record::Entry& entry : entries) {
    if (entry.mount != mount || entry.lost_locks != 0) continue;
    const Result<File*> file = attachment.files().Inherit(attachment, entry.reference);
    if (!file.ok()) continue;
    if (record.sessions[mount].holds_locks) attachment.files().NoteLocked(**file);
    if (entry.fd == AT_FDCWD) {
      process.directory = *file;
    } else {
      process.descriptors.Exchange(entry.fd, *file);
    }
  }
}

void TakeLostLocks(Record& record, uint32_t mount, const client::VolumeSettings& settings) {
  Attachment* lost = nullptr;
  for (const Record::Entry& entry : std::span(record.entries(), record.entry_count)) {
    if (entry.mount != mount || entry.lost_locks == 0) continue;
    if (lost == nullptr || lost->volume_id() != entry.volume_id) {
      const Result<Attachment*> made = Attachment::CreateLost(settings, entry.volume_id);
      if (!made.ok())
        RefuseToStart("cannot take over the files of ", settings.device.view(),
                      " that have lost locks: ", made.status().message(), "; check 'ulimit -a'");
      lost = *made;
    }
    const Result<File*> file = lost->files().InheritLost(*lost, entry.node, entry.lost_locks);
    if (file.ok()) Process::current->descriptors.Exchange(entry.fd, *file);
  }
}

void RestorePreload(char** variables, long preload_bytes) {
  if (preload_bytes == Record::kPreloadAdded) RemoveVariable(variables, kPreload);
  char* entry = *FindVariable(variables, kPreload);
  if (preload_bytes >= 0 && entry != nullptr &&
      strlen(entry) > static_cast<size_t>(preload_bytes)) {
    entry[preload_bytes] = '\0';
  }
}

}  // namespace

bool IsCleared(char** variables) {
  const auto is_ours = [](std::string_view entry) { return entry.starts_with("EVFS_"); };
  return (variables == nullptr || GetVariable(variables, kPreload).empty()) &&
         std::none_of(variables, variables + CountOf(variables), is_ours);
}

bool HandOverNeeded(char** variables) {
  const Process& process = *Process::current;
  bool needed = process.directory != nullptr || IsCleared(variables);
  process.descriptors.ForEach([&](int fd, File&) { needed = needed || Survives(fd); });
  for (const client::Volume& volume : process.volumes) {
    needed = needed || (volume.current() != nullptr && NeedsSession(*volume.current()));
  }
  return needed;
}

size_t Bequest::BytesFor(char** variables) {
  constexpr size_t kLongestVariableBytes = 128 * kKiB;
  return (CountOf(variables) + kAddedSlots) * sizeof(char*) + sizeof(Record) +
         kMaxMounts * sizeof(Mount) + (DescriptorTable::kCapacity + 1) * sizeof(Record::Entry) +
         kLongestVariableBytes + 2 * kPageBytes;
}

Result<int> Bequest::Keep(const KernelFd& fd) {
  TRY_ASSIGN(kept_[count_], client::DuplicateHigh(fd.get()));
  TRY(TryKernel(SYS_fcntl, kept_[count_].get(), F_SETFD, 0));
  return kept_[count_++].get();
}

Result<char**> Bequest::Prepare(char** variables, std::string_view executable, LibraryStage& stage,
                                std::byte* room) {
  const Process& process = *Process::current;
  auto** list = reinterpret_cast<char**>(room);
  const size_t count = CountOf(variables);
  std::copy_n(variables, count, list);
  std::fill_n(list + count, kAddedSlots, nullptr);
  stage.Announce(list);

  Record& record = *new (list + count + kAddedSlots) Record;
  record.libraries = stage.staged();
  record.executable << executable;
  record.mount_count = setup->mount_count;
  std::ranges::copy(setup->mounts(), record.mounts());
  // If the working directory cannot be found again, relative paths go on failing.
  (void)WorkingDirectory();
  for (size_t index = 0; index < setup->mount_count; ++index) {
    Attachment* attachment = process.volumes[index].current();
    if (attachment == nullptr || !attachment->alive()) continue;
    if (!attachment->files().any_open() && !NeedsSession(*attachment)) continue;
    const Result<client::Heir> heir =
        attachment->MakeHeir(process.parent == nullptr ? attachment->lock_owner() : 0);
    if (!heir.ok() && (!attachment->alive() || !attachment->files().any_open())) continue;
    TRY(heir.status());
    AddEntries(record, *attachment, heir->session(), DescriptorTable::kCapacity + 1);
    Record::Session& session = record.sessions[index];
    session.present = true;
    session.welcome = heir->greeting.welcome;
    TRY_ASSIGN(session.socket, Keep(heir->greeting.socket));
    for (size_t i = 0; i < session.regions.size(); ++i) {
      TRY_ASSIGN(session.regions[i], Keep(heir->greeting.regions[i]));
    }
  }

  AddLostLocks(record, DescriptorTable::kCapacity + 1);

  char* text = reinterpret_cast<char*>(&record) + record.bytes();
  const std::string_view library = setup->library.view();
  if (!GetVariable(list, kPreload).ends_with(library) &&
      GetVariable(list, kPreload).find(library.substr(library.rfind('/') + 1)) == library.npos) {
    char** entry = FindVariable(list, kPreload);
    const std::string_view before = *entry != nullptr ? *entry : "";
    if (before.size() > 128 * kKiB) return Status(E2BIG);
    record.preload_bytes =
        *entry != nullptr ? static_cast<long>(before.size()) : Record::kPreloadAdded;
    *entry = text;
    text = before.empty() ? Append(Append(text, kPreload), "=") : Append(Append(text, before), ":");
    text = Append(text, {library.data(), library.size() + 1});
  }

  TRY_ASSIGN(const KernelFd memory, OpenKernel(SYS_memfd_create, "evfs-hand-over", MFD_CLOEXEC));
  TRY_ASSIGN(const long written, TryKernel(SYS_write, memory.get(), &record, record.bytes()));
  if (static_cast<size_t>(written) != record.bytes()) return Status(ENOMEM);
  TRY_ASSIGN(const int fd, Keep(memory));
  Text<64> variable;
  variable << kVariable << "=" << Kernel(SYS_getpid) << ":" << fd;
  *FindVariable(list, kVariable) = text;
  Append(text, {variable.c_str(), variable.size() + 1});
  return list;
}

void TakeHandOver(char** variables, Setup& fresh) {
  const std::string_view value = GetVariable(variables, kVariable);
  if (value.empty()) return;
  RemoveVariable(variables, kVariable);
  // A program without the library may have passed the variable on to others.
  Text<32> own_prefix;
  own_prefix << Kernel(SYS_getpid) << ":";
  if (!value.starts_with(own_prefix.view())) return;
  int fd = -1;
  std::from_chars(value.begin() + own_prefix.size(), value.end(), fd);
  uint64_t magic = 0;
  if (Kernel(SYS_pread64, fd, &magic, sizeof(magic), 0) < 0 || magic != Record::kMagic) return;
  const KernelFd memory(fd);
  const Result<client::Pages> pages =
      client::Pages::Share(fd, Kernel(SYS_lseek, fd, 0, SEEK_END), PROT_READ);
  if (!pages.ok()) return;
  Record& record = *pages->get<Record>();

  RestorePreload(variables, record.preload_bytes);
  record.libraries.Dismantle(variables);
  fresh.stage = record.libraries.folder;
  if (!record.executable.empty()) {
    fresh.executable = record.executable;
    Kernel(SYS_prctl, PR_SET_NAME,
           record.executable.c_str() + record.executable.view().rfind('/') + 1);
  }
  for (uint32_t mount = 0; mount < record.mount_count; ++mount) {
    const size_t index = AddMount(record.mounts()[mount], fresh);
    if (Attachment* attachment = TakeSession(record.sessions[mount], index, fresh)) {
      TakeEntries(record, mount, *attachment);
    }
    if (index != kMaxMounts) TakeLostLocks(record, mount, fresh.mounts()[index].settings);
  }
  Process& process = *Process::current;
  process.descriptors.ForEach([&](int fd, File&) {
    const long flags = Kernel(SYS_fcntl, fd, F_GETFL);
    if (flags < 0 || (flags & O_PATH) == 0) process.Install(fd, nullptr);
  });
}

}  // namespace evfs::posix
