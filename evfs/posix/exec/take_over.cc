// The next program's side of a hand-over.
#include <sys/prctl.h>

#include <charconv>

#include "evfs/client/runtime/complaints.h"
#include "evfs/posix/exec/hand_over.h"
#include "evfs/posix/exec/hand_over_record.h"
#include "evfs/posix/process/environment.h"

namespace evfs::posix {
namespace {

using hand_over::kPreload;
using hand_over::kVariable;
using hand_over::Record;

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

Attachment* TakeSession(const Record::HeirSession& session, size_t index, const Setup& fresh) {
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
  Process::current()->volumes[index].set_current(*attachment);
  return *attachment;
}

[[noreturn]] void Refuse(int fd, const Status& cause) {
  Text<32> what;
  if (fd == AT_FDCWD) {
    what << "the working directory";
  } else {
    what << "descriptor " << fd;
  }
  RefuseToStart("cannot take over ", what.view(), ": ", cause.message(), "; check 'ulimit -a'");
}

void Put(int fd, File* file) {
  DescriptorTable& descriptors = Process::current()->descriptors;
  if (const Status room = descriptors.MakeRoom(fd); !room.ok()) Refuse(fd, room);
  descriptors.Exchange(fd, file);
}

void TakeEntries(Record& record, uint32_t mount, Attachment& attachment) {
  Process& process = *Process::current();
  const std::span entries(record.entries(), record.entry_count);
  for (const Record::Entry& entry : entries) {
    if (entry.mount != mount || entry.lost_locks != 0) continue;
    const Result<File*> file = attachment.files().Inherit(attachment, entry.reference);
    if (file.code() == ENOMEM) Refuse(entry.fd, file.status());
    // Its engine has died, so calls on it would fail anyway.
    if (!file.ok()) continue;
    if (record.sessions[mount].holds_locks) attachment.files().NoteLocked(**file);
    if (entry.fd == AT_FDCWD) {
      process.directory = *file;
    } else {
      Put(entry.fd, *file);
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
    if (!file.ok()) Refuse(entry.fd, file.status());
    Put(entry.fd, *file);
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

void TakeHandOver(char** variables, Setup& fresh, Inheritance& inheritance) {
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
  inheritance = {record.program, record.libraries};
  fresh.farm = record.libraries.folder;
  fresh.executable = record.program.executable;
  fresh.hides_preload = record.program.to_load >= 0 && record.program.has_loader;
  if (const client::SettingText& name = record.program.name; !name.empty()) {
    Kernel(SYS_prctl, PR_SET_NAME, name.c_str() + (name.view().rfind('/') + 1));
  }
  for (uint32_t mount = 0; mount < record.mount_count; ++mount) {
    const size_t index = AddMount(record.mounts()[mount], fresh);
    if (Attachment* attachment = TakeSession(record.sessions[mount], index, fresh)) {
      TakeEntries(record, mount, *attachment);
    }
    if (index != kMaxMounts) TakeLostLocks(record, mount, fresh.mounts()[index].settings);
  }
  Process& process = *Process::current();
  process.descriptors.ForEach([&](int fd, File&) {
    const long flags = Kernel(SYS_fcntl, fd, F_GETFL);
    if (flags < 0 || (flags & O_PATH) == 0) process.Install(fd, nullptr);
  });
}

}  // namespace evfs::posix
