#include "evfs/adapters/fuse/engines.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <filesystem>
#include <string>

#include "evfs/base/unique_fd.h"
#include "evfs/client/runtime/complaints.h"

namespace evfs::fuse {
namespace {

// An inode's number leaves these bits unused.
constexpr int kEngineShift = 24;
constexpr uint64_t kEngineBits = uint64_t{0xff} << kEngineShift;

// The number of the file that a link in /proc leads to, or 0 if that is not on this mount. The
// kernel makes a file's handle without asking its file system.
uint64_t NumberBehind(const std::string& link) {
  struct FuseHandle {
    uint32_t high;
    uint32_t low;
    uint32_t generation;
  } handle = {};
  alignas(file_handle) std::array<std::byte, sizeof(file_handle) + sizeof(handle)> room = {};
  auto* header = reinterpret_cast<file_handle*>(room.data());
  header->handle_bytes = sizeof(handle);
  int mount = 0;
  if (name_to_handle_at(AT_FDCWD, link.c_str(), header, &mount, AT_SYMLINK_FOLLOW) != 0) return 0;
  std::memcpy(&handle, &room[sizeof(file_handle)], sizeof(handle));
  return handle.generation == Engines::Mark() ? uint64_t{handle.high} << 32 | handle.low : 0;
}

// One whose descriptors cannot be seen may have.
bool MayHaveOpen(pid_t thread, const std::set<uint64_t>& numbers) {
  std::error_code failure;
  std::filesystem::directory_iterator link("/proc/" + std::to_string(thread) + "/fd", failure);
  for (; !failure && link != end(link); link.increment(failure)) {
    errno = 0;
    if (numbers.contains(NumberBehind(link->path())) || errno == EACCES || errno == EPERM ||
        errno == ENOSYS)
      return true;
  }
  return static_cast<bool>(failure);
}

}  // namespace

void Engines::Configure(const client::VolumeSettings& settings) {
  client::LockFence::enforced = false;
  volume_.Configure(settings);
}

Result<client::Attachment*> Engines::Attach() {
  const std::lock_guard guard(mutex_);
  TRY_ASSIGN(client::Attachment * attachment, volume_.Attach());
  if (attachments_.empty() || attachments_.back() != attachment) {
    attachments_.push_back(attachment);
    told_.clear();
  }
  return attachment;
}

uint64_t Engines::NumberOf(const client::Attachment& attachment, shm::NodeId node, bool regular) {
  if (node == shm::kRoot) return FUSE_ROOT_ID;
  if (!regular) return std::bit_cast<uint64_t>(node);
  const std::lock_guard guard(mutex_);
  const uint64_t engine = std::ranges::find(attachments_, &attachment) - attachments_.begin();
  return std::bit_cast<uint64_t>(node) | (engine << kEngineShift & kEngineBits);
}

shm::NodeId Engines::NodeOf(uint64_t number) {
  return number == FUSE_ROOT_ID ? shm::kRoot : std::bit_cast<shm::NodeId>(number & ~kEngineBits);
}

uint32_t Engines::Mark() {
  static const uint32_t kMark = arc4random();
  return kMark;
}

std::set<uint64_t> Engines::NumbersWithLostLocks() {
  std::unique_lock guard(mutex_);
  const std::vector<client::Attachment*> attachments = attachments_;
  guard.unlock();
  std::set<uint64_t> numbers;
  for (client::Attachment* attachment : attachments) {
    if (attachment->alive()) continue;
    attachment->files().ForEachLostLock(
        [&](const client::File& file) { numbers.insert(NumberOf(file)); });
  }
  return numbers;
}

void Engines::Explain(client::Attachment& attachment, pid_t thread) {
  const std::lock_guard guard(mutex_);
  if (!told_.insert(thread).second) return;
  UniqueFd log;
  if (const auto address = client::EngineAddress(attachment.settings());
      address.ok() && in_background) {
    const auto path = std::filesystem::path(address->sun_path).replace_extension(".log");
    log = UniqueFd(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600));
  }
  const int usual_fd =
      std::exchange(ThisThread(complaint_fd), log.valid() ? log.get() : ThisThread(complaint_fd));
  Complain("the engine for ", attachment.settings().device.view(), " has stopped, and process ",
           thread,
           " has lost its locks; it cannot change the volume until it has closed the files that "
           "held them");
  ThisThread(complaint_fd) = usual_fd;
}

Status Engines::MayChange(client::Attachment& attachment, pid_t thread) {
  if (!attachment.fence().Closed() || !MayHaveOpen(thread, NumbersWithLostLocks())) return {};
  Explain(attachment, thread);
  return Status(EIO);
}

}  // namespace evfs::fuse
