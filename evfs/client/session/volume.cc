#include "evfs/client/session/volume.h"

#include <sys/file.h>

#include "evfs/client/runtime/complaints.h"
#include "evfs/client/runtime/exclusive.h"

namespace evfs::client {

void Volume::Borrow(const Volume& parent) {
  settings_ = parent.settings_;
  complained_ = parent.complained_;
  meeting_ = parent.meeting_;
  meeting_engine_ = parent.meeting_engine_;
  borrowed_ = parent.current();
  set_current(borrowed_);
}

[[gnu::noinline]] Result<int> Volume::MeetingFolder(const Attachment& attachment) {
  const Exclusive exclusive;
  const int64_t engine = attachment.reader().view().header().engine_id;
  struct stat about = {};
  if (engine == meeting_engine_ && Kernel(SYS_fstat, meeting_.get(), &about) == 0 &&
      about.st_nlink != 0)
    return meeting_.get();
  TRY_ASSIGN(Greeting greeting,
             attachment.Greet({.kind = shm::HelloKind::kMeetingFolder, .node = {}}));
  TRY_ASSIGN(const OwnFd folder, OwnFd::Keep(std::move(greeting.regions[0])));
  if (Kernel(SYS_geteuid) != settings_->user) Kernel(SYS_flock, folder.get(), LOCK_SH);
  std::exchange(meeting_, folder).Close();
  meeting_engine_ = engine;
  return meeting_.get();
}

void Volume::KeepWayBack() {
  const Attachment* attachment = current();
  if (attachment == nullptr || Kernel(SYS_geteuid) == settings_->user) return;
  if (const Result<int> folder = MeetingFolder(*attachment); folder.ok())
    Kernel(SYS_flock, *folder, LOCK_SH);
}

Result<Greeting> Volume::GreetAnywhere(const shm::Hello& hello) {
  Result<Greeting> greeting = Greet(*settings_, hello);
  if (greeting.ok() || !depends()) return greeting;
  return GreetAtBackDoor(*settings_, meeting_.get(), hello);
}

Result<Greeting> Volume::StartAndGreet() {
  const std::string_view device = settings_->device.view();
  const bool quiet = std::exchange(complained_, true);
  const auto fail = [quiet](int code, const auto&... pieces) {
    if (!quiet) Complain(pieces...);
    return Status(code);
  };
  if (device.empty()) {
    return fail(ENODEV, "EVFS_DEVICE is not set; name a volume with it, or use 'evfs run'");
  }
  const shm::Hello hello = {.kind = settings_->attach,
                            .node = {},
                            .number = settings_->read_only ? 0 : shm::kWantsToWrite};
  const timespec pause = {0, 100'000'000};
  // Whoever has started the last engine needs a moment to start the next.
  constexpr int kPausesForRestart = 100;
  for (int pauses = 0; !quiet && depends() && pauses < kPausesForRestart; ++pauses) {
    if (GreetAnywhere({.kind = shm::HelloKind::kMeetingFolder, .node = {}}).code() != ECONNREFUSED)
      break;
    Kernel(SYS_nanosleep, &pause, nullptr);
  }
  // An engine may be leaving just as it is greeted.
  constexpr int kAttempts = 5;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    Result<Greeting> greeting = GreetAnywhere(hello);
    switch (greeting.code()) {
      case EBUSY:
        // So may the process that is in the way.
        if (!quiet && attempt + 1 < kAttempts) {
          Kernel(SYS_nanosleep, &pause, nullptr);
          break;
        }
        return fail(EBUSY, device,
                    settings_->attach == shm::HelloKind::kAttach
                        ? " is mounted with --exclusive; use that mount, or unmount it"
                        : " is in use; end its programs, or mount it without --exclusive");
      case ECONNREFUSED:
        TRY(StartEngine(*settings_, quiet));
        break;
      case EACCES:
        return fail(EACCES, "the engine for ", device, ", or the folder ",
                    settings_->runtime_folder.view(),
                    ", belongs to another user; run as that user, join its EVFS_GROUP, or set "
                    "EVFS_RUNTIME_DIR");
      case EPROTO:
        return fail(ENODEV, "the engine for ", device, " is of another version than this library, ",
                    kMajorVersion, ".", kMinorVersion, ".", kPatchVersion, "; run 'evfs stop ",
                    device, "', and keep evfs and libevfs.so from one build");
      default:
        complained_ = quiet;
        return greeting;
    }
  }
  return fail(ENODEV, "the engine for ", device, " does not answer; see its log in ",
              settings_->runtime_folder.view());
}

[[gnu::noinline]] Result<Attachment*> Volume::Reattach(bool start_engine) {
  const Exclusive exclusive;
  if (Attachment* old = current()) {
    if (old->alive()) return old;
    if (owns_current()) old->Retire();
    set_current(nullptr);
  }
  TRY_ASSIGN(Greeting greeting, start_engine ? StartAndGreet() : GreetAnywhere({}));
  TRY_ASSIGN(Attachment * attachment, Attachment::Create(*settings_, std::move(greeting)));
  set_current(attachment);
  KeepWayBack();
  return attachment;
}

}  // namespace evfs::client
