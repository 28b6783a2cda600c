#pragma once

#include <atomic>
#include <span>
#include <string_view>

#include "evfs/client/runtime/memory.h"
#include "evfs/client/runtime/own_descriptors.h"
#include "evfs/client/session/device_reader.h"
#include "evfs/client/session/engine_link.h"
#include "evfs/shm/guarded.h"
#include "evfs/shm/reader.h"
#include "evfs/shm/session.h"

namespace evfs::client {

using shm::Attributes;
using shm::CallKind;
using shm::NodeId;

class Connection;
class FileTable;

// What the preload library adds for files that are mapped.
struct MappingHooks {
  // Reads or writes pages that the file's memfd has. False if one is not there, or cannot be
  // reached.
  bool (*copy)(Connection&, NodeId, uint64_t offset_bytes, std::span<std::byte>,
               shm::Access) = nullptr;
  // Whether the memory may lose its pages while a device writes to it.
  bool (*is_paged)(const void* start, size_t bytes) = nullptr;
};
inline constinit MappingHooks mapping_hooks;

// The memory and the descriptors that a process shares with one engine: the part of an Attachment
// that its queue pairs and files need. Any thread, signal handlers included.
class Connection {
 public:
  bool alive() const { return reader_.view().engine_alive() && !broken_; }

  const shm::Reader& reader() const { return reader_; }
  shm::Commons& commons() const { return *commons_.get<shm::Commons>(); }
  // A child that has only borrowed a session gets its own here, or else stops being alive().
  shm::SessionMemory& session() const {
    if (const auto stop = stop_borrowing_.load(std::memory_order_acquire)) [[unlikely]] {
      stop(*this);
    }
    return *session_.get<shm::SessionMemory>();
  }
  bool borrows() const { return stop_borrowing_ != nullptr; }
  uint64_t lock_owner() const {
    session();
    return lock_owner_;
  }
  // Call it when a file that may have been handed over is closed or unmapped.
  void StopLending() {
    if (lends_) DropLentSession();
  }
  FileTable& files() const { return *file_table_; }
  int socket() const { return socket_.get(); }
  const VolumeSettings& settings() const { return *settings_; }
  // Null if programs cannot read the device.
  DeviceReader* device() { return device_.opened() ? &device_ : OpenDevice(); }
  // A further connection to the same engine.
  Result<Greeting> Greet(const shm::Hello& hello) const;

  void Wake(PollerId poller);
  // Sleeps while the futex `word` has `value`, until the monotonic clock reaches the deadline. It
  // may return sooner. EINTR after a signal handler without SA_RESTART, and EIO if the engine has
  // gone.
  Status Sleep(void* word, uint32_t value, int64_t deadline_ns);

  // Answers from the view, which may lack writes and predictions. ENOENT if the name or the inode
  // is gone.
  Status Lookup(NodeId directory, std::string_view name, NodeId& found) const {
    return Ask([&] { return reader_.Lookup(directory, name, found); });
  }
  Status Parent(NodeId directory, NodeId& found) const {
    return Ask([&] { return reader_.Parent(directory, found); });
  }
  Status OwnText(NodeId node, std::span<char> text, size_t& length) const {
    return Ask([&] { return reader_.OwnText(node, text, length); });
  }
  Status ReadAppliedAttributes(NodeId node, Attributes& attributes) const {
    return Ask([&] { return reader_.ReadAttributes(node, attributes); });
  }

 protected:
  explicit Connection(FileTable* files) : file_table_(files) {}

  FileTable* file_table_;
  shm::Reader reader_;
  shm::Cell<bool> broken_;
  Pages view_;
  Pages commons_;
  Pages session_;
  OwnFd socket_;
  OwnFd bell_;
  uint64_t lock_owner_ = 0;
  // Pairs with its clearing: the members above are those of the new session.
  std::atomic<void (*)(const Connection&)> stop_borrowing_ = nullptr;
  // A session that holds this process's files for its children. Under Exclusive.
  std::atomic<bool> lends_ = false;
  Pages lent_session_;
  OwnFd lent_socket_;
  const VolumeSettings* settings_ = nullptr;
  DeviceReader device_;

 private:
  template <typename Question>
  Status Ask(Question question) const {
    for (uint32_t tries = 0;; ++tries) {
      const shm::Answer answer = question();
      if (answer == shm::Answer::kFound) return {};
      if (!alive()) return Status(EIO);
      if (answer == shm::Answer::kMissing) return Status(ENOENT);
      BackOff(tries);
    }
  }
  DeviceReader* OpenDevice();
  void DropLentSession();
  static void BackOff(uint32_t tries);
  // Notices if the engine has ended the session.
  void CheckSocket();
};

}  // namespace evfs::client
