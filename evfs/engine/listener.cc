#include "evfs/engine/listener.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "evfs/engine/control.h"
#include "evfs/engine/socket.h"

namespace evfs::engine {
namespace {

// So that a program that sends without end holds nobody up.
constexpr int kMaxMessagesAtOnce = 64;

bool Watch(int epoll, int fd, uint32_t events) {
  epoll_event event{.events = events, .data = {.fd = fd}};
  return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0;
}

shm::Welcome Refusal(int error) { return {.error = error}; }

}  // namespace

Listener::Listener(Doors doors, Engine& engine, Options options)
    : doors_(std::move(doors)),
      engine_(engine),
      options_(std::move(options)),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      wake_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)),
      bell_(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)) {}

Result<std::unique_ptr<Listener>> Listener::Create(Doors doors, Engine& engine, Options options) {
  auto listener = std::make_unique<Listener>(std::move(doors), engine, std::move(options));
  for (const int fd : {listener->wake_.get(), listener->bell_.get()}) {
    if (!Watch(listener->epoll_.get(), fd, EPOLLIN | EPOLLET))
      return Fail(errno, "cannot wait for programs: {}; check 'ulimit -a'", strerror(errno));
  }
  TRY(listener->doors_.Open(listener->epoll_.get()));
  engine.sessions().find_dead_sessions = [self = listener.get()] { self->Poll(0); };
  engine.sessions().on_broken = [self = listener.get()](Session& session) {
    // Its references must count for as long as it lives, so its end of the socket stays open.
    for (const auto& [socket, connection] : self->connections_) {
      if (connection.session == &session) shutdown(socket, SHUT_WR);
    }
  };
  return listener;
}

Status Listener::WakeOn(int fd) {
  if (Watch(epoll_.get(), fd, EPOLLIN)) return {};
  return Fail(errno, "cannot wait for a descriptor: {}; check 'ulimit -a'", strerror(errno));
}

void Listener::Wake() const { eventfd_write(wake_.get(), 1); }

void Listener::RestoreFolder() {
  if (doors_.Restore() && options_.on_restored) options_.on_restored();
}

void Listener::Adopt(UniqueFd socket, bool is_owner) {
  const int fd = socket.get();
  if (!Watch(epoll_.get(), fd, EPOLLIN)) return;
  connections_[fd].socket = std::move(socket);
  connections_[fd].is_owner = is_owner;
}

void Listener::Accept() {
  backlog_ = true;
  for (int count = 0; count < kMaxMessagesAtOnce; ++count) {
    Doors::Visitor visitor = doors_.Accept();
    if (!visitor.socket.valid()) {
      backlog_ = errno != EAGAIN;
      return;
    }
    if (visitor.rank == Doors::Rank::kStranger) {
      SendWelcome(visitor.socket.get(), Refusal(EACCES), {},
                  fmt::format("it runs as user {}, and does not serve you; run as that user or as "
                              "root, or join its EVFS_GROUP",
                              geteuid()));
    } else {
      Adopt(std::move(visitor.socket), visitor.rank == Doors::Rank::kOwner);
    }
  }
  Wake();
}

bool Listener::idle() const {
  return std::ranges::none_of(connections_, [](const auto& entry) {
    return entry.second.session != nullptr || entry.second.backs_up;
  });
}

void Listener::StopIfIdle(UniqueFd socket, bool only_on_demand) {
  if (idle() && (options_.on_demand || !only_on_demand))
    return stoppers_.push_back(std::move(socket));
  SendWelcome(socket.get(), Refusal(EBUSY));
}

UniqueFd Listener::Remove(Connection& connection) {
  if (connection.watcher != 0) engine_.volume().watches.Close(connection.watcher);
  if (connection.backs_up) engine_.maintenance().CancelBackup();
  UniqueFd socket = std::move(connection.socket);
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket.get(), nullptr);
  connections_.erase(socket.get());
  return socket;
}

void Listener::Attach(Connection& connection, const shm::Hello& hello) {
  signalled_ |= hello.number == shm::kWantsToWrite && engine_.volume().view.header().read_only &&
                options_.on_demand && idle();
  // The program will start another.
  if (stop_wanted() && idle()) return static_cast<void>(Remove(connection));
  connection.alone = hello.kind == shm::HelloKind::kAttachAlone;
  const auto first = std::ranges::find_if(
      connections_, [](const auto& other) { return other.second.session != nullptr; });
  if (first != connections_.end() && (connection.alone || first->second.alone)) {
    return SendWelcome(Remove(connection).get(), Refusal(EBUSY));
  }
  const Result<Session*> session = engine_.sessions().Attach(hello.lock_owner);
  if (!session.ok()) {
    LogLine(session.status().message());
    return SendWelcome(Remove(connection).get(), Refusal(session.code()));
  }
  connection.session = *session;
  const fs::Volume& volume = engine_.volume();
  const std::array fds{(*session)->region.fd(), volume.view_region.fd(), volume.commons_region.fd(),
                       bell_.get()};
  SendWelcome(connection.socket.get(),
              {.lock_owner = (*session)->lock_owner,
               .view_bytes = volume.view_region.bytes(),
               .commons_bytes = volume.commons_region.bytes()},
              std::span(fds).first(hello.number == shm::kOnlySession ? 1 : fds.size()));
  (*session)->region.CloseFd();
}

void Listener::OpenWatcher(Connection& connection, int32_t first_watch) {
  connection.bell = UniqueFd(memfd_create("evfs-bell", MFD_CLOEXEC));
  const int bell = connection.bell.get();
  if (bell < 0) return SendWelcome(Remove(connection).get(), Refusal(ENFILE));
  connection.watcher =
      engine_.volume().watches.Open(first_watch, [bell] { futimens(bell, nullptr); });
  SendWelcome(connection.socket.get(), {.number = connection.watcher}, std::array{bell});
}

void Listener::IssueTicket(int socket, const shm::Hello& hello) {
  const bool first = tickets_.fd() < 0;
  const Result<UniqueFd> ticket = tickets_.Issue(
      {engine_.volume().view.header().engine_id, hello.node, static_cast<uint32_t>(hello.number)});
  if (first) Watch(epoll_.get(), tickets_.fd(), EPOLLIN);
  if (!ticket.ok()) return SendWelcome(socket, Refusal(ticket.code()));
  SendWelcome(socket, {}, std::array{ticket->get()});
}

Task<Status> Listener::AnswerSync(UniqueFd socket) {
  co_await engine_.poller(kFirstPoller).AwaitRound();
  const Status status = co_await fs::SyncVolume(engine_.volume());
  SendWelcome(socket.get(), Refusal(status.code()), {}, status.ok() ? "" : status.message());
  co_return Status();
}

Task<Status> Listener::AnswerStatus(UniqueFd socket) {
  const std::string status = co_await options_.describe();
  SendWelcome(socket.get(), {}, {}, status);
  co_return Status();
}

Task<Status> Listener::AnswerMapping(UniqueFd socket, shm::NodeId node) {
  fs::Shard& shard = engine_.volume().ShardOf(node.inode);
  co_return co_await Ask(shard.poller(), [&] {
    const fs::File* file = shard.files.Find(node);
    if (file == nullptr || !file->mapping) {
      SendWelcome(socket.get(), Refusal(ENOENT));
    } else {
      SendWelcome(socket.get(), {}, std::array{file->mapping->fd()});
    }
    return Finished(Status());
  });
}

Task<Status> Listener::AnswerGrow(UniqueFd socket, uint64_t size_bytes) {
  const Result<uint64_t> grown = co_await engine_.maintenance().Grow(
      size_bytes != 0 ? std::optional(size_bytes) : std::nullopt);
  if (grown.ok()) {
    SendWelcome(socket.get(), {.number = *grown});
  } else {
    SendWelcome(socket.get(), Refusal(grown.code()), {}, grown.status().message());
  }
  co_return Status();
}

Task<Status> Listener::AnswerBackup(UniqueFd file) {
  const std::function<Status(int)> wake_on = [this](int fd) { return WakeOn(fd); };
  const auto has_programs = [this] {
    return std::ranges::any_of(connections_,
                               [](const auto& entry) { return entry.second.session != nullptr; });
  };
  const Status status =
      co_await engine_.maintenance().BackUp(std::move(file), wake_on, has_programs);
  const auto asker =
      std::ranges::find_if(connections_, [](const auto& entry) { return entry.second.backs_up; });
  if (asker != connections_.end()) {
    SendWelcome(Remove(asker->second).get(), Refusal(status.code()), {},
                status.ok() ? "" : status.message());
  }
  co_return Status();
}

void Listener::StartBackup(Connection& connection, UniqueFd file) {
  if (engine_.maintenance().backing_up()) {
    return SendWelcome(Remove(connection).get(), Refusal(EBUSY), {},
                       "another backup of it is under way");
  }
  connection.backs_up = true;
  answers_.Spawn(AnswerBackup(std::move(file)));
}

void Listener::Greet(Connection& connection, const shm::Hello& hello, UniqueFd file) {
  if (hello.version == shm::kProtocolVersion && hello.kind == shm::HelloKind::kBackup) {
    return StartBackup(connection, std::move(file));
  }
  if (hello.version == shm::kProtocolVersion &&
      (hello.kind == shm::HelloKind::kAttach || hello.kind == shm::HelloKind::kAttachAlone)) {
    return Attach(connection, hello);
  }
  if (hello.version == shm::kProtocolVersion && hello.kind == shm::HelloKind::kWatcher) {
    return OpenWatcher(connection, static_cast<int32_t>(hello.number));
  }
  const bool is_owner = connection.is_owner;
  UniqueFd socket = Remove(connection);
  if (hello.version != shm::kProtocolVersion && hello.kind != shm::HelloKind::kStop) {
    LogAt(LogLevel::kWarning, "refused a program of EvFS {}", VersionText(hello.version));
    return SendWelcome(socket.get(), Refusal(EPROTO));
  }
  if (!is_owner &&
      (hello.kind == shm::HelloKind::kStop || hello.kind == shm::HelloKind::kStopIfIdle ||
       hello.kind == shm::HelloKind::kGrow)) {
    return SendWelcome(
        socket.get(), Refusal(EACCES), {},
        fmt::format("it runs as user {}; do this as that user, or as root", geteuid()));
  }
  switch (hello.kind) {
    case shm::HelloKind::kStopIfIdle:
      return StopIfIdle(std::move(socket), hello.number == shm::kIfOnDemand);
    case shm::HelloKind::kMeetingFolder: {
      RestoreFolder();
      const UniqueFd folder = doors_.OpenMeetingFolder();
      if (!folder.valid()) return SendWelcome(socket.get(), Refusal(errno));
      return SendWelcome(socket.get(), {}, std::array{folder.get()});
    }
    case shm::HelloKind::kMapping:
      return answers_.Spawn(AnswerMapping(std::move(socket), hello.node));
    case shm::HelloKind::kDevice:
      if (engine_.device_reader() < 0) return SendWelcome(socket.get(), Refusal(ENODEV));
      return SendWelcome(socket.get(), {}, std::array{engine_.device_reader()});
    case shm::HelloKind::kTicket:
      return IssueTicket(socket.get(), hello);
    case shm::HelloKind::kStatus:
      return answers_.Spawn(AnswerStatus(std::move(socket)));
    case shm::HelloKind::kSync:
      return answers_.Spawn(AnswerSync(std::move(socket)));
    case shm::HelloKind::kGrow:
      return answers_.Spawn(AnswerGrow(std::move(socket), hello.number));
    case shm::HelloKind::kStop:
      return stoppers_.push_back(std::move(socket));
    default:
      return SendWelcome(socket.get(), Refusal(EINVAL));
  }
}

void Listener::Read(Connection& connection) {
  for (int count = 0; count < kMaxMessagesAtOnce; ++count) {
    shm::Hello hello{.version = 0, .node = {}};
    Received received =
        Receive(connection.socket.get(), std::as_writable_bytes(std::span(&hello, 1)));
    if (received.bytes < 0) return;
    if (received.bytes == 0) {
      if (connection.session != nullptr) engine_.sessions().Detach(*connection.session);
      Remove(connection);
      return;
    }
    if (connection.watcher != 0 || connection.backs_up) continue;
    if (connection.session == nullptr) return Greet(connection, hello, std::move(received.fd));
    if (!received.fd.valid()) continue;
    Session& session = *connection.session;
    if (received.bytes != sizeof(hello) || hello.kind != shm::HelloKind::kPageTables) {
      Adopt(std::move(received.fd), /*is_owner=*/false);
    } else if (!session.page_tables.valid()) {
      session.page_tables = std::move(received.fd);
      session.page_tables_fd = session.page_tables.get();
    }
  }
}

void Listener::Poll(int timeout_ms) {
  if (backlog_) Accept();
  std::array<epoll_event, 256> events;
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), timeout_ms);
  for (int index = 0; index < count; ++index) {
    const int fd = events[index].data.fd;
    if (doors_.Has(fd)) {
      Accept();
    } else if (fd == tickets_.fd()) {
      tickets_.Collect();
    } else if (fd == stop_fd_) {
      signalled_ = true;
      epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
    } else if (const auto found = connections_.find(fd); found != connections_.end()) {
      Read(found->second);
    }
  }
}

void Listener::Close() {
  doors_.Close();
  while (!connections_.empty()) Remove(connections_.begin()->second);
  tickets_.Close();
}

Task<std::vector<UniqueFd>> Listener::Drain() {
  co_await answers_.WaitForFewerThan(1);
  engine_.sessions().find_dead_sessions = nullptr;
  engine_.sessions().on_broken = nullptr;
  co_return std::move(stoppers_);
}

}  // namespace evfs::engine
