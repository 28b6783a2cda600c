#pragma once

#include <memory>
#include <vector>

#include "evfs/base/unique_fd.h"
#include "evfs/engine/maintenance.h"
#include "evfs/engine/poller.h"
#include "evfs/engine/session_table.h"

namespace evfs::engine {

// A mounted volume being served: a Poller for each shard, and the sessions. It belongs to the first
// poller, whose thread programs watch for its death. Step every poller from Start() until it has
// ended.
class Engine {
 public:
  // `device` may be null. It is for the status, and to register buffers with.
  Engine(fs::Volume& volume, Device* device);

  // Gives each poller its channel and its shard.
  Task<Status> Start();
  // Serves all that was published, gives EIO from then on, and detaches every session.
  Task<> StopServing();
  // Comes last, even if Start() has failed: unmounts the volume, and ends the other pollers.
  Task<Status> Unmount();

  // By poller.
  Task<std::vector<PollerReport>> Survey();

  fs::Volume& volume() { return volume_; }
  Device* device() { return device_; }
  // A read-only descriptor of it for programs, or -1.
  int device_reader() const { return device_reader_.get(); }
  // Call it often.
  void PublishLease();
  SessionTable& sessions() { return sessions_; }
  Maintenance& maintenance() { return maintenance_; }
  Poller& poller(PollerId id) { return *pollers_[id]; }

 private:
  void OfferDevice();

  fs::Volume& volume_;
  Device* const device_;
  UniqueFd device_reader_;
  shm::Life life_;
  std::vector<std::unique_ptr<Poller>> pollers_;
  SessionTable sessions_;
  Maintenance maintenance_{volume_, device_};
};

}  // namespace evfs::engine
