// Ages a volume, and checks what it reads.
//
//   age FOLDER ROUNDS
//
// It keeps the volume 80% full of files from 4 KiB to 64 MiB, in which small, middling and large
// ones take a third each. It replaces random ones until it has written ROUNDS times the volume's
// size. Before and after, it writes a tenth of the volume anew and reads that from the device, and
// prints the seconds that each took.
#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <random>
#include <utility>
#include <vector>

#include "evfs/base/unique_fd.h"
#include "evfs/base/units.h"
#include "tests/programs/require.h"

namespace evfs::test {
namespace {

constexpr uint64_t kPieceBytes = 128 * kKiB;

struct File {
  uint64_t number = 0;
  uint64_t bytes = 0;
};

// The files of one class of sizes.
struct Class {
  uint64_t least_bytes = 0;
  uint64_t most_bytes = 0;
  uint64_t held_bytes = 0;
  std::vector<File> files = {};
};

class Ager {
 public:
  explicit Ager(uint64_t volume_bytes) : volume_bytes_(volume_bytes) {
    classes_[2].most_bytes = std::min(64 * kMiB, volume_bytes / 32);
    classes_[2].least_bytes = classes_[2].most_bytes / 8;
  }

  // Each class gets its turn in proportion to its bytes.
  void Write(uint64_t bytes, std::vector<File>* made = nullptr, bool replace = true) {
    std::array<uint64_t, 3> written{};
    while (written[0] + written[1] + written[2] < bytes) {
      const auto index = std::ranges::min_element(written) - written.begin();
      Class& kind = classes_[index];
      const File file{++serial_,
                      kind.least_bytes + random_() % (kind.most_bytes - kind.least_bytes)};
      if (replace) MakeRoom(kind, file.bytes);
      Transfer(file, true);
      kind.files.push_back(file);
      kind.held_bytes += file.bytes;
      written[index] += file.bytes;
      if (made != nullptr) made->push_back(file);
    }
    Require(syncfs(UniqueFd(open(".", O_RDONLY)).get()) == 0, "syncfs");
  }

  void Measure() {
    const auto seconds = [start = std::chrono::steady_clock::now()] {
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    };
    for (Class& kind : classes_) MakeRoom(kind, volume_bytes_ / 30);
    Write(0);
    // Both times it writes files of the same sizes.
    const std::mt19937_64 saved = std::exchange(random_, std::mt19937_64(7));
    std::vector<File> made;
    const double begun = seconds();
    Write(volume_bytes_ / 10, &made, false);
    const double written = seconds();
    random_ = saved;
    for (const File& file : made) {
      Require(posix_fadvise(Open(file, O_RDONLY).get(), 0, 0, POSIX_FADV_DONTNEED) == 0, "fadvise");
    }
    const double dropped = seconds();
    for (const File& file : made) Transfer(file, false);
    std::printf("%f %f\n", written - begun, seconds() - dropped);
  }

  void CheckAll() {
    for (const Class& kind : classes_) {
      for (const File& file : kind.files) Transfer(file, false);
    }
  }

 private:
  static UniqueFd Open(const File& file, int flags) {
    UniqueFd fd(open(std::to_string(file.number).c_str(), flags, 0644));
    Require(fd.valid(), "open");
    return fd;
  }

  void MakeRoom(Class& kind, uint64_t bytes) {
    while (kind.held_bytes + bytes > volume_bytes_ * 8 / 30) {
      std::swap(kind.files[random_() % kind.files.size()], kind.files.back());
      Require(unlink(std::to_string(kind.files.back().number).c_str()) == 0, "unlink");
      kind.held_bytes -= kind.files.back().bytes;
      kind.files.pop_back();
    }
  }

  // Each page starts with a byte that follows from its file and its place.
  void Transfer(const File& file, bool writing) {
    const UniqueFd fd = Open(file, writing ? O_WRONLY | O_CREAT | O_EXCL : O_RDONLY);
    for (uint64_t at = 0; at < file.bytes; at += kPieceBytes) {
      const auto bytes = static_cast<ssize_t>(std::min(kPieceBytes, file.bytes - at));
      Require(writing || read(fd.get(), piece_.data(), kPieceBytes) == bytes, "read");
      for (ssize_t page = 0; page < bytes; page += kPageBytes) {
        const auto stamp =
            static_cast<char>(((file.number << 32) + at + page) * 0x9e3779b97f4a7c15 >> 56 | 1);
        Require(std::exchange(piece_[page], stamp) == stamp || writing, "wrong data");
      }
      Require(!writing || write(fd.get(), piece_.data(), bytes) == bytes, "write");
    }
  }

  const uint64_t volume_bytes_;
  std::array<Class, 3> classes_{{{4 * kKiB, 128 * kKiB}, {128 * kKiB, 3 * kMiB}, {}}};
  std::mt19937_64 random_{1};
  uint64_t serial_ = 0;
  std::string piece_ = std::string(kPieceBytes, 'x');
};

}  // namespace
}  // namespace evfs::test

int main(int argc, char** argv) {
  using evfs::test::Require;
  struct statvfs space = {};
  Require(argc == 3 && chdir(argv[1]) == 0 && statvfs(".", &space) == 0, "usage: FOLDER ROUNDS");
  const uint64_t volume_bytes = space.f_blocks * space.f_frsize;
  evfs::test::Ager ager(volume_bytes);
  ager.Write(volume_bytes / 10 * 7, nullptr, false);
  ager.Measure();
  ager.Write(volume_bytes * std::stoull(argv[2]));
  ager.Measure();
  ager.CheckAll();
}
