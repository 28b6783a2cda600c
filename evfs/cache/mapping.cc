#include "evfs/cache/mapping.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "evfs/base/log.h"
#include "evfs/base/units.h"
#include "evfs/base/zeroes.h"

namespace evfs {
namespace {

bool PunchHole(int fd, Range range) {
  return fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, range.begin, range.size()) == 0;
}

// Holds pages of a memfd, not copies. So once they are punched out, it has their final bytes,
// whatever programs were storing at that moment.
class PagePipe {
 public:
  static constexpr uint64_t kMaxBytes = 16 * kPageBytes;

  PagePipe() {
    int ends[2] = {-1, -1};
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) return;
    out_ = UniqueFd(ends[0]);
    in_ = UniqueFd(ends[1]);
  }

  // Gives how much of the front of `range` it took.
  uint64_t Take(int fd, Range range) const {
    auto at = static_cast<off_t>(range.begin);
    const uint64_t bytes = std::min(range.size(), kMaxBytes);
    return std::max<ssize_t>(splice(fd, &at, in_.get(), nullptr, bytes, SPLICE_F_NONBLOCK), 0);
  }
  bool Read(std::span<std::byte> bytes) const {
    return read(out_.get(), bytes.data(), bytes.size()) == std::ssize(bytes);
  }
  bool Pass(std::span<const std::byte> bytes, int fd, uint64_t offset_bytes) const {
    auto at = static_cast<off_t>(offset_bytes);
    return write(in_.get(), bytes.data(), bytes.size()) == std::ssize(bytes) &&
           splice(out_.get(), nullptr, fd, &at, bytes.size(), 0) == std::ssize(bytes);
  }

 private:
  UniqueFd in_;
  UniqueFd out_;
};

// Opened at need, and closed whenever a mapping goes.
thread_local std::optional<PagePipe> fill_pipe;

// When its holder dies the kernel must mark it, and cannot wait for a page then.
bool SeemsToHoldRobustMutex(std::span<const std::byte> page) {
  // glibc's bits for a robust mutex that processes share, and for its type and protocol.
  constexpr int kSharedAndRobust = 0x90;
  constexpr int kEither = 0x63;
  pthread_mutex_t mutex;
  for (size_t at = 0; at + sizeof(mutex) <= page.size(); at += alignof(pthread_mutex_t)) {
    std::memcpy(&mutex, &page[at], sizeof(mutex));
    if ((mutex.__data.__kind & ~kEither) == kSharedAndRobust && mutex.__data.__lock != 0 &&
        mutex.__data.__nusers != 0 && mutex.__data.__list.__next != nullptr) {
      return true;
    }
  }
  return false;
}

}  // namespace

Status Mapping::CheckPaging() {
  const UniqueFd fd(memfd_create("evfs-trial", MFD_CLOEXEC));
  const PagePipe pipe;
  struct stat info = {};
  std::byte last{};
  if (ftruncate(fd.get(), kHugePageBytes) != 0 || pwrite(fd.get(), "a", 1, 0) != 1 ||
      fstat(fd.get(), &info) != 0 || pipe.Take(fd.get(), {0, 1}) != 1 ||
      pwrite(fd.get(), "b", 1, 0) != 1 || !pipe.Read({&last, 1}) || last != std::byte{'b'}) {
    return Fail(ENOTSUP, "this system cannot splice a memfd's pages");
  }
  if (info.st_blocks * 512 == kPageBytes) return {};
  return Fail(ENOTSUP,
              "shared memory comes in huge pages; set transparent_hugepage/shmem_enabled "
              "to advise or never");
}

Result<std::unique_ptr<Mapping>> Mapping::Create(shm::NodeId node, uint64_t size_bytes,
                                                 MappedPages& pages) {
  UniqueFd fd(memfd_create("evfs-file", MFD_CLOEXEC));
  if (!fd.valid()) return Status(ENOMEM);
  auto mapping = std::make_unique<Mapping>(std::move(fd), node, pages);
  TRY(mapping->Resize(size_bytes));
  mapping->changed_ = false;
  return mapping;
}

void Mapping::Discard() {
  std::ignore = Resize(0);
  fill_pipe.reset();
}

uint64_t Mapping::memory_bytes() const {
  struct stat info = {};
  return fstat(fd(), &info) == 0 ? info.st_blocks * 512 : 0;
}

Status Mapping::Put(uint64_t offset_bytes, std::span<const std::byte> bytes) {
  return Status(
      pwrite(fd(), bytes.data(), bytes.size(), offset_bytes) == std::ssize(bytes) ? 0 : ENOMEM);
}

// If the source of a pwrite faults, Linux first gives the hole a page of zeroes, which a program
// could read or copy. What is in a pipe cannot fault.
Status Mapping::PutInHole(uint64_t offset_bytes, std::span<const std::byte> page) {
  if (!pages_.paging()) return Put(offset_bytes, page);
  if (!fill_pipe) fill_pipe.emplace();
  if (fill_pipe->Pass(page, fd(), offset_bytes)) return {};
  fill_pipe.reset();
  return Status(ENOMEM);
}

void Mapping::KeepWhole(Range range) {
  for (const Range& part : paged_.Within(range)) pages_.Remove({node_, part});
  paged_.Remove(range);
  present_.Add(range);
}

Status Mapping::Fill(uint64_t offset_bytes, std::span<const std::byte> bytes, bool paged) {
  const Range page{offset_bytes, offset_bytes + kPageBytes};
  if (present_.First(page)) return {};
  if (paged || !IsAllZero(bytes)) {
    TRY(PutInHole(offset_bytes, bytes));
    if (stores_.MayBeIn(page)) stores_.Remember(offset_bytes / kPageBytes, bytes);
  }
  present_.Add(page);
  if (!paged) return {};
  paged_.Add(page);
  pages_.Add({node_, page});
  return {};
}

Status Mapping::Allocate(Range range) {
  for (const Range& part : present_.Within(range)) {
    if (fallocate(fd(), FALLOC_FL_KEEP_SIZE, part.begin, part.size()) != 0) return Status(ENOMEM);
  }
  return {};
}

void Mapping::DropPaged(Range range) {
  for (const Range& part : paged_.Within(range)) {
    paged_.Remove(part);
    present_.Remove(part);
    stores_.NoteGone(part, present_);
    pages_.Remove({node_, part});
  }
}

Status Mapping::EvictIfUnchanged(Range range, const AwaitsWrite& awaits_write) {
  static thread_local std::array<std::byte, PagePipe::kMaxBytes> buffer;
  const PagePipe pipe;
  while (const uint64_t taken = pipe.Take(fd(), range)) {
    const Range step{range.begin, RoundUp(range.begin + taken, kPageBytes)};
    range.begin = step.end;
    if (!PunchHole(fd(), step)) return {};
    Status status(pipe.Read(std::span(buffer).first(taken)) ? 0 : EIO);
    for (uint64_t at = 0; at < taken; at += kPageBytes) {
      const std::span bytes = std::span(buffer).subspan(at, std::min(kPageBytes, taken - at));
      const Range page{step.begin + at, step.begin + at + kPageBytes};
      if (stores_.Changed(page.begin / kPageBytes, bytes) != false ||
          awaits_write(page.begin / kPageBytes) || SeemsToHoldRobustMutex(bytes)) {
        stores_.suspects().Add(page);
        if (status.ok() && pipe.Pass(bytes, fd(), page.begin)) continue;
        if (status.ok()) status = Status(ENOMEM);
      }
      DropPaged(page);
    }
    TRY(status);
  }
  return {};
}

Status Mapping::Evict(Range range, const AwaitsWrite& awaits_write) {
  for (const Range& part : paged_.Within(range)) {
    if (stores_.MayBeIn(part)) {
      TRY(EvictIfUnchanged(part, awaits_write));
    } else if (PunchHole(fd(), part)) {
      DropPaged(part);
    }
  }
  return {};
}

Status Mapping::Store(uint64_t offset_bytes, std::span<const std::byte> bytes) {
  changed_ = true;
  for (const Range& part : present_.Within({offset_bytes, offset_bytes + bytes.size()})) {
    stores_.Forget(part);
    TRY(Put(part.begin, bytes.subspan(part.begin - offset_bytes, part.size())));
  }
  return {};
}

void Mapping::NoteStored(Range range, uint64_t ticket) {
  changed_ = true;
  if (ticket >= first_unscanned_ticket_) return stores_.Forget(range);
  // A later store to the same bytes may have been found already, and the write has now undone it.
  range = {RoundDown(range.begin, kPageBytes), RoundUp(range.end, kPageBytes)};
  stores_.Forget(range);
  stores_.suspects().Add(range);
}

Status Mapping::Resize(uint64_t size_bytes) {
  changed_ = true;
  // Programs can store past the end in the last page, and that must not become content.
  const Range tail{size_bytes_, RoundUp(size_bytes_, kPageBytes)};
  if (size_bytes > size_bytes_ && tail.size() != 0 && present_.First(tail)) TRY(Punch(tail));
  stores_.Forget({size_bytes, UINT64_MAX});
  if (ftruncate(fd(), size_bytes) != 0) return Status(ENOMEM);
  size_bytes_ = size_bytes;
  DropPaged({RoundUp(size_bytes, kPageBytes), UINT64_MAX});
  return {};
}

Status Mapping::Punch(Range range) {
  changed_ = true;
  stores_.Forget(range);
  if (!PunchHole(fd(), range)) return Status(ENOMEM);
  DropPaged({RoundUp(range.begin, kPageBytes), RoundDown(range.end, kPageBytes)});
  return {};
}

Status Mapping::Load(uint64_t offset_bytes, std::span<std::byte> bytes) const {
  const ssize_t loaded = pread(fd(), bytes.data(), bytes.size(), offset_bytes);
  if (loaded < 0) return Status(EIO);
  std::ranges::fill(bytes.subspan(loaded), std::byte{0});
  return {};
}

uint64_t Mapping::NextData(uint64_t offset_bytes) const {
  const off_t found = lseek(fd(), offset_bytes, SEEK_DATA);
  if (found >= 0) return found;
  return errno == ENXIO ? UINT64_MAX : offset_bytes;
}

}  // namespace evfs
