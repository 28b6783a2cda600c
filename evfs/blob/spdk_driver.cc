#include "evfs/blob/spdk_driver.h"

#include <spdk/blob.h>

#include <algorithm>
#include <tuple>

#include "evfs/bdev/slots.h"
#include "evfs/bdev/spdk_reactor.h"
#include "evfs/blob/guarded_store.h"
#include "evfs/blob/masks.h"
#include "evfs/blob/spdk_bs_device.h"
#include "evfs/blob/spdk_call.h"

namespace evfs::blobstore {
namespace {

// Blobstore can corrupt itself when it runs out of requests, and a call holds up to two.
constexpr size_t kMaxChanges = 128;
constexpr size_t kMaxTransfers = 256;
constexpr uint32_t kChannelRequests = 2 * (kMaxChanges + kMaxTransfers) + 16;

spdk_bs_opts StoreOptions() {
  spdk_bs_opts options;
  spdk_bs_opts_init(&options, sizeof(options));
  options.cluster_sz = kClusterBytes;

  options.md_page_size = kPageBytes;
  options.max_channel_ops = kChannelRequests;
  options.clear_method = BS_CLEAR_WITH_NONE;
  std::ranges::copy(kStoreType, options.bstype.bstype);
  return options;
}

void TellOthers(void (*work)()) {
  for (PollerId poller = 1; poller < PollerCount(); ++poller) Tell(poller, work);
}

// Every blob is kept open.
class SpdkStore final : public GuardedStore {
 public:
  explicit SpdkStore(std::unique_ptr<Guard> loaded)
      : GuardedStore(std::move(loaded)), device_(guard()) {}

  Task<Status> Load(const StoreScan& scan) {
    const PageBuffer masks = EncodeMasks(guard().geometry(), scan.blobs);
    const iovec buffer = masks.as_iovec();
    CO_TRY(co_await guard().Write(kPageBytes, std::span(&buffer, 1)));
    device_.ShowAsClean(true);
    CO_TRY(co_await Start());
    device_.ShowAsClean(false);

    for (const BlobRecord& record : scan.blobs) {
      CO_TRY(co_await Open(record.id));
      EVFS_CHECK(spdk_blob_get_num_clusters(Handle(record.id)) == record.clusters());
      AddLoadedBlob({record.id, record.clusters(), record.label});
    }
    SetLoadedSuperBlob(scan.super_blob);
    co_return Status();
  }

  Task<Status> Unload() override {
    if (store_ == nullptr) co_return Status();
    for (size_t root = 0; root < handles_.size(); ++root) {
      if (handles_[root] != nullptr) CO_TRY(co_await CloseHandle(root));
    }
    channels_->reset();
    SpdkOperation call;
    spdk_bs_unload(std::exchange(store_, nullptr), call.Done, &call);
    const Result<bool> unloaded = co_await call.Wait("unload");
    co_await device_.WaitForRelease();
    co_return unloaded.status();
  }

  Task<Status> OpenChannel() override {
    CO_TRY(co_await GuardedStore::OpenChannel());
    co_return AllocateChannel();
  }
  void CloseChannel() override {
    channels_->reset();
    GuardedStore::CloseChannel();
  }

 private:
  struct Channel {
    explicit Channel(spdk_io_channel* allocated) : handle(allocated) {}
    ~Channel() { spdk_bs_free_io_channel(handle); }

    spdk_io_channel* const handle;
    Slots transfers{kMaxTransfers};
  };

  spdk_blob* Handle(BlobId id) const { return handles_[RootOfId(id)]; }

  Status AllocateChannel() {
    spdk_io_channel* handle = spdk_bs_alloc_io_channel(store_);
    if (handle == nullptr) return Status(ENOMEM);
    channels_->emplace(handle);
    return {};
  }

  Task<Status> Start() {
    spdk_bs_opts options = StoreOptions();
    SpdkOperation<spdk_blob_store*> call;
    spdk_bs_load(&device_, &options, call.DoneWith, &call);
    const Result<spdk_blob_store*> store = co_await call.Wait("load");
    if (!store.ok()) {
      co_await device_.WaitForRelease();
      co_return store.status();
    }
    store_ = *store;
    co_return AllocateChannel();
  }

  Task<Status> Open(BlobId id) {
    SpdkOperation<spdk_blob*> call;
    spdk_bs_open_blob(store_, id, call.DoneWith, &call);
    CO_TRY_ASSIGN(spdk_blob* const blob, co_await call.Wait("open a blob"));
    handles_.Set(RootOfId(id), blob);
    co_return Status();
  }

  Task<Status> CloseHandle(size_t root) {
    spdk_blob* const blob = handles_[root];
    handles_.Set(root, nullptr);
    SpdkOperation call;
    spdk_blob_close(blob, call.Done, &call);
    co_return (co_await call.Wait("close a blob")).status();
  }

  Task<Status> StoreSuperBlob(BlobId id) override {
    const Slots::Held slot = co_await changes_.Take();
    SpdkOperation call;
    spdk_bs_set_super(store_, id, call.Done, &call);
    co_return (co_await call.Wait("set the super blob")).status();
  }

  Task<Result<BlobId>> CreateBlob(const std::string& label, uint64_t clusters) override {
    const Slots::Held slot = co_await changes_.Take();
    char* name = const_cast<char*>(kLabelXattr);
    spdk_blob_opts options;
    spdk_blob_opts_init(&options, sizeof(options));
    options.num_clusters = clusters;
    options.use_extent_table = false;
    options.clear_method = BLOB_CLEAR_WITH_NONE;
    options.xattrs.count = 1;
    options.xattrs.names = &name;
    options.xattrs.ctx = const_cast<std::string*>(&label);
    options.xattrs.get_value = [](void* context, const char*, const void** value, size_t* size) {
      *value = static_cast<std::string*>(context)->data();
      *size = static_cast<std::string*>(context)->size();
    };
    SpdkOperation<spdk_blob_id> call;
    spdk_bs_create_blob_ext(store_, &options, call.DoneWith, &call);
    CO_TRY_ASSIGN(const BlobId id, co_await call.Wait("create a blob"));
    CO_TRY(co_await Open(id));
    co_return id;
  }

  Task<Status> ResizeBlob(BlobId id, uint64_t clusters) override {
    const Slots::Held slot = co_await changes_.Take();
    // A resize visits every channel twice, so no reactor may sleep meanwhile.
    TellOthers([] { ++pending_calls; });
    SpdkOperation resize;
    spdk_blob_resize(Handle(id), clusters, resize.Done, &resize);
    const Result<bool> resized = co_await resize.Wait("resize a blob");
    TellOthers([] { --pending_calls; });
    CO_TRY(resized);
    SpdkOperation sync;
    spdk_blob_sync_md(Handle(id), sync.Done, &sync);
    co_return (co_await sync.Wait("save a blob")).status();
  }

  Task<Status> DeleteBlob(BlobId id) override {
    const Slots::Held slot = co_await changes_.Take();
    CO_TRY(co_await CloseHandle(RootOfId(id)));
    SpdkOperation call;
    spdk_bs_delete_blob(store_, id, call.Done, &call);
    co_return (co_await call.Wait("delete a blob")).status();
  }

  Task<Status> AddClusters(ClusterRun added) override {
    const Slots::Held slot = co_await changes_.Take();
    device_.blockcnt = guard().size_bytes() / kPageBytes;
    device_.ShowClusters(added.first);
    SpdkOperation call;
    spdk_bs_grow_live(store_, call.Done, &call);
    const Result<bool> grown = co_await call.Wait("grow");
    device_.ShowClusters(std::nullopt);
    co_return grown.status();
  }

  // Blobstore would split a longer one itself, but move the pieces one after another.
  uint64_t PieceBytes(BlobId, uint64_t offset_bytes) const override {
    return kClusterBytes - offset_bytes % kClusterBytes;
  }

  Task<Status> Move(IoDirection direction, BlobId id, uint64_t offset_bytes,
                    std::span<const iovec> buffers, SpdkBsDevice::Extras* extras) {
    Channel& channel = **channels_;
    const Slots::Held slot = co_await channel.transfers.Take();
    spdk_blob_ext_io_opts options{};
    options.size = sizeof(options);
    options.user_ctx = extras;
    Completion<int> done;
    (direction == IoDirection::kRead ? spdk_blob_io_readv_ext : spdk_blob_io_writev_ext)(
        Handle(id), channel.handle, const_cast<iovec*>(buffers.data()),
        static_cast<int>(buffers.size()), offset_bytes / kPageBytes,
        TotalBytes(buffers) / kPageBytes,
        [](void* context, int error) { static_cast<Completion<int>*>(context)->Set(-error); },
        &done, extras != nullptr ? &options : nullptr);
    co_return device_.Explain(co_await done);
  }

  Task<Status> TransferPiece(IoDirection direction, BlobId id, uint64_t offset_bytes,
                             std::span<const iovec> buffers) override {
    return Move(direction, id, offset_bytes, buffers, nullptr);
  }

  Task<Result<uint64_t>> LocatePage(BlobId id, uint64_t offset_bytes) override {
    SpdkBsDevice::Extras extras;
    const iovec buffer = unread_page_.as_iovec();
    while (!extras.honoured) {
      CO_TRY(co_await Move(IoDirection::kRead, id, offset_bytes, std::span(&buffer, 1), &extras));
    }
    co_return extras.device_offset_bytes;
  }

  Task<Status> WritePieceDurably(BlobId id, uint64_t offset_bytes,
                                 std::span<const iovec> buffers) override {
    SpdkBsDevice::Extras extras;
    CO_TRY(co_await Move(IoDirection::kWrite, id, offset_bytes, buffers, &extras));
    if (extras.honoured) co_return Status();
    co_return co_await Flush();
  }

  SpdkBsDevice device_;
  const PageBuffer unread_page_{kPageBytes};
  spdk_blob_store* store_ = nullptr;
  PerPoller<std::optional<Channel>> channels_;
  // By the index of the root.
  Replicated<spdk_blob*> handles_;
  Slots changes_{kMaxChanges};
};

Task<Result<std::unique_ptr<BlobStore>>> StartStore(std::unique_ptr<Guard> guard) {
  // Blobstore trusts what it reads, so it sees nothing that the scan has not passed.
  const StoreScan scan = guard->Scan();
  CO_TRY(RequireSound(scan));
  auto store = std::make_unique<SpdkStore>(std::move(guard));
  const Status status = co_await store->Load(scan);
  if (status.ok()) co_return std::move(store);
  std::ignore = co_await store->Unload();
  co_return status;
}

class SpdkDriver final : public Driver {
 public:
  explicit SpdkDriver(bool stepped) : stepped_(stepped) {}

  std::string_view name() const override { return "spdk"; }
  bool idle() const override { return pending_calls == 0; }

  Task<Result<std::unique_ptr<BlobStore>>> Format(Device& device) override {
    CO_TRY_ASSIGN(std::unique_ptr<Guard> guard, co_await Guard::Format(device));
    // spdk_bs_init() would leave no room to grow.
    co_return co_await StartStore(std::move(guard));
  }

  Task<Result<std::unique_ptr<BlobStore>>> Load(Device& device) override {
    CO_TRY_ASSIGN(std::unique_ptr<Guard> guard, co_await Guard::Load(device));
    co_return co_await StartStore(std::move(guard));
  }

 private:
  Status RunReactors(std::span<const Reactor> reactors) override {
    return stepped_ ? stepped_reactors_.Run(reactors) : spdk::RunReactors(reactors);
  }

  const bool stepped_;
  spdk::SteppedReactors stepped_reactors_;
};

}  // namespace

std::unique_ptr<Driver> MakeSpdkDriver(bool stepped) {
  return std::make_unique<SpdkDriver>(stepped);
}

}  // namespace evfs::blobstore
