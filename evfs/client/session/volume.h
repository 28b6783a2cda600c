// A volume, as one process uses it: attached on first use, and again after its engine has gone.
#pragma once

#include "evfs/client/session/attachment.h"

namespace evfs::client {

class Volume {
 public:
  // `settings` must outlive it.
  void Configure(const VolumeSettings& settings) { settings_ = &settings; }

  // The live session, with an engine that is started if need be. ENODEV if none can be, and then
  // the first time one line on standard error says why.
  Result<Attachment*> Attach() {
    Attachment* attachment = current();
    if (attachment != nullptr && attachment->alive()) return attachment;
    return Reattach(/*start_engine=*/true);
  }
  // Starts no engine, and says nothing.
  Result<Attachment*> AttachIfServed() { return Reattach(/*start_engine=*/false); }

  // Null, or perhaps no longer alive.
  Attachment* current() const { return current_.load(std::memory_order_acquire); }
  // Pairs with the acquire in current(): other threads see it whole.
  void set_current(Attachment* attachment) {
    current_.store(attachment, std::memory_order_release);
  }

  // A descriptor of the meeting folder of the attachment's engine. It lasts until the next call.
  Result<int> MeetingFolder(const Attachment& attachment);
  // For a process that may have given up its user, and so could neither reach nor start another
  // engine.
  void KeepWayBack();

  // For a vfork child: uses the session of `parent`, and never ends it.
  void Borrow(const Volume& parent);
  // Whether the current session was made through this object.
  bool owns_current() const { return current() != borrowed_; }

 private:
  Result<Attachment*> Reattach(bool start_engine);
  Result<Greeting> StartAndGreet();
  Result<Greeting> GreetAnywhere(const shm::Hello& hello);
  bool depends() const { return meeting_.valid() && Kernel(SYS_geteuid) != settings_->user; }

  const VolumeSettings* settings_ = nullptr;
  std::atomic<Attachment*> current_ = nullptr;
  Attachment* borrowed_ = nullptr;
  OwnFd meeting_;
  int64_t meeting_engine_ = 0;
  bool complained_ = false;
};

}  // namespace evfs::client
