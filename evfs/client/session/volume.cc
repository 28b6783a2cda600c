#include "evfs/client/session/volume.h"

#include "evfs/client/runtime/complaints.h"
#include "evfs/client/runtime/exclusive.h"

namespace evfs::client {

void Volume::Borrow(const Volume& parent) {
  settings_ = parent.settings_;
  complained_ = parent.complained_;
  borrowed_ = parent.current();
  set_current(borrowed_);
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
  // An engine may be leaving just as it is greeted.
  constexpr int kAttempts = 5;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    Result<Greeting> greeting = Greet(*settings_, {.kind = settings_->attach, .node = {}});
    switch (greeting.code()) {
      case EBUSY:
        // So may the process that is in the way.
        if (!quiet && attempt + 1 < kAttempts) {
          const timespec pause = {0, 100'000'000};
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
        return fail(EACCES, "the engine for ", device, " in ", settings_->runtime_folder.view(),
                    " belongs to another user; run as that user, or set EVFS_RUNTIME_DIR");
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
  TRY_ASSIGN(Greeting greeting, start_engine ? StartAndGreet() : Greet(*settings_, {}));
  TRY_ASSIGN(Attachment * attachment, Attachment::Create(*settings_, std::move(greeting)));
  set_current(attachment);
  return attachment;
}

}  // namespace evfs::client
