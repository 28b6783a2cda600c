#include "evfs/posix/maps/memfds.h"

#include <algorithm>
#include <bit>

#include "evfs/client/runtime/exclusive.h"
#include "evfs/posix/maps/userfault.h"

namespace evfs::posix {
namespace {

// It changes under Exclusive, and only while it has no users.
struct Memfd {
  static constexpr int32_t kChanging = INT32_MIN / 2;

  bool IsFor(const Attachment& of, shm::NodeId wanted) const {
    return node == std::bit_cast<uint64_t>(wanted) && attachment == &of &&
           epoch == of.reader().view().MappingEpoch(wanted.inode);
  }
  template <typename Change>
  bool TryChange(Change change) {
    int32_t none = 0;
    if (!users.compare_exchange_strong(none, kChanging)) return false;
    change();
    users -= kChanging;
    return true;
  }
  void CloseWindow() {
    if (window_bytes != 0) client::Pages::Free(window, window_bytes);
    window_bytes = 0;
  }
  void Clear() {
    CloseWindow();
    fd.Close();
    node = 0;
    attachment = nullptr;
  }

  shm::Cell<uint64_t> node{};
  shm::Cell<Attachment*> attachment{};
  shm::Cell<uint32_t> epoch{};
  client::OwnFd fd;
  // The library's own mapping of it, from its start. A missing page there fails a guarded copy.
  std::byte* window = nullptr;
  size_t window_bytes = 0;
  std::atomic<int32_t> users = 0;
};

constinit std::array<Memfd, 8> memfds;
constinit uint32_t next_replaced = 0;

Memfd* Find(const Attachment& attachment, shm::NodeId node) {
  for (Memfd& memfd : memfds) {
    if (memfd.IsFor(attachment, node)) return &memfd;
  }
  return nullptr;
}

[[gnu::noinline]] void OpenWindow(Attachment& attachment, shm::NodeId node, uint64_t end_bytes) {
  // More would take too much of the address space.
  constexpr uint64_t kMaxWindowBytes = 1024 * kGiB;
  if (end_bytes > kMaxWindowBytes || !CanPage(attachment)) return;
  FetchedMemfd fetched;
  if (Find(attachment, node) == nullptr) {
    // A user that a signal handler has jumped out of stays for ever.
    if (std::ranges::all_of(memfds, [](const Memfd& each) { return each.users != 0; })) return;
    if (Result<FetchedMemfd> got = FetchMemfd(attachment, node); got.ok())
      fetched = std::move(*got);
  }
  const client::Exclusive exclusive;
  if (fetched.fd.valid()) KeepMemfd(attachment, node, std::move(fetched));
  Memfd* const memfd = Find(attachment, node);
  if (memfd == nullptr || memfd->window_bytes >= end_bytes) return;
  memfd->TryChange([&] {
    memfd->CloseWindow();
    const size_t bytes = std::bit_ceil(std::max(end_bytes, kMiB));
    // After mlockall(), the kernel would fill the holes of one that can be accessed.
    Result<client::Pages> pages = client::Pages::Map(memfd->fd.get(), 0, bytes, PROT_NONE);
    if (!pages.ok() || !RaiseOnMissing(AsWord(pages->get()), bytes, /*watched=*/false).ok()) return;
    Kernel(SYS_munlock, pages->get(), bytes);
    Kernel(SYS_madvise, pages->get(), bytes, MADV_DONTFORK);
    Kernel(SYS_madvise, pages->get(), bytes, MADV_DONTDUMP);
    Kernel(SYS_mprotect, pages->get(), bytes, PROT_READ | PROT_WRITE);
    memfd->window = static_cast<std::byte*>(pages->Release());
    memfd->window_bytes = bytes;
  });
}

}  // namespace

Result<FetchedMemfd> FetchMemfd(Attachment& attachment, shm::NodeId node) {
  const uint32_t epoch = attachment.reader().view().MappingEpoch(node.inode);
  TRY_ASSIGN(client::Greeting greeting,
             attachment.Greet({.kind = shm::HelloKind::kMapping, .node = node}));
  return FetchedMemfd{std::move(greeting.regions[0]), epoch};
}

int FindMemfd(const Attachment& attachment, shm::NodeId node) {
  const Memfd* const memfd = Find(attachment, node);
  return memfd != nullptr ? memfd->fd.get() : -1;
}

void KeepMemfd(Attachment& attachment, shm::NodeId node, FetchedMemfd fetched) {
  // A vfork child has its parent's memory, but not its descriptors.
  if (Process::current()->parent != nullptr || Find(attachment, node) != nullptr) return;
  Memfd* chosen = &memfds[next_replaced++ % memfds.size()];
  for (Memfd& memfd : memfds) {
    // That of an engine which has gone still holds its pages.
    if (const Attachment* of = memfd.attachment;
        of != nullptr &&
        !(of->alive() && memfd.IsFor(*of, std::bit_cast<shm::NodeId>(memfd.node.get())))) {
      memfd.TryChange([&] { memfd.Clear(); });
    }
    if (memfd.attachment == nullptr || chosen->users != 0) chosen = &memfd;
  }
  chosen->TryChange([&] {
    chosen->Clear();
    const Result<client::OwnFd> kept = client::OwnFd::Keep(std::move(fetched.fd));
    if (!kept.ok()) return;
    chosen->fd = *kept;
    chosen->attachment = &attachment;
    chosen->epoch = fetched.epoch;
    chosen->node = std::bit_cast<uint64_t>(node);
  });
}

bool CopyThroughMemfd(client::Connection& connection, shm::NodeId node, uint64_t offset_bytes,
                      std::span<std::byte> bytes, shm::Access access) {
  auto& attachment = static_cast<Attachment&>(connection);
  const uint64_t end_bytes = offset_bytes + bytes.size();
  std::optional<bool> copied;
  if (Memfd* const memfd = Find(attachment, node)) {
    if (memfd->users++ >= 0 && memfd->IsFor(attachment, node) && end_bytes <= memfd->window_bytes) {
      std::byte* const place = memfd->window + offset_bytes;
      // A load maps the pages around it too, and a store only its own.
      copied = access == shm::Access::kRead
                   ? shm::GuardedCopy(bytes.data(), place, bytes.size())
                   : shm::Probe(place, bytes.size(), shm::Access::kRead) &&
                         shm::GuardedCopy(place, bytes.data(), bytes.size());
    }
    --memfd->users;
  }
  if (!copied.has_value()) OpenWindow(attachment, node, end_bytes);
  return copied.value_or(false);
}

void ForgetWindows() {
  for (Memfd& memfd : memfds) {
    if (memfd.window_bytes == 0 && memfd.users == 0) continue;
    memfd.window_bytes = 0;
    memfd.users = 0;
  }
}

}  // namespace evfs::posix
