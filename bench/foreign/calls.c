// Prints the nanoseconds that a 64 B write, a 4 KiB write, a 4 KiB read and a stat take, at random
// in a cached file. calls.go does the same.
//
//   calls FILE
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { kPage = 4096, kFile = 64 << 20, kCalls = 200000 };

static const char* path;
static int fd;
static uint64_t block[kPage / 8];

static void Write(size_t bytes, uint64_t offset) {
  block[0] = offset;
  if (pwrite(fd, block, bytes, offset) != (ssize_t)bytes) err(1, "pwrite");
}

static void Read(size_t bytes, uint64_t offset) {
  if (pread(fd, block, bytes, offset) != (ssize_t)bytes || block[0] != offset) err(1, "pread");
}

static void Stat(size_t bytes, uint64_t offset) {
  struct stat about;
  if (stat(path, &about) != 0 || (uint64_t)about.st_size < offset + bytes) err(1, "stat");
}

static double Now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e9 + now.tv_nsec;
}

// The last stat waits for all the writes.
static void Measure(void (*call)(size_t, uint64_t), size_t bytes) {
  const double start = Now();
  uint64_t random = 1;
  for (int count = 0; count < kCalls; ++count) {
    random = random * 6364136223846793005 + 1442695040888963407;
    call(bytes, ((random >> 32) % kFile) & -bytes);
  }
  Stat(0, kFile);
  printf("%f\n", (Now() - start) / kCalls);
  if (fsync(fd) != 0) err(1, "fsync");
}

int main(int argc, char** argv) {
  if (argc != 2) errx(2, "usage: calls FILE");
  path = argv[1];
  fd = open(path, O_RDWR | O_CREAT | O_EXCL, 0644);
  for (uint64_t offset = 0; offset < kFile; offset += kPage) Write(kPage, offset);
  if (fsync(fd) != 0) err(1, "fsync");
  Measure(Write, 64);
  Measure(Write, kPage);
  Measure(Read, kPage);
  Measure(Stat, 1);
  return 0;
}
