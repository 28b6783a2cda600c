// An io_uring of the program's. It stays the kernel's, and entries for the kernel cost one look. An
// entry for a mount is served in io_uring_enter(), and the kernel is handed another in its place:
// one that makes the ring send itself the completion, or one that does nothing.
#pragma once

#include "evfs/posix/uring/fixed_files.h"
#include "evfs/posix/uring/flights.h"

namespace evfs::posix {

struct Ring : Sidecar {
  static const Kind kKind;

  // Whether io_uring_enter() with this count needs more than the kernel. For ScreenSyscall().
  bool NeedsLook(uint32_t count);
  // The entry alone, likewise.
  bool MayConcern(const io_uring_sqe& entry) const;

  // These are under the mutex. `fd` is any descriptor of the ring, if it has none of its own yet.
  Status KeepDescriptor(int fd);
  Result<Flights*> MakeFlights();
  // Null unless it is for a file of a mount.
  File* FileOf(const io_uring_sqe& entry) const;
  // Registers `count` descriptors from a slot on, by giving `update` those for the kernel.
  template <typename Update>
  Outcome SetFiles(uint32_t first, const int* given, uint32_t count, Update update);

  Queues queues;
  // The program has asked for IORING_SETUP_SQPOLL, whose thread would see the entries first.
  bool seems_polled = false;
  bool nops_have_results = false;
  // An entry of the program's, or of the library's, has had IOSQE_CQE_SKIP_SUCCESS. After that the
  // kernel refuses IOSQE_IO_DRAIN.
  shm::Cell<bool> program_skips{};
  shm::Cell<bool> library_skips{};
  shm::Cell<bool> drain_next{};

  client::Mutex mutex;
  client::OwnFd own;
  FixedFiles fixed;
  std::atomic<Flights*> flights = nullptr;
  // For a submission, which leaves it empty.
  struct Replaced {
    uint32_t position;
    io_uring_sqe* entry;
    std::array<std::byte, sizeof(io_uring_sqe)> original;
    uint8_t opcode;
    uint64_t user_data;
  };
  client::PageVector<Replaced> replaced;
};

// That of an io_uring_enter(), or null. For ScreenSyscall().
Ring* PeekEnteredRing(const Syscall& call);

// Submits up to `count` entries, under the mutex. `fd` and `flags` are io_uring_enter()'s.
Outcome Submit(Ring& ring, int fd, uint32_t count, uint32_t flags);

// For the child of a fork, whose parent keeps the requests and the registered files. Gives whether
// there may have been any.
bool ForgetRingRequests();

template <typename Update>
Outcome Ring::SetFiles(uint32_t first, const int* given, uint32_t count, Update update) {
  const DescriptorTable& descriptors = Process::current()->descriptors;
  if (count > DescriptorTable::kCapacity || !Readable(given, count * sizeof(int)))
    return update(given);
  client::PageVector<int> copy;
  TRY(copy.Resize(count));
  KernelFd filler;
  for (uint32_t index = 0; index < count; ++index) {
    const File* const file = descriptors.Find(given[index]);
    const bool usable = file != nullptr && !file->path_only();
    if (usable && !filler.valid()) {
      TRY_ASSIGN(filler, FixedFiles::MakeFiller());
    }
    copy[index] = usable ? filler.get() : given[index];
  }
  TRY_ASSIGN(const long done, update(filler.valid() ? copy.begin() : given));
  // Registering gives 0, and an update how many it has done.
  for (uint32_t index = 0; index < (done != 0 ? done : count); ++index) {
    if (given[index] != IORING_REGISTER_FILES_SKIP)
      TRY(fixed.Set(first + index, descriptors.Find(given[index])));
  }
  return done;
}

}  // namespace evfs::posix
