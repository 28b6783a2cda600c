// The C interface to EvFS. Link with `pkg-config --libs evfs`.
//
// Results.  A call returns 0, or a count, on success, and a negated errno value on failure. It
//   leaves errno alone, and sets a handle or a structure only on success. A call that is named
//   after a system call takes that call's flags and gives its errors, unless stated here.
// Threads.  Any thread may use any volume or file at any time before it is closed. A directory or a
//   queue is for one thread at a time. No call is a cancellation point, or is for signal handlers.
// Paths.    They start at the volume's root, with or without a leading slash. Symbolic links are
//   followed. One with an absolute target, or a ".." of the root, gives -EXDEV.
// Modes.    They are used as given, with no umask. Permissions are checked against the user and
//   groups of the thread that attached, as they were then.
// Order.    Once a call returns, every process on the volume sees its effect.
// Loss.     A volume handle belongs to one run of the engine. If that stops or dies, every call on
//   the handle and its files gives -EIO from then on, their locks are gone, and writes that were
//   not synced may be lost. Attach again to have the volume recovered. Until the process has closed
//   the files that lost locks, each change to the volume gives -EIO, through any handle, and one
//   line on standard error says why. In the child of a fork(), all inherited handles are lost, with
//   no effect on the parent and no bar to changes; they may be closed.
#ifndef EVFS_H_
#define EVFS_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

struct stat;
struct statvfs;
struct timespec;

typedef struct evfs_volume evfs_volume;
typedef struct evfs_file evfs_file;
typedef struct evfs_dir evfs_dir;
typedef struct evfs_queue evfs_queue;

// As a timeout: wait for as long as it takes.
#define EVFS_FOREVER INT64_MAX

// Volumes

// Attaches to the volume on `device`, and starts its engine if none runs. `device` is written as
// EVFS_DEVICE is; if it is null or empty, that variable or the settings file names it. `settings`
// is null, or a list such as {"EVFS_CACHE=1G", NULL} whose entries beat the environment.
//
// On failure it puts one line for people, with the cause and a terminator, in `message`, cut to
// `message_bytes`, which may be 0. It gives -ENODEV if no engine can serve the device, -EACCES if
// the engine is another user's, -EINVAL for a malformed argument, and -EMFILE if the process has
// too many different volumes attached.
int evfs_attach(const char* device, const char* const* settings, evfs_volume** volume,
                char* message, size_t message_bytes);
// Frees the handle, which may be null. Its files stay usable until they are closed. It syncs
// nothing, but what was written still reaches the device, even if the process ends.
void evfs_detach(evfs_volume* volume);
// The device, with any path in it made absolute. The text lasts as long as the handle.
const char* evfs_device(evfs_volume* volume);
// 0, or -EIO if the handle is lost. It does not wait.
int evfs_check(evfs_volume* volume);
// Returns once all earlier changes to the volume, by any process, are durable.
int evfs_syncfs(evfs_volume* volume);
int evfs_statvfs(evfs_volume* volume, struct statvfs* about);

// Names. Each change is atomic, and they survive a crash in order.

int evfs_stat(evfs_volume* volume, const char* path, struct stat* about);
int evfs_lstat(evfs_volume* volume, const char* path, struct stat* about);
int evfs_mkdir(evfs_volume* volume, const char* path, unsigned mode);
int evfs_rmdir(evfs_volume* volume, const char* path);
int evfs_unlink(evfs_volume* volume, const char* path);
// `flags` is 0, RENAME_NOREPLACE or RENAME_EXCHANGE.
int evfs_rename(evfs_volume* volume, const char* from, const char* to, unsigned flags);
int evfs_link(evfs_volume* volume, const char* from, const char* to);
int evfs_symlink(evfs_volume* volume, const char* target, const char* path);
// Gives the target's length, and adds a terminator. -ERANGE if the two do not fit; 4096 bytes do.
int evfs_readlink(evfs_volume* volume, const char* path, char* target, size_t target_bytes);

// Directories

// It belongs to the library, and later versions may add to its end.
typedef struct evfs_dirent {
  const char* name;
  uint64_t inode;
  // The S_IFMT bits of its mode.
  unsigned type;
} evfs_dirent;

int evfs_opendir(evfs_volume* volume, const char* path, evfs_dir** dir);
// Gives 1 and an entry, which lasts until the next call on `dir`, or 0 at the end. It leaves out
// "." and "..". A name that is there all the while comes exactly once, in no particular order.
int evfs_readdir(evfs_dir* dir, const evfs_dirent** entry);
// `dir` may be null.
void evfs_closedir(evfs_dir* dir);

// Files

// Opens a regular file or a directory. `flags` is O_RDONLY, O_WRONLY or O_RDWR, with any of
// O_CREAT, O_EXCL, O_TRUNC, O_APPEND, O_DIRECT, O_SYNC, O_DSYNC, O_DIRECTORY, O_NOFOLLOW and
// O_CLOEXEC, which always applies. Any other gives -EINVAL.
//
// With O_DIRECT, offsets, lengths and addresses must be multiples of 512. Those that are multiples
// of 4096 bypass the cache.
int evfs_open(evfs_volume* volume, const char* path, int flags, unsigned mode, evfs_file** file);
// Frees the handle, which may be null. Requests on it that are in a queue still complete. It syncs
// nothing and cannot fail: a failure to write back is reported by the next sync of the file.
void evfs_close(evfs_file* file);

// Gives the count, which is less than `bytes` only at the end of the file.
int64_t evfs_pread(evfs_file* file, void* buffer, size_t bytes, uint64_t offset);
// Gives `bytes`, or fails, in which case a first part may have been written. A full volume fails
// this call itself. Success means visible, and durable only with O_SYNC or O_DSYNC. With O_APPEND
// it ignores `offset`, and up to 256 KiB land in one piece.
int64_t evfs_pwrite(evfs_file* file, const void* buffer, size_t bytes, uint64_t offset);

// These two make the file's name durable too.
int evfs_fsync(evfs_file* file);
int evfs_fdatasync(evfs_file* file);
// Starts or awaits write-back, of at least this range. It makes nothing durable.
int evfs_sync_file_range(evfs_file* file, uint64_t offset, uint64_t bytes, unsigned flags);

int evfs_ftruncate(evfs_file* file, uint64_t bytes);
int evfs_fallocate(evfs_file* file, int mode, uint64_t offset, uint64_t bytes);
// `advice` is a POSIX_FADV_ value.
int evfs_fadvise(evfs_file* file, uint64_t offset, uint64_t bytes, int advice);

int evfs_fstat(evfs_file* file, struct stat* about);
int evfs_fchmod(evfs_file* file, unsigned mode);
int evfs_fchown(evfs_file* file, unsigned uid, unsigned gid);
// `times` is null, or points to two.
int evfs_futimens(evfs_file* file, const struct timespec* times);

// Sets an advisory lock on `bytes` from `offset`, or with 0 bytes on all from there on. `type` is
// F_RDLCK, F_WRLCK or F_UNLCK. As with F_OFD_SETLK, the lock belongs to this handle, ends when it
// is closed, and conflicts with other handles' locks and with fcntl() locks on the volume.
//
// On a conflict, a timeout of 0 gives -EAGAIN. Any other waits, and gives -ETIMEDOUT, or -EINTR
// after a signal handler without SA_RESTART.
int evfs_lock(evfs_file* file, int type, uint64_t offset, uint64_t bytes, int64_t timeout_ns);

// Queues: many requests in flight, on any files of any volumes.
//
// A request that is submitted, with result 0, completes exactly once, and any failure of the I/O
// comes with its completion. Until then its buffer must stay valid and be left alone. Requests in
// flight together take effect in any order. A queue takes any number; submitting may wait for
// earlier ones to make room, and may do the work itself, as it does for a cached read.

typedef struct evfs_completion {
  // As it was submitted.
  void* tag;
  // What the call that waits would have returned.
  int64_t result;
} evfs_completion;

int evfs_queue_create(evfs_queue** queue);
// Waits for the requests in flight, drops their completions and frees `queue`, which may be null.
void evfs_queue_destroy(evfs_queue* queue);

int evfs_submit_pread(evfs_queue* queue, evfs_file* file, void* buffer, size_t bytes,
                      uint64_t offset, void* tag);
int evfs_submit_pwrite(evfs_queue* queue, evfs_file* file, const void* buffer, size_t bytes,
                       uint64_t offset, void* tag);
// These cover the writes whose completions were taken before.
int evfs_submit_fsync(evfs_queue* queue, evfs_file* file, void* tag);
int evfs_submit_fdatasync(evfs_queue* queue, evfs_file* file, void* tag);

// Takes up to `capacity` completions, and gives their number. If there is none yet it waits for
// one, for up to `timeout_ns`, whatever signals arrive. With no request left it gives 0 at once.
int evfs_poll(evfs_queue* queue, evfs_completion* completions, int capacity, int64_t timeout_ns);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif  // EVFS_H_
