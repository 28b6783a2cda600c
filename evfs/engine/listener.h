#pragma once

#include <sys/un.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "evfs/base/unique_fd.h"
#include "evfs/engine/poller.h"
#include "evfs/shm/handshake.h"

namespace evfs::engine {

// The engine's socket and the connections to it, and the one place where a poller sleeps. Owning
// poller only.
class Listener {
 public:
  // The caller must hold the device's lock, since this replaces any socket at the address.
  static Result<std::unique_ptr<Listener>> Create(const sockaddr_un& address, Poller& poller,
                                                  std::function<std::string()> describe);
  Listener(const sockaddr_un& address, Poller& poller, std::function<std::string()> describe);

  // Makes Poll() return when `fd` is readable.
  Status WakeOn(int fd);
  // Makes a readable `fd` count as a request to stop.
  Status StopOn(int fd) { return WakeOn(stop_fd_ = fd); }
  // Handles what has come, waiting at most `timeout_ms` for something.
  void Poll(int timeout_ms);

  bool stop_wanted() const { return signalled_ || !stoppers_.empty(); }
  // Nobody is attached, or on the way to.
  bool unused() const { return connections_.empty() && poller_.session_count() == 0; }

  // Takes the socket away and hangs up on all programs. Sessions are left to Poller::Stop().
  void Close();
  // Ends once no answer is being worked on. Gives the connections that asked for a stop.
  Task<std::vector<UniqueFd>> Drain();

 private:
  struct Connection {
    UniqueFd socket;
    // Null until it has attached.
    Session* session = nullptr;
  };

  void Accept();
  void Adopt(UniqueFd socket);
  void Read(Connection& connection);
  void Greet(Connection& connection, const shm::Hello& hello);
  void Attach(Connection& connection, uint64_t lock_owner);
  UniqueFd Remove(Connection& connection);
  Task<Status> AnswerSync(UniqueFd socket);

  sockaddr_un address_;
  Poller& poller_;
  std::function<std::string()> describe_;
  UniqueFd socket_;
  UniqueFd epoll_;
  std::map<int, Connection> connections_;
  std::vector<UniqueFd> stoppers_;
  TaskGroup answers_;
  int stop_fd_ = -1;
  bool signalled_ = false;
  // The last accept failed for want of descriptors.
  bool backlog_ = false;
};

}  // namespace evfs::engine
