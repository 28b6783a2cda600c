#include "evfs/posix/exec/hand_over.h"

#include <new>

#include "evfs/posix/exec/hand_over_record.h"
#include "evfs/posix/process/environment.h"
#include "evfs/posix/process/path.h"

namespace evfs::posix {
namespace {

using client::FileTable;
using hand_over::kPreload;
using hand_over::kVariable;
using hand_over::Record;

// For kVariable, kPreload, the farm's variable and the null at the end.
constexpr size_t kAddedSlots = 4;

bool Survives(int fd) { return Kernel(SYS_fcntl, fd, F_GETFD) == 0; }

// Another user cannot attach by itself.
bool NeedsSession(const Attachment& attachment) {
  return Kernel(SYS_geteuid) != attachment.settings().user;
}

char* Append(char* out, std::string_view text) { return out + text.copy(out, text.size()); }

bool Preloads(char** variables) {
  const std::string_view library = setup->library.view();
  return variables != nullptr &&
         GetVariable(variables, kPreload).find(library.substr(library.rfind('/') + 1)) !=
             library.npos;
}

// Lists the files that the next program gets from the attachment, and copies their references.
void AddEntries(Record& record, Attachment& attachment, shm::SessionMemory& heir, size_t room) {
  const Process& process = *Process::current();
  const auto mount = static_cast<uint32_t>(setup->IndexOf(attachment));
  const FileTable::HandOver copier(attachment.files());
  const auto add = [&](int fd, const File& file) {
    if (&file.attachment() != &attachment || record.entry_count == room) return;
    const bool locked =
        process.parent == nullptr && attachment.files().MayHaveLocked(file.node().inode);
    // One that the exec closes goes along only so that its locks can be dropped afterwards.
    if (fd != AT_FDCWD && !locked && !Survives(fd)) return;
    record.sessions[mount].holds_locks |= locked;
    copier.Copy(file, heir, /*with_mappings=*/false);
    record.entries()[record.entry_count++] = {fd, mount, file.reference()};
  };
  if (const File* directory = process.directory) add(AT_FDCWD, *directory);
  process.descriptors.ForEach(add);
}

// The next program must be kept from changing the volume too, for as long as it has these.
void AddLostLocks(Record& record, size_t room) {
  const Process& process = *Process::current();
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

}  // namespace

bool IsCleared(char** variables) {
  const auto is_ours = [](std::string_view entry) { return entry.starts_with("EVFS_"); };
  return (variables == nullptr || GetVariable(variables, kPreload).empty()) &&
         std::none_of(variables, variables + CountOf(variables), is_ours);
}

bool HandOverNeeded(char** variables) {
  const Process& process = *Process::current();
  bool needed = process.directory != nullptr || setup->hides_preload || IsCleared(variables);
  process.descriptors.ForEach([&](int fd, File&) { needed = needed || Survives(fd); });
  for (const client::Volume& volume : process.volumes) {
    needed = needed || (volume.current() != nullptr && NeedsSession(*volume.current()));
  }
  return needed;
}

bool PassesLibrary(char** variables) { return Preloads(variables) || HandOverNeeded(variables); }

size_t Bequest::BytesFor(char** variables) {
  constexpr size_t kLongestVariableBytes = 128 * kKiB;
  return (CountOf(variables) + kAddedSlots) * sizeof(char*) + sizeof(Record) +
         kMaxMounts * sizeof(Mount) + (DescriptorTable::kCapacity + 1) * sizeof(Record::Entry) +
         kLongestVariableBytes + 2 * kPageBytes;
}

Result<int> Bequest::Keep(int fd) {
  TRY_ASSIGN(kept_[count_], client::DuplicateHigh(fd));
  TRY(TryKernel(SYS_fcntl, kept_[count_].get(), F_SETFD, 0));
  return kept_[count_++].get();
}

Result<char**> Bequest::Prepare(char** variables, const NextProgram& program, SymlinkFarm& farm,
                                std::byte* room) {
  const Process& process = *Process::current();
  auto** list = reinterpret_cast<char**>(room);
  const size_t count = CountOf(variables);
  std::copy_n(variables, count, list);
  std::fill_n(list + count, kAddedSlots, nullptr);
  farm.Announce(list);

  Record& record = *new (list + count + kAddedSlots) Record;
  record.libraries = farm.libraries();
  record.program = program;
  if (program.to_load >= 0) {
    TRY_ASSIGN(record.program.to_load, Keep(program.to_load));
  }
  record.mount_count = setup->mount_count;
  std::ranges::copy(setup->mounts(), record.mounts());
  // If the working directory cannot be found again, relative paths go on failing.
  (void)WorkingDirectory();
  for (size_t index = 0; index < setup->mount_count; ++index) {
    Attachment* attachment = process.volumes[index].current();
    if (attachment == nullptr || !attachment->alive()) continue;
    if (!attachment->files().any_open() && !NeedsSession(*attachment)) continue;
    const Result<client::Heir> heir = attachment->MakeHeir(
        {.lock_owner = process.parent == nullptr ? attachment->lock_owner() : 0, .node = {}});
    if (!heir.ok() && (!attachment->alive() || !attachment->files().any_open())) continue;
    TRY(heir.status());
    AddEntries(record, *attachment, heir->session(), DescriptorTable::kCapacity + 1);
    Record::HeirSession& session = record.sessions[index];
    session.present = true;
    session.welcome = heir->greeting.welcome;
    TRY_ASSIGN(session.socket, Keep(heir->greeting.socket.get()));
    for (size_t i = 0; i < session.regions.size(); ++i) {
      TRY_ASSIGN(session.regions[i], Keep(heir->greeting.regions[i].get()));
    }
  }

  AddLostLocks(record, DescriptorTable::kCapacity + 1);

  char* text = reinterpret_cast<char*>(&record) + record.bytes();
  const std::string_view library = setup->library.view();
  if (!Preloads(list)) {
    char** entry = FindVariable(list, kPreload);
    const std::string_view before = *entry != nullptr ? *entry : "";
    if (before.size() > 128 * kKiB) return Status(E2BIG);
    record.preload_bytes =
        *entry != nullptr ? static_cast<long>(before.size()) : Record::kPreloadAdded;
    if (setup->hides_preload) record.preload_bytes = Record::kPreloadUntouched;
    *entry = text;
    text = before.empty() ? Append(Append(text, kPreload), "=") : Append(Append(text, before), ":");
    text = Append(text, {library.data(), library.size() + 1});
  }

  TRY_ASSIGN(const KernelFd memory, OpenKernel(SYS_memfd_create, "evfs-hand-over", MFD_CLOEXEC));
  TRY_ASSIGN(const long written, TryKernel(SYS_write, memory.get(), &record, record.bytes()));
  if (static_cast<size_t>(written) != record.bytes()) return Status(ENOMEM);
  TRY_ASSIGN(const int fd, Keep(memory.get()));
  Text<64> variable;
  variable << kVariable << "=" << Kernel(SYS_getpid) << ":" << fd;
  *FindVariable(list, kVariable) = text;
  Append(text, {variable.c_str(), variable.size() + 1});
  return list;
}

}  // namespace evfs::posix
