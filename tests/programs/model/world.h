// Two directory trees that get the same calls: the subject, and the reference that it must match.
#pragma once

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "tests/programs/model/observation.h"

namespace evfs::model {

// A slot is a place for a descriptor. The same slot holds the same file on both sides.
inline constexpr int kSlots = 10;

struct Side {
  std::string root;
  int root_fd = -1;
  // -1 for an empty slot.
  std::array<int, kSlots> fds = {};

  // Closes what the slot held. Does nothing if `fd` is negative.
  Observation Keep(int slot, int fd);
};

// A path that means the same on both sides, and that never leads out of their roots.
struct Path {
  static constexpr int kAbsolute = -2;
  static constexpr int kRootFd = -1;

  // One of the above, or the slot whose descriptor the path starts from.
  int base = kAbsolute;
  std::string text;

  // The two arguments of an *at call.
  int Fd(const Side& side) const;
  std::string Name(const Side& side) const;
  // For calls that take only a path.
  std::string Full(const Side& side) const { return side.root + "/" + text; }
  std::string Show() const;
};

class World;

struct Operation {
  const char* name;
  // Selected on the command line.
  std::string_view group;
  int weight;
  void (*run)(World&);
};

// Used by one thread at a time.
class World {
 public:
  // The roots must exist. `alone` says that the process has no other World.
  World(const std::string& subject, const std::string& reference, uint64_t seed,
        std::vector<Operation> operations, bool alone);

  // Runs randomly chosen operations.
  void Run(int steps);
  // Closes every slot, and fails if an operation was tried often and never succeeded.
  void Finish();

  // Makes a call on both sides, and ends the process with a report if they differ.
  Observation Compare(const std::string& description,
                      const std::function<Observation(Side&)>& call);
  [[noreturn]] void Fail(const std::string& cause) const;
  void Note(std::string line);

  const Side& reference() const { return reference_; }
  // Of what the slot holds, or zeroes.
  struct stat Stat(int slot) const;
  bool alone() const { return alone_; }
  // How many threads and children were started, one inside the other, to reach this step.
  int depth = 0;

  uint64_t Below(uint64_t limit);
  bool Chance(int percent) { return Below(100) < static_cast<uint64_t>(percent); }
  template <typename T>
  T OneOf(std::initializer_list<T> values) {
    return values.begin()[Below(values.size())];
  }

 private:
  struct Tally {
    int tried = 0;
    int succeeded = 0;
  };

  Side subject_;
  Side reference_;
  uint64_t seed_;
  uint64_t random_;
  bool alone_;
  std::vector<Operation> operations_;
  std::vector<Tally> tallies_;
  size_t current_ = 0;
  uint64_t step_ = 0;
  std::deque<std::string> history_;
};

}  // namespace evfs::model
