#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "evfs/shm/predictor.h"
#include "tests/sim/sim_engine.h"

namespace evfs {

// A process with one thread, attached to a SimEngine through the real shared memory. Where a
// program would wait, it steps the engine. Paths are relative to the root, with no "." or "..".
class SimClient {
 public:
  struct Call {
    shm::Descriptor descriptor = {};
    shm::Call call = {};
    std::string_view name = {};
    std::string_view other_name = {};
  };

  explicit SimClient(SimEngine& engine);
  SimClient(const SimClient&) = delete;
  // As a kill. It must come before the engine stops.
  ~SimClient() { engine_.Detach(*session_); }

  engine::Session& session() { return *session_; }
  std::byte* buffer() { return submitter_.buffer(); }
  // That of the latest write or call.
  shm::Ring& ring() { return session_->shared.ring(0, submitter_.poller()); }
  const shm::Reader& reader() const { return reader_; }

  static Call On(shm::NodeId node, shm::CallKind kind, uint64_t offset_bytes = 0,
                 uint64_t length_bytes = 0, uint32_t mode = 0);
  // A call on the last name of `path`.
  Call At(std::string_view path, shm::CallKind kind);
  // Gives the serial for Poll().
  uint32_t Submit(Call call);
  std::optional<shm::Reply> Poll(uint32_t serial, uint16_t slot = 0) const {
    return submitter_.TakeReply(slot, serial);
  }
  Result<shm::Reply> Ask(Call call);
  Status Do(Call call) { return Ask(call).status(); }

  // Inode 0 if there is none.
  shm::NodeId Find(std::string_view path);
  std::map<std::string, shm::NodeId> List(shm::NodeId directory);
  shm::Attributes Stat(shm::NodeId node);
  shm::VolumeUsage Usage();
  // Gives the number of the Reference.
  uint32_t Hold(shm::NodeId node, uint32_t flags = 0);
  void Release(uint32_t reference) { session_->shared.references[reference].Release(); }

  Result<shm::NodeId> Make(std::string_view path, uint32_t mode = S_IFREG | 0644,
                           std::string_view target = {});
  Status Link(std::string_view from, std::string_view to);
  Status Rename(std::string_view from, std::string_view to, uint32_t flags = 0);
  Status Unlink(std::string_view path);
  // From here on those three are predicted where the library would. It earns some spare files
  // first.
  void StartPredicting();
  // The first half of one, which does not step the engine. Nothing if it must be an ordinary call.
  std::optional<shm::Predictor::Sent> Predict(const Call& call, shm::NodeId subject = {});
  Result<shm::Reply> AwaitPrediction(const shm::Predictor::Sent& sent);

  // As the library does them: it waits only when it must. `offset_bytes` may be fs::Write::kAppend.
  Status Write(shm::NodeId node, uint64_t offset_bytes, std::string_view bytes);
  Result<std::string> Read(shm::NodeId node, uint64_t offset_bytes, size_t length_bytes);
  Status WriteDirect(shm::NodeId node, uint64_t offset_bytes, std::string_view bytes);
  Result<std::string> ReadDirect(shm::NodeId node, uint64_t offset_bytes, size_t length_bytes);
  Status Sync(shm::NodeId node) { return Do(On(node, shm::CallKind::kSync)); }
  Status SyncAll() { return Do(On(shm::kRoot, shm::CallKind::kSyncVolume)); }

  // From here on a write that is alone puts its bytes in this memfd, which must outlast that.
  void StoreIn(int memfd);

  void DropUnpublished() { submitter_.DropUnpublished(); }

  // How many writes have had to wait for a verdict.
  uint64_t verdicts() const { return verdicts_; }
  // How many reads and stats have been answered from its own ring.
  uint64_t own_answers() const { return own_answers_; }

 private:
  std::byte* Reserve(PollerId poller, size_t bytes);
  Result<std::string> AskForBytes(Call call);
  Result<shm::Reply> Change(Call call, shm::NodeId subject);
  void AwaitNames() { EVFS_CHECK(Do(On(shm::kRoot, shm::CallKind::kAwaitNames)).ok()); }

  SimEngine& engine_;
  engine::Session* session_;
  shm::Reader reader_;
  shm::Submitter submitter_;
  shm::Predictor predictor_{submitter_, session_->lock_owner, 0};
  int memfd_ = -1;
  bool predicts_ = false;
  uint64_t verdicts_ = 0;
  uint64_t own_answers_ = 0;
};

}  // namespace evfs
