// All that a workload did, and so all that a power cut at any moment of it may leave.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "evfs/shm/node.h"
#include "tests/sim/crash/content.h"
#include "tests/sim/sim_client.h"

namespace evfs::crash {

// Operations are numbered from 1.
using OpNumber = uint32_t;

// When the power went.
struct Moment {
  OpNumber returned = 0;
  OpNumber started = 0;
};

// What a path shows, apart from a regular file's bytes.
struct Node {
  shm::NodeId id;
  uint32_t mode = 0;
  // A symlink's target, or else the value of the attribute kXattrName.
  std::string text;

  friend bool operator==(const Node&, const Node&) = default;
};
using Names = std::map<std::string, Node>;

inline constexpr std::string_view kXattrName = "user.note";

class History {
 public:
  const Names& names() const { return states_.back().names; }
  const Content& content(shm::NodeId file) const {
    return files_.at(Key(file)).versions.back().content;
  }

  void SetNames(OpNumber op, Names names);
  void SetContent(OpNumber op, shm::NodeId file, Content content);
  // The latest change of names must not survive without this file's present content.
  void TieToNames(shm::NodeId file);
  // Once `op` has returned, the names are durable, and so is this file, or with inode 0 every file.
  void Promise(OpNumber op, shm::NodeId file = {});

  // Empty if what the client sees may be left by a power cut at that moment; else what is wrong.
  std::string Judge(SimClient& client, Moment moment) const;
  // The same, for a volume that must have lost nothing.
  std::string JudgeLive(SimClient& client) const;

 private:
  struct Version {
    OpNumber op = 0;
    Content content;
  };
  struct File {
    std::vector<Version> versions;
    std::vector<OpNumber> promises;
    // From which state of the names on, and which operation's version.
    std::vector<std::pair<OpNumber, OpNumber>> ties;
  };
  struct State {
    OpNumber op = 0;
    Names names;
  };

  static uint64_t Key(shm::NodeId node) { return std::bit_cast<uint64_t>(node); }
  std::string JudgeFiles(SimClient& client, const State& state, Moment moment, bool live) const;

  std::vector<State> states_{1};
  std::map<uint64_t, File> files_;
  std::vector<OpNumber> name_promises_;
  std::vector<OpNumber> volume_promises_;
};

}  // namespace evfs::crash
