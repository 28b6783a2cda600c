// inotify: waiting for it, and what other processes do. tests/workloads/watches.py has the events.
#include <poll.h>
#include <sys/epoll.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "tests/programs/scenarios/scenario.h"

namespace evfs::scenario {
namespace {

using std::string;

struct Event {
  int watch;
  uint32_t mask;
  string name = {};

  friend bool operator==(const Event&, const Event&) = default;
};
using Events = std::vector<Event>;

Events Take(int fd, size_t room = 4096) {
  string bytes(room, '\0');
  const ssize_t got = read(fd, bytes.data(), room);
  CHECK(got > 0);
  Events events;
  for (ssize_t at = 0; at < got;) {
    const auto* event = reinterpret_cast<const inotify_event*>(&bytes[at]);
    events.push_back({event->wd, event->mask, event->len != 0 ? event->name : ""});
    at += static_cast<ssize_t>(sizeof(*event) + event->len);
  }
  return events;
}

bool IsReady(int fd) {
  pollfd watch = {fd, POLLIN, 0};
  return poll(&watch, 1, 0) == 1;
}

void WatchesInsideAndOutsideShareAnInstance() {
  const int fd = inotify_init1(IN_NONBLOCK);
  const int copy = dup(fd);
  const int epoll = epoll_create1(0);
  epoll_event wanted = {.events = EPOLLIN | EPOLLET, .data = {}};
  CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &wanted) == 0);
  const int inside = inotify_add_watch(fd, ".", IN_CREATE);
  const int outside = inotify_add_watch(fd, Elsewhere().c_str(), IN_CREATE);
  CHECK(inside > 0 && outside > 0 && inside != outside && !IsReady(fd));
  CHECK(InChild([] { Put("here", "x"); }) == 0);
  CHECK(epoll_wait(epoll, &wanted, 1, 0) == 1 && Take(copy) == Events{{inside, IN_CREATE, "here"}});
  Put("here", "unwatched");
  CHECK(!IsReady(fd));
  CHECK_FAILS(read(fd, &wanted, sizeof(wanted)), EAGAIN);
  Put(Elsewhere() + "/there", "x");
  Put("again", "x");
  CHECK(close(fd) == 0 &&
        Take(copy) == Events{{outside, IN_CREATE, "there"}, {inside, IN_CREATE, "again"}});
}

void EventsAreReadInPieces() {
  const int fd = inotify_init();
  const int watch = inotify_add_watch(fd, ".", IN_CREATE);
  const string long_name(255, 'n');
  for (const string& name : {string("a"), string("b"), long_name}) Put(name, "");
  int pending = 0;
  CHECK(ioctl(fd, FIONREAD, &pending) == 0 && pending == 32 + 32 + 16 + 256);
  char small[20];
  CHECK_FAILS(read(fd, small, sizeof(small)), EINVAL);
  CHECK(Take(fd, 40) == Events{{watch, IN_CREATE, "a"}} && IsReady(fd));
  CHECK(Take(fd, 280) == Events{{watch, IN_CREATE, "b"}} && IsReady(fd));
  CHECK(Take(fd, 272) == Events{{watch, IN_CREATE, long_name}} && !IsReady(fd));
}

void WatchesAreChangedAndRemoved() {
  Put("file", "");
  CHECK(symlink("file", "link") == 0);
  const int fd = inotify_init();
  const int watch = inotify_add_watch(fd, "file", IN_MODIFY);
  CHECK(inotify_add_watch(fd, "link", IN_ATTRIB | IN_MASK_ADD) == watch);
  CHECK(inotify_add_watch(fd, "link", IN_ATTRIB | IN_DONT_FOLLOW) != watch);
  CHECK_FAILS(inotify_add_watch(fd, "file", IN_ATTRIB | IN_MASK_CREATE), EEXIST);
  CHECK_FAILS(inotify_add_watch(fd, "file", IN_ATTRIB | IN_ONLYDIR), ENOTDIR);
  CHECK_FAILS(inotify_add_watch(fd, "file", 0), EINVAL);
  CHECK_FAILS(inotify_add_watch(fd, "missing", IN_ATTRIB), ENOENT);
  CHECK(truncate("file", 1) == 0 && chmod("file", 0600) == 0 && inotify_rm_watch(fd, watch) == 0);
  CHECK(chmod("file", 0644) == 0);
  CHECK(Take(fd) == Events{{watch, IN_MODIFY}, {watch, IN_ATTRIB}, {watch, IN_IGNORED}});
  CHECK_FAILS(inotify_rm_watch(fd, watch), EINVAL);
  const int once = inotify_add_watch(fd, ".", IN_CREATE | IN_ONESHOT);
  Put("first", "");
  Put("second", "");
  CHECK(Take(fd) == Events{{once, IN_CREATE, "first"}, {once, IN_IGNORED}});
}

void TheLastHolderClosesAFile() {
  const int file = Create("file");
  const int fd = inotify_init();
  const int watch = inotify_add_watch(fd, "file", IN_CLOSE | IN_DELETE_SELF | IN_MODIFY);
  const pid_t child = Fork([] { pause(); });
  CHECK(unlink("file") == 0);
  Write(file, "still watched");
  CHECK(close(file) == 0 && Take(fd) == Events{{watch, IN_MODIFY}} && !IsReady(fd));
  CHECK(kill(child, SIGKILL) == 0 && Wait(child) == 128 + SIGKILL);
  CHECK(Take(fd, 16) == Events{{watch, IN_CLOSE_WRITE}});
  CHECK(Take(fd, 16) == Events{{watch, IN_DELETE_SELF}} &&
        Take(fd, 16) == Events{{watch, IN_IGNORED}});
}

void AReaderWaitsBeforeTheFirstWatch() {
  const int fd = inotify_init();
  std::thread reader([fd] { CHECK(Take(fd).at(0).name == "new"); });
  usleep(20'000);
  CHECK(inotify_add_watch(fd, ".", IN_CREATE) > 0);
  Put("new", "");
  reader.join();
}

void ADaemonKeepsItsParentsWatches() {
  Gate watching;
  Gate seen;
  CHECK(InChild([&] {
          const int fd = inotify_init();
          CHECK(inotify_add_watch(fd, ".", IN_CREATE) > 0);
          Fork([&] {
            watching.Open();
            CHECK(Take(fd).at(0).name == "new");
            seen.Open();
          });
        }) == 0);
  watching.Pass();
  Put("new", "");
  seen.Pass();
}

void AFullQueueSaysSo() {
  // The mount's limit is the kernel's default.
  const size_t limit = std::max(std::stoul(Get("/proc/sys/fs/inotify/max_queued_events")), 16384UL);
  const int file = Create("file");
  const int fd = inotify_init1(IN_NONBLOCK);
  CHECK(inotify_add_watch(fd, "file", IN_MODIFY | IN_ACCESS) > 0);
  for (size_t i = 0; i < limit; ++i)
    CHECK(pwrite(file, "x", 1, 0) == 1 && ReadAt(file, 1, 0) == "x");
  const Events events = Take(fd, 32 * limit);
  CHECK(events.size() <= limit + 1 && events.back() == Event{-1, IN_Q_OVERFLOW});
}

}  // namespace

Scenarios WatchScenarios() {
  return {SCENARIO(WatchesInsideAndOutsideShareAnInstance),
          SCENARIO(EventsAreReadInPieces),
          SCENARIO(WatchesAreChangedAndRemoved),
          SCENARIO(TheLastHolderClosesAFile),
          SCENARIO(AReaderWaitsBeforeTheFirstWatch),
          SCENARIO(ADaemonKeepsItsParentsWatches),
          SCENARIO(AFullQueueSaysSo)};
}

}  // namespace evfs::scenario
