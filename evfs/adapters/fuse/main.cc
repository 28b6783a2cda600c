// The process that serves a kernel mount. `evfs mount` checks the arguments and becomes it:
//
//   evfs-fuse DEVICE FOLDER KERNEL_OPTIONS [--foreground] [--kernel-cache] [--exclusive]

#include <csignal>
#include <set>

#include "evfs/adapters/fuse/connection.h"
#include "evfs/client/api/settings.h"
#include "evfs/client/data/file_io.h"
#include "evfs/client/data/storage.h"
#include "evfs/client/runtime/complaints.h"

namespace evfs::fuse {
namespace {

// Serves until the folder is unmounted or a signal comes.
void ServeUntilEnd(Mount& mount, fuse_session* session, const sigset_t& endings) {
  StartServing(session, [] { kill(getpid(), SIGTERM); });
  const timespec sweep_interval = {1, 0};
  while (sigtimedwait(&endings, nullptr, &sweep_interval) < 0) mount.pins.Sweep();
  fuse_session_unmount(session);
}

int Run(const char* device, const char* folder, const char* options,
        const std::set<std::string_view>& flags) {
  // Threads use these until the process ends.
  static client::VolumeSettings settings;
  static Mount mount;
  if (client::SettingText message; !api::ReadSettings(device, nullptr, settings, message).ok()) {
    Complain(message.view());
    return 1;
  }
  mount.exclusive = flags.contains("--exclusive");
  mount.kernel_cache = mount.exclusive || flags.contains("--kernel-cache");
  if (mount.exclusive) settings.attach = shm::HelloKind::kAttachAlone;
  mount.engines.Configure(settings);
  if (!mount.engines.Attach().ok() || mount.engines.current()->read_only() != settings.read_only)
    return 1;

  sigset_t endings;
  sigemptyset(&endings);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&endings, number);
  sigprocmask(SIG_BLOCK, &endings, nullptr);
  signal(SIGPIPE, SIG_IGN);

  fuse_session* session = Connect(mount, device, folder, options);
  if (session == nullptr) {
    Complain("cannot mount on ", folder, ", for the reason above");
    return 1;
  }
  const bool foreground = flags.contains("--foreground");
  if (fuse_daemonize(foreground ? 1 : 0) != 0) {
    fuse_session_unmount(session);
    return 1;
  }
  mount.engines.in_background = !foreground;
  mount.engines.current()->session().pid = getpid();
  if (foreground) Complain("mounted on ", folder, "; end with Ctrl-C or 'fusermount3 -u'");
  ServeUntilEnd(mount, session, endings);

  Attachment* attachment = mount.engines.current();
  if (attachment == nullptr || !attachment->alive()) return 0;
  const Status synced = client::SyncVolume(*attachment);
  if (!synced.ok()) Complain("cannot sync ", device, ": ", synced.message(), "; see its log");
  return synced.ok() ? 0 : 1;
}

}  // namespace
}  // namespace evfs::fuse

int main(int argc, char** argv) {
  if (argc < 4 || argv[3][0] == '-') {
    evfs::Complain("this program is for evfs's own use; see 'evfs mount --help'");
    return 2;
  }
  closefrom(3);
  _exit(evfs::fuse::Run(argv[1], argv[2], argv[3], {argv + 4, argv + argc}));
}
