// Works in its working directory by system calls of its own, mixed with libc's, and in threads. It
// appends to descriptor 3. As a library, it offers Work().
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : err(1, "line %d", __LINE__))

static inline __attribute__((always_inline)) long Raw(long number, long first, const void* second,
                                                      long third) {
  long result;
  __asm__ volatile("syscall"
                   : "=a"(result)
                   : "0"(number), "D"(first), "S"(second), "d"(third)
                   : "rcx", "r11", "memory");
  return result;
}

// A compiler may keep anything in the vector registers across a system call.
static void WriteBesideVectors(int fd) {
  static const char kKept[32] = "thirty-two bytes in a register.";
  char after[32];
  long result = SYS_write;
  __asm__ volatile("vmovdqu %2, %%ymm0\n syscall\n vmovdqu %%ymm0, %1"
                   : "+a"(result), "=m"(after)
                   : "m"(kKept), "D"((long)fd), "S"(kKept), "d"(sizeof(kKept))
                   : "rcx", "r11", "xmm0", "memory");
  CHECK(result == sizeof(kKept) && memcmp(after, kKept, sizeof(kKept)) == 0);
}

__attribute__((target("avx512f"))) static void RenameBesideHighVectors(void) {
  static const char kKept[64] = "sixty-four bytes, in one of the registers that libc's loops use";
  char after[64];
  long result = SYS_rename;
  __asm__ volatile("vzeroupper\n vmovdqu64 %2, %%zmm16\n syscall\n vmovdqu64 %%zmm16, %1"
                   : "+a"(result), "=m"(after)
                   : "m"(kKept), "D"("final"), "S"("./final")
                   : "rcx", "r11", "xmm16", "memory");
  CHECK(result == 0 && memcmp(after, kKept, sizeof(kKept)) == 0);
}

static void* Append(void* letter) {
  const long fd = Raw(SYS_open, (long)"threads", (void*)(O_WRONLY | O_CREAT | O_APPEND), 0644);
  for (int count = 0; count < 1000; ++count) CHECK(Raw(SYS_write, fd, letter, 1) == 1);
  CHECK(fsync(fd) == 0 && Raw(SYS_close, fd, NULL, 0) == 0);
  return NULL;
}

int Work(void) {
  const int fd = open("draft", O_RDWR | O_CREAT | O_EXCL, 0644);
  CHECK(Raw(SYS_write, fd, "in line, ", 9) == 9 && write(fd, "in libc", 7) == 7);
  CHECK(Raw(SYS_rename, (long)"draft", "final", 0) == 0 && access("draft", F_OK) != 0);
  char text[32] = "";
  CHECK(lseek(fd, 0, SEEK_SET) == 0 && Raw(SYS_read, fd, text, sizeof(text) - 1) == 16);
  if (__builtin_cpu_supports("avx")) WriteBesideVectors(fd);
  if (__builtin_cpu_supports("avx512f")) RenameBesideHighVectors();
  CHECK(Raw(SYS_unlink, (long)"final", NULL, 0) == 0);

  // The second batch gets the first one's stacks.
  for (int batch = 0; batch < 2; ++batch) {
    pthread_t threads[8];
    for (int i = 0; i < 8; ++i) CHECK(pthread_create(&threads[i], NULL, Append, "x") == 0);
    for (int i = 0; i < 8; ++i) CHECK(pthread_join(threads[i], NULL) == 0);
  }
  struct stat about;
  CHECK(Raw(SYS_stat, (long)"threads", &about, 0) == 0 && unlink("threads") == 0);
  CHECK(Raw(SYS_write, 3, "own\n", 4) == 4 && system("echo child >&3") == 0);
  printf("%s; %ld from threads\n", text, (long)about.st_size);
  return fflush(stdout);
}

int main(void) { return Work(); }
