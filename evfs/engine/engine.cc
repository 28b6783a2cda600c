#include "evfs/engine/engine.h"

#include <fcntl.h>

#include "evfs/base/random.h"
#include "evfs/bdev/interrupts.h"
#include "evfs/fs/mount.h"

namespace evfs::engine {

Engine::Engine(fs::Volume& volume, Device* device)
    : volume_(volume), device_(device), life_(volume.view), sessions_(volume, pollers_, device) {
  const CallContext context{volume, sessions_.locks(), sessions_.descriptions()};
  const Poller::Hooks hooks{[this](Session& session) { sessions_.Break(session); },
                            [this] { return sessions_.NoticeDeaths(); }};
  for (const auto& shard : volume.shards) {
    pollers_.push_back(std::make_unique<Poller>(context, *shard, hooks));
  }
  volume.view.header().engine_id = static_cast<int64_t>(RandomId() / 2);
  volume.view.header().engine_user = geteuid();
  if (device != nullptr) OfferDevice();
}

// It is opened anew, so that it can neither write nor keep the device's lock.
void Engine::OfferDevice() {
  PublishLease();
  const Device::KernelFile file = device_->kernel_file();
  if (file.fd < 0) return;
  const int flags = O_RDONLY | O_CLOEXEC | (fcntl(file.fd, F_GETFL) & O_DIRECT);
  device_reader_ = UniqueFd(open(fmt::format("/proc/self/fd/{}", file.fd).c_str(), flags));
  if (!device_reader_.valid()) return;
  volume_.view.header().device = {
      file.is_memory ? shm::DeviceAccess::kMapped : shm::DeviceAccess::kDirect,
      device_->size_bytes(), file.is_memory ? cpu_set_t{} : UninterruptedProcessors(file.fd)};
}

void Engine::PublishLease() {
  shm::Cell<int64_t>& published = volume_.view.header().lease_end_ns;
  if (const int64_t end_ns = device_->lease_end_ns(); end_ns != published) published = end_ns;
}

Task<Status> Engine::Start() {
  BlobStore& store = volume_.store;
  CO_TRY(co_await fs::AskEach(pollers_, [&store](Poller& poller) {
    return poller.poller() == kFirstPoller ? Finished(Status()) : store.OpenChannel();
  }));
  volume_.clients.Set(pollers_[kFirstPoller].get());
  for (const auto& shard : volume_.shards) shard->MoveToOwner();
  for (const auto& poller : pollers_) Tell(poller->poller(), [&poller] { poller->Begin(); });
  co_return Status();
}

Task<> Engine::StopServing() {
  life_.End();
  volume_.view.BumpWriterEpoch();
  return sessions_.DetachAll();
}

Task<Status> Engine::Unmount() {
  const Status unmounted = co_await fs::Unmount(volume_);
  BlobStore& store = volume_.store;
  std::ignore = co_await fs::AskEach(pollers_, [&store](Poller& poller) {
    if (poller.poller() != kFirstPoller) {
      store.CloseChannel();
      poller.End();
    }
    return Finished(Status());
  });
  pollers_[kFirstPoller]->End();
  co_return unmounted;
}

Task<std::vector<PollerReport>> Engine::Survey() {
  std::vector<PollerReport> reports(pollers_.size());
  std::ignore = co_await fs::AskEach(pollers_, [this, &reports](Poller& poller) {
    reports[poller.poller()] = poller.Report(device_);
    return Finished(Status());
  });
  reports[kFirstPoller].counters += volume_.counters;
  co_return reports;
}

}  // namespace evfs::engine
