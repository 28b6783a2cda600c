// The library's start. It runs before every other constructor, libc's included.

#include <dlfcn.h>

#include <new>

#include "evfs/base/settings_file.h"
#include "evfs/client/runtime/complaints.h"
#include "evfs/posix/calls/route.h"
#include "evfs/posix/exec/hand_over.h"
#include "evfs/posix/exec/loader.h"
#include "evfs/posix/intercept/code.h"
#include "evfs/posix/intercept/exports.h"
#include "evfs/posix/maps/fault_signals.h"
#include "evfs/posix/maps/mappings.h"
#include "evfs/posix/maps/memfds.h"
#include "evfs/posix/process/environment.h"
#include "evfs/posix/process/file_mounts.h"

namespace evfs::posix {
namespace {

using client::SettingText;

EVFS_TABLE alignas(Setup) constinit std::byte setup_storage[sizeof(Setup)];

// Adds nothing for an empty path.
void AddAbsolute(SettingText& out, std::string_view path, std::string_view setting) {
  if (!path.empty() && !path.starts_with('/')) {
    const long bytes = Kernel(SYS_getcwd, out.data() + out.size(), out.capacity() - out.size());
    if (bytes > 0) out.Resize(out.size() + bytes - 1);
    if (bytes > 0) out << "/";
  }
  if ((out << path).overflowed()) {
    RefuseToStart(setting, " is longer than ", out.capacity() - 1, " bytes; use a shorter path");
  }
}

// Puts `absolute` in place of `relative`, a part of the variable's value, so that the variable
// means the same to programs that start in other folders.
void Pin(char** variables, std::string_view name, std::string_view relative,
         std::string_view absolute) {
  char** entry = FindVariable(variables, name);
  if (relative == absolute || *entry == nullptr) return;
  const std::string_view old = *entry;
  const size_t at = old.find(relative, name.size() + 1);
  Result<client::Pages> room = client::Pages::Allocate(old.size() + absolute.size() + 1);
  if (at == old.npos || !room.ok()) return;
  char* out = *entry = static_cast<char*>(room->Release());
  for (const std::string_view piece :
       {old.substr(0, at), absolute, old.substr(at + relative.size())}) {
    out += piece.copy(out, piece.size());
  }
}

void ReadPath(char** variables, std::string_view name, SettingText& out) {
  const std::string_view given = GetVariable(variables, name);
  AddAbsolute(out, given, name);
  Pin(variables, name, given, out.view());
}

void ReadDevice(char** variables, SettingText& out) {
  constexpr std::string_view kName = "EVFS_DEVICE";
  constexpr std::string_view kPmem = "pmem:";
  const std::string_view given = GetVariable(variables, kName);
  if (shm::HasNoPath(given)) {
    out << given;
    return;
  }
  if (given.starts_with(kPmem)) out << kPmem;
  AddAbsolute(out, given.substr(out.size()), kName);
  Pin(variables, kName, given, out.view());
}

void ReadMountPath(std::string_view given, Mount& mount) {
  if (!given.starts_with('/')) {
    RefuseToStart("EVFS_MOUNT is '", given,
                  "', which is not an absolute path; use one such as /evfs");
  }
  for (std::string_view rest = given, name; !(name = client::TakeComponent(rest)).empty();) {
    if (name == "." || name == "..") {
      RefuseToStart("EVFS_MOUNT is '", given, "', which has '", name,
                    "' in it; spell the path out");
    }
    mount.folder_bytes = (mount.path << "/").size();
    mount.path << name;
  }
  if (mount.path.empty()) RefuseToStart("EVFS_MOUNT cannot be /; use a path such as /evfs");
  if (mount.path.overflowed()) RefuseToStart("EVFS_MOUNT is too long; use a shorter path");
}

void ReadVolumeSettings(char** variables, std::string_view library,
                        client::VolumeSettings& settings) {
  ReadDevice(variables, settings.device);
  ReadPath(variables, "EVFS_SPDK_CONF", settings.spdk_conf);
  ReadPath(variables, "EVFS_RUNTIME_DIR", settings.runtime_folder);
  client::SetUser(settings);
  if (SettingText ceph_conf; settings.device.view().starts_with("rbd:"))
    ReadPath(variables, "CEPH_CONF", ceph_conf);
  settings.program << library.substr(0, library.rfind('/') + 1) << "evfs";
  for (char** entry = variables; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (client::EngineGets(text)) {
      if (settings.environment.size() + text.size() + 2 > settings.environment.capacity()) continue;
      settings.environment << std::string_view(text.data(), text.size() + 1);
    }
  }
  if (!client::TakeReadOnly(settings)) RefuseToStart("EVFS_READ_ONLY ", kNotASwitch);
}

void ReadSetup(char** variables, Setup& fresh, Inheritance& inheritance) {
  Dl_info library = {};
  dladdr(&setup_storage, &library);
  AddAbsolute(fresh.library, library.dli_fname, "the path of libevfs.so");
  Pin(variables, "LD_PRELOAD", library.dli_fname, fresh.library.view());

  SettingText file;
  ReadPath(variables, "EVFS_CONF", file);
  Mount own;
  if (const std::string_view path = GetVariable(variables, "EVFS_MOUNT"); !path.empty()) {
    ReadMountPath(path, own);
  }
  ReadVolumeSettings(variables, fresh.library.view(), own.settings);
  SettingText complaint;
  const Status listed = file.empty() ? Status() : AddFileMounts(file, own, fresh, complaint);

  if (own.path.empty()) ReadMountPath("/evfs", own);
  const auto add_own_mount = [&] { fresh.mount_storage[fresh.mount_count++] = own; };
  if (file.empty() && !own.settings.device.empty()) add_own_mount();
  TakeHandOver(variables, fresh, inheritance);
  // A program that has given up its user may no longer be able to read the file.
  if (!listed.ok() && (listed.code() == EINVAL || fresh.mount_count == 0)) {
    RefuseToStart(complaint.view());
  }
  if (fresh.mount_count == 0) add_own_mount();
}

[[gnu::constructor]] void Start(int, char** arguments, char** variables) {
  auto* const auxiliary = reinterpret_cast<Elf64_auxv_t*>(variables + CountOf(variables) + 1);
  // Zeroes are an empty Setup, and constructing one would touch all its pages.
  Setup& fresh = *std::launder(reinterpret_cast<Setup*>(setup_storage));
  Inheritance inheritance;
  ReadSetup(variables, fresh, inheritance);
  Process& process = *Process::current();
  for (size_t index = 0; index < fresh.mount_count; ++index) {
    const Mount& mount = fresh.mounts()[index];
    process.volumes[index].Configure(mount.settings);
    if (struct stat info; Kernel(SYS_lstat, mount.path.c_str(), &info) == 0) {
      fresh.mount_hides_something = true;
    }
  }
  process.umask = Kernel(SYS_umask, 0);
  Kernel(SYS_umask, process.umask.get());
  process.LoadLimits();
  setup = &fresh;

  client::mapping_hooks = {CopyThroughMemfd, [](const void* start, size_t bytes) {
                             return mappings.AnyPaged(start, bytes);
                           }};
  for (client::Volume& volume : process.volumes) volume.KeepWayBack();
  CatchFaults();
  UnblockBus();
  FindNextDefinitions();
  ListRoutes();
  if (const NextProgram& program = inheritance.program; program.to_load >= 0) {
    fresh.loaded_name = program.name;
    LoadAndStart(KernelFd(program.to_load), fresh.loaded_name.c_str(),
                 {arguments, variables, auxiliary});
  }
  InterceptLoadedCode();
  inheritance.libraries.Dismantle(variables);
}

}  // namespace
}  // namespace evfs::posix
