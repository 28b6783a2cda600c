#include "evfs/engine/serve.h"

#include <sys/signalfd.h>

#include <algorithm>
#include <csignal>

#include "evfs/base/clock.h"
#include "evfs/base/random.h"
#include "evfs/bdev/open_device.h"
#include "evfs/engine/host.h"
#include "evfs/engine/listener.h"
#include "evfs/engine/pacer.h"
#include "evfs/engine/socket.h"
#include "evfs/engine/status.h"
#include "evfs/fs/data/sync.h"
#include "evfs/fs/mount.h"

namespace evfs {
namespace engine {
namespace {

constexpr int64_t kLingerNs = 3 * kSecondNs;

// Before any thread starts, so that none of them takes the signals.
Result<UniqueFd> CatchStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    // One that is ignored, as under nohup, stays so.
    struct sigaction action = {};
    sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals, number);
  }
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  // A limit on file sizes must fail a write, not end the engine.
  signal(SIGXFSZ, SIG_IGN);
  UniqueFd fd(signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC));
  if (fd.valid()) return fd;
  return Fail(errno, "cannot wait for signals: {}; check 'ulimit -a'", strerror(errno));
}

// One engine's life, from loading the volume to letting go of it.
class Server {
 public:
  Server(const Settings& settings, const ServeOptions& options, Host& host, int signals)
      : settings_(settings), options_(options), host_(host), signals_(signals) {}

  Task<Status> Main(sockaddr_un address) {
    Result<std::unique_ptr<BlobStore>> store = co_await host_.driver().Load(host_.device());
    if (!store.ok()) co_return host_.Explain(store.status());
    const Status served = co_await MountAndServe(**store, address);
    const Status closed = co_await (*store)->Close();
    co_return served.ok() ? closed : served;
  }

  bool Step() {
    if (!pacer_ || volume_->upkeep.stopped()) return false;
    pacer_->Step();
    if (!stopping_ && ShouldStop()) {
      stopping_ = true;
      stop_.Set(true);
    }
    return true;
  }

  CopyCrew* crew() { return settings_.pollers > 1 ? &crew_ : nullptr; }

  // Connections that wait to hear that the device is free.
  std::vector<UniqueFd> TakeStoppers() { return std::move(stoppers_); }

 private:
  Task<Status> MountAndServe(BlobStore& store, sockaddr_un address) {
    const fs::VolumeOptions volume_options = VolumeOptionsFor(settings_);
    Result<std::unique_ptr<fs::Volume>> volume = co_await fs::Mount(store, volume_options);
    if (!volume.ok()) co_return host_.Explain(volume.status());
    volume_ = std::move(*volume);
    volume_->now_ns = unused_since_ns_ = MonotonicNs();
    const shm::View& view = volume_->view;
    const RegisteredMemory cache(host_.device(), view.frame_bytes(1),
                                 view.geometry().frames * kPageBytes);
    poller_.emplace(*volume_);
    poller_->device = &host_.device();
    poller_->crew = crew();
    CO_TRY(Listen(address));
    if (options_.on_ready) options_.on_ready();

    co_await stop_;
    listener_->Close();
    co_await poller_->Stop();
    stoppers_ = co_await listener_->Drain();
    const Status unmounted = co_await fs::Unmount(*volume_);
    if (unmounted.ok()) co_return unmounted;
    co_return Fail(unmounted.code(), "cannot write all to {}: {}; what was not synced may be lost",
                   settings_.device, unmounted.message());
  }

  Status Listen(const sockaddr_un& address) {
    const auto describe = [this] {
      volume_->counters.bounced_pages = host_.device().bounced_bytes() / kPageBytes;
      return DescribeEngine(*poller_, settings_.device, host_.driver().name());
    };
    TRY_ASSIGN(listener_, Listener::Create(address, *poller_, describe));
    TRY(listener_->StopOn(signals_));
    TRY(listener_->WakeOn(host_.device().wait_fd()));
    pacer_.emplace(*poller_, *listener_, host_.device(), host_.driver());
    return {};
  }

  bool ShouldStop() {
    const int64_t now_ns = volume_->now_ns;
    const bool attached = poller_->session_count() != 0;
    if (std::exchange(was_attached_, attached) && !attached) {
      volume_->background.Spawn(fs::FlushVolume(*volume_));
    }
    // Pages that could not be written get their retries for as long as the journal works.
    const bool retrying = volume_->write_back.failing() && volume_->cache.dirty() != 0 &&
                          volume_->journal.failure().ok();
    if (attached || retrying || host_.device().rebuilding()) unused_since_ns_ = now_ns;
    return listener_->stop_wanted() || host_.device().evicted() ||
           (options_.leave_when_unused && now_ns - unused_since_ns_ > kLingerNs &&
            listener_->unused() && !HoldsStores());
  }

  // A mapping that outlasts its programs has stores for which there has been no room yet.
  bool HoldsStores() const {
    return std::ranges::any_of(volume_->files.active(), [](const fs::File* file) {
      return static_cast<bool>(file->mapping);
    });
  }

  const Settings& settings_;
  const ServeOptions& options_;
  Host& host_;
  const int signals_;
  CopyCrew crew_{settings_.pollers};
  std::unique_ptr<fs::Volume> volume_;
  std::optional<Poller> poller_;
  std::unique_ptr<Listener> listener_;
  std::optional<Pacer> pacer_;
  Completion<bool> stop_;
  std::vector<UniqueFd> stoppers_;
  int64_t unused_since_ns_ = 0;
  bool was_attached_ = false;
  bool stopping_ = false;
};

Status RunServer(const Settings& settings, const ServeOptions& options,
                 std::vector<UniqueFd>& stoppers) {
  TRY_ASSIGN(const UniqueFd signals, CatchStopSignals());
  TRY_ASSIGN(Host host,
             Host::Create(settings, OpenDevice(settings.device, DeviceOptionsFor(settings))));
  TRY_ASSIGN(const sockaddr_un address, EngineAddress(settings.device));
  Server server(settings, options, host, signals.get());
  Status status =
      host.Run(server.Main(address), [&server] { return server.Step(); }, server.crew());
  stoppers = server.TakeStoppers();
  return status;
}

Task<Status> FormatStore(Host& host, fs::NewVolume wanted) {
  CO_TRY_ASSIGN(const std::unique_ptr<BlobStore> store,
                co_await host.driver().Format(host.device()));
  const Status formatted = co_await fs::Format(*store, wanted);
  const Status closed = co_await store->Close();
  co_return formatted.ok() ? closed : formatted;
}

}  // namespace
}  // namespace engine

Status FormatDevice(const Settings& settings, std::optional<uint64_t> size_bytes, bool force) {
  const fs::NewVolume wanted{RandomId(), geteuid(), getegid(), FileTimeNs()};
  TRY_ASSIGN(engine::Host host,
             engine::Host::Create(settings, OpenBlankDevice(settings.device, size_bytes, force,
                                                            engine::DeviceOptionsFor(settings))));
  const Status status = host.Run(engine::FormatStore(host, wanted));
  if (status.ok()) return status;
  return Fail(status.code(), "cannot format {}: {}", settings.device, status.message());
}

Status Serve(const Settings& settings, const ServeOptions& options) {
  SetLogLevel(settings.log_level);
  std::vector<UniqueFd> stoppers;
  Status status = engine::RunServer(settings, options, stoppers);
  for (const UniqueFd& stopper : stoppers) {
    engine::SendWelcome(stopper.get(), {.error = status.code()}, {},
                        status.ok() ? "" : status.message());
  }
  return status;
}

}  // namespace evfs
