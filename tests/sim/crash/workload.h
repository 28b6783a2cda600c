#pragma once

#include <cstdint>
#include <random>
#include <string>

#include "tests/sim/crash/history.h"
#include "tests/sim/sim_client.h"

namespace evfs::crash {

// Operations that go to an engine and into a History alike. One that does not apply, as on a path
// that is missing, fails and changes neither.
class Workload {
 public:
  enum class How : uint8_t { kCached, kDirect, kMapped };

  // `history` must match the volume, up to operation `done`.
  Workload(SimEngine& engine, History history, OpNumber done)
      : engine_(engine), client_(engine), history_(std::move(history)), moment_{done, done} {
    if (engine.seed() % 3 != 0) StartPredicting();
  }

  SimClient& client() { return client_; }
  const History& history() const { return history_; }
  Moment moment() const { return moment_; }
  // A line for each operation.
  const std::string& log() const { return log_; }

  void Make(const std::string& path, uint32_t mode = S_IFREG | 0644);
  // O_TMPFILE, a write, and a link.
  void MakeThenName(const std::string& path, size_t bytes);
  void Link(const std::string& from, const std::string& to);
  void Remove(const std::string& path);
  void Rename(const std::string& from, const std::string& to, uint32_t flags = 0);
  void Chmod(const std::string& path, uint32_t permissions);
  void SetXattr(const std::string& path, const std::string& value);

  // `offset_bytes` may be fs::Write::kAppend.
  void Write(const std::string& path, uint64_t offset_bytes, size_t bytes, How how = How::kCached);
  void Truncate(const std::string& path, uint64_t size_bytes);
  void Allocate(const std::string& path, uint32_t mode, Range range);
  void DropCache(const std::string& path);

  void Sync(const std::string& path, bool data_only = false);
  void SyncAll();
  // What the design allows for changes to reach the device.
  void WaitFiveSeconds();

 private:
  void StartPredicting();
  // Begins the next operation. It counts as returned once End() is called.
  void Begin(std::string what);
  bool End(const Status& status);
  // Inode 0 unless it is a regular file.
  shm::NodeId FileAt(const std::string& path) const;
  void ChangeNode(shm::NodeId id, const std::function<void(Node&)>& change);
  Status StoreThroughMapping(shm::NodeId file, Range range);

  SimEngine& engine_;
  SimClient client_;
  History history_;
  Moment moment_;
  std::string log_;
};

// One operation of any kind on a small set of paths, with files of up to `max_file_bytes`.
void DoRandomOperation(Workload& workload, std::minstd_rand& random, uint64_t max_file_bytes);

}  // namespace evfs::crash
