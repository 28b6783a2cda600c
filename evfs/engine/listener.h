#pragma once

#include <sys/un.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "evfs/base/unique_fd.h"
#include "evfs/engine/doors.h"
#include "evfs/engine/engine.h"
#include "evfs/engine/tickets.h"
#include "evfs/shm/handshake.h"

namespace evfs::engine {

// The connections to the engine, and the place where the first poller sleeps. That
// poller only.
class Listener {
 public:
  struct Options {
    std::function<Task<std::string>()> describe;
    // It then makes way for another when it is idle.
    bool on_demand = false;
    // Called once the runtime folder has been made again.
    std::function<void()> on_restored;
  };

  // The caller must hold the device, as for Doors::Open().
  static Result<std::unique_ptr<Listener>> Create(Doors doors, Engine& engine, Options options);

  Listener(Doors doors, Engine& engine, Options options);

  // Call it now and then.
  void RestoreFolder();
  // Makes Poll() return when `fd` is readable.
  Status WakeOn(int fd);
  // Makes a readable `fd` count as a request to stop.
  Status StopOn(int fd) { return WakeOn(stop_fd_ = fd); }
  // Makes Poll() return. Any thread.
  void Wake() const;

  // Handles what has come, waiting at most `timeout_ms` for something.
  void Poll(int timeout_ms);

  bool stop_wanted() const { return signalled_ || !stoppers_.empty(); }
  // Nobody is attached, or on the way to.
  bool unused() const { return connections_.empty() && engine_.sessions().attached().empty(); }

  // Takes the sockets away and hangs up on all programs. Sessions are left to
  // Engine::StopServing().
  void Close();
  // Ends once no answer is being worked on. Gives the connections that asked for a stop.
  Task<std::vector<UniqueFd>> Drain();

 private:
  struct Connection {
    UniqueFd socket;
    // Null until it has attached.
    Session* session = nullptr;
    bool alone = false;
    bool is_owner = false;
    // It waits for the backup.
    bool backs_up = false;
    // Or else the number of its watcher, and that one's bell.
    uint64_t watcher = 0;
    UniqueFd bell;
  };

  void Accept();
  void Adopt(UniqueFd socket, bool is_owner);
  bool idle() const;
  void StopIfIdle(UniqueFd socket, bool only_on_demand);
  void Read(Connection& connection);
  void Greet(Connection& connection, const shm::Hello& hello, UniqueFd file);
  void StartBackup(Connection& connection, UniqueFd file);
  void Attach(Connection& connection, const shm::Hello& hello);
  void OpenWatcher(Connection& connection, int32_t first_watch);
  void IssueTicket(int socket, const shm::Hello& hello);
  UniqueFd Remove(Connection& connection);
  Task<Status> AnswerSync(UniqueFd socket);
  Task<Status> AnswerStatus(UniqueFd socket);
  Task<Status> AnswerGrow(UniqueFd socket, uint64_t size_bytes);
  Task<Status> AnswerBackup(UniqueFd file);
  Task<Status> AnswerMapping(UniqueFd socket, shm::NodeId node);

  Doors doors_;
  Engine& engine_;
  const Options options_;
  UniqueFd epoll_;
  // Neither is ever read. Programs can spoil their bell, so the engine has its own.
  UniqueFd wake_;
  UniqueFd bell_;
  std::map<int, Connection> connections_;
  Tickets tickets_{engine_.sessions()};
  std::vector<UniqueFd> stoppers_;
  TaskGroup answers_;
  int stop_fd_ = -1;
  bool signalled_ = false;
  // Some may still wait to be accepted.
  bool backlog_ = false;
};

}  // namespace evfs::engine
