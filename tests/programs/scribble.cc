// A program with a memory bug: it works in FOLDER, then spoils what it shares with the engine.
//
//   scribble FOLDER SEED ROUNDS
//
// Each round is a child process with a seed of its own. A record that stays well formed names only
// the program's own files, since with another's it would be a call like any other.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <fstream>
#include <random>
#include <span>
#include <vector>

#include "evfs/base/unique_fd.h"
#include "evfs/shm/commons.h"
#include "evfs/shm/session.h"
#include "tests/programs/require.h"

namespace evfs::test {
namespace {

using Bytes = std::span<std::byte>;
using Random = std::mt19937_64;

struct Regions {
  shm::SessionMemory* session = nullptr;
  shm::Commons* commons = nullptr;
  Bytes view;
};

Regions FindRegions() {
  Regions regions;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::byte* start = nullptr;
    std::byte* end = nullptr;
    Require(sscanf(line.c_str(), "%p-%p", &start, &end) == 2, line);
    if (line.find("memfd:") == std::string::npos) continue;
    const Bytes bytes(start, end);
    if (line.find(" r--s ") != std::string::npos) {
      regions.view = bytes;
    } else if (line.find("evfs-session") != std::string::npos) {
      regions.session = reinterpret_cast<shm::SessionMemory*>(start);
    } else if (bytes.size() >= sizeof(shm::Commons)) {
      regions.commons = reinterpret_cast<shm::Commons*>(start);
    }
  }
  Require(regions.session != nullptr && regions.commons != nullptr && !regions.view.empty(),
          "finding the shared memory");
  return regions;
}

// Leaves records of many kinds in the ring.
void MakeRealCalls() {
  const std::string data(9000, 'x');
  const int file = open("file", O_RDWR | O_CREAT | O_EXCL, 0644);
  const int tail = open("file", O_WRONLY | O_APPEND);
  Require(write(file, data.data(), data.size()) > 0 && write(tail, "y", 1) > 0 &&
              ftruncate(file, 5000) == 0 && fallocate(file, 0, 0, 20000) == 0 &&
              fchmod(file, 0600) == 0 && lockf(file, F_TLOCK, 10) == 0 && fsync(file) == 0 &&
              mkdir("folder", 0755) == 0 && symlink("file", "link") == 0 &&
              rename("link", "folder/link") == 0 && unlink("folder/link") == 0,
          "the calls before the scribbling");
}

void Randomise(void* start, size_t bytes, Random& random) {
  for (std::byte& byte : Bytes(static_cast<std::byte*>(start), bytes)) byte = std::byte(random());
}

bool NamesANode(size_t offset) {
  const auto within = [offset](size_t start) { return offset - start < sizeof(shm::NodeId); };
  return within(offsetof(shm::Descriptor, node)) ||
         within(sizeof(shm::Descriptor) + offsetof(shm::Call, other));
}

// Publishes copies of the ring's records, each with a few bytes changed.
void RepeatWithMistakes(shm::Ring& ring, Random& random) {
  std::vector<Bytes> records;
  for (uint64_t at = 0; at < ring.tail; at += records.back().size()) {
    const auto* descriptor = reinterpret_cast<shm::Descriptor*>(ring.bytes + at);
    records.emplace_back(ring.bytes + at, shm::RecordBytes(descriptor->payload_bytes));
  }
  for (int count = 0; count < 40 && !records.empty(); ++count) {
    const Bytes record = records[random() % records.size()];
    std::byte* copy = ring.bytes + ring.tail;
    std::copy(record.begin(), record.end(), copy);
    for (int change = 0; change < 3; ++change) {
      const size_t offset = random() % std::min<size_t>(record.size(), 128);
      // A wrong length ends the session, so it is kept rare.
      if (NamesANode(offset) || (offset < 8 && random() % 8 != 0)) continue;
      copy[offset] = std::byte(random() % 2 == 0 ? random() % 32 : random());
    }
    ring.tail += record.size();
  }
}

void Spoil(const Regions& regions, shm::Ring& ring, uint64_t seed) {
  Random random(seed);
  switch (seed % 8) {
    case 0:
      Randomise(ring.bytes + ring.tail, 64 * kKiB, random);
      ring.tail += 64 * kKiB;
      break;
    case 1:
      Randomise(&ring, offsetof(shm::Ring, bytes), random);
      Randomise(regions.session->channels, sizeof(shm::Channel), random);
      break;
    case 2:
      Randomise(regions.session, 16 * kKiB, random);
      break;
    case 3:
      Randomise(regions.commons, offsetof(shm::Commons, descriptions) + 16 * kKiB, random);
      [[fallthrough]];
    default:
      RepeatWithMistakes(ring, random);
  }
}

// The engine takes in what is left in the rings when the process ends.
void Round(uint64_t seed) {
  MakeRealCalls();
  const Regions regions = FindRegions();
  Require(mprotect(regions.view.data(), kPageBytes, PROT_READ | PROT_WRITE) != 0,
          "the view must stay read-only");
  shm::Ring* busiest = &regions.session->ring(0, kFirstPoller);
  for (uint32_t channel = 0; channel < regions.session->channel_count; ++channel) {
    shm::Ring& ring = regions.session->ring(channel, kFirstPoller);
    if (ring.tail > busiest->tail) busiest = &ring;
  }
  Require(busiest->tail > 0, "finding the ring");
  Spoil(regions, *busiest, seed);
  usleep(2000);
}

void Main(const std::string& top, uint64_t first_seed, uint64_t rounds) {
  for (uint64_t seed = first_seed; seed < first_seed + rounds; ++seed) {
    const std::string folder = top + "/" + std::to_string(seed);
    Require(mkdir(folder.c_str(), 0755) == 0, "mkdir " + folder);
    const pid_t child = fork();
    if (child == 0) {
      Require(chdir(folder.c_str()) == 0, "chdir " + folder);
      Round(seed);
      std::_Exit(0);
    }
    int status = -1;
    Require(waitpid(child, &status, 0) == child && status == 0, "seed " + std::to_string(seed));
    // A mistaken length can take all the free space, which the next round needs.
    Require(truncate((folder + "/file").c_str(), 0) == 0 || errno == ENOENT, "truncate");
  }
}

}  // namespace
}  // namespace evfs::test

int main(int argc, char** argv) {
  evfs::test::Require(argc == 4, "usage: scribble FOLDER SEED ROUNDS");
  evfs::test::Main(argv[1], std::stoull(argv[2]), std::stoull(argv[3]));
}
