// Writes until the volume is full, and prints how many bytes were accepted.
//
//   fill FOLDER SHAPE          SHAPE is append, scatter or files
//   fill FOLDER SHAPE BYTES    checks that those bytes are there
//
// ENOSPC must come from open or write. A sync afterwards must succeed.
#include <fcntl.h>

#include "evfs/base/unique_fd.h"
#include "tests/programs/pattern.h"
#include "tests/programs/require.h"

namespace evfs::test {
namespace {

struct Piece {
  uint64_t file = 0;
  uint64_t offset = 0;
  size_t bytes = 0;
};

// No two pieces overlap.
Piece PieceNumber(const std::string& shape, uint64_t number) {
  if (shape == "append") return {0, number * 1000, 1000};
  if (shape == "scatter") return {number % 3, number / 3 * 7919 % 100'003 * 50'000, 3000};
  Require(shape == "files", "the shape must be append, scatter or files");
  return {number, 0, 1 + number * 7919 % 30'000};
}

std::string Name(const std::string& folder, const Piece& piece) {
  return folder + "/" + std::to_string(piece.file);
}

uint64_t Fill(const std::string& folder, const std::string& shape) {
  const int flags = O_WRONLY | O_CREAT | (shape == "append" ? O_APPEND : 0);
  uint64_t accepted = 0;
  for (uint64_t number = 0;; ++number) {
    const Piece piece = PieceNumber(shape, number);
    const std::string bytes = Pattern(piece.file, piece.offset, piece.bytes);
    const UniqueFd file(open(Name(folder, piece).c_str(), flags, 0644));
    const ssize_t count =
        file.valid() ? pwrite(file.get(), bytes.data(), piece.bytes, piece.offset) : -1;
    Require(count > 0 || errno == ENOSPC, "piece " + std::to_string(number));
    if (count > 0) accepted += count;
    if (count == std::ssize(bytes)) continue;
    Require(!file.valid() || fsync(file.get()) == 0, "fsync");
    Require(syncfs(UniqueFd(open(folder.c_str(), O_RDONLY)).get()) == 0, "syncfs");
    return accepted;
  }
}

void Check(const std::string& folder, const std::string& shape, uint64_t accepted) {
  for (uint64_t number = 0; accepted > 0; ++number) {
    const Piece piece = PieceNumber(shape, number);
    std::string found(std::min<uint64_t>(piece.bytes, accepted), '\0');
    const UniqueFd file(open(Name(folder, piece).c_str(), O_RDONLY));
    Require(pread(file.get(), found.data(), found.size(), piece.offset) > 0 &&
                found == Pattern(piece.file, piece.offset, found.size()),
            "reading piece " + std::to_string(number));
    accepted -= found.size();
  }
}

}  // namespace
}  // namespace evfs::test

int main(int argc, char** argv) {
  evfs::test::Require(argc == 3 || argc == 4, "usage: fill FOLDER SHAPE [BYTES]");
  if (argc == 3) printf("%lu", evfs::test::Fill(argv[1], argv[2]));
  if (argc == 4) evfs::test::Check(argv[1], argv[2], std::stoull(argv[3]));
}
