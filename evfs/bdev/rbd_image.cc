#include "evfs/bdev/rbd_image.h"

#include <dlfcn.h>
#include <rbd/librbd.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "evfs/base/log.h"
#include "evfs/base/units.h"

// A function of librbd or librados.
#define CEPH(name) reinterpret_cast<decltype(&::name)>(dlsym(Library(), #name))

namespace evfs {
namespace {

constexpr int64_t kDefaultTimeoutNs = 60 * kSecondNs;
// In the image's metadata: the address of the lock's owner, and its key.
constexpr const char* kHolderKey = "evfs.holder";

void* Library() {
  static void* const kLibrary = dlopen("librbd.so.1", RTLD_NOW);
  return kLibrary;
}

Status Checked(int result) { return Status(result < 0 ? -result : 0); }

}  // namespace

Result<std::unique_ptr<RbdImage>> RbdImage::Open(const DeviceName& name, bool read_only) {
  if (Library() == nullptr)
    return Fail(ENOTSUP, "cannot open {}: {}; install librbd1", name.text, dlerror());
  auto image = std::make_unique<RbdImage>();
  Status status = image->Connect();
  if (status.ok()) status = image->OpenImage(name, read_only);
  if (status.ok()) return image;
  return Fail(status.code(), "cannot open {}: {}", name.text, status.message());
}

Status RbdImage::Connect() {
  TRY(Checked(CEPH(rados_create)(&cluster_, nullptr)));
  // Ceph would try for five minutes. Its own settings come later, and win.
  TRY(Checked(CEPH(rados_conf_set)(cluster_, "client_mount_timeout", "10")));
  // Without a file, CEPH_ARGS may say all.
  const int read = CEPH(rados_conf_read_file)(cluster_, nullptr);
  Status status = Checked(read == -ENOENT && getenv("CEPH_ARGS") != nullptr ? 0 : read);
  if (status.ok()) status = Checked(CEPH(rados_conf_parse_env)(cluster_, nullptr));
  if (!status.ok()) {
    return Fail(
        EINVAL,
        "cannot read Ceph's configuration: {}; check /etc/ceph/ceph.conf, CEPH_CONF and CEPH_ARGS",
        status.message());
  }
  TRY(Checked(CEPH(rados_conf_set)(cluster_, "rbd_cache", "false")));
  TRY(Checked(CEPH(rados_conf_set)(cluster_, "rbd_blocklist_on_break_lock", "true")));
  std::array<char, 32> seconds{};
  TRY(Checked(
      CEPH(rados_conf_get)(cluster_, "rados_osd_op_timeout", seconds.data(), seconds.size())));
  timeout_ns_ = strtoll(seconds.data(), nullptr, 10) * kSecondNs;
  if (timeout_ns_ <= 0) timeout_ns_ = kDefaultTimeoutNs;
  // The monitors may answer while no OSD does.
  TRY(Checked(CEPH(rados_conf_set)(cluster_, "rados_osd_op_timeout",
                                   std::to_string(timeout_ns_ / kSecondNs).c_str())));
  status = Checked(CEPH(rados_connect)(cluster_));
  if (status.ok()) return status;
  return Fail(EIO,
              "cannot join the Ceph cluster: {}; see whether 'ceph status' works for this user",
              status.message());
}

Status RbdImage::OpenImage(const DeviceName& name, bool read_only) {
  Status status = Checked(CEPH(rados_ioctx_create)(cluster_, name.pool.c_str(), &pool_));
  if (status.code() == ENOENT)
    return Fail(ENOENT, "the cluster has no pool {:?}; see 'ceph osd pool ls'", name.pool);
  TRY(status);
  CEPH(rados_ioctx_set_namespace)(pool_, name.pool_namespace.c_str());
  const char* snapshot = name.snapshot.empty() ? nullptr : name.snapshot.c_str();
  status = Checked((read_only ? CEPH(rbd_open_read_only) : CEPH(rbd_open))(
      pool_, name.target.c_str(), &image_, snapshot));
  const std::string_view spec = std::string_view(name.text).substr(name.text.find(':') + 1);
  if (status.code() == ENOENT) {
    return Fail(ENOENT, "it does not exist; make it with 'rbd {} {}'",
                snapshot != nullptr ? "snap create" : "create --size 4G", spec);
  }
  if (!status.ok())
    return Fail(status.code(), "{}; see whether 'rbd info {}' works for this user",
                status.message(), spec);
  uint64_t features = 0;
  TRY(Checked(CEPH(rbd_get_features)(image_, &features)));
  if (read_only || (features & RBD_FEATURE_EXCLUSIVE_LOCK) != 0) return {};
  return Fail(ENOTSUP,
              "nothing would keep a second writer out; run 'rbd feature enable {} exclusive-lock'",
              spec);
}

RbdImage::~RbdImage() {
  if (image_ != nullptr) CEPH(rbd_close)(image_);
  if (pool_ != nullptr) CEPH(rados_ioctx_destroy)(pool_);
  if (cluster_ != nullptr) CEPH(rados_shutdown)(cluster_);
}

void RbdImage::Start(Op op, uint64_t offset_bytes, std::span<char> bytes,
                     std::function<void(int64_t)> done) {
  using Done = decltype(done);
  const rbd_callback_t finish = [](rbd_completion_t finished, void* context) {
    const std::unique_ptr<Done> own(static_cast<Done*>(context));
    const int64_t result = CEPH(rbd_aio_get_return_value)(finished);
    CEPH(rbd_aio_release)(finished);
    (*own)(result);
  };
  rbd_completion_t completion = nullptr;
  EVFS_CHECK(CEPH(rbd_aio_create_completion)(new Done(std::move(done)), finish, &completion) == 0);
  // All failures come by the completion.
  EVFS_CHECK((op == Op::kRead
                  ? CEPH(rbd_aio_read)(image_, offset_bytes, bytes.size(), bytes.data(), completion)
              : op == Op::kWrite ? CEPH(rbd_aio_write)(image_, offset_bytes, bytes.size(),
                                                       bytes.data(), completion)
                                 : CEPH(rbd_aio_flush)(image_, completion)) == 0);
}

Result<uint64_t> RbdImage::Measure() {
  uint64_t size_bytes = 0;
  TRY(Checked(CEPH(rbd_get_size)(image_, &size_bytes)));
  return size_bytes;
}

Result<std::string> RbdImage::FindOwner() {
  rbd_lock_mode_t mode = RBD_LOCK_MODE_EXCLUSIVE;
  char* owner = nullptr;
  size_t count = 1;
  const int result = CEPH(rbd_lock_get_owners)(image_, &mode, &owner, &count);
  if (result == -ENOENT || count == 0) return std::string();
  TRY(Checked(result));
  std::string address = owner;
  CEPH(rbd_lock_get_owners_cleanup)(&owner, count);
  return address;
}

// One that cannot be told may be.
bool RbdImage::IsWatching(const std::string& address) {
  std::array<rbd_image_watcher_t, 256> watchers{};
  size_t count = watchers.size();
  if (CEPH(rbd_watchers_list)(image_, watchers.data(), &count) < 0) return true;
  const bool found =
      std::any_of(watchers.begin(), watchers.begin() + count,
                  [&](const rbd_image_watcher_t& watcher) { return address == watcher.addr; });
  CEPH(rbd_watchers_list_cleanup)(watchers.data(), count);
  return found;
}

Result<uint64_t> RbdImage::Lock(uint64_t key, uint64_t stale_key) {
  TRY_ASSIGN(std::string owner, FindOwner());
  if (!owner.empty()) {
    std::array<char, 256> holder{};
    size_t bytes = holder.size();
    CEPH(rbd_metadata_get)(image_, kHolderKey, holder.data(), &bytes);
    std::string address;
    uint64_t its_key = 0;
    std::istringstream(holder.data()) >> address >> its_key;
    if (address == owner && its_key != stale_key) return its_key;
    if (address != owner && IsWatching(owner)) {
      return Fail(EBUSY, "it is in use: the Ceph client at {} has its lock; end that client",
                  owner);
    }
    const int broken = CEPH(rbd_lock_break)(image_, RBD_LOCK_MODE_EXCLUSIVE, owner.c_str());
    if (broken < 0 && broken != -ENOENT) {
      return Fail(-broken,
                  "cannot take the lock from {}: {}; this Ceph user needs \"mon 'profile rbd'\"",
                  owner, Status(-broken).message());
    }
  }
  if (const int result = CEPH(rbd_lock_acquire)(image_, RBD_LOCK_MODE_EXCLUSIVE); result < 0) {
    return Fail(EBUSY, "cannot take its lock: {}; see who has it with 'rbd status'",
                Status(-result).message());
  }
  TRY_ASSIGN(owner, FindOwner());
  TRY(Checked(
      CEPH(rbd_metadata_set)(image_, kHolderKey, fmt::format("{} {}", owner, key).c_str())));
  return key;
}

Status RbdImage::Unlock() { return Checked(CEPH(rbd_lock_release)(image_)); }

}  // namespace evfs
