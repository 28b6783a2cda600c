#include "evfs/engine/serve.h"

#include <malloc.h>
#include <sched.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <atomic>
#include <csignal>

#include "evfs/base/clock.h"
#include "evfs/base/random.h"
#include "evfs/bdev/open_device.h"
#include "evfs/engine/host.h"
#include "evfs/engine/listener.h"
#include "evfs/engine/pacer.h"
#include "evfs/engine/runtime_folder.h"
#include "evfs/engine/socket.h"
#include "evfs/engine/status.h"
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
      : settings_(settings), options_(options), host_(host), signals_(signals) {
    Mailbox::Become(&mailboxes_->front());
  }

  Task<Status> Main(shm::EngineAddress address) {
    Result<std::unique_ptr<BlobStore>> store = co_await host_.driver().Load(host_.device());
    if (!store.ok()) {
      ReleaseOtherPollers();
      co_return host_.Explain(store.status());
    }
    const Status served = co_await MountAndServe(**store, address);
    const Status closed = co_await (*store)->Close();
    co_return served.ok() ? closed : served;
  }

  bool Step() {
    if (!engine_ || engine_->poller(kFirstPoller).ended()) return false;
    if (!pacers_[kFirstPoller]) return StepUnpaced();
    pacers_[kFirstPoller]->Step();
    engine_->PublishLease();
    if (!stopping_) ConsiderStopping();
    if (const int64_t now_ns = volume_->shards[kFirstPoller]->now_ns;
        now_ns >= next_folder_check_ns_) {
      next_folder_check_ns_ = now_ns + kSecondNs;
      listener_->RestoreFolder();
    }
    return true;
  }

  bool StepOther(PollerId id) {
    if (!pacers_[id]) {
      mount_ended_.wait(false);
      if (!engine_) return false;
      Mailbox::Become(&(*mailboxes_)[id]);
      pacers_[id] = std::make_unique<Pacer>(*engine_, nullptr, host_.device(), host_.driver(),
                                            settings_.spin_ns);
    }
    pacers_[id]->Step();
    if (!engine_->poller(id).ended()) return true;
    (*mailboxes_)[id].Send();
    return false;
  }

  // Connections that wait to hear that the device is free.
  std::vector<UniqueFd> TakeStoppers() { return std::move(stoppers_); }

 private:
  void ReleaseOtherPollers() {
    mount_ended_ = true;
    mount_ended_.notify_all();
  }

  // For the moment in which the pollers start, or end after a failure to.
  bool StepUnpaced() {
    Mailbox& mailbox = mailboxes_->front();
    mailbox.Deliver();
    engine_->poller(kFirstPoller).Poll();
    RunScheduled();
    host_.device().Poll();
    mailbox.Send();
    sched_yield();
    return true;
  }

  Task<Status> MountAndServe(BlobStore& store, shm::EngineAddress address) {
    fs::VolumeOptions volume_options = VolumeOptionsFor(settings_);
    volume_options.frames_pinned = host_.device().pins_memory();
    Result<std::unique_ptr<fs::Volume>> volume = co_await fs::Mount(store, volume_options);
    if (volume.ok()) {
      volume_ = std::move(*volume);
      unused_since_ns_ = MonotonicNs();
      for (const auto& shard : volume_->shards) shard->now_ns = unused_since_ns_;
      engine_.emplace(*volume_, &host_.device());
    }
    ReleaseOtherPollers();
    if (!volume.ok()) co_return host_.Explain(volume.status());
    // What loading used lies among what stays, so the heap would keep it for good.
    malloc_trim(0);

    const shm::View& view = volume_->view;
    const RegisteredMemory cache(host_.device(), view.frame_bytes(1),
                                 view.geometry().frames * kPageBytes);
    const Status served = co_await Serve(address);
    const Status unmounted = co_await engine_->Unmount();
    CO_TRY(served);
    if (unmounted.ok()) co_return unmounted;
    co_return Fail(unmounted.code(), "cannot write all to {}: {}; what was not synced may be lost",
                   settings_.device, unmounted.message());
  }

  Task<Status> Serve(shm::EngineAddress address) {
    if (const Status started = co_await engine_->Start(); !started.ok()) {
      co_return Fail(started.code(),
                     "cannot give each poller a queue on {}: {}; lower EVFS_POLLERS",
                     settings_.device, started.message());
    }
    CO_TRY(Listen(address));
    if (options_.on_ready) options_.on_ready();

    co_await stop_;
    listener_->Close();
    co_await engine_->StopServing();
    stoppers_ = co_await listener_->Drain();
    co_await chores_.WaitForFewerThan(1);
    co_return Status();
  }

  Status Listen(const shm::EngineAddress& address) {
    const auto describe = [this] {
      return DescribeEngine(*engine_, settings_.device, host_.driver().name());
    };
    TRY_ASSIGN(listener_, Listener::Create(
                              Doors(address, settings_.group), *engine_,
                              {describe, options_.leave_when_unused, options_.on_folder_restored}));
    TRY(listener_->StopOn(signals_));
    TRY(listener_->WakeOn(host_.device().wait_fd()));
    pacers_[kFirstPoller] = std::make_unique<Pacer>(*engine_, listener_.get(), host_.device(),
                                                    host_.driver(), settings_.spin_ns);
    return {};
  }

  void Stop() {
    if (!std::exchange(stopping_, true)) stop_.Set(true);
  }

  void ConsiderStopping() {
    const int64_t now_ns = volume_->shards[kFirstPoller]->now_ns;
    const bool attached = !engine_->sessions().attached().empty();
    if (std::exchange(was_attached_, attached) && !attached)
      chores_.Spawn(fs::FlushVolume(*volume_));
    if (attached || host_.device().rebuilding()) unused_since_ns_ = now_ns;
    if (listener_->stop_wanted() || host_.device().evicted()) return Stop();
    if (options_.leave_when_unused && now_ns - unused_since_ns_ > kLingerNs &&
        listener_->unused()) {
      unused_since_ns_ = now_ns;
      chores_.Spawn(LeaveIfDone());
    }
  }

  Task<Status> LeaveIfDone() {
    const uint64_t sessions = engine_->sessions().count_ever();
    const std::vector<PollerReport> pollers = co_await engine_->Survey();
    if (std::ranges::none_of(pollers, &PollerReport::must_stay) && listener_->unused() &&
        engine_->sessions().count_ever() == sessions && !HasDependents(settings_.device)) {
      Stop();
    }
    co_return Status();
  }

  const Settings& settings_;
  const ServeOptions& options_;
  Host& host_;
  const int signals_;
  const std::unique_ptr<Mailbox::Group> mailboxes_ = Mailbox::MakeGroup(settings_.pollers);
  std::unique_ptr<fs::Volume> volume_;
  // The other pollers wait for `mount_ended_`. There is an engine then, unless it failed.
  std::optional<Engine> engine_;
  std::atomic<bool> mount_ended_ = false;
  std::unique_ptr<Listener> listener_;
  // Each is its poller's.
  std::vector<std::unique_ptr<Pacer>> pacers_{settings_.pollers};
  Completion<bool> stop_;
  TaskGroup chores_;
  std::vector<UniqueFd> stoppers_;
  int64_t unused_since_ns_ = 0;
  int64_t next_folder_check_ns_ = 0;
  bool was_attached_ = false;
  bool stopping_ = false;
};

Status RunServer(const Settings& settings, const ServeOptions& options,
                 std::vector<UniqueFd>& stoppers) {
  TRY_ASSIGN(const UniqueFd signals, CatchStopSignals());
  TRY_ASSIGN(Host host,
             Host::Create(settings, OpenDevice(settings.device, DeviceOptionsFor(settings))));
  TRY_ASSIGN(const shm::EngineAddress address, IdentifyEngine(settings.device));
  Server server(settings, options, host, signals.get());
  Status status = host.Run(
      server.Main(address), [&server] { return server.Step(); },
      [&server](PollerId id) { return server.StepOther(id); });
  stoppers = server.TakeStoppers();
  return status;
}

}  // namespace
}  // namespace engine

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
