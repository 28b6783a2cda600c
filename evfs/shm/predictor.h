// Changing a name without waiting for the engine. Like Submitter, it never waits.
//
// A thread claims the names, checks them against the view and its own pending changes, publishes,
// and reads the claims again. If they are still its own, nobody has come between, and whoever comes
// next is served after it. The change is then *certain*: it cannot fail, and the thread goes on.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "evfs/shm/submitter.h"

namespace evfs::shm {

// No more than this many are certain and not yet applied, so the engine can keep room for them.
inline constexpr uint64_t kMaxPredictions = 1024;

class Predictor {
 public:
  // What a name leads to. Inode 0 is nothing.
  struct Target {
    NodeId node;
    uint32_t mode = 0;
    uint32_t uid = 0;
    uint32_t gid = 0;
  };

  struct Sent {
    // If it is not certain, wait for this reply in kPredictionSlot.
    uint32_t serial = 0;
    bool certain = false;
    // So many have gathered that a sleeping engine should start on them.
    bool filling = false;
  };

  // One for each Submitter. `lock_owner` is the session's.
  Predictor(Submitter& submitter, uint64_t lock_owner, uint32_t channel)
      : submitter_(submitter), lock_owner_(lock_owner), channel_(channel) {}
  Predictor(const Predictor&) = delete;

  // Nothing unless the name's latest change is one of this thread's, and may still be pending.
  std::optional<Target> Find(NodeId directory, std::string_view name) const;

  // The file that the next kMake would name, or inode 0. Hold it first.
  NodeId NextSpare();
  // Reserve() room for the call first. `subject` is the file whose name is made, removed or
  // changed. Nothing if the caller must make an ordinary call with the same names instead.
  std::optional<Sent> Predict(const Descriptor& descriptor, Call call, std::string_view name,
                              std::string_view other_name, const Target& subject);

 private:
  static constexpr uint32_t kRemembered = 64;

  // A claim, and what its name will lead to. Plain words, so that making them touches nothing.
  struct Change {
    // 0 until it is certain.
    NameClaim::Token token;
    uint64_t directory;
    uint64_t node;
    uint32_t mode;
    uint32_t uid;
    uint32_t gid;
    uint32_t name_bytes;
    // A longer one is not remembered.
    char name[88];
  };

  struct Claimed {
    NameClaim* claim = nullptr;
    NameClaim::Token token = 0;
  };

  std::optional<Target> Recall(NameClaim::Token token, NodeId directory,
                               std::string_view name) const;
  bool Claim(NodeId directory, std::string_view name, NodeId before, const Target& after,
             Claimed& claimed);

  Submitter& submitter_;
  const uint64_t lock_owner_;
  const uint32_t channel_;
  uint32_t serial_ = 0;
  uint64_t next_spare_ = 0;
  Change changes_[kRemembered];
};

}  // namespace evfs::shm
