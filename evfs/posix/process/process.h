// What the library knows of the process: its mounts, descriptors and working directory.
#pragma once

#include <sys/resource.h>

#include <array>
#include <atomic>
#include <span>

#include "evfs/client/runtime/exclusive.h"
#include "evfs/client/runtime/table.h"
#include "evfs/client/session/volume.h"

namespace evfs::posix {

using client::Attachment;
using client::File;

// Not an errno: the call is the kernel's after all.
inline constexpr int kOutside = 4096;
inline Status Outside() { return Status(kOutside); }

inline constexpr size_t kMaxMounts = 9;

// Where a volume appears. Plain bytes, so that it can be handed across an exec.
struct Mount {
  // The last component of the path, and what comes before it with the slash.
  std::string_view leaf() const {
    return {path.c_str() + folder_bytes, path.size() - folder_bytes};
  }
  std::string_view folder() const { return {path.c_str(), folder_bytes}; }

  // Absolute, with no doubled or final slash.
  client::SettingText path;
  size_t folder_bytes = 0;
  client::VolumeSettings settings;
};

// Fixed once the program starts.
struct Setup {
  std::span<const Mount> mounts() const { return {mount_storage.data(), mount_count}; }
  size_t IndexOf(const Attachment& attachment) const;

  size_t mount_count = 0;
  // Whether the kernel has something at the path of a mount.
  bool mount_hides_something = false;
  client::SettingText library;
  // The path of the running program, unless the kernel knows that.
  client::SettingText executable;
  // What the exec called a program that the library has loaded.
  client::SettingText loaded_name;
  // The library has been taken out of LD_PRELOAD, since the program's own loader must not see it.
  bool hides_preload = false;
  // The folder that showed the loader this program's libraries, if any: see symlink_farm.h.
  client::SettingText farm;
  std::array<Mount, kMaxMounts> mount_storage;
};
// Null until the library has started.
extern constinit const Setup* setup;

// Which kernel descriptors stand for files of a mount. Each entry holds one use of its file.
class DescriptorTable {
 public:
  static constexpr uint32_t kCapacity = 1 << 20;

  template <typename T>
  using ByFd = client::Table<T, 1024, kCapacity>;
  using Entries = ByFd<File*>;

  constexpr explicit DescriptorTable(Entries& entries) : entries_(entries) {}

  // It must come before `fd` is given a file.
  Status MakeRoom(int fd) { return entries_.MakeRoom(fd); }

  File* Find(int fd) const {
    if (static_cast<uint32_t>(fd) >= end()) return nullptr;
    // Pairs with Exchange(): the file is whole.
    return std::atomic_ref(entries_[fd]).load(std::memory_order_acquire);
  }
  // Returns the file that `fd` stood for, whose use passes to the caller.
  File* Exchange(int fd, File* file) {
    if (file == nullptr && Find(fd) == nullptr) return nullptr;
    shm::SessionMemory::Raise(end_, fd + 1);
    return std::atomic_ref(entries_[fd]).exchange(file);
  }
  // Above every descriptor that ever stood for a file. Pairs with Exchange(): there is room below
  // it.
  uint32_t end() const { return end_.load(std::memory_order_acquire); }

  template <typename Visit>
  void ForEach(Visit visit) const {
    for (int fd = 0; fd < static_cast<int>(end()); ++fd) {
      if (File* file = Find(fd)) visit(fd, *file);
    }
  }

 private:
  Entries& entries_;
  std::atomic<uint32_t> end_ = 0;
};

struct Process {
  constexpr explicit Process(DescriptorTable::Entries& entries) : descriptors(entries) {}

  // A vfork child has a copy of its own.
  static Process*& current() { return ThisThread(of_thread); }

  bool uses_mounts() const { return descriptors.end() != 0 || directory != nullptr; }

  // A new kernel descriptor, the lowest that is free, on which every call that is not intercepted
  // fails. `attachment` is any live one.
  Result<KernelFd> MakePlaceholder(const Attachment& attachment, bool close_on_exec);
  // Makes `fd`, which the kernel has just given, stand for `file` or for nothing. Takes one use.
  // For a file it is a placeholder, or room has been made.
  void Install(int fd, File* file);
  // What closing a descriptor does to its file, which may be null.
  void Drop(File* file);
  void LoadLimits();
  // Whether a session is still the one that its parent has lent it, and the end of that.
  bool borrows() const;
  void StopBorrowing();

  DescriptorTable descriptors;
  // The working directory, if it is in a mount.
  std::atomic<File*> directory = nullptr;
  std::array<client::Volume, kMaxMounts> volumes;
  shm::Cell<mode_t> umask{};
  shm::Cell<rlim_t> max_file_bytes{};
  // What placeholders are copies of. Made under Exclusive.
  client::OwnFd placeholder;
  // What the program has set, where the kernel has been told otherwise. Under Exclusive.
  struct {
    // For SIGSEGV and SIGBUS.
    std::array<client::SignalAction, 2> on_fault;
    // The signals whose handlers are to block SIGBUS.
    client::SignalMask blocking_bus = 0;
  } signals;
  // Of a vfork child: its parent, and what that frees once the child has gone.
  Process* parent = nullptr;
  client::Pages* exec_memory = nullptr;
  shm::Pin* exec_pins = nullptr;
  // Of a vfork child: its exec, while that is under way.
  const void* exec_call = nullptr;
  // In a vfork child, while no call is on it. musl gives the child 5 KiB of its own.
  void* spare_stack_end = nullptr;

 private:
  static constinit thread_local Process* of_thread;
};

// Looks up a descriptor for a call on its data. Null if it is the kernel's.
Result<File*> UsableFile(int fd);

inline Status CheckUsable(const File& file) {
  TRY(file.attachment().CheckAlive());
  return file.path_only() ? Status(EBADF) : Status();
}

}  // namespace evfs::posix
