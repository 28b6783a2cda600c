// Some descriptors stay the kernel's, but have to do with a mount: an inotify instance, an io_uring
// and a table of mounts. A sidecar is what the library keeps beside one. It follows dup() and
// fork(), but not exec(), and a vfork child sees none.
#pragma once

#include <new>

#include "evfs/posix/process/process.h"

namespace evfs::posix {

struct RoutedSyscall;

struct Sidecar {
  struct Kind {
    // For a call on the descriptor that is routed, but for closing and copying it. Null leaves all
    // to the kernel.
    Result<long> (*serve)(RoutedSyscall&);
    // After its last use.
    void (*end)(Sidecar&);
  };

  // False if it has ended. Its memory is never unmapped, so a late look does no harm.
  bool Retain();
  void Release();

  const Kind* kind = nullptr;
  std::atomic<uint32_t> uses = 0;
  Sidecar* next_free = nullptr;
};

// One use of a sidecar of the type T, or none.
template <typename T>
class SidecarUse {
 public:
  // Takes over a use.
  explicit SidecarUse(Sidecar* sidecar = nullptr) : sidecar_(static_cast<T*>(sidecar)) {}
  SidecarUse(SidecarUse&& other) noexcept : sidecar_(other.Release()) {}
  ~SidecarUse() {
    if (sidecar_ != nullptr) sidecar_->Release();
  }

  explicit operator bool() const { return sidecar_ != nullptr; }
  T* operator->() const { return sidecar_; }
  T& operator*() const { return *sidecar_; }
  T* Release() { return std::exchange(sidecar_, nullptr); }

 private:
  T* sidecar_;
};

class Sidecars {
 public:
  // ScreenSyscall() may use these two.
  static Sidecar* Peek(int fd) {
    if (static_cast<uint32_t>(fd) >= end.load(std::memory_order_acquire)) return nullptr;
    return Process::current()->parent == nullptr ? std::atomic_ref(entries[fd]).load() : nullptr;
  }
  template <typename T>
  static T* Peek(int fd) {
    Sidecar* const sidecar = Peek(fd);
    return sidecar != nullptr && sidecar->kind == &T::kKind ? static_cast<T*>(sidecar) : nullptr;
  }

  template <typename T>
  static SidecarUse<T> Find(int fd) {
    T* const sidecar = Peek<T>(fd);
    SidecarUse<T> use(sidecar != nullptr && sidecar->Retain() ? sidecar : nullptr);
    return use && Peek<T>(fd) == sidecar ? std::move(use) : SidecarUse<T>();
  }
  template <typename T>
  static Result<SidecarUse<T>> Make() {
    static_assert(sizeof(T) <= kPageBytes);
    TRY_ASSIGN(void* const room, TakeRoom());
    T* const sidecar = new (room) T();
    sidecar->kind = &T::kKind;
    sidecar->uses = 1;
    return SidecarUse<T>(sidecar);
  }
  static Status MakeRoom(int fd) { return entries.MakeRoom(fd); }
  // Puts it beside `fd`, with a further use. It cannot fail once room has been made.
  static Status Install(int fd, Sidecar& sidecar);
  static void Remove(int fd) {
    if (Peek(fd) != nullptr) Replace(fd, nullptr);
  }

  // Above every descriptor that ever had one. Pairs with Install(): there is room below it.
  static constinit inline std::atomic<uint32_t> end = 0;

 private:
  static Result<void*> TakeRoom();
  static void Replace(int fd, Sidecar* sidecar);

  static constinit DescriptorTable::ByFd<Sidecar*> entries;
};

}  // namespace evfs::posix
