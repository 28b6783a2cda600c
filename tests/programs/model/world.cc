#include "tests/programs/model/world.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

namespace evfs::model {
namespace {

constexpr size_t kHistoryLines = 60;
constexpr int kTriesThatMustSucceed = 60;

Side OpenSide(const std::string& root) {
  Side side{.root = root, .root_fd = open(root.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
  side.fds.fill(-1);
  return side;
}

}  // namespace

Observation Side::Keep(int slot, int fd) {
  Observation seen = Succeeded(fd);
  if (fd < 0) return seen;
  if (fds[slot] >= 0 && close(fds[slot]) != 0) seen.text += ", but close failed";
  fds[slot] = fd;
  return seen;
}

int Path::Fd(const Side& side) const {
  if (base == kAbsolute) return AT_FDCWD;
  return base == kRootFd ? side.root_fd : side.fds[base];
}

std::string Path::Name(const Side& side) const { return base == kAbsolute ? Full(side) : text; }

std::string Path::Show() const {
  if (base == kAbsolute) return fmt::format("\"ROOT/{}\"", text);
  return base == kRootFd ? fmt::format("root, \"{}\"", text)
                         : fmt::format("#{}, \"{}\"", base, text);
}

World::World(const std::string& subject, const std::string& reference, uint64_t seed,
             std::vector<Operation> operations, bool alone)
    : subject_(OpenSide(subject)),
      reference_(OpenSide(reference)),
      seed_(seed),
      random_(seed),
      alone_(alone),
      operations_(std::move(operations)),
      tallies_(operations_.size()) {
  if (subject_.root_fd < 0 || reference_.root_fd < 0) Fail("cannot open the roots");
}

// SplitMix64, so that a seed means the same with every C++ library.
uint64_t World::Below(uint64_t limit) {
  uint64_t value = random_ += 0x9e3779b97f4a7c15;
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return (value ^ (value >> 31)) % limit;
}

void World::Run(int steps) {
  int total_weight = 0;
  for (const Operation& operation : operations_) total_weight += operation.weight;
  const size_t caller = current_;
  for (int step = 0; step < steps; ++step) {
    auto ticket = static_cast<int>(Below(total_weight));
    for (current_ = 0; ticket >= operations_[current_].weight; ++current_) {
      ticket -= operations_[current_].weight;
    }
    ++step_;
    operations_[current_].run(*this);
  }
  current_ = caller;
}

void World::Finish() {
  for (size_t i = 0; i < operations_.size(); ++i) {
    if (tallies_[i].tried >= kTriesThatMustSucceed && tallies_[i].succeeded == 0) {
      Fail(fmt::format("{} never succeeded, so it tested little", operations_[i].name));
    }
  }
  for (int slot = 0; slot < kSlots; ++slot) {
    Compare(fmt::format("close(#{})", slot),
            [&](Side& side) { return Returned(close(side.fds[slot])); });
  }
}

Observation World::Compare(const std::string& description,
                           const std::function<Observation(Side&)>& call) {
  Note(description);
  Observation expected = call(reference_);
  const std::string difference = Difference(call(subject_), expected);
  if (!difference.empty()) Fail(difference);
  history_.back() += " = ";
  history_.back() +=
      expected.error != 0 ? strerrorname_np(expected.error) : expected.text.substr(0, 100);
  ++tallies_[current_].tried;
  if (expected.error == 0) ++tallies_[current_].succeeded;
  return expected;
}

void World::Note(std::string line) {
  if (history_.size() == kHistoryLines) history_.pop_front();
  history_.push_back(fmt::format("{:6} {:{}}{}", step_, "", 2 * depth, std::move(line)));
}

void World::Fail(const std::string& cause) const {
  std::string report;
  for (const std::string& line : history_) report += line + "\n";
  for (int slot = 0; slot < kSlots; ++slot) {
    const int fd = reference_.fds[slot];
    std::array<char, 256> target = {};
    if (readlink(fmt::format("/proc/self/fd/{}", fd).c_str(), target.data(), target.size() - 1) >
        0) {
      report += fmt::format("#{} is {}, flags {:#o}, size {}\n", slot, target.data(),
                            fcntl(fd, F_GETFL), Stat(slot).st_size);
    }
  }
  fmt::print(stderr, "{}MISMATCH with seed {}: {}\n", report, seed_, cause);
  _exit(1);
}

struct stat World::Stat(int slot) const {
  struct stat info = {};
  if (fstat(reference_.fds[slot], &info) != 0) info = {};
  return info;
}

}  // namespace evfs::model
