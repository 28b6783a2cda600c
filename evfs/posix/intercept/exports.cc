// The hot calls, as symbols. They are only a short cut, which saves no registers: whatever they
// pass on comes to the dispatcher like any other call. getcwd alone is here for another reason.

#include "evfs/posix/intercept/exports.h"

#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <pthread.h>

#include <cstdarg>
#include <cstdio>

#include "evfs/posix/calls/calls.h"
#include "evfs/posix/maps/mappings.h"
#include "evfs/posix/process/stand_ins.h"

namespace evfs::posix {
namespace {

using client::kOwnOffset;

// The definition that a function would have without this library.
template <auto kFunction>
constinit decltype(kFunction) next = nullptr;

// Whether they are all libc's. Then nobody can tell if a call goes straight to the kernel, which
// saves it the dispatcher.
constinit bool libc_is_next = false;

// The dispatcher must fill the pages of a buffer that lies in a mapping.
bool MayGoStraight() { return libc_is_next && !mappings.any_paged(); }

template <auto kFunction>
void FindNext(const char* name, const dl_find_object& libc) {
  void* definition = dlsym(RTLD_NEXT, name);
  next<kFunction> = reinterpret_cast<decltype(kFunction)>(definition);
  libc_is_next &= definition >= libc.dlfo_map_start && definition < libc.dlfo_map_end;
}
#define EVFS_FIND_NEXT(name) FindNext<name>(#name, libc)

long ReturnKernels(long result) {
  if (!IsFailure(result)) [[likely]]
    return result;
  errno = static_cast<int>(-result);
  return -1;
}

long Return(const Outcome& outcome) {
  if (outcome.ok()) [[likely]]
    return *outcome;
  errno = outcome.code();
  return -1;
}

// Null if the descriptor is the kernel's, or has something wrong that the dispatcher will report.
File* ReadyFile(int fd) {
  File* file = Process::current()->descriptors.Find(fd);
  return file != nullptr && CheckUsable(*file).ok() ? file : nullptr;
}

void CancellationPoint() {
  if (MayBeCancelled()) pthread_testcancel();
}

// For a descriptor that is no ready file. With other threads, libc must make the call, since they
// could cancel it.
template <auto kFunction, long kNumber, typename... Arguments>
[[gnu::always_inline]] inline long PassOn(int fd, Arguments... arguments) {
  const bool cancellable = kNumber != SYS_lseek && MayBeCancelled();
  if (!MayGoStraight() || cancellable || Concerns(fd) || Sidecars::Peek(fd) != nullptr)
    return next<kFunction>(fd, arguments...);
  return ReturnKernels(Kernel(kNumber, fd, arguments...));
}

[[gnu::flatten, gnu::noinline]] ssize_t ReadFile(File& file, void* buffer, size_t bytes,
                                                 off_t offset) {
  CancellationPoint();
  return Return(Read(file, buffer, bytes, offset));
}

[[gnu::flatten, gnu::noinline]] ssize_t WriteFile(File& file, const void* buffer, size_t bytes,
                                                  off_t offset) {
  CancellationPoint();
  return Return(Write(file, buffer, bytes, offset));
}

[[gnu::flatten, gnu::noinline]] int CloseFile(int fd) {
  CancellationPoint();
  return static_cast<int>(Return(Close(fd)));
}

// For a call that gives -kOutside if its path ends outside the mounts, as the next four do.
int ReturnInside(const Outcome& outcome) {
  return outcome.code() == kOutside ? -kOutside : static_cast<int>(Return(outcome));
}

[[gnu::flatten, gnu::noinline]] int UnlinkInside(const char* text) {
  Path path(AT_FDCWD, text);
  return ReturnInside(Remove(path, 0));
}

[[gnu::noinline]] int RenameInside(const char* from, const char* to) {
  Path from_path(AT_FDCWD, from);
  Path to_path(AT_FDCWD, to);
  return ReturnInside(Rename(from_path, to_path, 0));
}

[[gnu::flatten, gnu::noinline]] int OpenInside(int dirfd, const char* text, int flags,
                                               mode_t mode) {
  CancellationPoint();
  Path path(dirfd, text);
  return ReturnInside(Open(path, flags, mode));
}

[[gnu::flatten, gnu::noinline]] int StatInside(int dirfd, const char* text, struct stat* out,
                                               int flags) {
  Path path(dirfd, text);
  return ReturnInside(Stat(path, out, flags));
}

template <typename Pass>
int OpenPath(int dirfd, const char* text, int flags, mode_t mode, Pass pass) {
  const int result = StartsInside(dirfd, text) ? OpenInside(dirfd, text, flags, mode) : -kOutside;
  return result != -kOutside ? result : pass();
}

// After the kernel has failed a call in a way that a mount might explain.
[[gnu::noinline]] int StatAgain(int dirfd, const char* text, struct stat* out, int flags,
                                long failure) {
  Path path(dirfd, text);
  const Outcome outcome = Stat(path, out, flags);
  if (!path.entered()) return static_cast<int>(ReturnKernels(failure));
  if (outcome.code() != kOutside) return static_cast<int>(Return(outcome));
  return static_cast<int>(
      ReturnKernels(Kernel(SYS_newfstatat, dirfd, path.replacement(), out, flags)));
}

template <typename Pass>
int StatPath(int dirfd, const char* text, struct stat* out, int flags, Pass pass) {
  if (StartsInside(dirfd, text)) {
    const int result = StatInside(dirfd, text, out, flags);
    return result != -kOutside ? result : pass();
  }
  if (!MayGoStraight() || setup->mount_hides_something) return pass();
  const long result = Kernel(SYS_newfstatat, dirfd, text, out, flags);
  if (MountMayExplain(result)) return StatAgain(dirfd, text, out, flags, result);
  if (result == 0 && out->st_mode == kFifoStandInMode) return pass();
  return static_cast<int>(ReturnKernels(result));
}

// For a path longer than the system call gives, libc searches each parent for its child, and finds
// no mount among the kernel's names.
char* GetLongDirectory(char* buffer, size_t bytes) {
  const File* directory = Process::current()->directory;
  client::PathCursor cursor("");
  if (directory == nullptr || !PrependAbsolutePath(*directory, cursor).ok()) return nullptr;
  const size_t needed = cursor.rest().size() + 1;
  if (bytes != 0 && bytes < needed) {
    errno = ERANGE;
    return nullptr;
  }
  if (buffer == nullptr) buffer = static_cast<char*>(malloc(std::max(bytes, needed)));
  if (buffer != nullptr) std::memcpy(buffer, cursor.rest().data(), needed);
  return buffer;
}

bool TakesMode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

}  // namespace

void FindNextDefinitions() {
  dl_find_object libc = {};
  libc_is_next = _dl_find_object(reinterpret_cast<void*>(gnu_get_libc_version), &libc) == 0;
  EVFS_FIND_NEXT(read);
  EVFS_FIND_NEXT(write);
  EVFS_FIND_NEXT(pread);
  EVFS_FIND_NEXT(pwrite);
  EVFS_FIND_NEXT(lseek);
  EVFS_FIND_NEXT(open);
  EVFS_FIND_NEXT(openat);
  EVFS_FIND_NEXT(close);
  EVFS_FIND_NEXT(stat);
  EVFS_FIND_NEXT(lstat);
  EVFS_FIND_NEXT(fstat);
  EVFS_FIND_NEXT(fstatat);
  EVFS_FIND_NEXT(unlink);
  EVFS_FIND_NEXT(rename);
  EVFS_FIND_NEXT(fcntl);
  EVFS_FIND_NEXT(getcwd);
}

}  // namespace evfs::posix

namespace posix = evfs::posix;
using evfs::client::File;

#pragma GCC visibility push(default)
extern "C" {

ssize_t read(int fd, void* buffer, size_t bytes) {
  File* file = posix::ReadyFile(fd);
  if (file == nullptr) return posix::PassOn<read, SYS_read>(fd, buffer, bytes);
  return posix::ReadFile(*file, buffer, bytes, posix::kOwnOffset);
}

ssize_t write(int fd, const void* buffer, size_t bytes) {
  File* file = posix::ReadyFile(fd);
  if (file == nullptr) return posix::PassOn<write, SYS_write>(fd, buffer, bytes);
  return posix::WriteFile(*file, buffer, bytes, posix::kOwnOffset);
}

ssize_t pread(int fd, void* buffer, size_t bytes, off_t offset) {
  File* file = posix::ReadyFile(fd);
  if (file == nullptr || offset < 0)
    return posix::PassOn<pread, SYS_pread64>(fd, buffer, bytes, offset);
  return posix::ReadFile(*file, buffer, bytes, offset);
}

ssize_t pwrite(int fd, const void* buffer, size_t bytes, off_t offset) {
  File* file = posix::ReadyFile(fd);
  if (file == nullptr || offset < 0)
    return posix::PassOn<pwrite, SYS_pwrite64>(fd, buffer, bytes, offset);
  return posix::WriteFile(*file, buffer, bytes, offset);
}

off_t lseek(int fd, off_t offset, int whence) noexcept {
  File* file = posix::ReadyFile(fd);
  if (file == nullptr) return posix::PassOn<lseek, SYS_lseek>(fd, offset, whence);
  return posix::Return(evfs::client::Seek(*file, offset, whence));
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = posix::TakesMode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return posix::OpenPath(AT_FDCWD, path, flags, mode,
                         [=] { return posix::next<open>(path, flags, mode); });
}

int openat(int dirfd, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = posix::TakesMode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return posix::OpenPath(dirfd, path, flags, mode,
                         [=] { return posix::next<openat>(dirfd, path, flags, mode); });
}

int close(int fd) {
  if (posix::ReadyFile(fd) == nullptr) return posix::next<close>(fd);
  return posix::CloseFile(fd);
}

int stat(const char* path, struct stat* out) noexcept {
  return posix::StatPath(AT_FDCWD, path, out, 0, [=] { return posix::next<stat>(path, out); });
}

int lstat(const char* path, struct stat* out) noexcept {
  return posix::StatPath(AT_FDCWD, path, out, AT_SYMLINK_NOFOLLOW,
                         [=] { return posix::next<lstat>(path, out); });
}

int fstatat(int dirfd, const char* path, struct stat* out, int flags) noexcept {
  return posix::StatPath(dirfd, path, out, flags,
                         [=] { return posix::next<fstatat>(dirfd, path, out, flags); });
}

int fstat(int fd, struct stat* out) noexcept {
  File* file = posix::ReadyFile(fd);
  if (file != nullptr) return static_cast<int>(posix::Return(posix::StatFile(*file, out)));
  if (!posix::libc_is_next || posix::Concerns(fd)) return posix::next<fstat>(fd, out);
  const long result = evfs::Kernel(SYS_fstat, fd, out);
  if (result == 0 && out->st_mode == posix::kFifoStandInMode) return posix::next<fstat>(fd, out);
  return static_cast<int>(posix::ReturnKernels(result));
}

int unlink(const char* path) noexcept {
  const int result =
      posix::StartsInside(AT_FDCWD, path) ? posix::UnlinkInside(path) : -posix::kOutside;
  return result != -posix::kOutside ? result : posix::next<unlink>(path);
}

int rename(const char* from, const char* to) noexcept {
  const int result =
      posix::StartsInside(AT_FDCWD, from) ? posix::RenameInside(from, to) : -posix::kOutside;
  return result != -posix::kOutside ? result : posix::next<rename>(from, to);
}

int fcntl(int fd, int command, ...) {
  va_list rest;
  va_start(rest, command);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  File* file = posix::SetsLock(command) ? posix::ReadyFile(fd) : nullptr;
  if (file == nullptr) return posix::next<fcntl>(fd, command, argument);
  if (command == F_SETLKW || command == F_OFD_SETLKW) posix::CancellationPoint();
  return static_cast<int>(
      posix::Return(posix::SetLock(*file, command, static_cast<struct flock*>(argument))));
}

char* getcwd(char* buffer, size_t bytes) noexcept {
  char* path = posix::next<getcwd>(buffer, bytes);
  return path == nullptr && errno == ENOENT ? posix::GetLongDirectory(buffer, bytes) : path;
}

}  // extern "C"
#pragma GCC visibility pop
