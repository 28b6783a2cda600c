#include "evfs/posix/exec/symlink_farm.h"

#include "evfs/client/names/names.h"
#include "evfs/posix/calls/calls.h"
#include "evfs/posix/process/environment.h"

namespace evfs::posix {
namespace {

constexpr std::string_view kVariable = "LD_LIBRARY_PATH";
// Put in front of the program's own entry for as long as the farm's is in force.
constexpr std::string_view kSetAside = "EVFS_";
constexpr std::string_view kVariableSetAside = "EVFS_LD_LIBRARY_PATH";
// A library of the system's may need one that a mount overrides.
constexpr std::string_view kSystemFolders = "/usr/lib/x86_64-linux-gnu:/usr/lib64:/usr/lib:";

std::string_view TakeItem(std::string_view& list) {
  const std::string_view item(list.data(), std::min(list.find(':'), list.size()));
  list.remove_prefix(std::min(item.size() + 1, list.size()));
  return item;
}

template <typename List>
Status AddOnce(List& list, std::string_view item) {
  for (std::string_view rest = list.view(); !rest.empty();) {
    if (TakeItem(rest) == item) return {};
  }
  return (list << item << ":").overflowed() ? Status(E2BIG) : Status();
}

bool InMount(std::string_view folder) {
  return std::ranges::any_of(setup->mounts(), [&](const Mount& mount) {
    const std::string_view top = mount.path.view();
    return folder == top || (folder.starts_with(top) && folder[top.size()] == '/');
  });
}

// Makes each folder that a slash ends, from `first_byte` on.
void MakeFolders(char* path, size_t first_byte) {
  for (char* slash = path + first_byte; (slash = strchr(slash, '/')) != nullptr; *slash++ = '/') {
    *slash = '\0';
    Kernel(SYS_mkdir, path, S_IRWXU);
  }
}

}  // namespace

Result<KernelFd> CopyToMemory(File& file) {
  TRY_ASSIGN(KernelFd copy, OpenKernel(SYS_memfd_create, "evfs-program", MFD_CLOEXEC));
  TRY_ASSIGN(const client::Pages buffer, client::Pages::Allocate(128 * kKiB));
  for (int64_t at = 0;;) {
    TRY_ASSIGN(const long got, Read(file, buffer.get(), buffer.bytes(), at));
    if (got == 0) return copy;
    TRY_ASSIGN(const long put, TryKernel(SYS_write, copy.get(), buffer.get(), got));
    at += put;
  }
}

bool LooksForLibrariesInside(char** variables) {
  for (; Readable(variables) && Readable(*variables); ++variables) {
    const char* at = After(*variables, "LD_LIBRARY_PATH=");
    for (; at != nullptr && *at != '\0'; ++at) {
      if (at[-1] != '=' && at[-1] != ':') continue;
      for (const Mount& mount : setup->mounts()) {
        const char* rest = After(at, mount.path.c_str());
        if (rest != nullptr && (*rest == '/' || *rest == ':' || *rest == '\0')) return true;
      }
      if (*at != '/' && Process::current()->directory != nullptr) return true;
    }
  }
  return false;
}

void FarmLibraries::Dismantle(char** variables) const {
  if (folder.empty()) return;
  for (const int copy : std::span(copies).first(count)) Kernel(SYS_close, copy);
  RemoveVariable(variables, kVariable);
  if (char** old = FindVariable(variables, kVariableSetAside); *old != nullptr) {
    *old += kSetAside.size();
  }
}

void SymlinkFarm::Clear() {
  for (const int copy : std::span(libraries_.copies).first(libraries_.count))
    Kernel(SYS_close, copy);
  libraries_.count = 0;
  libraries_.folder.Clear();
}

// Adds `path_`, by its real name if it is in a mount.
Status SymlinkFarm::AddFolder() {
  Path path(AT_FDCWD, path_.c_str());
  PathEnd path_end;
  const Status found = path.FindExisting(0, path_end);
  if (found.code() == kOutside) {
    return AddOnce(folders_, path.replacement() != nullptr ? path.replacement() : path_.view());
  }
  if (!found.ok() || !S_ISDIR(path_end.target.mode)) return {};
  mount_ = &setup->mounts()[setup->IndexOf(*path_end.attachment)];
  client::PathCursor real("");
  TRY(client::PrependPathOf(*path_end.attachment, path_end.target.node, 0, real));
  TRY(real.Prepend(mount_->path.view()));
  return real.rest().find(':') == std::string_view::npos ? AddOnce(folders_, real.rest())
                                                         : Status();
}

// `owner` is the path of the file whose folder $ORIGIN stands for, or empty.
Status SymlinkFarm::AddFolders(std::string_view folders, std::string_view owner) {
  while (!folders.empty()) {
    std::string_view folder = TakeItem(folders);
    path_.Clear();
    for (const std::string_view origin : {"$ORIGIN", "${ORIGIN}"}) {
      if (owner.empty() || !folder.starts_with(origin)) continue;
      path_ << std::string_view(owner.data(), owner.rfind('/'));
      folder.remove_prefix(origin.size());
    }
    if ((path_ << folder).empty()) path_ << ".";
    TRY(AddFolder());
  }
  return {};
}

Status SymlinkFarm::AddNeeds(const ElfFile& file) {
  return file.ForEachNeeded([this](std::string_view name) {
    const bool searched = !name.empty() && name.find_first_of("/:") == name.npos;
    return searched ? AddOnce(names_, name) : Status();
  });
}

Result<bool> SymlinkFarm::Take(std::string_view folder, std::string_view name) {
  owner_.Clear();
  Path path(AT_FDCWD, (owner_ << folder << "/" << name).c_str());
  PathEnd path_end;
  const Status found = InMount(folder) ? path.FindExisting(0, path_end) : Outside();
  KernelFd library;
  if (found.code() == kOutside) {
    const char* real = path.replacement() != nullptr ? path.replacement() : path.text();
    library = KernelFd(Kernel(SYS_open, real, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  } else if (found.ok() && S_ISREG(path_end.target.mode) &&
             Caller::Current().Check(path_end.target, R_OK).ok()) {
    TRY_ASSIGN(File * file,
               client::OpenUnchecked(*path_end.attachment, path_end.target.node, O_RDONLY));
    Result<KernelFd> copy = CopyToMemory(*file);
    file->Release();
    TRY_ASSIGN(library, std::move(copy));
  }
  const ElfFile elf(library.get());
  if (!elf.dynamic()) return false;
  TRY(AddNeeds(elf));
  if (!InMount(folder)) return true;

  if (libraries_.count == libraries_.copies.size()) return Status(E2BIG);
  TRY_ASSIGN(KernelFd kept, client::DuplicateHigh(library.get()));
  TRY(TryKernel(SYS_fcntl, kept.get(), F_SETFD, 0));
  libraries_.copies[libraries_.count++] = kept.Release();
  TRY(AddOnce(copied_, owner_.view()));
  const std::string_view run_path = elf.Find(DT_RUNPATH);
  TRY(AddFolders(run_path.empty() ? elf.Find(DT_RPATH) : run_path, owner_.view()));
  return true;
}

Status SymlinkFarm::MakeLinks() {
  const std::string_view numbers(reinterpret_cast<const char*>(libraries_.copies.data()),
                                 libraries_.count * sizeof(int));
  uint64_t hash = 0;
  for (const std::string_view part : {folders_.view(), copied_.view(), numbers}) {
    for (const char byte : part) hash = shm::MixBits(hash ^ static_cast<unsigned char>(byte));
  }
  if (!client::OpenRuntimeFolder(mount_->settings).valid()) return Status(EACCES);
  const std::string_view runtime = mount_->settings.runtime_folder.view();
  const std::string_view farm = (libraries_.folder << runtime << "/stages/" << hash).view();

  new_variable_ << kVariable << "=";
  for (std::string_view rest = folders_.view(); !rest.empty();) {
    const std::string_view folder = TakeItem(rest);
    new_variable_ << (InMount(folder) ? farm : "") << folder << (rest.empty() ? "" : ":");
    path_.Clear();
    if (InMount(folder)) MakeFolders((path_ << farm << folder << "/").data(), runtime.size());
  }
  std::string_view rest = copied_.view();
  for (const int copy : std::span(libraries_.copies).first(libraries_.count)) {
    Text<32> target;
    target << "/proc/self/fd/" << copy;
    path_.Clear();
    path_ << farm << TakeItem(rest);
    const Result<long> made = TryKernel(SYS_symlink, target.c_str(), path_.c_str());
    if (!made.ok() && made.code() != EEXIST) return made.status();
  }
  return new_variable_.overflowed() ? Status(E2BIG) : Status();
}

// In the loader's order, except that every file's run path counts for all of them.
Status SymlinkFarm::Build(int program, std::string_view path, char** variables) {
  const ElfFile elf(program);
  if (!elf.dynamic()) return {};
  const std::string_view run_path = elf.Find(DT_RUNPATH);
  // The loader itself knows where a program outside the mounts is.
  const bool inside = !path.empty();
  if (inside && run_path.empty()) TRY(AddFolders(elf.Find(DT_RPATH), path));
  if (variables != nullptr) TRY(AddFolders(GetVariable(variables, kVariable), path));
  if (inside) TRY(AddFolders(run_path, path));
  if (mount_ == nullptr) return {};

  TRY(AddNeeds(elf));
  for (size_t done = 0; done < names_.size();) {
    std::string_view waiting(names_.c_str() + done, names_.size() - done);
    const std::string_view name = TakeItem(waiting);
    done += name.size() + 1;
    bool found = false;
    for (std::string_view folders : {folders_.view(), kSystemFolders}) {
      while (!found && !folders.empty()) {
        TRY_ASSIGN(found, Take(TakeItem(folders), name));
      }
    }
  }
  return MakeLinks();
}

void SymlinkFarm::Announce(char** variables) {
  if (libraries_.folder.empty()) return;
  if (char** old = FindVariable(variables, kVariable); *old != nullptr) {
    *old = (old_variable_ << kSetAside << *old).data();
  }
  *FindVariable(variables, kVariable) = new_variable_.data();
}

}  // namespace evfs::posix
